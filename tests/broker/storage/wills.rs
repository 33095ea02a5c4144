//! Wills, which a restart neither loses nor publishes twice.

use super::{
    HOUR, build_persistent_v5, close_and_wait_for_commit, flush_store, for_each_stop,
    receive_retained, wait_idle,
};
use crate::support::Property::{self, WillDelay};
use crate::support::{Broker, Connect, Message, Stop};

fn build_will() -> Message {
    Message::new("status", "offline").qos(1)
}

fn build_delayed_will_connect(seconds: u32) -> Connect {
    build_persistent_v5("device").will(&build_will().with([WillDelay(seconds)]))
}

#[test]
fn the_retained_will_of_a_client_that_never_returns_is_there_at_the_next_start() {
    for_each_stop("storage.flush_interval = '10ms'", |broker, stop| {
        let will = build_will().retained().with(Property::end_to_end());
        let _device = broker.connect(Connect::v5("device").will(&will));
        wait_idle(&broker);
        assert_eq!(receive_retained(&broker.restart(stop), "#"), [will]);
    });
}

#[test]
fn the_will_of_a_connected_client_is_published_once() {
    for connect in [Connect::clean("device"), Connect::persistent("device")] {
        for_each_stop("", |broker, stop| {
            broker.create_offline_session("watcher", "status", 1);
            let _device = broker.connect(connect.clone().will(&build_will()));
            flush_store(&broker);

            let broker = broker.restart(stop);
            flush_store(&broker);
            assert_eq!(
                broker.restart(stop).resume("watcher").drain(),
                [build_will()]
            );
        });
    }
}

#[test]
fn a_clean_disconnect_removes_the_stored_will_at_once() {
    for connect in [Connect::clean("device"), Connect::persistent("device")] {
        for_each_stop("storage.flush_interval = '1h'", |broker, stop| {
            broker.create_offline_session("watcher", "status", 1);
            let device = broker.connect(connect.clone().will(&build_will()));
            flush_store(&broker);
            device.disconnect();
            wait_idle(&broker);
            assert_eq!(broker.restart(stop).resume("watcher").drain(), []);
        });
    }
}

#[test]
fn a_delayed_will_is_published_after_the_restart_when_its_time_is_up() {
    for is_connected in [true, false] {
        for_each_stop("", |broker, stop| {
            broker.create_offline_session("watcher", "status", 1);
            let mut device = Some(broker.connect(build_delayed_will_connect(2)));
            flush_store(&broker);
            if let Some(device) = device.take_if(|_| !is_connected) {
                close_and_wait_for_commit(&broker, device);
            }
            let broker = broker.restart(stop);
            let mut observer = broker.resume("watcher");
            assert_eq!(observer.receive_message(), build_will());
            assert_eq!(observer.drain(), []);
        });
    }
}

#[test]
fn a_delayed_will_waits_through_a_restart_until_its_session_ends() {
    for_each_stop("", |broker, stop| {
        broker.create_offline_session("watcher", "status", 1);
        let _device = broker.connect(build_delayed_will_connect(HOUR));
        flush_store(&broker);

        let broker = broker.restart(stop);
        let mut observer = broker.resume("watcher");
        assert_eq!(observer.drain(), []);
        broker.connect_client("device");
        assert_eq!(observer.receive_message(), build_will());
    });
}

#[test]
fn resuming_after_a_restart_cancels_a_delayed_will_permanently() {
    let broker = Broker::start();
    broker.create_offline_session("watcher", "status", 1);
    close_and_wait_for_commit(&broker, broker.connect(build_delayed_will_connect(HOUR)));
    let broker = broker.restart(Stop::Kill);
    let _device = broker.resume("device");

    let broker = broker.restart(Stop::Kill);
    broker.connect_client("device");
    assert_eq!(broker.resume("watcher").drain(), []);
}
