//! Tells whether a process has opened a file and not yet closed it.
//!
//! A writer that has truncated a file but written nothing looks like a file that was emptied on
//! purpose, except for its descriptor. The open precedes any visible change, so the watches are
//! permanent. One is on the inode, which covers a bind mount. The other is on the directory, which
//! covers a file that is deleted and created again.
//!
//! This uses inotify. On other systems, for a process on another host, or if the inotify limits are
//! exhausted, a file always counts as closed.

#[cfg(target_os = "linux")]
pub use self::linux::OpenTracker;

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct OpenTracker {}

#[cfg(not(target_os = "linux"))]
impl OpenTracker {
    pub fn poll_is_open(&mut self, _: &std::path::Path) -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    #[derive(Default)]
    pub struct OpenTracker {
        inotify: Option<OwnedFd>,
        /// The path without symbolic links, as of the last poll at which the file existed.
        target: PathBuf,
        inode: Watch,
        directory: Watch,
    }

    #[derive(Default)]
    struct Watch {
        descriptor: Option<i32>,
        open_count: usize,
    }

    impl OpenTracker {
        /// Watches `path`, and returns whether an open since an earlier call is still unclosed.
        /// An open event does not give the access mode, so a reader counts too. This blocks.
        pub fn poll_is_open(&mut self, path: &Path) -> bool {
            if self.inotify.is_none() {
                self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            }
            let Some(inotify) = &self.inotify else {
                return false;
            };
            if let Ok(target) = path.canonicalize()
                && target != self.target
            {
                self.target = target;
                self.directory.open_count = 0;
            }
            let flags = WatchFlags::OPEN | WatchFlags::CLOSE_WRITE | WatchFlags::CLOSE_NOWRITE;
            self.inode.set_path(inotify, path, flags);
            if let Some(parent) = self.target.parent() {
                let replacements = WatchFlags::CREATE | WatchFlags::MOVED_TO;
                let flags = flags | replacements | WatchFlags::EXCL_UNLINK;
                self.directory.set_path(inotify, parent, flags);
            }

            let file_name = self.target.file_name().map(OsStrExt::as_bytes);
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = reader.next() {
                let (descriptor, flags) = (Some(event.wd()), event.events());
                if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                    (self.inode.open_count, self.directory.open_count) = (0, 0);
                } else if descriptor == self.inode.descriptor {
                    self.inode.handle_event(flags);
                } else if descriptor == self.directory.descriptor
                    && event.file_name().map(|name| name.to_bytes()) == file_name
                {
                    self.directory.handle_event(flags);
                }
            }
            self.inode.open_count > 0 || self.directory.open_count > 0
        }
    }

    impl Watch {
        /// Resets the count if `path` leads to another inode than at the last call.
        fn set_path(&mut self, inotify: &OwnedFd, path: &Path, flags: WatchFlags) {
            let descriptor = inotify::add_watch(inotify, path, flags).ok();
            if descriptor != self.descriptor {
                if let Some(previous) = self.descriptor {
                    let _ = inotify::remove_watch(inotify, previous);
                }
                (self.descriptor, self.open_count) = (descriptor, 0);
            }
        }

        fn handle_event(&mut self, flags: ReadFlags) {
            self.open_count = if flags.contains(ReadFlags::OPEN) {
                self.open_count + 1
            } else if flags.contains(ReadFlags::CLOSE_NOWRITE) {
                self.open_count.saturating_sub(1)
            } else {
                // A writer has closed the file, or the file was replaced. Earlier readers no longer
                // matter, and the reset corrects the count for events that the kernel has merged.
                0
            };
        }
    }
}
