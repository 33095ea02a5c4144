//! A blocking MQTT client that its test drives one packet at a time.
//!
//! It has no background thread, so it reads only when called. An incoming packet is either a
//! *delivery* (PUBLISH or PUBREL) or a *reply*. Deliveries that arrive while it waits for a reply
//! are buffered in order.

mod exchanges;

use std::assert_matches;
use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Write};
use std::mem;
use std::net::{SocketAddr, TcpStream};

use socket2::SockRef;

use super::wire::read_frame;
use super::{Duplex, EVENT_TIMEOUT, KIB, Packet, Property, Publish, Version};

/// A fixed size, because the kernel's autotuning would hide a slow reader from the broker.
const RECEIVE_BUFFER: usize = 128 * KIB;

pub struct Client {
    socket: BufReader<Box<dyn Duplex>>,
    local_address: Option<SocketAddr>,
    /// Acknowledgements, which are written with the next packet or before the next blocking read.
    unsent: Vec<u8>,
    deliveries: VecDeque<Packet>,
    last_id: u16,
    /// The version of the last CONNECT sent.
    version: Version,
    connack_properties: Vec<Property>,
}

/// Connects a socket whose reads and writes time out after `EVENT_TIMEOUT`.
pub fn connect_socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(EVENT_TIMEOUT)).unwrap();
    socket.set_write_timeout(Some(EVENT_TIMEOUT)).unwrap();
    let options = SockRef::from(&socket);
    options.set_recv_buffer_size(RECEIVE_BUFFER).unwrap();
    socket
}

impl Client {
    pub fn open(address: SocketAddr) -> Self {
        Self::open_with_layers(address, |socket| socket)
    }

    /// A client whose socket is wrapped in `layers`.
    pub fn open_with_layers<S: Duplex>(
        address: SocketAddr,
        layers: impl FnOnce(TcpStream) -> S,
    ) -> Self {
        let socket = connect_socket(address);
        Self {
            local_address: socket.local_addr().ok(),
            ..Self::from_stream(layers(socket))
        }
    }

    pub fn from_stream(stream: impl Duplex) -> Self {
        Self {
            socket: BufReader::with_capacity(64 * KIB, Box::new(stream)),
            local_address: None,
            unsent: Vec::new(),
            deliveries: VecDeque::new(),
            last_id: 0,
            version: Version::V3_1_1,
            connack_properties: Vec::new(),
        }
    }

    /// Sets the version, for a client that sends its CONNECT as bytes.
    pub fn with_version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// The properties of the CONNACK that accepted this client.
    pub fn connack_properties(&self) -> &[Property] {
        &self.connack_properties
    }

    pub fn local_address(&self) -> SocketAddr {
        self.local_address.expect("the client is not on TCP")
    }

    pub fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id
    }

    /// Sends `bytes` in one write. A closed connection is reported by the next read.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let mut all = mem::take(&mut self.unsent);
        all.extend_from_slice(bytes);
        unwrap_unless_closed(self.socket.get_mut().write_all(&all), "write");
    }

    #[track_caller]
    pub fn send(&mut self, packet: Packet) {
        self.send_all([packet]);
    }

    /// Sends `packets` in one write.
    #[track_caller]
    pub fn send_all(&mut self, packets: impl IntoIterator<Item = Packet>) {
        for packet in packets {
            if let Packet::Connect(connect) = &packet {
                self.version = connect.version;
            }
            self.unsent.extend(packet.encode_as(self.version));
        }
        self.send_bytes(&[]);
    }

    /// The next packet, or `None` once the connection is closed.
    #[track_caller]
    pub fn try_receive(&mut self) -> Option<Packet> {
        match self.deliveries.pop_front() {
            None => self.read(),
            kept => kept,
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Packet {
        self.try_receive().expect("the connection is closed")
    }

    /// The next packet, which must be a PUBLISH. It is not acknowledged.
    #[track_caller]
    pub fn receive_publish(&mut self) -> Publish {
        match self.receive() {
            Packet::Publish(publish) => publish,
            other => panic!("expected PUBLISH, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn receive_reply(&mut self) -> Packet {
        loop {
            match self.read().expect("the connection is closed") {
                kept @ (Packet::Publish(_) | Packet::PubRel(_)) => self.deliveries.push_back(kept),
                reply => return reply,
            }
        }
    }

    /// The broker must close the connection, with no packet first.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.try_receive(), None);
    }

    /// The broker must send DISCONNECT with this code and a reason string, and
    /// then nothing more [MQTT-3.14.4-1].
    #[track_caller]
    pub fn expect_disconnect(&mut self, code: u8) {
        match self.receive() {
            Packet::DisconnectWith(sent, properties) if sent == code => {
                assert_matches!(properties[..], [Property::ReasonString(_)]);
            }
            other => panic!("expected DISCONNECT {code:#04x}, got {other:?}"),
        }
        self.expect_closed();
    }

    /// The broker must send CONNACK with this code, and then nothing more.
    #[track_caller]
    pub fn expect_refusal(&mut self, code: u8) {
        match self.receive() {
            Packet::ConnAck { code: sent, .. } if sent == code => self.expect_closed(),
            other => panic!("expected CONNACK {code:#04x}, got {other:?}"),
        }
    }

    #[track_caller]
    fn read(&mut self) -> Option<Packet> {
        if self.socket.buffer().is_empty() {
            self.send_bytes(&[]);
        }
        let (first_byte, body) = unwrap_unless_closed(read_frame(&mut self.socket), "read")?;
        Some(Packet::decode(self.version, first_byte, &body))
    }
}

#[track_caller]
fn unwrap_unless_closed<T>(result: io::Result<T>, action: &str) -> Option<T> {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match result {
        Ok(value) => Some(value),
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => None,
        Err(error) => panic!("no {action} within {EVENT_TIMEOUT:?}: {error}"),
    }
}
