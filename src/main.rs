//! The slimgate binary.

use mimalloc::sys::{mi_option_generic_collect, mi_option_page_full_retain, mi_option_purge_delay};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default freed pages stay for seconds, which adds half to a busy store's peak.
    mimalloc::option_set(mi_option_purge_delay, 25);
    // The store frees on one thread what another allocated. These bring such pages back sooner.
    mimalloc::option_set(mi_option_generic_collect, 500);
    mimalloc::option_set(mi_option_page_full_retain, 0);
    slimgate_gateway::main()
}
