/// With glibc's allocator, a large node's samples and scrapes spend a quarter of their time in it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pipe_agent::pipe_agent()
}
