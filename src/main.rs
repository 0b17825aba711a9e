fn main() -> std::process::ExitCode {
    ctxtax::main()
}
