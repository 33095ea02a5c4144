//! `kill -9` under load, checked against what the clients saw acknowledged.
//!
//! The clients outlive the broker and follow the protocol across its restarts.
//! The seed chooses what each of them does in each broker process, and after
//! how many acknowledgements that process is killed. For a long run:
//!
//! ```sh
//! WEIRMQ_CRASH_KILLS=500 WEIRMQ_CRASH_SEED=7 \
//!     cargo test --release --test broker storage::crash -- --nocapture
//! ```

mod client_pool;
mod publisher;
mod sequence_tracker;
mod subscriber;

use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::client_pool::ClientPool;
use self::subscriber::ClientBehavior;
use crate::support::{
    Broker, BrokerDirectory, Client, Connect, EVENT_TIMEOUT, Packet, Process, Stop, build_command,
};

/// Small capacities and short intervals, so that each broker process has lagging, paging and
/// deferred writes.
const CONFIG: &str = "runtime.threads = 2
                      storage.flush_interval = '20ms'
                      backpressure = { max_bytes = '256KiB', max_stall = '10ms' }";

/// Backlogs accumulate for this number of kills, and are then delivered and verified.
const KILLS_PER_VERIFICATION: u64 = 10;

#[test]
fn nothing_acknowledged_is_lost_and_qos_2_never_repeats() {
    let kills = read_env_setting("WEIRMQ_CRASH_KILLS", 10);
    let seed = read_env_setting("WEIRMQ_CRASH_SEED", 1);
    let mut rng = StdRng::seed_from_u64(seed);
    let mut broker = Broker::with_config(CONFIG);
    let mut client_pool = ClientPool::create_sessions(&broker);

    for kill in 1..=kills {
        let directory = load_and_kill(broker, &mut client_pool, &mut rng);
        if rng.random_ratio(1, 4) {
            kill_while_starting(&directory, &mut rng);
        }
        broker = directory.start();
        client_pool.check_retained(&broker);
        if kill % KILLS_PER_VERIFICATION == 0 || kill == kills {
            client_pool.verify_deliveries(&broker);
            println!("seed {seed}, {kill} kills: {client_pool}");
        }
    }
}

fn read_env_setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |value| value.parse().expect(variable))
}

fn load_and_kill(
    broker: Broker,
    client_pool: &mut ClientPool,
    rng: &mut StdRng,
) -> BrokerDirectory {
    // A short-lived process is killed during CONNACKs and resends, a long-lived one in steady
    // state.
    let scale = rng.random_range(0..=12);
    let acknowledgements = rng.random_range(0..1 << scale);
    let (progress, acknowledged) = mpsc::channel();
    thread::scope(|scope| {
        // Sockets are opened here, since another process may bind the port after the kill.
        for subscriber in &mut client_pool.subscribers {
            if let Some(behavior) = ClientBehavior::choose(rng) {
                let client = broker.open_connection();
                scope.spawn(move || subscriber.run_connection(client, behavior));
            }
        }
        for publisher in &mut client_pool.publishers {
            let (client, progress) = (broker.open_connection(), progress.clone());
            scope.spawn(move || publisher.publish_until_closed(client, &progress));
        }
        for _ in 0..acknowledgements {
            let next = acknowledged.recv_timeout(EVENT_TIMEOUT);
            next.expect("the broker has stopped acknowledging");
        }
        // Otherwise every kill would come just after a commit.
        thread::sleep(Duration::from_micros(rng.random_range(0..2000)));
        broker.stop(Stop::Kill)
    })
}

/// Kills a broker that may be in the middle of repairing or reading its store.
fn kill_while_starting(directory: &BrokerDirectory, rng: &mut StdRng) {
    let _killed_on_drop =
        Process::spawn(&mut directory.configure_broker_command(build_command(&[])));
    thread::sleep(Duration::from_micros(rng.random_range(0..30_000)));
}

/// Connects, and returns Session Present unless the broker dies first.
fn try_connect(client: &mut Client, connect: &Connect) -> Option<bool> {
    client.send(Packet::Connect(connect.clone()));
    match client.try_receive()? {
        Packet::ConnAck {
            session_present,
            code: 0,
            ..
        } => Some(session_present),
        other => panic!("expected to be accepted, got {other:?}"),
    }
}
