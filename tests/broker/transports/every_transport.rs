//! Behavior that is the same over TCP and over each stack of transport layers.

use std::assert_matches;
use std::io::Write;
use std::net::TcpStream;

use super::{ANY_PORT, TLS, WEBSOCKET, create_directory};
use crate::support::{
    Authority, Broker, Client, Connect, Duplex, MIB, Message, Packet, Stream, Tls, WebSocketStream,
    reason,
};

const PROXY: &str = "proxy_from = ['127.0.0.1']\n";

/// Runs `test` with a way to open connections over each transport.
fn for_each_transport(test: impl Fn(&Broker, &dyn Fn() -> Client)) {
    let authority = Authority::new("ca");
    let tls = Tls::new(&authority, None);
    let stacks: [&[&str]; 5] = [
        &[TLS],
        &[WEBSOCKET],
        &[TLS, WEBSOCKET],
        &[PROXY],
        &[PROXY, TLS, WEBSOCKET],
    ];
    for keys in stacks {
        let anonymous = "allow_anonymous = true\n";
        let broker = create_directory(&authority, &[ANY_PORT, anonymous, &keys.concat()]).start();
        let layers = |mut socket: TcpStream| {
            if keys.contains(&PROXY) {
                socket.write_all(b"PROXY UNKNOWN\r\n").unwrap();
            }
            let mut stream: Box<dyn Duplex> = Box::new(socket);
            if keys.contains(&TLS) {
                stream = Box::new(tls.wrap_stream(stream));
            }
            if keys.contains(&WEBSOCKET) {
                stream = Box::new(WebSocketStream::wrap_stream(stream));
            }
            stream
        };
        println!("with {keys:?}");
        test(&broker, &|| {
            Client::open_with_layers(broker.listener_address(1), layers)
        });
    }
}

#[track_caller]
fn connect_client(mut client: Client, connect: Connect) -> Client {
    client.connect(connect);
    client
}

#[test]
fn messages_are_delivered_to_and_from_tcp_at_each_qos() {
    for_each_transport(|broker, open| {
        let mut publisher = connect_client(open(), Connect::v5("publisher"));
        let mut subscribers = [
            connect_client(open(), Connect::clean("layered")).with_subscription("a", 2),
            broker.connect_subscriber("plain", "a", 2),
        ];
        for qos in 0..=2 {
            Stream::new("a", qos, 600).publish_and_expect(&mut publisher, &mut subscribers);
            subscribers.iter_mut().for_each(|each| drop(each.drain()));
        }
    });
}

#[test]
fn three_packets_in_one_write_one_split_into_bytes_and_a_megabyte_all_arrive() {
    for_each_transport(|_, open| {
        let mut client = open();
        let small = Message::new("a", "small");
        client.send_all([
            Packet::Connect(Connect::clean("a")),
            Packet::Subscribe(1, vec![("a".into(), 0)]),
            small.packet(0),
        ]);
        assert_matches!(client.receive_reply(), Packet::ConnAck { code: 0, .. });
        assert_eq!(client.receive_reply(), Packet::SubAck(1, vec![0]));
        assert_eq!(client.receive_message(), small);

        for byte in small.packet(0).encode() {
            client.send_bytes(&[byte]);
        }
        assert_eq!(client.receive_message(), small);

        let large = Stream::new("a", 0, 1).size(MIB).build_message(7);
        client.send(large.packet(0));
        assert!(client.receive_message() == large);
    });
}

#[test]
fn a_subscriber_whose_socket_has_filled_gets_every_byte() {
    for_each_transport(|broker, open| {
        let mut subscriber =
            connect_client(open(), Connect::clean("slow")).with_subscription("a", 0);
        let flood = Stream::flood("a", 0);
        broker
            .connect_client("publisher")
            .publish_all(flood.messages());
        flood.expect_all(&mut subscriber);
        subscriber.ping();
    });
}

#[test]
fn what_a_client_sends_just_before_it_closes_its_socket_is_delivered_and_then_its_will() {
    for_each_transport(|broker, open| {
        let mut subscriber = broker.connect_subscriber("subscriber", "#", 0);
        let (will, stream) = (Message::new("will", "gone"), Stream::new("a", 0, 3000));
        let mut client = connect_client(open(), Connect::clean("brief").will(&will));
        client.send_all(stream.messages().map(|message| message.packet(0)));
        drop(client);
        stream.expect_all(&mut subscriber);
        assert_eq!(subscriber.receive_message(), will);
        broker.expect_disconnected("brief", "without DISCONNECT");
    });
}

#[test]
fn the_reason_for_a_close_arrives_before_it() {
    for_each_transport(|broker, open| {
        let mut client = connect_client(open(), Connect::v5("a"));
        broker.terminate();
        client.expect_disconnect(reason::SERVER_SHUTTING_DOWN);
    });
}
