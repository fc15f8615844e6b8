//! The `jitrig` command.

fn main() -> std::process::ExitCode {
    jitrig::cli::main()
}
