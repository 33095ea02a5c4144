//! Backpressure on slow subscribers, over real sockets.
//!
//! Where a subscriber must not be treated as stalled, `max_stall` exceeds the test timeout. Machine
//! load then has no effect, and a deadlock cannot be mistaken for a pause.

mod buffer;
mod cycles;
mod error;
mod every_strategy;
mod lossy;
mod memory;
mod requested_strategy;

use crate::support::Broker;

pub const LAGGING: &str = "client is lagging, and paces no publisher";
pub const DROPPING: &str = "flow is full: dropping messages";
const CAUGHT_UP: &str = "client has caught up";

/// Runs `test` twice, with these settings for the client `stalled`: as the
/// default, and as a rule that overrides another strategy.
fn run_as_default_and_as_rule(strategy: &str, settings: &str, test: impl Fn(&Broker)) {
    let other = if strategy == "drop" { "error" } else { "drop" };
    let by_rule = format!(
        "backpressure.strategy = '{other}'
         [[backpressure.rule]]
         client_id = 'stall*'"
    );
    for table in ["[backpressure]", &by_rule] {
        let config = format!("{table}\nstrategy = '{strategy}'\n{settings}");
        test(&Broker::with_config(&config));
    }
}
