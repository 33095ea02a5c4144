//! MQTT as data: packets on the wire, topics, and batches of messages. Nothing here does I/O.

pub mod codec;
pub mod message;
pub mod topic;
