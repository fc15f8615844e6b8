//! The `jitrig` command.

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod near_code;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod own_pages;

#[global_allocator]
static ALLOCATOR: jitrig::cli::Allocator = jitrig::cli::Allocator;

fn main() -> std::process::ExitCode {
    jitrig::cli::main()
}
