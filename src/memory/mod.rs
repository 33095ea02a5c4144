//! Memory accounting.
//!
//! A [`Charge`] reserves part of a [`Budget`] and releases it on drop, so the total cannot drift. A
//! [`Block`] is a shared buffer with one charge for its whole allocation, regardless of the number
//! of slices.

mod block;
mod budget;

pub use block::Block;
pub use budget::{Budget, Charge};
