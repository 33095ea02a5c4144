//! The second stage of a publish: retaining, matching and enqueueing the admitted entries.
//!
//! Entries are collected in a [`Plan`], which is then converted to chunks for each subscriber. A
//! span is extracted from the read buffer at most once, and is shared by its subscribers. Small
//! non-adjacent spans are copied into one chunk instead.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;
use bytes::BytesMut;
use smallvec::SmallVec;

use super::admission::{OnQuotaExceeded, PublishOutcome, Publisher, StoreEffect};
use super::group::Group;
use super::retained::{WriteGuard, WriteMode};
use super::subscriptions::{Matcher, Snapshot};
use crate::auth::Permissions;
use crate::flow::{Pacer, SessionHandle, SubscriberId};
use crate::memory::Block;
use crate::mqtt::codec::{Layout, Publish, SubscriptionOptions};
use crate::mqtt::message::{
    Batch, DeliveryOptions, Entry, MessageChunk, MessageOrigin, PermissionsGeneration, QuotaError,
};
use crate::storage::{Storage, Transaction};

/// For a span shorter than this, another copy costs less than a separate chunk.
const MAX_GATHERED_SPAN_BYTES: usize = 1024;

/// Bounds the memory of a [`Plan`]. Only thousands of filters that match the same messages reach
/// it.
const MAX_PLAN_MATCHES: usize = 1 << 16;

/// The delivery of one batch.
pub struct Delivery<'a, 'p> {
    /// Begins after the first append to a stored queue, and puts the others in one commit, so that
    /// they share their payload. It is declared before `retained` so that it ends before the shard
    /// locks are released.
    transaction: Option<Transaction<'a>>,
    plan: Plan,
    matcher: Matcher<'a, SubscriberId, Subscriber>,
    retained: WriteGuard<'a>,
    generation: PermissionsGeneration,
    batch: &'a Batch<'a>,
    publisher: Publisher<'p>,
    storage: Option<&'a dyn Storage>,
    stored: StoreEffect,
    now: Instant,
}

impl<'a, 'p> Delivery<'a, 'p> {
    /// `retained` must have locked the topics of all entries of `batch` that have RETAIN set.
    pub fn new(
        batch: &'a Batch<'a>,
        publisher: Publisher<'p>,
        retained: WriteGuard<'a>,
        generation: PermissionsGeneration,
        matcher: Matcher<'a, SubscriberId, Subscriber>,
        storage: Option<&'a dyn Storage>,
        now: Instant,
    ) -> Self {
        Self {
            transaction: None,
            plan: Plan::default(),
            matcher,
            retained,
            generation,
            batch,
            publisher,
            storage,
            stored: StoreEffect::Nothing,
            now,
        }
    }

    /// Whether any subscriber's flow would write `entry` to the store.
    pub fn has_durable_subscriber(&mut self, entry: &Entry<'a>) -> bool {
        let is_durable = |Subscriber { target, options }: &Subscriber| {
            options.qos.is_acknowledged() && target.handle().is_durable()
        };
        let mut is_found = false;
        self.matcher.matches(entry.topic, |subscribers| {
            is_found |= entry.layout.qos.is_acknowledged()
                && subscribers
                    .iter()
                    .any(|(_, subscriber)| is_durable(subscriber));
        });
        is_found
    }

    /// Retains and matches `entry`, which is at `index` in the batch. An entry that cannot be
    /// retained is not delivered.
    pub fn add_entry(
        &mut self,
        index: usize,
        entry: &Entry<'a>,
    ) -> Result<PublishOutcome, QuotaError> {
        if entry.retain {
            self.retain_entry(entry)?;
        }
        let is_matched = self.plan.add_entry(index, entry, &mut self.matcher);
        if self.plan.is_full() {
            self.enqueue_plan();
            self.plan = Plan::default();
        }
        Ok(if is_matched {
            PublishOutcome::Matched
        } else {
            PublishOutcome::Unmatched
        })
    }

    /// Enqueues the remaining entries, and returns what the batch has written to the store. Must be
    /// called once, after the last entry.
    pub fn finish(&mut self) -> StoreEffect {
        self.enqueue_plan();
        if self.transaction.is_some() {
            StoreEffect::CommitRequired
        } else {
            self.stored
        }
    }

