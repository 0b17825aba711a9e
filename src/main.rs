fn main() -> std::process::ExitCode {
    // Windows gives the main thread an eighth of the stack that the other systems do.
    if cfg!(windows) {
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(ctxtax::main);
        return thread.ok().and_then(|it| it.join().ok()).unwrap_or(2.into());
    }
    ctxtax::main()
}
