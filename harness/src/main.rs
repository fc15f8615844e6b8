//! The `jitrig` command.

#[global_allocator]
static ALLOCATOR: jitrig::cli::Allocator = jitrig::cli::Allocator;

fn main() -> std::process::ExitCode {
    jitrig::cli::main()
}
