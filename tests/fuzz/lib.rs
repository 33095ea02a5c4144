//! The entry points for cargo-fuzz, under a limit on memory.

use std::alloc::System;

use cap::Cap;
pub use weirmq::testing::fuzz::*;

/// libFuzzer's own `-malloc_limit_mb` works only with a sanitizer.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 64 << 20);
