//! The phases of a randomly generated scenario:
//!
//! - Fault injection: random client events, crashes and disk faults.
//! - Stalled consumers: some clients stop reading or acknowledging while the others publish.
//! - Recovery, after each of those: all faults end, and the guarantees are checked.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::client::{Client, ClientBehavior, DisconnectMode};
use super::history::History;
use super::host::{Crash, Fault, Host};
use super::inspection::{self, CoverageState};
use super::model;
use super::rng::{choose, one_in, random_millis, random_range};
use super::scenario_config::{FILTERS, GROUP, MAX_STALL, OBSERVER, QueueLimit, ScenarioConfig};
use super::scheduler::{Role, Scheduler};
use super::trace::trace_event;

const EVENTS_PER_PHASE: usize = 40;

/// Longer than any retry, stall or flush interval in the broker.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// How long the clients may take to become idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

struct Scenario {
    config: Rc<ScenarioConfig>,
    host: Rc<Host>,
    history: Rc<RefCell<History>>,
    clients: Vec<Rc<RefCell<Client>>>,
    reached: Rc<RefCell<BTreeSet<CoverageState>>>,
}

/// Runs one scenario, and panics if a guarantee is violated. Returns the states that it reached.
pub async fn run() -> BTreeSet<CoverageState> {
    let config = Rc::new(ScenarioConfig::generate());
    trace_event!("{config:#?}");
    let (scheduler, history) = (Rc::<Scheduler>::default(), Rc::<RefCell<_>>::default());
    let host = Host::new(
        config.build_broker_config(),
        scheduler.clone(),
        history.clone(),
    );
    let spawn_client = |index| {
        let mut client = Client::new(index, config.clone(), host.clone(), history.clone());
        client.filters = match index {
            OBSERVER => ["live/#", "state/#", "will/+"].into(),
            _ => (FILTERS.into_iter())
                .filter(|filter| one_in(2) && may_subscribe(&config, index, filter))
                .collect(),
        };
        let client = Rc::new(RefCell::new(client));
        let task_client = client.clone();
        let task = poll_fn(move |cx| {
            task_client.borrow_mut().poll(cx);
            Poll::Pending
        });
        scheduler.spawn(Role::Client, task);
        client
    };
    let reached = Rc::<RefCell<_>>::default();
    let scenario = Scenario {
        clients: (0..config.clients.len()).map(spawn_client).collect(),
        config,
        host: host.clone(),
        history,
        reached: reached.clone(),
    };
    scheduler.spawn(Role::Scenario, scenario.run_phases());
    scheduler.run(|| host.after_step()).await;
    reached.take()
}

/// Excludes QoS 0 group members. They may lose any message, so no loss could be detected.
fn may_subscribe(config: &ScenarioConfig, client: usize, filter: &str) -> bool {
    client != OBSERVER && (filter != GROUP || config.clients[client].qos > 0)
}

impl Scenario {
    async fn run_phases(self) {
        self.run_recovery().await;
        for _ in 0..2 {
            self.run_fault_injection().await;
            self.run_recovery().await;
            self.wake_client(OBSERVER)
                .disconnect(DisconnectMode::Disconnect);
            self.run_recovery().await;
        }
        self.run_stalled_consumers().await;
        self.run_recovery().await;
    }

    async fn run_fault_injection(&self) {
        trace_event!("FAULT INJECTION");
        self.host
            .inject_disk_fault(Fault::Slow(choose(&[0, 3, 30])));
        for _ in 0..EVENTS_PER_PHASE {
            if one_in(2) {
                self.host.start();
            }
            match one_in(5) {
                true => self.inject_host_fault(),
                false => self.inject_client_event(random_range(0..self.clients.len())),
            }
            // Most delays are so short that the next event overlaps this one.
            match random_range(0..8) {
                0 => sleep(random_millis(100..700)).await,
                1..4 => sleep(random_millis(1..20)).await,
                _ => {
                    for _ in 0..random_range(0..4) {
                        yield_now().await;
                    }
                }
            }
            self.record_reached_states();
        }
    }

    fn inject_host_fault(&self) {
        use Fault::{FailingReads, FailingSyncs, FailingWrites, Full, Slow};
        let host = &self.host;
        match random_range(0..10) {
            0 => host.stop(),
            1 => host.crash(choose(&[Crash::Kill, Crash::PowerLoss])),
            2 => host.crash(Crash::PowerLoss),
            3 => host.crash(Crash::PowerLossWhileWriting),
            4..7 => host.inject_disk_fault(choose(&[
                Full,
                FailingWrites,
                FailingSyncs,
                FailingReads,
                Slow(400),
            ])),
            _ => host.clear_disk_faults(),
        }
    }

