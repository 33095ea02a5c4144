//! A wall clock and an uptime for one thread, which advance with the runtime's clock.

use std::cell::Cell;
use std::time::Instant;

use crate::clock;
use crate::storage::format::{Millis, Uptime, to_millis};

/// The wall time at installation: a day in 2025.
pub const INITIAL_WALL_TIME: Millis = 1_750_000_000_000;

#[derive(Clone, Copy)]
pub struct Clocks {
    pub wall_time: Millis,
    pub uptime: Uptime,
}

thread_local! {
    /// The clocks when they were last set.
    static ORIGIN: Cell<Option<(Instant, Clocks)>> = const { Cell::new(None) };
}

/// Replaces the system's clocks on this thread, unless they are replaced already.
pub fn install() {
    if ORIGIN.get().is_none() {
        reboot(INITIAL_WALL_TIME);
    }
}

/// `None` on a thread that uses the system's clocks.
pub fn read_clocks() -> Option<Clocks> {
    let (instant, mut clocks) = ORIGIN.get()?;
    let elapsed = to_millis(clock::now() - instant);
    clocks.wall_time += elapsed;
    clocks.uptime.elapsed += elapsed;
    Some(clocks)
}

/// Steps the wall clock to `wall_time`.
pub fn set_wall_time(wall_time: Millis) {
    let Clocks { uptime, .. } = read_clocks().expect("the simulated clocks are not installed");
    ORIGIN.set(Some((clock::now(), Clocks { wall_time, uptime })));
}

/// Starts a boot with a new id, at which the wall clock reads `wall_time`.
pub fn reboot(wall_time: Millis) {
    let previous_id = read_clocks().map_or(0, |clocks| u128::from_be_bytes(clocks.uptime.boot_id));
    let uptime = Uptime {
        boot_id: (previous_id + 1).to_be_bytes(),
        elapsed: 0,
    };
    ORIGIN.set(Some((clock::now(), Clocks { wall_time, uptime })));
}
