//! Reloads certificate, password and ACL files when they change.
//!
//! The files are polled. That follows symbolic links, bind mounts and network file
//! systems, where the kernel's notifications would not. Each file group has its own polling
//! loop, so that a slow read or reload delays no other group.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use futures_util::future::{join, join_all};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;
use tracing::info;

use super::file_monitor::{FileFingerprint, FileMonitor, read_fingerprint};
use super::reloader::{FileContents, FileGroup, Reloader};
use crate::admin::service::blocking::run_blocking;
use crate::config::FileError;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How many session updates of one group may overlap. One that must hash the passwords of many
/// connected clients can take minutes, and the next change must not wait for it.
const MAX_SESSION_UPDATES: usize = 4;

/// The metadata of files just before they were first read.
pub struct FileFingerprints(AHashMap<PathBuf, Option<FileFingerprint>>);

impl FileFingerprints {
    pub fn read(files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let entry = |path: &Path| (path.to_owned(), read_fingerprint(path));
        Self(files.into_iter().map(|path| entry(path.as_ref())).collect())
    }
}

pub async fn watch_files(reloader: &Arc<Reloader>, fingerprints: &FileFingerprints) {
    // Covers clients that logged in during a reload.
    let recheck_logins = async {
        loop {
            sleep(POLL_INTERVAL).await;
            reloader.broker().reauthenticate_pending().await;
        }
    };
    let watchers = reloader
        .list_groups()
        .map(|group| watch_group(reloader, group, fingerprints));
    join(recheck_logins, join_all(watchers)).await;
}

async fn watch_group(reloader: &Arc<Reloader>, group: FileGroup, fingerprints: &FileFingerprints) {
    let create_monitor = |path: PathBuf| {
        let fingerprint = fingerprints.0.get(&path).copied().flatten();
        FileMonitor::new(path, fingerprint)
    };
    let mut monitors: Vec<FileMonitor> = Vec::new();
    let mut session_updates = JoinSet::new();
    loop {
        sleep(POLL_INTERVAL).await;
        let paths = reloader.list_files(group);
        if !monitors.iter().map(FileMonitor::path).eq(&paths) {
            monitors = paths.into_iter().map(create_monitor).collect();
        }
        if monitors.is_empty() {
            continue;
        }
        let contents;
        let poller = reloader.clone();
        let poll = move || (poll_files(&poller, group, &mut monitors), monitors);
        (contents, monitors) = run_blocking(poll).await;
        let Some(contents) = contents else { continue };

        let is_partial = contents.is_partial;
        let result = reloader.reload_group(group, contents).await;
        // A failure that the content causes waits for the next change.
        if !result.as_ref().is_err_and(is_transient) {
            monitors.iter_mut().for_each(FileMonitor::mark_applied);
        }
        while let Some(outcome) = match session_updates.len() < MAX_SESSION_UPDATES {
            true => session_updates.try_join_next(),
            false => session_updates.join_next().await,
        } {
            if let Err(Ok(panic)) = outcome.map_err(JoinError::try_into_panic) {
                std::panic::resume_unwind(panic);
            }
        }
        let (broker, has_succeeded) = (reloader.broker().clone(), result.is_ok());
        session_updates.spawn(async move {
            if group.affects_sessions(has_succeeded) {
                broker.update_sessions().await;
            }
            if has_succeeded {
                info!(what = group.name(), is_partial, "reloaded");
            }
        });
    }
}

/// Returns the content of the files if a reload is due. This blocks.
fn poll_files(
    reloader: &Reloader,
    group: FileGroup,
    monitors: &mut [FileMonitor],
) -> Option<FileContents> {
    for monitor in &mut *monitors {
        // In this order, a write that precedes the close is seen as a change.
        let is_open = reloader.poll_is_open(group, monitor.path());
        monitor.poll_metadata(is_open);
    }
    let has_changed = monitors.iter().any(FileMonitor::has_changed);
    let is_due =
        monitors.iter().all(FileMonitor::is_quiet) || monitors.iter().any(FileMonitor::is_overdue);
    if !(has_changed && is_due) {
        return None;
    }
    let mut contents = FileContents::default();
    for monitor in monitors {
        let content = monitor.capture_content()?;
        contents.snapshots.insert(monitor.path(), content);
        contents.is_partial |= monitor.is_growing();
    }
    Some(contents)
}

/// Whether a retry may succeed without a change to the file, as after a lack of descriptors.
fn is_transient(error: &FileError) -> bool {
    use ErrorKind::{IsADirectory, NotADirectory, NotFound, PermissionDenied};
    let FileError::Read { source, .. } = error else {
        return false;
    };
    !matches!(
        source.kind(),
        NotFound | PermissionDenied | IsADirectory | NotADirectory
    )
}
