//! A mock remote broker that its test drives one packet at a time.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};

use socket2::SockRef;

use super::build_config;
use crate::support::wire::{
    encode_frame, encode_property_list, read_frame, take, take_string, take_u16, take_varint,
};
use crate::support::{Broker, Duplex, EVENT_TIMEOUT, Message, Packet, Publish, Version};

/// Protocol levels in CONNECT.
pub const LEVEL_5: u8 = 5;
pub const LEVEL_4_BRIDGE: u8 = 0x84;
pub const LEVEL_4: u8 = 4;

pub struct MockRemote(TcpListener);

/// A connection from the bridge, whose CONNECT has been read.
pub struct MockConnection {
    stream: Box<dyn Duplex>,
    pub level: u8,
    pub client_id: String,
}

impl MockRemote {
    /// Also starts a site with a bridge to it.
    pub fn with_site(keys: &[&str]) -> (Self, Broker) {
        let mock_remote = Self::new();
        let site = Broker::with_config(&build_config(mock_remote.address(), keys));
        (mock_remote, site)
    }

    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (SockRef::from(&listener).set_read_timeout(Some(EVENT_TIMEOUT))).unwrap();
        Self(listener)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    #[track_caller]
    pub fn socket(&self) -> TcpStream {
        let (socket, _) = self.0.accept().expect("the bridge did not connect");
        socket.set_read_timeout(Some(EVENT_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }

    #[track_caller]
    pub fn accept_connection(&self) -> MockConnection {
        MockConnection::from_stream(self.socket())
    }

    /// Accepts the next connection with a new session and the given encoded properties.
    #[track_caller]
    pub fn accept_new_session(&self, properties: &[u8]) -> MockConnection {
        self.accept_connection().send_connack(false, 0, properties)
    }

    #[track_caller]
    pub fn accept_resumed_session(&self) -> MockConnection {
        self.accept_connection().send_connack(true, 0, &[])
    }
}

impl MockConnection {
    #[track_caller]
    pub fn from_stream(mut stream: impl Duplex) -> Self {
        let (first_byte, body) = read_frame(&mut stream).unwrap();
        let body = &mut &body[..];
        assert_eq!((first_byte, &*take_string(body)), (0x10, "MQTT"));
        let [level, flags, _, _] = take(body);
        assert_eq!(flags & 0b10, 0, "the bridge requested a clean session");
        if level == LEVEL_5 {
            skip_properties(body);
        }
        Self {
            stream: Box::new(stream),
            level,
            client_id: take_string(body),
        }
    }

    pub fn send_connack(mut self, is_present: bool, code: u8, properties: &[u8]) -> Self {
        let properties = self.encode_properties(properties);
        self.send_bytes(&encode_frame(
            0x20,
            &[&[is_present.into(), code], &properties],
        ));
        self
    }

    /// Refuses its protocol level, as an MQTT 3.1.1 server does.
    pub fn refuse_level(mut self) {
        self.send_bytes(&[0x20, 2, 0, 1]);
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn send(&mut self, packet: Packet) {
        self.send_bytes(&packet.encode_as(self.version()));
    }

    #[track_caller]
    pub fn receive_frame(&mut self) -> (u8, Vec<u8>) {
        read_frame(&mut self.stream).expect("the bridge has sent nothing more")
    }

    /// Receives the next PUBLISH or acknowledgement.
    #[track_caller]
    pub fn receive(&mut self) -> Packet {
        let (first_byte, body) = self.receive_frame();
        Packet::decode(self.version(), first_byte, &body)
    }

    /// Receives the next packet, which must carry `message`. Returns its packet id.
    #[track_caller]
    pub fn expect_publish(&mut self, message: &Message) -> u16 {
        match self.receive() {
            Packet::Publish(Publish {
                message: sent, id, ..
            }) if sent == *message => id,
            other => panic!("expected {message:?}, got {other:?}"),
        }
    }

    /// Receives `message` at QoS 1, and acknowledges it.
    #[track_caller]
    pub fn expect_and_acknowledge(&mut self, message: &Message) {
        let id = self.expect_publish(message);
        self.send(Packet::PubAck(id));
    }

    /// The next packet must subscribe to `filter`. Responds with `code`, and returns the
    /// subscription options.
    #[track_caller]
    pub fn acknowledge_subscribe(&mut self, filter: &str, code: u8) -> u8 {
        let (first_byte, body) = self.receive_frame();
        assert_eq!(first_byte, 0x82);
        let body = &mut &body[..];
        let id = take_u16(body).to_be_bytes();
        if self.level == LEVEL_5 {
            skip_properties(body);
        }
        assert_eq!(take_string(body), filter);
        self.send_bytes(&encode_frame(
            0x90,
            &[&id, &self.encode_properties(&[]), &[code]],
        ));
        u8::from_be_bytes(take(body))
    }

    /// Asserts that the bridge has no pending packet, using two round trips of PUBRELs with unknown
    /// ids.
    #[track_caller]
    pub fn expect_no_packet(&mut self) {
        for _ in 0..2 {
            self.send(Packet::PubRel(u16::MAX));
            let (first_byte, body) = self.receive_frame();
            assert_eq!(first_byte, 0x70, "{}", body.escape_ascii());
        }
    }

    fn version(&self) -> Version {
        match self.level {
            LEVEL_5 => Version::V5,
            _ => Version::V3_1_1,
        }
    }

    fn encode_properties(&self, list: &[u8]) -> Vec<u8> {
        match self.level {
            LEVEL_5 => encode_property_list(list),
            _ => Vec::new(),
        }
    }
}

fn skip_properties(body: &mut &[u8]) {
    let length = take_varint(body);
    *body = &body[length..];
}
