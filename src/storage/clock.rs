//! The store's timeline, on which all stored times are, and its conversions to instants.
//!
//! While the process runs, the timeline advances with the monotonic clock. So a step of
//! the wall clock changes no stored age, and the same instant always gives the same store
//! time: a record that is stored again unchanged causes no write.
//!
//! Each commit saves a [`ClockState`], and the next process adds the downtime to it.
//! Within one boot the uptime gives the downtime exactly. Across a reboot only the wall
//! clock can, and downtime that it can't measure counts as zero: expiring early would
//! lose data.

use std::time::{Duration, Instant};

use super::error::Result;
use super::format::{Anchor, ClockState, Millis, to_millis};
use super::system_clock::{read_uptime, read_wall_time};
use crate::clock;

/// A greater disagreement between the wall clock and the timeline is a step.
const MAX_DRIFT_MILLIS: Millis = 1000;
/// The start of 2020. A wall clock that reads less has not been set since its reset.
const MIN_VALID_WALL_TIME: Millis = 1_577_836_800_000;
/// How far a wall clock that has been set may be behind the data of a store with no
/// saved clock state. A time further ahead is more likely to be wrong itself.
const MAX_INITIAL_LAG_MILLIS: Millis = 24 * 60 * 60 * 1000;
/// The start of the year 10000.
const MAX_IMPORTED_TIME: Millis = 253_402_300_800_000;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// One moment, on the monotonic clock and on the timeline. Neither ever changes.
    origin: Instant,
    origin_store_time: Millis,
    /// Gives the offset of the wall clock since its last step.
    anchor: Anchor,
    /// See [`ClockState::fallback_anchor`]. It measures the downtime if a later
    /// boot has the correct time again, where `anchor` would overstate it.
    fallback_anchor: Option<Anchor>,
    /// Whether the saved state has this boot's id and the wall clock's present offset.
    is_saved: bool,
}

impl Clock {
    /// Starts a timeline at the present wall time.
    pub fn new() -> Self {
        let wall_time = read_wall_time();
        Self::with_anchor(Anchor {
            store_time: wall_time,
            wall_time,
        })
    }

    /// A timeline on which every time is in the past, so that conversions preserve it.
    pub fn for_import() -> Self {
        Self {
            origin_store_time: MAX_IMPORTED_TIME,
            ..Self::new()
        }
    }

    /// Starts the timeline of a store with no saved state, whose times are wall-clock
    /// times. `find_newest_time` returns the newest of them up to a limit.
    pub fn start(find_newest_time: impl FnOnce(Millis) -> Result<Option<Millis>>) -> Result<Self> {
        let limit = match read_wall_time() {
            ..MIN_VALID_WALL_TIME => MAX_IMPORTED_TIME,
            wall_time => wall_time.saturating_add(MAX_INITIAL_LAG_MILLIS),
        };
        Ok(find_newest_time(limit)?.map_or_else(Self::new, |time| {
            let anchor = Anchor {
                store_time: time,
                wall_time: time,
            };
            Self::resume_after_reboot(anchor, None)
        }))
    }

    /// Continues the timeline from `state`, with the downtime added.
    pub fn resume(state: ClockState) -> Self {
        let downtime = (state.uptime.zip(read_uptime()))
            .filter(|(saved, present)| saved.boot_id == present.boot_id)
            .and_then(|(saved, present)| present.elapsed.checked_sub(saved.elapsed));
        let Some(downtime) = downtime else {
            return Self::resume_after_reboot(state.anchor, state.fallback_anchor);
        };
        let mut clock = Self {
            origin: clock::now(),
            origin_store_time: state.anchor.store_time.saturating_add(downtime),
            anchor: state.anchor,
            fallback_anchor: state.fallback_anchor,
            is_saved: true,
        };
        clock.detect_step();
        clock
    }

    fn resume_after_reboot(last_anchor: Anchor, fallback_anchor: Option<Anchor>) -> Self {
        let wall_time = read_wall_time();
        let (downtime_anchor, fallback_anchor) = match fallback_anchor {
            _ if wall_time < last_anchor.wall_time => {
                let valid_anchor = Some(last_anchor).filter(Anchor::has_valid_wall_time);
                (last_anchor, fallback_anchor.or(valid_anchor))
            }
            Some(anchor) if wall_time >= anchor.wall_time => (anchor, None),
            _ => (last_anchor, fallback_anchor),
        };
        let store_time = downtime_anchor.estimate_store_time(wall_time);
        Self {
            fallback_anchor,
            ..Self::with_anchor(Anchor {
                store_time: store_time.max(last_anchor.store_time),
                wall_time,
            })
        }
    }

