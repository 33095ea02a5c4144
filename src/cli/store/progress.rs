//! A progress bar for long transfers.
//!
//! The bar is drawn on standard error if that is a terminal, and is cleared on drop.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Redraws the bar while no bytes are transferred, as during the final fsync.
const TICK_INTERVAL: Duration = Duration::from_millis(200);

/// Creates a byte counter, with a bar and the remaining time if `total` is known.
pub(in crate::cli) fn create_byte_progress_bar(
    action: &'static str,
    total: Option<u64>,
) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{prefix} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        ),
        None => (
            ProgressBar::no_length(),
            "{prefix} {spinner} {bytes}, {bytes_per_sec}, {elapsed}",
        ),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = bar.with_style(style).with_prefix(action);
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK_INTERVAL);
    }
    bar
}
