use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use shuttle::scheduler::{RandomScheduler, Scheduler};

use super::{Matcher, Subscriptions};
use crate::mqtt::topic::testing::{
    any_filter, any_topic, filter, name, reference_match, seeded_config,
};

type Index = Subscriptions<u32, u32>;

fn get_matches(index: &Index, topic: &str) -> Vec<(u32, u32)> {
    get_matches_with(&mut index.matcher(), topic)
}

fn get_matches_with<'t>(matcher: &mut Matcher<'t, u32, u32>, topic: &'t str) -> Vec<(u32, u32)> {
    let mut matches = Vec::new();
    matcher.matches(name(topic), |subscribers| {
        matches.extend(subscribers.iter().map(|(&key, &value)| (key, value)));
    });
    matches.sort_unstable();
    matches
}

fn assert_empty(index: &Index) {
    assert_eq!(index.wildcard.node_count(), 1);
    assert!(index.exact.is_empty());
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn matching_agrees_with_the_reference_and_removal_leaves_one_node(
        changes in prop::collection::vec((any_filter(), 0..24u32, any::<Option<u32>>()), 0..300),
        topics in prop::collection::vec(any_topic(), 20),
    ) {
        let index = Index::default();
        let mut model = BTreeMap::new();
        for (filter_text, key, value) in changes {
            if let Some(value) = value {
                index.insert(&filter(&filter_text), key, value);
                model.insert((filter_text, key), value);
            } else {
                index.remove(&filter(&filter_text), &key);
                model.remove(&(filter_text, key));
            }
        }
        let mut matcher = index.matcher();
        for topic in &topics {
            let mut expected: Vec<_> = model
                .iter()
                .filter(|((filter_text, _), _)| reference_match(filter_text, topic))
                .map(|(&(_, key), &value)| (key, value))
                .collect();
            expected.sort_unstable();
            prop_assert_eq!(get_matches_with(&mut matcher, topic), expected, "topic {}", topic);
        }
        for (filter_text, key) in model.keys() {
            index.remove(&filter(filter_text), key);
        }
        assert_empty(&index);
    }
}

#[test]
fn nodes_with_many_entries_grow_and_shrink() {
    let index = Index::default();
    let sibling = |n| filter(&format!("site/{n}/+"));
    for n in 0..5_000 {
        index.insert(&sibling(n), n, 0);
        index.insert(&filter("all/#"), n, 0);
    }
    assert_eq!(get_matches(&index, "site/4321/x"), [(4321, 0)]);
    assert_eq!(get_matches(&index, "all").len(), 5_000);
    for n in 0..5_000 {
        index.remove(&sibling(n), &n);
        index.remove(&filter("all/#"), &n);
    }
    assert_empty(&index);
}

/// Asserts that `topic` matches after the filter is inserted, and not after it is removed.
fn subscribe_and_unsubscribe(index: &Index, key: u32, filter_text: &str, topic: &str) {
    let is_matched = || get_matches(index, topic).contains(&(key, 0));
    index.insert(&filter(filter_text), key, 0);
    assert!(
        is_matched(),
        "{filter_text} does not match after its insertion"
    );
    index.remove(&filter(filter_text), &key);
    assert!(
        !is_matched(),
        "{filter_text} still matches after its removal"
    );
}

#[test]
fn concurrent_updates_of_shared_branches_lose_no_subscription() {
    const FILTERS: [&str; 6] = ["a/+/c", "a/b/+", "a/#", "+/b/c/#", "a/+/+", "a/b/c"];
    let index = Index::default();
    std::thread::scope(|scope| {
        for key in 0..8 {
            let index = &index;
            scope.spawn(move || {
                for filter_text in FILTERS.iter().cycle().skip(key as usize).take(3_000) {
                    subscribe_and_unsubscribe(index, key, filter_text, "a/b/c");
                }
            });
        }
    });
    assert_empty(&index);
}

thread_local! {
    /// shuttle runs all of its threads on the thread of the test.
    static UNDER_SHUTTLE: Cell<bool> = const { Cell::new(false) };
}

pub fn scheduling_point() {
    if UNDER_SHUTTLE.get() {
        shuttle::thread::yield_now();
    }
}

/// Runs `tasks` concurrently, in thousands of seeded interleavings.
fn run_interleavings(setup: fn(&Index), tasks: &'static [fn(&Index)], verify: fn(&Index)) {
    fn run_under_shuttle(
        scheduler: impl Scheduler + 'static,
        test: impl Fn() + Send + Sync + 'static,
    ) {
        UNDER_SHUTTLE.set(true);
        shuttle::Runner::new(scheduler, shuttle::Config::default()).run(test);
        UNDER_SHUTTLE.set(false);
    }
    run_under_shuttle(RandomScheduler::new_from_seed(1883, 3_000), move || {
        let index = Arc::new(Index::default());
        setup(&index);
        let spawn = |&task: &fn(&Index)| {
            let index = index.clone();
            shuttle::thread::spawn(move || task(&index))
        };
        for thread in tasks.iter().map(spawn).collect::<Vec<_>>() {
            thread.join().unwrap();
        }
        verify(&index);
    });
}

#[test]
fn an_insert_survives_the_pruning_of_its_branch() {
    run_interleavings(
        |index| index.insert(&filter("a/b/+"), 1, 0),
        &[
            |index| index.remove(&filter("a/b/+"), &1),
            |index| index.insert(&filter("a/b/+"), 2, 0),
            |index| index.insert(&filter("a/+/c"), 3, 0),
        ],
        |index| {
            assert_eq!(get_matches(index, "a/b/c"), [(2, 0), (3, 0)]);
            assert_eq!(index.wildcard.node_count(), 6);
        },
    );
}

#[test]
fn racing_inserts_and_prunes_leave_one_node() {
    run_interleavings(
        |_| {},
        &[
            |index| subscribe_and_unsubscribe(index, 1, "a/b/+", "a/b/c"),
            |index| subscribe_and_unsubscribe(index, 2, "a/b/+/#", "a/b/c"),
            |index| subscribe_and_unsubscribe(index, 3, "a/+/c", "a/b/c"),
        ],
        assert_empty,
    );
}
