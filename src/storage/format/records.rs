//! The records of the format.
//!
//! postcard writes no names, so the order of fields and variants is the file format. Their serde
//! names are the export format. No type from outside this module appears here, so that no change
//! elsewhere can alter either.

use std::borrow::Cow;
use std::fmt;
use std::num::{NonZeroU16, NonZeroU32};

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::frames::Frames;

/// Milliseconds. In a row they are on the store's timeline (see `storage::clock`).
/// In an export and in [`Anchor::wall_time`] they count from 1970, in UTC.
pub type Millis = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// The sum of the footprints of all rows but this and the version.
    pub used: u64,
    /// The greatest key that has been used.
    pub last_key: u64,
    /// The greatest id that has been allocated to a queue or a payload.
    pub last_id: u64,
    /// Since format 3. An imported store has none until its first commit.
    #[serde(
        default,
        skip_serializing_if = "is_empty",
        deserialize_with = "deserialize_trailing"
    )]
    pub clock: Option<ClockState>,
}

/// The clocks at the last commit, from which the next start resumes the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockState {
    pub anchor: Anchor,
    /// The uptime at `anchor`, if the operating system identifies its boots.
    pub uptime: Option<Uptime>,
    /// The last anchor before a boot at which the wall clock had gone back.
    pub fallback_anchor: Option<Anchor>,
}

/// One moment, on the store's timeline and on the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub store_time: Millis,
    pub wall_time: Millis,
}

/// The time since one boot of the operating system.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uptime {
    pub boot_id: [u8; 16],
    pub elapsed: Millis,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Session {
    pub client: String,
    pub is_group: bool,
    pub username: Option<String>,
    pub strategy: Option<Strategy>,
    /// In seconds. The greatest value means never.
    pub expiry: u32,
    #[serde(rename = "left_at")]
    pub disconnected_at: Option<Millis>,
    /// Since format 2.
    #[serde(rename = "proof", default, deserialize_with = "deserialize_trailing")]
    pub auth_method: AuthMethod,
    /// Since format 3.
    #[serde(default, deserialize_with = "deserialize_trailing")]
    pub suspension: Option<Suspension>,
    /// Since format 3.
    #[serde(default, deserialize_with = "deserialize_trailing")]
    pub password_fingerprint: Option<u64>,
}

/// Omits the empty fields at the end. postcard identifies fields by position, so a row
/// with one of those has all that come before it.
impl Serialize for Session {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_fingerprint = self.password_fingerprint.is_some();
        let has_suspension = has_fingerprint || self.suspension.is_some();
        let has_auth_method = has_suspension || !is_empty(&self.auth_method);
        let field_count = 6
            + usize::from(has_auth_method)
            + usize::from(has_suspension)
            + usize::from(has_fingerprint);
        let mut fields = serializer.serialize_struct("Session", field_count)?;
        fields.serialize_field("client", &self.client)?;
        fields.serialize_field("is_group", &self.is_group)?;
        fields.serialize_field("username", &self.username)?;
        fields.serialize_field("strategy", &self.strategy)?;
        fields.serialize_field("expiry", &self.expiry)?;
        fields.serialize_field("left_at", &self.disconnected_at)?;
        if has_auth_method {
            fields.serialize_field("proof", &self.auth_method)?;
        }
        if has_suspension {
            fields.serialize_field("suspension", &self.suspension)?;
        }
        if has_fingerprint {
            fields.serialize_field("password_fingerprint", &self.password_fingerprint)?;
        }
        fields.end()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suspension {
    pub since: Millis,
    pub password_hash: Option<Box<str>>,
    pub has_skipped: bool,
}

/// Omits `password_hash`, which must never be logged.
impl fmt::Debug for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Suspension")
            .field("since", &self.since)
            .field("has_skipped", &self.has_skipped)
            .finish_non_exhaustive()
    }
}

/// How the user name was authenticated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    #[default]
    None,
    Password,
    Certificate,
    Bridge,
    Custom,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub username: Option<String>,
    #[serde(rename = "proof")]
    pub auth_method: AuthMethod,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Buffer,
    Drop,
    Latest,
    Error,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// The MQTT 5 Retain Handling value.
    pub retain_handling: u8,
    pub id: Option<NonZeroU32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Will<'a> {
    pub client: String,
    /// In seconds.
    pub delay: u32,
    #[serde(borrow)]
    pub message: Messages<'a>,
    /// Since format 2.
    #[serde(
        default,
        skip_serializing_if = "is_empty",
        deserialize_with = "deserialize_trailing"
    )]
    pub identity: Identity,
}

/// The summary of a key's queue, so that opening reads none of its segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// The row key prefix of the segments, which may outlive the key as garbage.
    pub id: u64,
    /// The sequence number of the first message that is not trimmed.
    pub first: u64,
    /// The sequence number after the last message.
    pub end: u64,
    /// The bytes of all messages ever stored before `first`.
    pub first_offset: u64,
    /// The bytes of all messages ever stored.
    pub end_offset: u64,
    /// The sequence number after the last message that never expires.
    pub non_expiring_end: u64,
    /// When the last expiring message expires.
    pub expires_at: Millis,
}

/// Consecutive messages of a queue.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Segment<'a> {
    /// The sequence number of the first message.
    pub seq: u64,
    /// The bytes of all messages ever stored before it.
    pub offset: u64,
    #[serde(borrow)]
    pub chunks: Vec<Messages<'a>>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inflight {
    pub sent: Vec<Sent>,
    pub released: Vec<NonZeroU16>,
    pub received: Vec<NonZeroU16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sent {
    pub serial: u64,
    pub id: NonZeroU16,
    pub group: Option<u64>,
}

/// PUBLISH packets that arrived together and have the same delivery options.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Messages<'a> {
    pub count: u32,
    /// The total length of the packets, whether inline or shared.
    pub bytes: u32,
    pub received_at: Millis,
    pub published: Published,
    pub delivery: Delivery<'a>,
    #[serde(borrow)]
    pub body: Body<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Published {
    pub qos: u8,
    pub retain: bool,
    /// Whether the packets are MQTT 5, and so have properties.
    pub mqtt5: bool,
    /// Whether their lengths take more bytes than they need.
    pub padded: bool,
    /// The Message Expiry Interval, in seconds.
    pub expiry: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery<'a> {
    pub qos: u8,
    pub retain: bool,
    pub subscription_ids: Cow<'a, [NonZeroU32]>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body<'a> {
    Inline(#[serde(borrow)] Frames<'a>),
    /// The id of a payload.
    Shared(u64),
}

fn is_empty<T: Default + PartialEq>(field: &T) -> bool {
    *field == T::default()
}

/// Reads a trailing field that may be omitted. postcard signals that only by an error, which has no
/// other cause in a row with a valid checksum.
fn deserialize_trailing<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    match deserializer.is_human_readable() {
        true => T::deserialize(deserializer),
        false => Ok(T::deserialize(deserializer).unwrap_or_default()),
    }
}
