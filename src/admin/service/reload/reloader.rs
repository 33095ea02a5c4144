//! Reads, validates and applies the configuration, password, ACL and certificate files.
//!
//! Each file group is validated before it is applied, under its own lock, so that an invalid or
//! slow file blocks no other group. Sessions are updated afterwards, with no lock held.

use std::fs;
use std::iter::zip;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::file_monitor::{QUIET_PERIOD, SETTLE_PERIOD};
use super::open_tracker::OpenTracker;
use crate::admin::service::blocking::run_blocking;
use crate::auth::Acl;
use crate::broker::Broker;
use crate::config::{self, Config, FileError, Snapshots, Source};
use crate::connector::bridge::{self, Bridges};
use crate::settings::Settings;
use crate::telemetry::logging;
use crate::transport::tls::Acceptor;

/// Files that are watched and reloaded together. An index is that of an acceptor.
#[derive(Clone, Copy)]
pub enum FileGroup {
    PasswordFile,
    SecretFile,
    Acl,
    /// `cert` and `key`.
    TlsIdentity(usize),
    /// `client_ca` and `crl`.
    TlsVerifier(usize),
}

/// The contents to reload a file group from. With the default, the files are read from disk.
#[derive(Default)]
pub struct FileContents {
    pub snapshots: Snapshots,
    /// Whether a file was still growing, and so may lack its last lines.
    pub is_partial: bool,
}

/// The locks are taken on blocking threads only, in the order of their fields.
pub struct Reloader {
    broker: Arc<Broker>,
    bridges: Bridges,
    source: Source,
    /// Each with the lock for a reload of its verifier.
    acceptors: Vec<(Acceptor, Mutex<()>)>,
    passwords_lock: Mutex<()>,
    acl_lock: Mutex<()>,
    /// Held from reading the current settings until their replacement is stored.
    settings_lock: Mutex<()>,
    password_file_tracker: Mutex<OpenTracker>,
    acl_file_tracker: Mutex<OpenTracker>,
    /// Once this is set, an empty config file is an error.
    has_config_had_content: AtomicBool,
}

impl Reloader {
    pub fn new(
        broker: Arc<Broker>,
        bridges: Bridges,
        source: Source,
        acceptors: Vec<Acceptor>,
    ) -> Self {
        let auth = &broker.settings().config.auth;
        let has_config_content = source.file.as_deref().is_some_and(|path| !is_empty(path));
        let reloader = Self {
            broker,
            bridges,
            password_file_tracker: Mutex::default(),
            acl_file_tracker: Mutex::default(),
            has_config_had_content: has_config_content.into(),
            source,
            acceptors: Vec::from_iter(
                acceptors
                    .into_iter()
                    .map(|acceptor| (acceptor, Mutex::default())),
            ),
            passwords_lock: Mutex::default(),
            acl_lock: Mutex::default(),
            settings_lock: Mutex::default(),
        };
        // Starts the watches, which must precede a writer's open.
        for (group, path) in list_emptiable_files(auth) {
            reloader.poll_is_open(group, path);
        }
        reloader
    }

    /// Whether a process has `path`, the file of `group`, open. This is tracked only for
    /// the groups whose file is valid when empty. This blocks.
    pub(super) fn poll_is_open(&self, group: FileGroup, path: &Path) -> bool {
        match group {
            FileGroup::PasswordFile => self.password_file_tracker.lock().poll_is_open(path),
            FileGroup::Acl => self.acl_file_tracker.lock().poll_is_open(path),
            FileGroup::SecretFile | FileGroup::TlsIdentity(_) | FileGroup::TlsVerifier(_) => false,
        }
    }

    /// Fails if a password or ACL file is empty only because its writer has not finished.
    /// This blocks for [`QUIET_PERIOD`] if one is empty.
    fn check_empty_files(&self, auth: &config::Auth) -> Result<(), FileError> {
        let files = Vec::from_iter(list_emptiable_files(auth).filter(|(_, path)| is_empty(path)));
        if !files.is_empty() {
            sleep(QUIET_PERIOD);
        }
        for (group, path) in files {
            // The second poll rules out a brief read, such as the file monitor's.
            let is_open = self.poll_is_open(group, path) && {
                sleep(SETTLE_PERIOD);
                self.poll_is_open(group, path)
            };
            if is_open || !is_empty(path) {
                let problem = "the file was empty and still being written; reload again after \
                               its writer has closed it";
                return Err(FileError::content(path, problem));
            }
        }
        Ok(())
    }

