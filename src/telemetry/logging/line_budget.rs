//! Per-client and total limits on the lines that one callsite may log in one window.
//!
//! Suppressed lines do not count against the total. A client is tracked only after one of its lines
//! is admitted, so the total limit also bounds memory.

use ahash::{AHashMap, RandomState};

/// Enough to diagnose a misbehaving client.
const MAX_LINES_PER_CLIENT: usize = 10;
/// Enough to log every client of a small deployment.
const MAX_TOTAL_LINES: usize = 1000;
/// A client id or topic can be 64 KiB long, so each multiple of this size counts as another line.
const BYTES_PER_LINE: usize = 1024;
/// The length to which a client's name is truncated for the report.
const MAX_NAME_CHARS: usize = 64;

/// The usage of one callsite in the current window.
#[derive(Default)]
pub(super) struct LineBudget {
    used_lines: usize,
    suppressed_count: u64,
    /// Keyed by a hash of the name, which may be long.
    clients: AHashMap<u64, ClientUsage>,
    hasher: RandomState,
}

struct ClientUsage {
    name: String,
    used_lines: usize,
    suppressed_count: u64,
}

impl LineBudget {
    /// Whether a line about `client` with this many bytes of text may be logged.
    pub(super) fn admit(&mut self, client: &str, bytes: usize) -> bool {
        let key = self.hasher.hash_one(client);
        if let Some(usage) = self.clients.get_mut(&key)
            && usage.used_lines >= MAX_LINES_PER_CLIENT
        {
            usage.suppressed_count += 1;
            self.suppressed_count += 1;
            return false;
        }
        if self.used_lines >= MAX_TOTAL_LINES {
            self.suppressed_count += 1;
            return false;
        }
        let usage = self.clients.entry(key).or_insert_with(|| ClientUsage {
            name: client.chars().take(MAX_NAME_CHARS).collect(),
            used_lines: 0,
            suppressed_count: 0,
        });
        let cost = (1 + bytes / BYTES_PER_LINE).min(MAX_LINES_PER_CLIENT);
        usage.used_lines += cost;
        self.used_lines += cost;
        true
    }

    /// The number of suppressed lines.
    pub(super) fn suppressed_count(&self) -> u64 {
        self.suppressed_count
    }

    /// The client with the most lines over the per-client limit, if any.
    pub(super) fn find_noisiest_client(&self) -> Option<&str> {
        let over_limit = self
            .clients
            .values()
            .filter(|usage| usage.suppressed_count > 0);
        let noisiest = over_limit.max_by_key(|usage| usage.suppressed_count)?;
        Some(&noisiest.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_admitted(budget: &mut LineBudget, client: &str, bytes: usize, lines: usize) -> usize {
        (0..lines).filter(|_| budget.admit(client, bytes)).count()
    }

    #[test]
    fn one_clients_excess_does_not_suppress_other_clients() {
        let mut budget = LineBudget::default();
        assert_eq!(count_admitted(&mut budget, "noisy", 0, 5000), 10);
        assert_eq!(count_admitted(&mut budget, "chatty", 0, 11), 10);
        assert_eq!(count_admitted(&mut budget, "quiet", 0, 1), 1);
        assert_eq!(budget.suppressed_count(), 4991);
        assert_eq!(budget.find_noisiest_client(), Some("noisy"));
    }

    #[test]
    fn many_clients_share_one_budget_in_bounded_memory() {
        let mut budget = LineBudget::default();
        let admitted = (0..5000).filter(|n| budget.admit(&n.to_string(), 0));
        assert_eq!(admitted.count(), 1000);
        assert_eq!(budget.clients.len(), 1000);
        assert_eq!(
            (budget.suppressed_count(), budget.find_noisiest_client()),
            (4000, None)
        );
    }

    #[test]
    fn a_long_line_counts_as_several() {
        let mut budget = LineBudget::default();
        let name = "é".repeat(30_000);
        assert_eq!(count_admitted(&mut budget, &name, name.len(), 10), 1);
        assert_eq!(
            budget.find_noisiest_client(),
            Some("é".repeat(MAX_NAME_CHARS).as_str())
        );
    }
}
