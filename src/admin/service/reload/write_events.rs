//! Tells whether a writer has closed a file since it last wrote to it.
//!
//! This uses inotify. There are no events on other systems, for a writer on another host, or if
//! the inotify limits are exhausted, so a caller must also work without them.

use std::os::fd::OwnedFd;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum WriteEvent {
    Modified,
    Closed,
    /// The path now leads to another inode, or the event queue has overflowed.
    Reset,
}

#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct WriteEvents {
    inotify: Option<OwnedFd>,
    watch_descriptor: Option<i32>,
    last_event: Option<WriteEvent>,
    has_seen_close: bool,
}

impl WriteEvents {
    pub fn last_event(&self) -> Option<WriteEvent> {
        self.last_event
    }

    pub fn has_seen_close(&self) -> bool {
        self.has_seen_close
    }

    /// Watches the inode at `path`, consumes the queued events, and returns the first of them.
    #[cfg(target_os = "linux")]
    pub fn read_events(&mut self, path: &Path) -> Option<WriteEvent> {
        use std::mem::{MaybeUninit, replace};

        use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let inotify = self.inotify.as_ref()?;
        let watch =
            inotify::add_watch(inotify, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok();
        let mut first_event = None;
        let previous_watch = replace(&mut self.watch_descriptor, watch);
        if previous_watch != watch {
            if let Some(previous_watch) = previous_watch {
                let _ = inotify::remove_watch(inotify, previous_watch);
            }
            first_event = Some(WriteEvent::Reset);
            self.last_event = first_event;
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let event = match event.events() {
                flags if flags.contains(ReadFlags::QUEUE_OVERFLOW) => WriteEvent::Reset,
                _ if Some(event.wd()) != watch => continue,
                flags if flags.contains(ReadFlags::CLOSE_WRITE) => WriteEvent::Closed,
                flags if flags.contains(ReadFlags::MODIFY) => WriteEvent::Modified,
                _ => WriteEvent::Reset,
            };
            self.has_seen_close |= event == WriteEvent::Closed;
            self.last_event = Some(event);
            first_event.get_or_insert(event);
        }
        first_event
    }

    #[cfg(not(target_os = "linux"))]
    pub fn read_events(&mut self, _: &Path) -> Option<WriteEvent> {
        None
    }
}