    fn check_config_not_emptied(&self) -> Result<(), FileError> {
        let Some(path) = &self.source.file else {
            return Ok(());
        };
        if !is_empty(path) {
            self.has_config_had_content.store(true, Relaxed);
        } else if self.has_config_had_content.load(Relaxed) {
            let problem =
                "the file is empty, as if half-written; if that is meant, put a # comment in it";
            return Err(FileError::content(path, problem));
        }
        Ok(())
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// Starts and stops bridges to match the current configuration.
    pub async fn reconcile_bridges(&self) {
        self.bridges.reconcile().await;
    }

    /// Reloads every file. Returns the changed keys that need a restart.
    pub async fn reload_all(self: &Arc<Self>) -> Result<Vec<&'static str>, config::Error> {
        let mut tls_result = Ok(());
        for group in self.list_tls_groups() {
            let result = self.reload_group(group, FileContents::default()).await;
            if result.is_ok() {
                info!(what = group.name(), "reloaded");
            }
            tls_result = tls_result.and(result);
        }
        let reloader = self.clone();
        let result = run_blocking(move || reloader.load_config()).await;
        // This is needed after a failure too, as a revocation list may have been applied.
        self.broker.update_sessions().await;
        let what = "settings";
        let needs_restart = result.inspect_err(|error| error!(what, %error, "reload failed"))?;
        self.bridges.reconcile().await;
        if !needs_restart.is_empty() {
            warn!(
                keys = needs_restart.join(", "),
                "these changes need a restart"
            );
        }
        info!(what, "reloaded");
        tls_result?;
        Ok(needs_restart)
    }

    pub(super) fn list_groups(&self) -> impl Iterator<Item = FileGroup> {
        let auth_groups = [
            FileGroup::PasswordFile,
            FileGroup::SecretFile,
            FileGroup::Acl,
        ];
        auth_groups.into_iter().chain(self.list_tls_groups())
    }

    fn list_tls_groups(&self) -> Vec<FileGroup> {
        (0..self.acceptors.len())
            .flat_map(|index| [FileGroup::TlsIdentity(index), FileGroup::TlsVerifier(index)])
            .filter(|&group| !self.list_files(group).is_empty())
            .collect()
    }

    /// The files of `group` under the current settings.
    pub(super) fn list_files(&self, group: FileGroup) -> Vec<PathBuf> {
        let auth = &self.broker.settings().config.auth;
        match group {
            FileGroup::PasswordFile => Vec::from_iter(auth.password_file.clone()),
            FileGroup::SecretFile => Vec::from_iter(auth.secret_file.clone()),
            FileGroup::Acl => Vec::from_iter(auth.acl_file.clone()),
            FileGroup::TlsIdentity(index) => self.acceptors[index].0.identity_files(),
            FileGroup::TlsVerifier(index) => self.acceptors[index].0.verifier_files(),
        }
    }

    /// Applies `contents` to new connections, and logs a failure.
    pub(super) async fn reload_group(
        self: &Arc<Self>,
        group: FileGroup,
        contents: FileContents,
    ) -> Result<(), FileError> {
        let reloader = self.clone();
        let result = run_blocking(move || reloader.load_group(group, &contents)).await;
        result.inspect_err(|error| error!(what = group.name(), %error, "reload failed"))
    }

