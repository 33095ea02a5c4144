//! The subset of MQTT's wire format that the tool needs, and encoders for the packets that it
//! sends.
//!
//! All but acknowledgements are encoded once, ahead of the traffic, and so may allocate.

// First bytes of the fixed header.
const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
const UNSUBSCRIBE: u8 = 0xa2;
pub const UNSUBACK: u8 = 0xb0;

/// The flag of a PUBLISH that is sent again.
pub const DUP: u8 = 0x08;

pub const DISCONNECT: [u8; 2] = [0xe0, 0];

// Flags of a CONNECT.
const CLEAN: u8 = 0x02;
const HAS_PASSWORD: u8 = 0x40;
const HAS_USERNAME: u8 = 0x80;

// Property identifiers.
const USER_PROPERTY: u8 = 0x26;
const SESSION_EXPIRY_INTERVAL: u8 = 0x11;

/// Long enough that no client has to ping. Zero would let a broker skip its timers.
pub const KEEP_ALIVE_SECONDS: u16 = 3600;

/// A version of the protocol, with its number in a CONNECT.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Version {
    #[value(name = "3")]
    V311 = 4,
    #[value(name = "5")]
    V5 = 5,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[expect(clippy::enum_variant_names, reason = "the specification's names")]
pub enum Qos {
    #[value(name = "0")]
    AtMostOnce = 0,
    #[value(name = "1")]
    AtLeastOnce = 1,
    #[value(name = "2")]
    ExactlyOnce = 2,
}

impl Qos {
    /// The first byte of a PUBLISH at this QoS that is not a duplicate.
    pub fn publish_header(self, retain: Retain) -> u8 {
        PUBLISH | (self as u8) << 1 | retain as u8
    }
}

#[derive(Clone, Copy)]
pub enum Retain {
    No = 0,
    Yes = 1,
}

#[derive(Clone, Copy)]
pub enum Session {
    Clean,
    Persistent,
}

#[derive(Clone, clap::Args)]
pub struct Login {
    /// The user name of every client
    #[arg(long)]
    username: Option<String>,

    /// Its password
    #[arg(long, requires = "username")]
    password: Option<String>,
}

pub fn encode_connect(
    version: Version,
    client_id: &str,
    session: Session,
    login: &Login,
) -> Vec<u8> {
    let (mut flags, properties): (u8, &[u8]) = match session {
        Session::Clean => (CLEAN, &[]),
        Session::Persistent => (0, &[SESSION_EXPIRY_INTERVAL, 0xff, 0xff, 0xff, 0xff]),
    };
    let mut payload = Vec::new();
    put_string(&mut payload, client_id);
    for (flag, field) in [
        (HAS_USERNAME, &login.username),
        (HAS_PASSWORD, &login.password),
    ] {
        if let Some(text) = field {
            flags |= flag;
            put_string(&mut payload, text);
        }
    }
    let mut body = Vec::new();
    put_string(&mut body, "MQTT");
    body.extend([version as u8, flags]);
    body.extend(KEEP_ALIVE_SECONDS.to_be_bytes());
    put_properties(&mut body, version, properties);
    body.extend(payload);
    encode_frame(CONNECT, &body)
}

pub fn encode_subscribe(version: Version, id: u16, filters: &[String], qos: Qos) -> Vec<u8> {
    let mut body = id.to_be_bytes().to_vec();
    put_properties(&mut body, version, &[]);
    for filter in filters {
        put_string(&mut body, filter);
        body.push(qos as u8);
    }
    encode_frame(SUBSCRIBE, &body)
}

pub fn encode_unsubscribe(version: Version, id: u16, filter: &str) -> Vec<u8> {
    let mut body = id.to_be_bytes().to_vec();
    put_properties(&mut body, version, &[]);
    put_string(&mut body, filter);
    encode_frame(UNSUBSCRIBE, &body)
}

/// What a PUBLISH carries from end to end. MQTT 3.1.1 does not encode the properties.
#[derive(Default)]
pub struct Content<'a> {
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

impl Content<'_> {
    /// How many bytes it takes at the end of a PUBLISH.
    pub fn encoded_len(&self, version: Version) -> usize {
        let mut properties = Vec::new();
        put_properties(&mut properties, version, self.properties);
        properties.len() + self.payload.len()
    }
}

pub fn encode_user_properties(pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut properties = Vec::new();
    for (name, value) in pairs {
        properties.push(USER_PROPERTY);
        put_string(&mut properties, name);
        put_string(&mut properties, value);
    }
    properties
}

/// A PUBLISH whose packet identifier, if it has one, is still to be filled in.
pub fn encode_publish(
    version: Version,
    topic: &str,
    qos: Qos,
    retain: Retain,
    content: &Content,
) -> Vec<u8> {
    let mut body = Vec::new();
    put_string(&mut body, topic);
    if qos != Qos::AtMostOnce {
        body.extend([0, 0]);
    }
    put_properties(&mut body, version, content.properties);
    body.extend(content.payload);
    encode_frame(qos.publish_header(retain), &body)
}

/// The packet identifier of a publisher's message with this number.
#[inline]
pub fn get_packet_id(number: u64) -> u16 {
    (number % u64::from(u16::MAX)) as u16 + 1
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP.
pub fn encode_ack(header: u8, id: u16) -> [u8; 4] {
    let [high, low] = id.to_be_bytes();
    [header, 2, high, low]
}

fn encode_frame(header: u8, body: &[u8]) -> Vec<u8> {
    let mut packet = vec![header];
    put_length(&mut packet, body.len());
    packet.extend(body);
    packet
}

fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn put_properties(out: &mut Vec<u8>, version: Version, properties: &[u8]) {
    if version == Version::V5 {
        put_length(out, properties.len());
        out.extend(properties);
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_be_bytes());
    out.extend(text.as_bytes());
}
