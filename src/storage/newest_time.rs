//! Finds the newest stored time, to start the timeline of a store with no saved clock state.

use super::error::{EngineError, Result, catch_corruption_panic};
use super::format::{Messages, Millis, Queue, RowKind, Segment, Session, Will, get_segment_range};
use super::rows::{Row, Rows};

/// The newest time of an event in `rows` that is at most `limit`. Of each queue only the
/// last segment is read. Corrupt rows are skipped: recovery and paging report them.
pub fn find_newest_time(rows: &impl Rows, limit: Millis) -> Result<Option<Millis>> {
    let mut newest_time = None;
    let mut add_time = |time| {
        if time <= limit {
            newest_time = newest_time.max(Some(time));
        }
    };
    let mut visit_row = |kind, row: Row| {
        match kind {
            RowKind::Session => {
                let session: Session = row.decode()?;
                let since = session.suspension.map(|suspension| suspension.since);
                session
                    .disconnected_at
                    .into_iter()
                    .chain(since)
                    .for_each(&mut add_time);
            }
            RowKind::Will => add_time(row.decode::<Will>()?.message.received_at),
            RowKind::Queue => {
                let Queue { id, end, .. } = row.decode()?;
                rows.read_first(get_segment_range(id, end.saturating_sub(1)), |row| {
                    let Segment { chunks, .. } = row.decode()?;
                    chunks.iter().for_each(|chunk| add_time(chunk.received_at));
                    Ok(())
                })?;
            }
            _ => add_time(row.decode::<Messages>()?.received_at),
        }
        Ok(())
    };
    for kind in [
        RowKind::Session,
        RowKind::Will,
        RowKind::Queue,
        RowKind::Retained,
        RowKind::Sent,
    ] {
        rows.for_each(kind.key_range(), |row| {
            match catch_corruption_panic(|| visit_row(kind, row)) {
                Err(EngineError::Corrupt(_)) => Ok(()),
                result => result,
            }
        })?;
    }
    Ok(newest_time)
}