    fn load_group(&self, group: FileGroup, contents: &FileContents) -> Result<(), FileError> {
        let snapshots = &contents.snapshots;
        match group {
            FileGroup::TlsIdentity(index) => self.acceptors[index].0.reload_identity(snapshots)?,
            FileGroup::TlsVerifier(index) => {
                let (acceptor, lock) = &self.acceptors[index];
                let _guard = lock.lock();
                acceptor.reload_verifier(snapshots)?;
            }
            FileGroup::PasswordFile | FileGroup::SecretFile => {
                let _guard = self.passwords_lock.lock();
                let current = self.broker.settings();
                let auth = &current.config.auth;
                let passwords = Arc::new(if let FileGroup::SecretFile = group {
                    current.passwords.reload_secret_file(auth, snapshots)?
                } else {
                    current.passwords.reload_password_file(auth, snapshots)?
                });
                self.update_settings(|settings| {
                    settings.with_passwords(passwords, contents.is_partial)
                });
            }
            FileGroup::Acl => {
                let _guard = self.acl_lock.lock();
                let current = self.broker.settings();
                let (Some(path), Some(previous)) =
                    (current.config.auth.acl_file.as_deref(), current.acl())
                else {
                    return Ok(());
                };
                let mut acl = Acl::load_from(path, snapshots)?;
                if contents.is_partial {
                    acl.merge_deny_rules(previous);
                }
                self.update_settings(|settings| settings.with_acl(Some(acl)));
            }
        }
        Ok(())
    }

    /// Reads the configuration with its password and ACL files, and applies all or nothing.
    fn load_config(&self) -> Result<Vec<&'static str>, config::Error> {
        let _guards = (self.passwords_lock.lock(), self.acl_lock.lock());
        let running = &self.broker.settings().config;
        let mut config = self.source.load()?;
        config.auth.has_custom_authenticator = running.auth.has_custom_authenticator;
        let must_defer_auth = weakens_outdated_listener(&config, running);
        let mut needs_restart = config.restore_restart_only_keys(running);
        if must_defer_auth {
            config.auth.clone_from(&running.auth);
            needs_restart.push("auth");
        }
        self.check_config_not_emptied()?;
        self.check_empty_files(&config.auth)?;
        bridge::check(&config)?;
        let settings = Settings::load(config)?;
        logging::set_level(settings.config.log.level);
        self.update_settings(|_| settings);
        Ok(needs_restart)
    }

    fn update_settings(&self, update: impl FnOnce(Settings) -> Settings) {
        let _guard = self.settings_lock.lock();
        self.broker
            .set_settings(update(Settings::clone(&self.broker.settings())));
    }
}

impl FileGroup {
    /// Whether sessions must be updated after a reload of this group.
    pub fn affects_sessions(self, has_succeeded: bool) -> bool {
        match self {
            Self::TlsIdentity(_) => false,
            // A revocation list applies even if `client_ca` is invalid.
            Self::TlsVerifier(_) => true,
            Self::PasswordFile | Self::SecretFile | Self::Acl => has_succeeded,
        }
    }

    /// The `what` field in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::PasswordFile | Self::SecretFile => "passwords",
            Self::Acl => "acl",
            Self::TlsIdentity(_) | Self::TlsVerifier(_) => "certificates",
        }
    }
}

/// Whether `next` relaxes authentication or the ACL for a running listener that it also changes or
/// removes. Its `[auth]` section is then meant for listeners that exist only after a restart.
fn weakens_outdated_listener(next: &Config, running: &Config) -> bool {
    let list_protections = |auth: &config::Auth, listener| {
        [
            !auth.allows_anonymous(listener),
            auth.has_passwords(),
            auth.acl_file.is_some(),
        ]
    };
    (running.listeners.iter())
        .filter(|listener| !next.listeners.contains(listener))
        .flat_map(|listener| {
            zip(
                list_protections(&running.auth, listener),
                list_protections(&next.auth, listener),
            )
        })
        .any(|(before, after)| before && !after)
}

/// The files that are valid when empty.
fn list_emptiable_files(auth: &config::Auth) -> impl Iterator<Item = (FileGroup, &Path)> {
    [
        (FileGroup::PasswordFile, &auth.password_file),
        (FileGroup::Acl, &auth.acl_file),
    ]
    .into_iter()
    .filter_map(|(group, path)| Some((group, path.as_deref()?)))
}

fn is_empty(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == 0)
}
