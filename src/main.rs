//! The slimgate binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default freed pages stay for seconds, which adds half to a busy store's peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 25);
    slimgate_gateway::main()
}
