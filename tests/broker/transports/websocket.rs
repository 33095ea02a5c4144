//! The HTTP upgrade, origin checks, and frames that carry no MQTT data.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use tungstenite::Message as Frame;
use tungstenite::protocol::frame::coding::CloseCode;

use super::{ANY_PORT, CONNACK, WEBSOCKET, build_config, expect_no_connack};
use crate::support::wire::encode_header;
use crate::support::{Broker, Connect, KIB, Message, WebSocketStream, connect_socket};

const PASSWORD: &str = "[auth]\nusername = 'user'\npassword = 'secret'\n";

fn start_broker(more: &str) -> Broker {
    Broker::with_config(&build_config(&[ANY_PORT, WEBSOCKET, more]))
}

/// The head of the response to `request`, in lower case.
fn get_response_head(broker: &Broker, request: &str) -> String {
    let mut socket = connect_socket(broker.listener_address(1));
    let _ = socket.write_all(request.as_bytes());
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    head.join("\n").to_lowercase() + "\n"
}

fn upgrade(broker: &Broker, path: &str, headers: &str) -> String {
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: broker\r\nConnection: keep-alive, Upgrade\r\n\
         Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{headers}\r\n"
    );
    get_response_head(broker, &request)
}

#[track_caller]
fn expect_origins(broker: &Broker, status: u16, origins: &[&str]) {
    for origin in origins {
        let response = upgrade(broker, "/", &format!("Origin: {origin}\r\n"));
        let expected = format!("http/1.1 {status}");
        assert!(response.starts_with(&expected), "{origin}: {response}");
    }
}

fn connect_websocket(broker: &Broker, connect: Connect) -> WebSocketStream<TcpStream> {
    let mut frames = WebSocketStream::wrap_stream(connect_socket(broker.listener_address(1)));
    frames.write_all(&connect.encode()).unwrap();
    let mut answer = [0; 4];
    frames.read_exact(&mut answer).unwrap();
    assert_eq!(answer, CONNACK);
    frames
}

#[track_caller]
fn expect_close(frames: &mut WebSocketStream<TcpStream>, code: CloseCode) {
    match frames.socket.read().unwrap() {
        Frame::Close(Some(close)) => assert_eq!(close.code, code),
        other => panic!("expected a close frame, got {other:?}"),
    }
}

#[test]
fn any_path_is_upgraded_with_the_first_subprotocol_that_is_mqtt() {
    let broker = start_broker("");
    for (path, offer, chosen) in [
        ("/", "mqtt", "mqtt"),
        ("/mqtt", "mqttv3.1", "mqttv3.1"),
        ("/any/path?token=1", "chat, mqttv3.1, mqtt", "mqttv3.1"),
    ] {
        let response = upgrade(
            &broker,
            path,
            &format!("Sec-WebSocket-Protocol: {offer}\r\n"),
        );
        assert!(response.starts_with("http/1.1 101"), "{response}");
        assert!(
            response.contains(&format!("protocol: {chosen}\n")),
            "{response}"
        );
    }
    let unnamed = upgrade(&broker, "/", "");
    assert!(unnamed.starts_with("http/1.1 101") && !unnamed.contains("protocol:"));
    let foreign = upgrade(&broker, "/", "Sec-WebSocket-Protocol: chat\r\n");
    assert!(foreign.starts_with("http/1.1 400"), "{foreign}");
}

#[test]
fn what_is_no_upgrade_is_refused_with_its_cause() {
    let broker = start_broker("");
    let page = get_response_head(&broker, "GET / HTTP/1.1\r\nHost: broker\r\n\r\n");
    assert!(page.starts_with("http/1.1 400"), "{page}");
    expect_no_connack(&broker, |socket| socket, "did not ask for an upgrade");

    let endless = |mut socket: TcpStream| {
        let request = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(16 * KIB));
        socket.write_all(request.as_bytes()).unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        socket
    };
    expect_no_connack(&broker, endless, "longer than 16 KiB");
}

#[test]
fn an_anonymous_listener_accepts_only_pages_on_loopback() {
    let broker = start_broker("");
    let local = [
        "http://localhost:8080",
        "https://127.0.0.1",
        "http://[::1]:3",
    ];
    expect_origins(&broker, 101, &local);
    expect_origins(&broker, 403, &["https://app.example"]);
    let reason = broker.wait_for_event("connection refused")["reason"].to_string();
    assert!(reason.contains("https://app.example is not in allowed_origins"));
    let similar_filters = [
        "http://localhost.example",
        "http://127.0.0.1.example",
        "null",
    ];
    expect_origins(&broker, 403, &similar_filters);
}

#[test]
fn a_list_of_origins_holds_with_and_without_passwords() {
    for auth in ["", PASSWORD] {
        let broker = start_broker(&format!(
            "allowed_origins = ['https://App.example/']\n{auth}"
        ));
        expect_origins(&broker, 101, &["https://app.example", "http://localhost"]);
        expect_origins(
            &broker,
            403,
            &["http://app.example", "https://app.example:444"],
        );
    }
}

#[test]
fn any_page_may_try_a_listener_that_needs_a_password_or_lists_a_star() {
    for more in [PASSWORD, "allowed_origins = ['*']"] {
        expect_origins(&start_broker(more), 101, &["https://app.example", "null"]);
    }
}

#[test]
fn a_ping_is_answered_before_and_after_connect() {
    let broker = start_broker("");
    let early = WebSocketStream::wrap_stream(connect_socket(broker.listener_address(1)));
    for WebSocketStream { mut socket, .. } in
        [early, connect_websocket(&broker, Connect::clean("a"))]
    {
        socket.send(Frame::Ping("hello".into())).unwrap();
        assert_eq!(socket.read().unwrap(), Frame::Pong("hello".into()));
    }
}

#[test]
fn a_close_frame_is_answered_and_is_no_disconnect() {
    let broker = start_broker("");
    let mut successor = broker.connect_subscriber("heir", "will", 0);
    let will = Message::new("will", "gone");
    let mut frames = connect_websocket(&broker, Connect::clean("a").will(&will));
    frames.socket.close(None).unwrap();
    expect_close(&mut frames, CloseCode::Normal);
    assert_eq!(successor.receive_message(), will);
}

#[test]
fn a_text_frame_closes_the_connection() {
    let broker = start_broker("");
    let mut frames = connect_websocket(&broker, Connect::clean("a"));
    frames.socket.send(Frame::text("hello")).unwrap();
    expect_close(&mut frames, CloseCode::Unsupported);
    broker.expect_disconnected("a", "text frame");
}

#[test]
fn a_frame_that_declares_an_exabyte_is_limited_by_its_packet_sizes() {
    let broker = start_broker("");
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 0);
    let mut frames = connect_websocket(&broker, Connect::clean("a"));
    let (socket, message) = (frames.socket.get_mut(), Message::new("a", "first"));
    let head = [&[0x82, 0xFF][..], &(1_u64 << 60).to_be_bytes(), &[0; 4]].concat();
    socket
        .write_all(&[head, message.packet(0).encode()].concat())
        .unwrap();
    assert_eq!(subscriber.receive_message(), message);

    socket.write_all(&encode_header(0x30, 200_000_000)).unwrap();
    broker.expect_disconnected("a", "limits.max_packet_size");
}
