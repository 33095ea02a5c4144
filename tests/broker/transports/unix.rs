//! Unix sockets and their files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use super::build_config;
use crate::support::{Broker, BrokerDirectory, Client, Connect, EVENT_TIMEOUT, Stop, Stream};

fn create_directory() -> BrokerDirectory {
    BrokerDirectory::new(&build_config(&[
        "bind = 'unix:mqtt.sock'\nsocket_mode = '620'",
    ]))
}

fn get_socket_path(directory: &BrokerDirectory) -> PathBuf {
    directory.path().join("mqtt.sock")
}

fn connect_client(broker: &Broker, id: &str) -> Client {
    let stream = UnixStream::connect(get_socket_path(broker.directory())).unwrap();
    stream.set_read_timeout(Some(EVENT_TIMEOUT)).unwrap();
    let mut client = Client::from_stream(stream);
    client.connect(Connect::clean(id));
    client
}

#[test]
fn a_socket_has_its_mode_carries_messages_and_is_removed_on_stop() {
    let broker = create_directory().start();
    let file = fs::metadata(get_socket_path(broker.directory())).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o620);

    let subscriber = connect_client(&broker, "subscriber").with_subscription("a", 1);
    Stream::new("a", 1, 1000)
        .publish_and_expect(&mut connect_client(&broker, "publisher"), &mut [subscriber]);
    let event = broker.wait_for_client_event("publisher", "client connected");
    assert_eq!(event["peer"], "unix");
    assert!(!get_socket_path(&broker.stop(Stop::Terminate)).exists());
}

#[test]
fn the_file_that_a_killed_broker_left_is_replaced() {
    let directory = create_directory().start().stop(Stop::Kill);
    assert!(get_socket_path(&directory).exists());
    connect_client(&directory.start(), "a").ping();
}

#[test]
fn a_live_socket_is_not_modified() {
    let directory = create_directory();
    let _other = UnixListener::bind(get_socket_path(&directory)).unwrap();
    let error_output = directory.expect_start_failure();
    assert!(
        error_output.contains("stop the program that uses it"),
        "{error_output}"
    );
    assert!(UnixStream::connect(get_socket_path(&directory)).is_ok());
}

#[test]
fn a_file_that_is_no_socket_is_not_modified() {
    let directory = create_directory().with_file("mqtt.sock", "precious");
    let error_output = directory.expect_start_failure();
    assert!(error_output.contains("not a socket"), "{error_output}");
    assert_eq!(
        fs::read_to_string(get_socket_path(&directory)).unwrap(),
        "precious"
    );
}

#[test]
fn a_socket_that_has_taken_the_path_outlives_the_broker() {
    let broker = create_directory().start();
    let path = get_socket_path(broker.directory());
    fs::remove_file(&path).unwrap();
    let _successor = UnixListener::bind(&path).unwrap();
    let _directory = broker.stop(Stop::Terminate);
    assert!(path.exists());
}
