use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use proptest::prelude::{
    ProptestConfig, any, prop, prop_assert, prop_assert_eq, prop_oneof, proptest,
};
use proptest::strategy::{Just, Strategy as _};

use super::pacing::Pressure;
use super::state::Condition;
use super::*;
use crate::config::{Policy, Strategy};
use crate::memory::Budget;
use crate::mqtt::codec::{ClientId, QoS};
use crate::mqtt::message::MessageChunk;
use crate::mqtt::message::testing::{create_numbered_chunk, iter_numbers};
use crate::mqtt::topic::testing::seeded_config;
use crate::telemetry::stats::Stats;

const MAX_STALL: Duration = Duration::from_millis(250);
const STRATEGIES: [Strategy; 4] = [
    Strategy::Buffer,
    Strategy::Drop,
    Strategy::Latest,
    Strategy::Error,
];
const TOPICS: [&str; 5] = ["a", "b", "c", "d", "e"];
const UNLIMITED_DEMAND: Demand = Demand {
    bytes: usize::MAX,
    messages: usize::MAX,
    send_quota: usize::MAX,
};

fn create_policy(strategy: Strategy, max_messages: usize) -> Policy {
    Policy {
        strategy,
        max_bytes: 1 << 20,
        max_messages,
        max_stall: MAX_STALL,
        max_backlog: usize::MAX,
        max_offline: None,
        upgrades_retained: false,
    }
}

fn create_connected_flow(policy: Policy, memory: &Budget) -> Flow {
    let mut flow = Flow::new(policy, memory, &Stats::default());
    assert!(flow.attach(policy, true));
    flow
}

fn create_blocked_flow(strategy: Strategy, max_messages: usize, now: Instant) -> Flow {
    let mut flow = create_connected_flow(
        create_policy(strategy, max_messages),
        &Budget::new(usize::MAX),
    );
    flow.report_progress(0, ConsumerReadiness::Blocked, now);
    flow
}

fn create_chunks<'a>(messages: impl IntoIterator<Item = (&'a str, u32)>) -> [MessageChunk; 1] {
    [create_numbered_chunk(
        messages,
        QoS::AtLeastOnce,
        &Budget::new(usize::MAX),
    )]
}

fn create_burst(count: u32) -> [MessageChunk; 1] {
    create_chunks((0..count).map(|n| ("t", n)))
}

fn take_numbers(flow: &mut Flow, demand: Demand) -> Option<Vec<u32>> {
    match flow.dequeue(demand, Instant::now()) {
        Dequeued::Chunk(chunk) => Some(iter_numbers(chunk).collect()),
        _ => None,
    }
}

fn drain_numbers(flow: &mut Flow) -> Vec<u32> {
    std::iter::from_fn(|| take_numbers(flow, UNLIMITED_DEMAND))
        .flatten()
        .collect()
}

#[derive(Debug, Clone)]
enum Operation {
    Push(Vec<usize>, bool),
    Take(usize, usize),
    Report(ConsumerReadiness),
    Wait,
    Disconnect,
    Reconnect,
}

