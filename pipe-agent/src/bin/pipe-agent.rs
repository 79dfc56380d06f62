fn main() -> std::process::ExitCode {
    pipe_agent::pipe_agent()
}
