fn main() -> std::process::ExitCode {
    agui_gateway::main()
}
