//! Keeps changes that belong together in one commit.
//!
//! Transactions hold a read lock, and the writer takes the write lock while it takes the pending
//! changes. A waiting writer delays new transactions, because overlapping ones could starve it. The
//! delay is bounded, because their callers may hold a lock that an open transaction is waiting for.

use std::cell::Cell;
use std::time::Duration;

use parking_lot::{RecursiveRwLock, RecursiveRwLockReadGuard, RwLock};

/// Far longer than a transaction lasts.
const MAX_WAIT: Duration = Duration::from_millis(2);

thread_local! {
    /// How many transactions this thread has open.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A guard that keeps all changes submitted during its lifetime in one commit.
#[must_use = "a transaction ends when it is dropped"]
pub struct Transaction<'a> {
    _open: RecursiveRwLockReadGuard<'a, ()>,
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

#[derive(Default)]
pub struct TransactionLock {
    /// Shared by the open transactions, which never queue behind the writer.
    open: RecursiveRwLock<()>,
    /// Held by the writer while it waits for them.
    writer_priority: RwLock<()>,
}

impl TransactionLock {
    pub fn begin_transaction(&self) -> Transaction<'_> {
        let is_outermost = DEPTH.replace(DEPTH.get() + 1) == 0;
        if is_outermost && self.writer_priority.is_locked_exclusive() {
            drop(self.writer_priority.try_read_for(MAX_WAIT));
        }
        Transaction {
            _open: self.open.read(),
        }
    }

    /// Runs `work` at a moment when no transaction is open.
    pub fn between_transactions<T>(&self, work: impl FnOnce() -> T) -> T {
        let _priority = self.writer_priority.write();
        let _exclusive = self.open.write();
        work()
    }
}