    fn retain_entry(&mut self, entry: &Entry<'_>) -> Result<(), QuotaError> {
        let frame = &self.batch.source()[entry.frames.clone()];
        let is_acknowledged = entry.layout.qos.is_acknowledged();
        if Publish::from_validated(frame, entry.layout)
            .payload
            .is_empty()
        {
            self.retained.delete(entry.topic); // [MQTT-3.3.1-10]
        } else {
            let mode = if is_acknowledged {
                WriteMode::Immediate
            } else {
                self.publisher.write_mode
            };
            self.retained
                .store(entry.topic, frame, entry.layout, mode, self.now)?;
        }
        self.stored = self.stored.max(if is_acknowledged {
            StoreEffect::CommitRequired
        } else {
            StoreEffect::Deferred
        });
        Ok(())
    }

    fn enqueue_plan(&mut self) {
        let (publisher, now) = (&mut self.publisher, self.now);
        let builder = ChunkBuilder {
            plan: &self.plan,
            source: self.batch.source(),
            origin: publisher.origin,
            generation: self.generation,
            is_transient: publisher.is_transient,
            now,
            extracted: smallvec::from_elem(None, self.plan.spans.len()),
            gathered: AHashMap::new(),
        };
        for_each_subscriber(builder, self.batch, publisher.id, |target, chunks| {
            // A disconnected client's own will does not count as a message that it has lost.
            let is_own_will = publisher.on_quota_exceeded == OnQuotaExceeded::IgnoreStoreLimit
                && publisher.id.is_some_and(|id| target.is_only_for(id));
            if is_own_will && !target.handle().accepts_all(chunks) {
                return;
            }
            if target.enqueue_chunks(chunks, publisher.pacer, now) && self.transaction.is_none() {
                self.transaction = self.storage.map(Storage::begin_transaction);
            }
        });
    }
}

/// One entry of the subscription index.
#[derive(Clone)]
pub struct Subscriber {
    pub target: Target,
    pub options: SubscriptionOptions,
}

/// The recipient of a subscription's messages.
#[derive(Clone)]
pub enum Target {
    Client(Arc<SessionHandle>, AclCheck),
    Group(Arc<Group>),
}

/// Whether each message of a subscription must be checked against the client's permissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AclCheck {
    None,
    Required,
}

impl Target {
    /// Enqueues `chunks`, and returns whether any of them was written to the store.
    fn enqueue_chunks(&self, chunks: &[MessageChunk], pacer: &mut Pacer, now: Instant) -> bool {
        let is_durable = !chunks.is_empty() && pacer.enqueue_chunks(self.handle(), chunks, now);
        if let Self::Group(group) = self {
            group.dispatch(now);
        }
        is_durable && chunks.iter().any(|chunk| chunk.qos().is_acknowledged())
    }

    /// The permissions against which each message must be checked, if any.
    fn permissions_to_check(&self) -> Option<Arc<Permissions>> {
        match self {
            Self::Client(handle, AclCheck::Required) => handle.routing_permissions(),
            Self::Client(_, AclCheck::None) | Self::Group(_) => None,
        }
    }

    /// Whether `subscriber` is the only recipient of this subscription's messages.
    fn is_only_for(&self, subscriber: SubscriberId) -> bool {
        match self {
            Self::Client(handle, _) => handle.id() == subscriber,
            Self::Group(group) => !group.has_other_member(subscriber),
        }
    }

    fn handle(&self) -> &Arc<SessionHandle> {
        match self {
            Self::Client(handle, _) => handle,
            Self::Group(group) => group.handle(),
        }
    }
}

/// Which messages of a batch match which filters. The cost of adding a message is independent of
/// the number of subscribers per filter.
#[derive(Default)]
struct Plan {
    spans: SmallVec<Span, 2>,
    filters: SmallVec<FilterMatch, 2>,
    /// Indexes into `filters`, keyed by `Snapshot::identity`.
    filter_indexes: AHashMap<usize, usize>,
    /// The filters that match the last span.
    last_filters: FilterIndexes,
    /// The total number of spans in `filters`.
    match_count: usize,
}

type FilterIndexes = SmallVec<usize, 4>;

