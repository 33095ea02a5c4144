//! Pagination by offset, for clients and subscriptions, and by cursor, for retained messages.

use std::cmp::Ordering;

use super::report::CursorPage;
use crate::mqtt::message::MessageChunk;

/// A page of retained messages ends early once its topics and payloads reach this size.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The requested range of a sorted list.
#[derive(Debug, Clone, Copy, Default)]
pub struct OffsetLimit {
    pub offset: usize,
    pub limit: usize,
}

/// The items in an [`OffsetLimit`] range. They are built lazily, which bounds memory use.
pub struct Listing<R> {
    /// The length of the whole list.
    pub total: usize,
    pub items: Box<dyn Iterator<Item = R> + Send>,
}

impl OffsetLimit {
    /// Sorts only the requested range of `candidates`.
    pub(super) fn paginate_items<T: Send + 'static, R>(
        self,
        mut candidates: Vec<T>,
        compare: impl Fn(&T, &T) -> Ordering,
        convert: impl Fn(T) -> R + Send + 'static,
    ) -> Listing<R> {
        let (total, end) = (candidates.len(), self.offset.saturating_add(self.limit));
        if end < total {
            candidates.select_nth_unstable_by(end, &compare);
            candidates.truncate(end);
        }
        if self.offset < candidates.len() {
            candidates.select_nth_unstable_by(self.offset, &compare);
        }
        candidates.drain(..self.offset.min(candidates.len()));
        candidates.shrink_to_fit();
        candidates.sort_unstable_by(&compare);
        let items = Box::new(candidates.into_iter().map(convert));
        Listing { total, items }
    }
}

/// The requested page of a list of retained messages.
pub struct PageRequest {
    /// The `next` cursor of the previous page, or empty for the first page.
    pub(super) after: String,
    limit: usize,
    /// The number of bytes of each payload that the caller will use.
    pub max_payload: usize,
}

impl PageRequest {
    pub fn new(after: String, limit: usize, max_payload: Option<usize>) -> Self {
        Self {
            after,
            limit,
            max_payload: max_payload.unwrap_or(usize::MAX),
        }
    }

    /// Takes items until `limit` or [`MAX_PAGE_BYTES`] is reached.
    pub(super) fn collect_page<T>(
        &self,
        mut candidates: impl Iterator<Item = T>,
        get_key_and_message: impl Fn(&T) -> (&[u8], Option<&MessageChunk>),
    ) -> CursorPage<T> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < self.limit
            && bytes < MAX_PAGE_BYTES
            && let Some(item) = candidates.next()
        {
            let (key, message) = get_key_and_message(&item);
            let payload = message.map_or(0, |message| message.first().payload.len());
            bytes += key.len() + payload.min(self.max_payload);
            items.push(item);
        }
        let has_more = candidates.next().is_some();
        let last = items.last().filter(|_| has_more);
        CursorPage {
            next: last.map(|last| String::from_utf8_lossy(get_key_and_message(last).0).into()),
            items,
        }
    }
}
