//! The keys that a reload cannot apply, because they require a restart.

use super::Config;

impl Config {
    /// Resets each key that requires a restart to its value in `running`, and returns the names of
    /// the keys that differed.
    pub fn restore_restart_only_keys(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed_keys = Vec::new();
        macro_rules! restore_key {
            ($name:expr, $($field:ident).+) => {
                if self.$($field).+ != running.$($field).+ {
                    self.$($field).+.clone_from(&running.$($field).+);
                    changed_keys.push($name);
                }
            };
        }
        restore_key!("runtime.threads", runtime.threads);
        restore_key!("listener", listeners);
        restore_key!("storage.enabled", storage.enabled);
        restore_key!("storage.path", storage.path);
        restore_key!("storage.max_bytes", storage.max_bytes);
        restore_key!("storage.min_free_disk", storage.min_free_disk);
        restore_key!("storage.flush_interval", storage.flush_interval);
        restore_key!("admin", admin);
        restore_key!("log.format", log.format);
        changed_keys
    }
}