    /// `anchor` is the present moment.
    fn with_anchor(anchor: Anchor) -> Self {
        Self {
            origin: clock::now(),
            origin_store_time: anchor.store_time,
            anchor,
            fallback_anchor: None,
            is_saved: false,
        }
    }

    /// If the wall clock has been stepped, records its new offset and returns the
    /// step in milliseconds, which is negative for a step back.
    pub fn detect_step(&mut self) -> Option<i64> {
        let (store_time, wall_time) = (self.to_store_time(clock::now()), read_wall_time());
        let expected_wall_time = self.anchor.to_wall_time(store_time);
        if wall_time.abs_diff(expected_wall_time) <= MAX_DRIFT_MILLIS {
            return None;
        }
        self.anchor = Anchor {
            store_time,
            wall_time,
        };
        self.fallback_anchor
            .take_if(|anchor| wall_time >= anchor.wall_time);
        self.is_saved = false;
        Some(wall_time.wrapping_sub(expected_wall_time).cast_signed())
    }

    /// The state for a commit to save.
    pub fn get_state(&self) -> ClockState {
        let store_time = self.to_store_time(clock::now());
        ClockState {
            anchor: Anchor {
                store_time,
                wall_time: self.anchor.to_wall_time(store_time),
            },
            uptime: read_uptime(),
            fallback_anchor: self.fallback_anchor,
        }
    }

    /// The anchor for an export: that of the wall clock, or while the wall clock is not
    /// set, the last one at which it was.
    pub fn get_export_anchor(&self) -> Anchor {
        let fallback_anchor = self
            .fallback_anchor
            .filter(|_| !self.anchor.has_valid_wall_time());
        fallback_anchor.unwrap_or(self.anchor)
    }

    pub fn is_saved(&self) -> bool {
        self.is_saved
    }

    pub fn mark_saved(&mut self) {
        self.is_saved = true;
    }

    pub fn mark_unsaved(&mut self) {
        self.is_saved = false;
    }

    pub fn to_store_time(self, instant: Instant) -> Millis {
        let after = to_millis(instant.saturating_duration_since(self.origin));
        let before = to_millis(self.origin.saturating_duration_since(instant));
        self.origin_store_time
            .saturating_add(after)
            .saturating_sub(before)
    }

    /// `None` if `store_time` is outside the range of an instant.
    pub fn to_instant(self, store_time: Millis) -> Option<Instant> {
        let distance = Duration::from_millis(store_time.abs_diff(self.origin_store_time));
        if store_time < self.origin_store_time {
            self.origin.checked_sub(distance)
        } else {
            self.origin.checked_add(distance)
        }
    }

    /// The instant of an event that has happened. It is never in the future, even if
    /// `store_time` came from a wall clock that was fast.
    pub fn to_past_instant(self, store_time: Millis) -> Instant {
        let instant = self.to_instant(store_time).unwrap_or(self.origin);
        if instant > self.origin {
            instant.min(clock::now())
        } else {
            instant
        }
    }
}

impl Anchor {
    /// What a wall clock with this anchor's offset reads at `store_time`.
    pub fn to_wall_time(self, store_time: Millis) -> Millis {
        (self.wall_time.saturating_add(store_time)).saturating_sub(self.store_time)
    }

    fn has_valid_wall_time(&self) -> bool {
        self.wall_time >= MIN_VALID_WALL_TIME
    }

    /// The store time when the wall clock reads `wall_time`. No time counts as elapsed
    /// if the wall clock has gone back since this anchor, or has been set for the first time.
    fn estimate_store_time(self, wall_time: Millis) -> Millis {
        if !self.has_valid_wall_time() && wall_time >= MIN_VALID_WALL_TIME {
            return self.store_time;
        }
        (self.store_time).saturating_add(wall_time.saturating_sub(self.wall_time))
    }
}
