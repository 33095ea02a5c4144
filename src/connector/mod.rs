//! Sessions that deliver messages to another system.

pub mod bridge;
