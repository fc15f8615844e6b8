//! The `jitrig` command.

/// Most of what jitrig allocates is small and short-lived.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    jitrig::cli::main()
}
