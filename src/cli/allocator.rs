//! Configures how long jemalloc keeps freed pages.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::config::{Config, Source};

/// Up to this `limits.max_memory`, the freed pages of a burst can exceed the limit.
const LOW_MEMORY_LIMIT: usize = 128 * 1024 * 1024;

const OPTIONS_VARIABLE: &str = "_RJEM_MALLOC_CONF";

/// jemalloc keeps freed pages for 10 s, which saves a busy broker page faults. With a low memory
/// limit, this makes jemalloc release them immediately. Safe code can set that option only before
/// the process starts, so the process executes itself again, with the same PID.
pub(super) fn configure_page_decay(config: &Config, source: &Source) {
    let is_config_rereadable = source.file.as_ref().is_none_or(|file| file.is_file());
    if config.limits.max_memory <= LOW_MEMORY_LIMIT
        && is_config_rereadable
        && env::var_os(OPTIONS_VARIABLE).is_none()
        && let Ok(program) = env::current_exe()
    {
        let mut command = Command::new(program);
        command.args(env::args_os().skip(1));
        // `exec` returns only on failure, and then this process continues with the default.
        let _ = command.env(OPTIONS_VARIABLE, "dirty_decay_ms:0").exec();
    }
}
