//! Output that must not be sent before the store has committed the change that it reports.
//!
//! Replies are sent in order, so a reply behind a pending one is pending too. Messages from the
//! flow may overtake pending acknowledgements, but no other pending output.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::mqtt::codec::Output;
use crate::storage::{CommitSeq, Storage};

/// A client with this much pending output is not read.
const MAX_PENDING_BYTES: usize = 1024 * 1024;

/// A subscriber whose messages wait this long for the store reports no demand, so that a slow or
/// failing disk does not pace its publishers.
const STORE_STALL_TIMEOUT: Duration = Duration::from_millis(250);

/// The kind of output that must wait for a commit, in increasing order of strictness.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommitDependency {
    /// Acknowledgements of publishes, which messages may overtake.
    Acks,
    /// CONNACK, SUBACK or UNSUBACK, which no message may overtake.
    SessionReplies,
    /// Messages whose packet identifiers must survive a crash.
    Messages,
}

#[derive(Default)]
pub struct CommitBarrier {
    /// `None` while nothing is pending, so that an idle connection has no allocation.
    pending: Option<Box<PendingQueue>>,
    /// While messages wait for the store, the time from which that counts as a stall.
    stall_deadline: Option<Instant>,
}

#[derive(Default)]
struct PendingQueue {
    outputs: VecDeque<PendingOutput>,
    bytes: usize,
    /// The number of `outputs` that no message may overtake.
    blocking_count: usize,
}

struct PendingOutput {
    commit_seq: CommitSeq,
    dependency: CommitDependency,
    output: Output,
}

impl PendingOutput {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.output.len()
    }

    fn blocks_messages(&self) -> bool {
        self.dependency > CommitDependency::Acks
    }
}

impl CommitBarrier {
    /// Keeps `output` until the commit `commit_seq` is complete.
    pub fn push(&mut self, commit_seq: CommitSeq, dependency: CommitDependency, output: Output) {
        let pending = PendingOutput {
            commit_seq,
            dependency,
            output,
        };
        let queue = self.pending.get_or_insert_default();
        queue.bytes += pending.bytes();
        queue.blocking_count += usize::from(pending.blocks_messages());
        queue.outputs.push_back(pending);
    }

    /// Moves the committed output to `out`. Returns how many of those bytes are replies.
    pub fn release_committed(
        &mut self,
        storage: &dyn Storage,
        waker: &Waker,
        out: &mut Output,
    ) -> usize {
        let mut reply_bytes = 0;
        while self.poll_committed(storage, waker)
            && let Some(queue) = &mut self.pending
            && let Some(pending) = queue.outputs.pop_front()
        {
            queue.bytes -= pending.bytes();
            queue.blocking_count -= usize::from(pending.blocks_messages());
            if pending.dependency != CommitDependency::Messages {
                reply_bytes += pending.output.len();
            }
            out.append(pending.output);
            self.pending.take_if(|queue| queue.outputs.is_empty());
        }
        reply_bytes
    }

    /// Whether the oldest pending output is committed. If not, `waker` is woken when it is.
    pub fn poll_committed(&self, storage: &dyn Storage, waker: &Waker) -> bool {
        let oldest = self
            .pending
            .as_ref()
            .and_then(|queue| queue.outputs.front());
        oldest.is_some_and(|oldest| storage.poll_committed(oldest.commit_seq, waker))
    }

    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.as_ref().map_or(0, |queue| queue.bytes)
    }

    pub fn blocks_messages(&self) -> bool {
        (self.pending.as_ref()).is_some_and(|queue| queue.blocking_count > 0)
    }

    /// Whether the client sends faster than `storage` commits, and must not be read for now.
    pub fn blocks_input(&self, storage: Option<&dyn Storage>) -> bool {
        self.has_pending()
            && (self.pending_bytes() >= MAX_PENDING_BYTES
                || storage.is_some_and(Storage::is_congested))
    }

    /// Starts the stall timer when messages begin to wait for the store, and stops it afterwards.
    pub fn update_stall_timer(&mut self, is_waiting: bool, now: Instant) {
        self.stall_deadline =
            is_waiting.then(|| self.stall_deadline.unwrap_or(now + STORE_STALL_TIMEOUT));
    }

    pub fn stall_deadline(&self) -> Option<Instant> {
        self.stall_deadline
    }
}