/// Adjacent messages of one layout that match the same filters.
struct Span {
    frames: Range<usize>,
    message_count: usize,
    /// Their indexes in the batch.
    entries: Range<usize>,
    layout: Layout,
}

/// One filter's subscribers, and the spans that it matches.
struct FilterMatch {
    subscribers: Snapshot<SubscriberId, Subscriber>,
    spans: SmallVec<usize, 2>,
}

impl Plan {
    /// Whether the plan must be delivered before more entries are added.
    fn is_full(&self) -> bool {
        self.match_count >= MAX_PLAN_MATCHES
    }

    /// Adds the batch's entry at `index`. Returns whether any filter matches.
    fn add_entry<'t>(
        &mut self,
        index: usize,
        entry: &Entry<'t>,
        matcher: &mut Matcher<'t, SubscriberId, Subscriber>,
    ) -> bool {
        let mut filters = FilterIndexes::new();
        matcher.matches(entry.topic, |subscribers| {
            filters.push(self.get_filter_index(subscribers))
        });
        if filters.is_empty() {
            return false;
        }
        if let Some(span) = self.spans.last_mut()
            && span.frames.end == entry.frames.start
            && span.layout == entry.layout
            && self.last_filters.iter().eq(&filters)
        {
            span.frames.end = entry.frames.end;
            span.entries.end = index + 1;
            span.message_count += entry.count;
            return true;
        }
        for &filter in &filters {
            self.filters[filter].spans.push(self.spans.len());
        }
        self.match_count += filters.len();
        self.last_filters = filters;
        self.spans.push(Span {
            frames: entry.frames.clone(),
            message_count: entry.count,
            entries: index..index + 1,
            layout: entry.layout,
        });
        true
    }

    fn get_filter_index(&mut self, subscribers: &Snapshot<SubscriberId, Subscriber>) -> usize {
        *self
            .filter_indexes
            .entry(subscribers.identity())
            .or_insert_with(|| {
                self.filters.push(FilterMatch {
                    subscribers: subscribers.clone(),
                    spans: SmallVec::new(),
                });
                self.filters.len() - 1
            })
    }
}

/// One subscription whose filter is in the plan.
struct SubscriptionMatch<'a> {
    id: SubscriberId,
    filter: usize,
    subscriber: &'a Subscriber,
}

/// Calls `deliver` once for each subscriber, with its messages in order.
fn for_each_subscriber(
    mut builder: ChunkBuilder<'_>,
    batch: &Batch<'_>,
    publisher: Option<SubscriberId>,
    mut deliver: impl FnMut(&Target, &[MessageChunk]),
) {
    let (plan, now) = (builder.plan, builder.now);
    let mut matches = SmallVec::<SubscriptionMatch<'_>, 2>::new();
    for (filter, matched) in plan.filters.iter().enumerate() {
        for (&id, subscriber) in matched.subscribers.iter() {
            // [MQTT-3.8.3-3]
            if !(subscriber.options.no_local && Some(id) == publisher) {
                matches.push(SubscriptionMatch {
                    id,
                    filter,
                    subscriber,
                });
            }
        }
    }
    matches.sort_unstable_by_key(|subscription| (subscription.id, subscription.filter));

    let (mut previous, mut chunks): (&[SubscriptionMatch<'_>], _) = (&[], SmallVec::new());
    for matches in matches.chunk_by(|a, b| a.id == b.id) {
        // In a fan-out, adjacent subscribers have the same matches and therefore the same chunks.
        if !matches
            .iter()
            .map(SubscriptionMatch::key)
            .eq(previous.iter().map(SubscriptionMatch::key))
        {
            (previous, chunks) = (matches, builder.build_chunks(matches));
        }
        let target = &matches[0].subscriber.target;
        // All messages of an entry have one topic, so this is cheap if every topic is allowed.
        let denies_any = |permissions: &Arc<Permissions>| {
            let spans = matches
                .iter()
                .flat_map(|subscription| &plan.filters[subscription.filter].spans);
            let mut entries =
                spans.flat_map(|&span| &batch.entries()[plan.spans[span].entries.clone()]);
            entries.any(|entry| !permissions.may_read(entry.topic))
        };
        match matches
            .iter()
            .find_map(|subscription| subscription.subscriber.target.permissions_to_check())
            .filter(denies_any)
        {
            Some(permissions) => deliver(
                target,
                &target
                    .handle()
                    .filter_authorized(chunks.iter().cloned(), Some(&permissions), now),
            ),
            None => deliver(target, &chunks),
        }
    }
}

impl SubscriptionMatch<'_> {
    /// The inputs that determine the subscriber's chunks.
    fn key(&self) -> (usize, SubscriptionOptions) {
        (self.filter, self.subscriber.options)
    }
}

struct ChunkBuilder<'a> {
    plan: &'a Plan,
    source: &'a Block,
    origin: Option<&'a Arc<MessageOrigin>>,
    generation: PermissionsGeneration,
    is_transient: bool,
    now: Instant,
    /// Each span's frames, extracted on first use.
    extracted: SmallVec<Option<Block>, 2>,
    /// The concatenated frames of each list of small spans, copied on first use.
    gathered: AHashMap<Vec<usize>, Block>,
}