fn any_operations() -> impl proptest::strategy::Strategy<Value = Vec<Operation>> {
    let topics = prop::collection::vec(0..TOPICS.len(), 1..30);
    let operation = prop_oneof![
        8 => (topics, any::<bool>())
            .prop_map(|(topics, is_acknowledged)| Operation::Push(topics, is_acknowledged)),
        6 => (0..200usize, 0..10usize).prop_map(|(bytes, window)| Operation::Take(bytes, window)),
        4 => prop::sample::select(&[ConsumerReadiness::Ready, ConsumerReadiness::Blocked][..])
            .prop_map(Operation::Report),
        2 => Just(Operation::Wait),
        1 => Just(Operation::Disconnect),
        2 => Just(Operation::Reconnect),
    ];
    prop::collection::vec(operation, 1..80)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1024, ..seeded_config() })]

    #[test]
    fn every_message_is_delivered_in_order_queued_within_capacity_or_counted(
        strategy in prop::sample::select(&STRATEGIES[..]),
        max_messages in 1..100usize,
        max_bytes in 1..3000usize,
        operations in any_operations(),
    ) {
        let memory = Budget::new(usize::MAX);
        let policy = Policy { max_bytes, ..create_policy(strategy, max_messages) };
        let is_lossy = strategy.is_lossy();
        let mut flow = create_connected_flow(policy, &memory);
        let (mut now, mut published, mut delivered) = (Instant::now(), 0, Vec::new());
        let (mut resumed_with, mut was_offline) = ((0, 0), false);
        for operation in operations {
            match operation {
                Operation::Push(topics, is_acknowledged) => {
                    let qos = if is_acknowledged { QoS::AtLeastOnce } else { QoS::AtMostOnce };
                    let messages = topics.iter().map(|&topic| TOPICS[topic]).zip(published..);
                    let chunk = create_numbered_chunk(messages, qos, &memory);
                    let pressure = flow.push(&[chunk], Duration::ZERO, now);
                    published += topics.len() as u32;
                    let is_within_capacity = flow.queued_messages() <= resumed_with.0 + 1
                        || (flow.queued_messages() <= resumed_with.0 + max_messages
                            && flow.queued_bytes() <= resumed_with.1 + max_bytes);
                    let has_offline_capacity =
                        strategy == Strategy::Error && flow.consumer_readiness().is_none();
                    prop_assert!(is_within_capacity || has_offline_capacity || pressure.is_wait());
                }
                Operation::Take(bytes, window) if flow.consumer_readiness().is_some() => {
                    let demand = Demand { bytes, send_quota: window, ..UNLIMITED_DEMAND };
                    delivered.extend(take_numbers(&mut flow, demand).unwrap_or_default());
                }
                Operation::Report(readiness) => flow.report_progress(0, readiness, now),
                Operation::Wait => now += MAX_STALL,
                Operation::Disconnect => flow.detach(now),
                Operation::Reconnect if flow.consumer_readiness().is_none() => {
                    if flow.attach(policy, true) && !is_lossy {
                        resumed_with = (flow.queued_messages(), flow.queued_bytes());
                    }
                }
                Operation::Take(..) | Operation::Reconnect => {}
            }
            was_offline |= flow.consumer_readiness().is_none();
            let dropped = flow.stats().total_dropped() as usize;
            prop_assert_eq!(published as usize, delivered.len() + flow.queued_messages() + dropped);
            prop_assert!(is_lossy || was_offline || dropped == 0);
        }
        delivered.extend(drain_numbers(&mut flow));
        prop_assert!(delivered.is_sorted_by(|a, b| a < b));
        drop(flow);
        prop_assert_eq!(memory.used(), 0);
    }

    #[test]
    fn latest_delivers_the_last_value_of_every_topic_that_fits(
        batches in prop::collection::vec(prop::collection::vec(0..TOPICS.len(), 1..20), 1..20),
        spare_capacity in 0..5usize,
    ) {
        let now = Instant::now();
        let mut flow = create_blocked_flow(Strategy::Latest, TOPICS.len() + spare_capacity, now);
        let (mut last, mut next) = (BTreeMap::new(), 0);
        for topics in batches {
            let messages: Vec<_> = topics.iter().map(|&topic| TOPICS[topic]).zip(next..).collect();
            next += messages.len() as u32;
            last.extend(messages.iter().copied());
            flow.push(&create_chunks(messages), Duration::ZERO, now);
        }
        let delivered = drain_numbers(&mut flow);
        prop_assert!(last.values().all(|number| delivered.contains(number)));
    }
}

#[test]
fn latest_replaces_its_own_topic_then_a_superseded_message_then_the_oldest() {
    let now = Instant::now();
    for (topics, expected) in [
        (["a", "b", "b", "b"], [0, 3].as_slice()),
        (["a", "b", "b", "c"], &[0, 2, 3]),
        (["a", "b", "c", "d"], &[1, 2, 3]),
    ] {
        let mut flow = create_blocked_flow(Strategy::Latest, 3, now);
        flow.push(
            &create_chunks(topics.into_iter().zip(0..)),
            Duration::ZERO,
            now,
        );
        assert_eq!(drain_numbers(&mut flow), expected);
    }
}

#[test]
fn drop_keeps_the_oldest() {
    let now = Instant::now();
    let mut flow = create_blocked_flow(Strategy::Drop, 3, now);
    assert_eq!(
        flow.push(&create_burst(10), Duration::ZERO, now),
        Pressure::None
    );
    assert_eq!(flow.condition(), Condition::Dropping);
    assert_eq!(drain_numbers(&mut flow), [0, 1, 2]);
    assert_eq!(flow.stats().dropped(DropReason::Full), 7);
}

