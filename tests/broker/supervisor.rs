//! The broker under systemd: its notifications, and the location of its store.

use std::os::unix::net::UnixDatagram;

use crate::support::{
    Broker, BrokerDirectory, CONFIG_FILE, EVENT_TIMEOUT, Stop, build_command, expect_failure,
};

const SOCKET: &str = "notify";
const SERVING: &str = "READY=1\nSTATUS=Serving\n";

struct Supervisor(UnixDatagram);

impl Supervisor {
    fn bind_in(directory: &BrokerDirectory) -> Self {
        let socket = UnixDatagram::bind(directory.path().join(SOCKET)).unwrap();
        socket.set_read_timeout(Some(EVENT_TIMEOUT)).unwrap();
        Self(socket)
    }

    fn receive_notification(&self) -> String {
        let mut datagram = [0; 256];
        let len = self.0.recv(&mut datagram).unwrap();
        String::from_utf8(datagram[..len].into()).unwrap()
    }

    /// Returns the notification's timestamp.
    #[track_caller]
    fn expect_reloading(&self) -> u64 {
        let state = self.receive_notification();
        let time = state.strip_prefix("RELOADING=1\nMONOTONIC_USEC=");
        time.expect(&state).trim_end().parse().unwrap()
    }
}

fn launch(directory: BrokerDirectory, variable: &str, value: &str) -> Broker {
    let mut command = build_command(&[]);
    command.env(variable, value);
    Broker::launch(command, directory)
}

fn start_supervised() -> (Supervisor, Broker) {
    let directory = BrokerDirectory::new("log.level = 'info'");
    let supervisor = Supervisor::bind_in(&directory);
    let broker = launch(directory, "NOTIFY_SOCKET", SOCKET);
    assert_eq!(supervisor.receive_notification(), SERVING);
    (supervisor, broker)
}

#[test]
fn the_start_each_reload_and_the_stop_are_reported_in_order() {
    let (supervisor, broker) = start_supervised();
    broker.connect_client("a");
    let times = [(); 2].map(|()| {
        broker.reload().unwrap();
        let time = supervisor.expect_reloading();
        assert_eq!(supervisor.receive_notification(), SERVING);
        time
    });
    assert!(times[0] < times[1], "{times:?}");
    broker.stop(Stop::Terminate);
    assert_eq!(
        supervisor.receive_notification(),
        "STOPPING=1\nSTATUS=Stopping\n"
    );
}

#[test]
fn a_reload_that_does_not_apply_ends_ready_and_says_so() {
    let (supervisor, broker) = start_supervised();
    for (config, status) in [
        ("[limts]", "the last reload failed"),
        ("storage.max_bytes = '1GiB'", "restart to apply storage"),
    ] {
        broker.directory().write(CONFIG_FILE, config);
        let _ = broker.reload();
        supervisor.expect_reloading();
        let state = supervisor.receive_notification();
        assert!(state.starts_with("READY=1\n"), "{state}");
        assert!(state.contains(status), "{state}");
    }
}

#[test]
fn a_broker_that_cannot_open_its_store_is_never_ready() {
    let directory = BrokerDirectory::new("storage.path = 'file'").with_file("file", "");
    let supervisor = Supervisor::bind_in(&directory);
    let mut command = directory.configure_broker_command(build_command(&[]));
    expect_failure(command.env("NOTIFY_SOCKET", SOCKET));
    supervisor.0.set_nonblocking(true).unwrap();
    assert!(supervisor.0.recv(&mut [0]).is_err());
}

#[test]
fn an_unreachable_supervisor_is_logged_and_stops_nothing() {
    let broker = launch(BrokerDirectory::new(""), "NOTIFY_SOCKET", SOCKET);
    broker.wait_for_event("cannot write to NOTIFY_SOCKET");
    broker.connect_client("a");
}

#[test]
fn a_store_that_the_variable_overrides_is_named() {
    let directory = Broker::with_config("storage.path = 'old'").stop(Stop::Terminate);
    let broker = launch(directory, "WEIRMQ_STORAGE__PATH", "new");
    let event =
        broker.wait_for_event("WEIRMQ_STORAGE__PATH wins over the file, whose store is not used");
    assert_eq!([&event["used"], &event["unused"]], ["new", "old"]);
}
