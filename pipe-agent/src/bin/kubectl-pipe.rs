fn main() -> std::process::ExitCode {
    pipe_agent::kubectl_pipe()
}
