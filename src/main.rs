fn main() -> std::process::ExitCode {
    wikigate::cli::main()
}
