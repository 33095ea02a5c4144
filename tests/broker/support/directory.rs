//! The working directory of a broker, which persists across its processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{ANY_PORT, Broker, build_command, expect_failure};

pub const CONFIG_FILE: &str = "weirmq.toml";

/// The default of `storage.path`.
const STORE_DIRECTORY: &str = "weirmq-data";

pub struct BrokerDirectory {
    directory: TempDir,
}

impl BrokerDirectory {
    pub fn new(config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { directory }.with_config(config)
    }

    pub fn with_config(self, config: &str) -> Self {
        self.with_file(CONFIG_FILE, config)
    }

    pub fn with_file(self, name: &str, text: &str) -> Self {
        self.write(name, text);
        self
    }

    /// Replaces a file atomically, so that a running broker never reads partial content.
    pub fn write(&self, name: &str, text: &str) {
        let temporary_path = self.path().join("draft");
        fs::write(&temporary_path, text).unwrap();
        fs::rename(temporary_path, self.path().join(name)).unwrap();
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the path of the only file of an existing store.
    #[track_caller]
    pub fn find_store_file(&self) -> PathBuf {
        let entries = fs::read_dir(self.path().join(STORE_DIRECTORY)).unwrap();
        let files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        let [file] = files.try_into().unwrap();
        file
    }

    /// Returns the store's allocated bytes. Its file is sparse, so the file length is larger.
    pub fn get_disk_usage(&self) -> usize {
        self.find_store_file().metadata().unwrap().blocks() as usize * 512
    }

    pub fn start(self) -> Broker {
        Broker::launch(build_command(&[]), self)
    }

    /// Starts a broker that must fail to start, and returns its error output.
    pub fn expect_start_failure(&self) -> String {
        expect_failure(&mut self.configure_broker_command(build_command(&[])))
    }

    /// Configures `command` to run in this directory with this config.
    pub fn configure_command(&self, mut command: Command) -> Command {
        command.args(["--config", CONFIG_FILE]);
        command.current_dir(self.path());
        command
    }

    /// Configures `command` to run a broker that logs JSON. It gets a free port, unless the config
    /// has listeners.
    pub fn configure_broker_command(&self, mut command: Command) -> Command {
        let config = fs::read_to_string(self.path().join(CONFIG_FILE)).unwrap();
        if !config.contains("[[listener]]") {
            command.args(ANY_PORT);
        }
        command.env("WEIRMQ_LOG__FORMAT", "json");
        self.configure_command(command)
    }
}