#[test]
fn error_disconnects_and_the_session_keeps_its_messages() {
    let now = Instant::now();
    let mut flow = create_blocked_flow(Strategy::Error, 3, now);
    flow.push(&create_burst(10), Duration::ZERO, now);
    assert_eq!(flow.eviction(), Some(Eviction::SlowConsumer));
    assert!(flow.attach(*flow.policy(), true));
    flow.report_progress(0, ConsumerReadiness::Blocked, now);
    assert_eq!(flow.eviction(), None);
    assert_eq!(drain_numbers(&mut flow), Vec::from_iter(0..10));
}

#[test]
fn no_strategy_acts_on_a_subscriber_with_demand() {
    let now = Instant::now();
    for strategy in STRATEGIES {
        let mut flow = create_connected_flow(create_policy(strategy, 3), &Budget::new(usize::MAX));
        assert_matches!(
            flow.push(&create_burst(10), Duration::MAX, now),
            Pressure::Wait(_)
        );
        assert_eq!(drain_numbers(&mut flow), Vec::from_iter(0..10));
    }
}

#[test]
fn buffer_paces_then_lags_then_disconnects() {
    let now = Instant::now();
    let mut flow = create_blocked_flow(Strategy::Buffer, 100, now);
    assert_eq!(
        flow.push(&create_burst(50), Duration::ZERO, now),
        Pressure::None
    );
    let later = now + MAX_STALL;
    assert_eq!(
        flow.push(&create_burst(1), Duration::ZERO, now),
        Pressure::Wait(later)
    );
    assert_eq!(
        flow.push(&create_burst(49), Duration::ZERO, later),
        Pressure::Stalled
    );
    assert_eq!(
        (flow.condition(), flow.eviction()),
        (Condition::Lagging, None)
    );
    flow.push(&create_burst(1), Duration::ZERO, later);
    assert_eq!(flow.eviction(), Some(Eviction::SlowConsumer));
}

#[test]
fn a_subscriber_at_the_minimum_rate_is_not_evicted_by_an_overshoot() {
    let mut now = Instant::now();
    let mut flow = create_blocked_flow(Strategy::Buffer, 100, now);
    flow.push(&create_burst(1000), Duration::ZERO, now);
    while flow.queued_messages() > 25 {
        assert_matches!(flow.update_pressure(Duration::ZERO, now), Pressure::Wait(_));
        now += MAX_STALL * 9 / 10;
        take_numbers(
            &mut flow,
            Demand {
                send_quota: 26,
                ..UNLIMITED_DEMAND
            },
        );
        flow.report_progress(0, ConsumerReadiness::Blocked, now);
    }
    assert_eq!(flow.update_pressure(Duration::ZERO, now), Pressure::None);
    assert_eq!((flow.stats().total_dropped(), flow.eviction()), (0, None));
}

#[test]
fn stalled_subscribers_cost_a_publisher_one_max_stall_in_ten_seconds() {
    let start = Instant::now();
    let create_stalled = || {
        let flow = create_blocked_flow(Strategy::Buffer, 100, start);
        Arc::new(SessionHandle::new(
            ClientId::from("stalled"),
            crate::auth::SessionKind::Client,
            flow,
        ))
    };
    let publisher = (create_stalled().id(), Waker::noop());
    let mut pacer = Pacer::default();
    let mut measure_pause = |mut now: Instant| {
        let started_at = now;
        for _ in 0..3 {
            pacer.enqueue_chunks(&create_stalled(), &create_burst(60), now);
        }
        while pacer.poll(publisher, now).is_none() {
            now = pacer.deadline().unwrap();
        }
        now - started_at
    };
    assert_eq!(measure_pause(start), MAX_STALL);
    for second in 1..=10 {
        assert_eq!(
            measure_pause(start + Duration::from_secs(second)),
            Duration::ZERO
        );
    }
    assert_eq!(measure_pause(start + Duration::from_secs(11)), MAX_STALL);
}

#[test]
fn an_overflowed_flow_dequeues_nothing_until_its_client_reconnects() {
    let (policy, now) = (create_policy(Strategy::Error, 2), Instant::now());
    let mut flow = create_blocked_flow(Strategy::Error, 2, now);
    flow.attach(policy, true);
    flow.report_progress(0, ConsumerReadiness::Blocked, now);
    flow.push(&create_burst(3), Duration::ZERO, now);
    assert_eq!(flow.eviction(), Some(Eviction::SlowConsumer));
    assert_eq!(take_numbers(&mut flow, UNLIMITED_DEMAND), None);
    flow.attach(policy, true);
    assert_eq!(drain_numbers(&mut flow), [0, 1, 2]);
}