impl ChunkBuilder<'_> {
    fn build_chunks(&mut self, matches: &[SubscriptionMatch<'_>]) -> SmallVec<MessageChunk, 2> {
        let spans = &self.plan.spans;
        let can_gather = |(a, a_options): &(usize, DeliveryOptions),
                          (b, b_options): &(usize, DeliveryOptions)| {
            let (a, b) = (&spans[*a], &spans[*b]);
            let are_small = a.frames.len().max(b.frames.len()) < MAX_GATHERED_SPAN_BYTES;
            are_small && a.layout == b.layout && a_options == b_options
        };
        let selected = self.select_spans(matches);
        let build_chunk = |selected: &[(usize, DeliveryOptions)]| {
            let (first, mut delivery_options) = selected[0].clone();
            delivery_options.is_transient = self.is_transient;
            let selected_spans = selected.iter().map(|&(span, _)| &spans[span]);
            let frames = match selected {
                [_] => self.extract_span(first),
                _ => self.gather_spans(selected.iter().map(|&(span, _)| span).collect()),
            };
            let count = selected_spans.map(|span| span.message_count).sum();
            MessageChunk::new(frames, count, spans[first].layout, self.now)
                .with_options(delivery_options)
                .with_origin(self.origin.cloned())
                .with_generation(self.generation)
        };
        selected.chunk_by(can_gather).map(build_chunk).collect()
    }

    /// Returns the spans for one subscriber, in order. Overlapping filters yield one copy.
    fn select_spans(
        &self,
        matches: &[SubscriptionMatch<'_>],
    ) -> SmallVec<(usize, DeliveryOptions), 2> {
        let mut selected = SmallVec::<(usize, DeliveryOptions), 2>::new();
        for subscription in matches {
            let get_options = |span: usize| {
                DeliveryOptions::for_live_message(
                    self.plan.spans[span].layout,
                    &subscription.subscriber.options,
                )
            };
            selected.extend(
                self.plan.filters[subscription.filter]
                    .spans
                    .iter()
                    .map(|&span| (span, get_options(span))),
            );
        }
        selected.sort_by_key(|&(span, _)| span);
        selected.dedup_by(
            |(span, delivery_options), (previous_span, previous_options)| {
                let is_duplicate = span == previous_span;
                if is_duplicate {
                    previous_options.merge(delivery_options);
                }
                is_duplicate
            },
        );
        selected
    }

    fn extract_span(&mut self, span: usize) -> Block {
        let frames = self.plan.spans[span].frames.clone();
        self.extracted[span]
            .get_or_insert_with(|| self.source.extract(frames))
            .clone()
    }

    fn gather_spans(&mut self, spans: Vec<usize>) -> Block {
        let copy = |spans: &Vec<usize>| {
            let slices = spans
                .iter()
                .map(|&span| &self.source[self.plan.spans[span].frames.clone()]);
            let mut frames = BytesMut::with_capacity(slices.clone().map(<[u8]>::len).sum());
            slices.for_each(|slice| frames.extend_from_slice(slice));
            Block::new(frames, self.source.budget())
        };
        self.gathered.entry(spans).or_insert_with_key(copy).clone()
    }
}
