fn main() -> std::process::ExitCode {
    mcploop::cli::main()
}