    fn inject_client_event(&self, index: usize) {
        use ClientBehavior::{NoAcks, NoPubAcks, NoReads, Normal, Slow};
        let mut client = self.wake_client(index);
        match random_range(0..20) {
            0..10 => client.pending_publish_count += random_range(1..14),
            10..14 => {
                client.behavior = choose(&[Normal, Normal, Slow, NoReads, NoAcks, NoPubAcks]);
                trace_event!("c{index} is {:?}", client.behavior);
            }
            14..16 => {
                let filter = choose(&FILTERS);
                if may_subscribe(&self.config, index, filter) && !client.filters.remove(filter) {
                    client.filters.insert(filter);
                }
            }
            _ => {
                client.needs_clean_start |= one_in(8);
                client.disconnect(choose(&[
                    DisconnectMode::Disconnect,
                    DisconnectMode::ClosedByPeer,
                    DisconnectMode::HalfOpen,
                ]));
                if one_in(3) {
                    client.pause_for(random_millis(100..3000));
                }
            }
        }
    }

    /// Clears all faults, and checks that each client has received its required messages.
    async fn run_recovery(&self) {
        trace_event!("RECOVERY");
        self.host.clear_all_faults();
        for index in 0..self.clients.len() {
            let mut client = self.wake_client(index);
            client.behavior = ClientBehavior::Normal;
            client.pause_for(Duration::ZERO);
        }
        self.wait_until_idle(&[]).await;
        self.history.borrow_mut().record_recovery();
        model::check(&self.history.borrow(), &self.config, &[]);
        inspection::check_memory_is_released(&self.host.broker().unwrap());
    }

    /// Checks that while some clients stall, the others are neither delayed for long nor
    /// disconnected, and that memory stays within its limits.
    async fn run_stalled_consumers(&self) {
        let (stalled, others): (Vec<_>, Vec<_>) =
            (0..self.clients.len()).partition(|&index| index != OBSERVER && one_in(2));
        trace_event!("STALLED CONSUMERS: {stalled:?}");
        for &index in &stalled {
            self.wake_client(index).behavior =
                choose(&[ClientBehavior::NoReads, ClientBehavior::NoAcks]);
        }
        for &index in &others {
            self.wake_client(index).pending_publish_count += 120 / others.len();
        }
        let unaffected = others.into_iter().filter(|&index| self.is_unlimited(index));
        let disconnect_count =
            |index: usize| (index, self.clients[index].borrow().disconnect_count);
        let unaffected: Vec<_> = unaffected.map(disconnect_count).collect();

        sleep(MAX_STALL / 2).await;
        self.record_reached_states();
        // Allows one `MAX_STALL`, and another for a client that was still reading until then.
        sleep(2 * MAX_STALL).await;
        for &(index, _) in &unaffected {
            let is_idle = self.wake_client(index).is_idle();
            assert!(
                is_idle,
                "a stalled client hurts nobody: c{index} is still blocked"
            );
        }
        self.wait_until_idle(&stalled).await;
        for &(index, before) in &unaffected {
            let has_stayed = self.wake_client(index).disconnect_count == before;
            assert!(
                has_stayed,
                "a stalled client hurts nobody: c{index} was disconnected"
            );
        }
        model::check(&self.history.borrow(), &self.config, &stalled);
        inspection::check_memory_limits(&self.host.broker().unwrap(), &self.config);
    }

    /// Whether the client's own queue cannot reach a limit that would disconnect it.
    fn is_unlimited(&self, index: usize) -> bool {
        let is_member = self.clients[index].borrow().filters.contains(GROUP);
        !self.config.has_low_memory
            && self.config.clients[index].rule.limit == QueueLimit::Default
            && (!is_member || self.config.group.limit == QueueLimit::Default)
    }

    /// Waits until all clients except `stalled` are idle, and no event has occurred for
    /// [`QUIET_PERIOD`].
    async fn wait_until_idle(&self, stalled: &[usize]) {
        let deadline = Instant::now() + IDLE_TIMEOUT;
        loop {
            self.host.start();
            let before = self.history.borrow().now();
            sleep(QUIET_PERIOD).await;
            self.record_reached_states();
            let is_busy = |&index: &usize| !self.clients[index].borrow().is_idle();
            let others = (0..self.clients.len()).filter(|index| !stalled.contains(index));
            let busy: Vec<_> = others.filter(is_busy).collect();
            let is_quiet = self.history.borrow().now() == before;
            if busy.is_empty() && is_quiet && self.host.broker().is_some() {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "clients {busy:?} are not idle after {IDLE_TIMEOUT:?}"
            );
        }
    }

    fn record_reached_states(&self) {
        if let Some(broker) = self.host.broker() {
            inspection::record_reached_states(&broker, &mut self.reached.borrow_mut());
        }
    }

    /// Borrows a client, and wakes its task so that it acts on any change.
    fn wake_client(&self, index: usize) -> RefMut<'_, Client> {
        let client = self.clients[index].borrow_mut();
        client.waker.wake_by_ref();
        client
    }
}
