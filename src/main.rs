//! The `weirmq` command.

use std::process::ExitCode;

/// As fast as mimalloc here, and it returns memory after a burst even if the broker then idles.
#[cfg(all(feature = "jemalloc", target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    weirmq::cli::main()
}
