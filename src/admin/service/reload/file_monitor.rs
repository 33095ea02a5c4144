//! Decides when a changed file is read, and captures a complete version of it.
//!
//! A file is read once it has been unchanged for [`QUIET_PERIOD`]. One that keeps changing is read
//! after [`MAX_DELAY`], between two writes. Only a writer that holds the file open, and keeps
//! extending it or has left it empty, postpones that, as no complete version exists yet.
//! All methods block.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tracing::info;

use super::write_events::{WriteEvent, WriteEvents};

pub const QUIET_PERIOD: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(1);

/// How long one poll looks for a pause between writes, and how often.
const CAPTURE_TIMEOUT: Duration = Duration::from_millis(200);
const CAPTURE_INTERVAL: Duration = Duration::from_micros(200);

/// How long a busy file must be unchanged after a read, if no close event marks it as complete.
pub const SETTLE_PERIOD: Duration = Duration::from_millis(50);

/// Metadata that differs after any change to a file, or to its owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileFingerprint {
    inode: (u64, u64),
    length: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl From<Metadata> for FileFingerprint {
    fn from(file: Metadata) -> Self {
        Self {
            inode: (file.dev(), file.ino()),
            length: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

/// Returns `None` if the file is missing.
pub fn read_fingerprint(path: &Path) -> Option<FileFingerprint> {
    fs::metadata(path).ok().map(FileFingerprint::from)
}

pub struct FileMonitor {
    path: PathBuf,
    /// The fingerprints at the last poll and at the last capture.
    observed: Option<FileFingerprint>,
    captured: Option<FileFingerprint>,
    /// Whether a process had the file open just before the last poll.
    is_open: bool,
    /// Exists from a change until a version has been applied and the file is quiet.
    activity: Option<Activity>,
}

struct Activity {
    /// When the oldest change that has not been applied was observed.
    pending_since: Option<Instant>,
    changed_at: Instant,
    /// Whether the file grew in place at the last observed change, and at the one before it.
    /// A writer that starts again shrinks the file for one change.
    has_grown: [bool; 2],
    /// Whether the file has been written in place without growing.
    is_overwritten: bool,
    /// Since when the file has been empty at every poll.
    empty_since: Option<Instant>,
    has_logged_postponement: bool,
    events: WriteEvents,
}

impl FileMonitor {
    /// `fingerprint` is that of the version in use.
    pub fn new(path: PathBuf, fingerprint: Option<FileFingerprint>) -> Self {
        Self {
            path,
            observed: fingerprint,
            captured: fingerprint,
            is_open: false,
            activity: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn poll_metadata(&mut self, is_open: bool) {
        self.is_open = is_open;
        let (fingerprint, now) = (read_fingerprint(&self.path), Instant::now());
        let previous = std::mem::replace(&mut self.observed, fingerprint);
        if fingerprint == previous {
            if !self.has_changed() && self.is_quiet() {
                self.activity = None;
            }
            return;
        }
        // The first change is compared with the old version, which says nothing about the writer.
        let in_place = previous.zip(fingerprint).filter(|(old, new)| {
            self.activity.is_some() && old.inode == new.inode && old.modified != new.modified
        });
        let activity = self.activity.get_or_insert_with(|| Activity {
            pending_since: None,
            changed_at: now,
            has_grown: [false; 2],
            is_overwritten: false,
            empty_since: None,
            has_logged_postponement: false,
            events: WriteEvents::default(),
        });
        activity.pending_since.get_or_insert(now);
        activity.changed_at = now;
        let is_empty = fingerprint.is_some_and(|fingerprint| fingerprint.length == 0);
        activity.empty_since = is_empty.then(|| activity.empty_since.unwrap_or(now));
        let has_grown = in_place.is_some_and(|(old, new)| new.length > old.length);
        activity.has_grown = [has_grown, activity.has_grown[0]];
        activity.is_overwritten |= in_place.is_some() && !has_grown;
        activity.events.read_events(&self.path);
    }

    pub fn has_changed(&self) -> bool {
        self.activity
            .as_ref()
            .is_some_and(|activity| activity.pending_since.is_some())
    }

    pub fn is_quiet(&self) -> bool {
        self.activity
            .as_ref()
            .is_none_or(|activity| activity.changed_at.elapsed() >= QUIET_PERIOD)
    }

    pub fn is_overdue(&self) -> bool {
        let pending_since = self
            .activity
            .as_ref()
            .and_then(|activity| activity.pending_since);
        pending_since.is_some_and(|since| since.elapsed() >= MAX_DELAY)
    }

    /// Whether the file may be under construction by a program that opens it for each append.
    pub fn is_growing(&self) -> bool {
        let has_grown = |activity: &Activity| activity.has_grown.contains(&true);
        !self.is_quiet() && self.activity.as_ref().is_some_and(has_grown)
    }

    /// Returns `None` if no complete version could be read, so that the next poll must retry.
    pub fn capture_content(&mut self) -> Option<io::Result<Vec<u8>>> {
        if let Some(activity) = &mut self.activity
            && activity.empty_since.is_some()
            && self.is_open
        {
            if !std::mem::replace(&mut activity.has_logged_postponement, true) {
                let file = self.path.display();
                info!(%file, "reload postponed: the file is empty and still open");
            }
            return None;
        }
        let is_quiet = self.is_quiet();
        let Some(activity) = self.activity.as_mut().filter(|_| !is_quiet) else {
            let content = fs::read(&self.path);
            if read_fingerprint(&self.path) != self.observed {
                return None;
            }
            self.captured = self.observed;
            return Some(content);
        };
        // A busy file is read again once it is quiet, in case this version is partial.
        self.captured = None;
        let deadline = Instant::now() + CAPTURE_TIMEOUT;
        loop {
            match activity.read_between_writes(&self.path, deadline) {
                Ok(None) if Instant::now() >= deadline => return None,
                Err(error) if Instant::now() >= deadline => return Some(Err(error)),
                Ok(Some(content)) => return Some(Ok(content)),
                Ok(None) | Err(_) => sleep(CAPTURE_INTERVAL),
            }
        }
    }

    /// Records that the last capture has been applied, or rejected for its content.
    pub fn mark_applied(&mut self) {
        if let Some(activity) = &mut self.activity {
            activity.pending_since = (self.captured != self.observed).then(Instant::now);
        }
    }
}

impl Activity {
    /// Reads the file once. Returns `None` if a write may have been in progress.
    fn read_between_writes(
        &mut self,
        path: &Path,
        deadline: Instant,
    ) -> io::Result<Option<Vec<u8>>> {
        self.events.read_events(path);
        let last_event = self.events.last_event();
        let mut file = File::open(path)?;
        let before = FileFingerprint::from(file.metadata()?);
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        if content.is_empty() {
            return Ok(self.confirm_emptied(path).then_some(content));
        }
        let never_closes = self.is_overwritten && !self.events.has_seen_close();
        let is_complete = match last_event {
            Some(WriteEvent::Closed) => self.events.read_events(path).is_none(),
            Some(WriteEvent::Modified) if !never_closes => loop {
                // The content is complete if the writer closes the file without another write.
                match self.events.read_events(path) {
                    Some(event) => break event == WriteEvent::Closed,
                    None if Instant::now() >= deadline => break false,
                    None => sleep(CAPTURE_INTERVAL),
                }
            },
            // The descriptor keeps its inode, so a further rename does not invalidate this read.
            _ => {
                sleep(SETTLE_PERIOD);
                let after = FileFingerprint::from(file.metadata()?);
                (before.length, before.modified) == (after.length, after.modified)
            }
        };
        Ok(is_complete.then_some(content))
    }

    /// Whether a busy file that was read as empty is one that its writer keeps emptying.
    fn confirm_emptied(&mut self, path: &Path) -> bool {
        if self
            .empty_since
            .is_none_or(|since| since.elapsed() < MAX_DELAY)
        {
            return false;
        }
        // A truncation is visible before its event is queued.
        sleep(SETTLE_PERIOD);
        self.events.read_events(path).is_none()
            && self.events.last_event() == Some(WriteEvent::Closed)
    }
}
