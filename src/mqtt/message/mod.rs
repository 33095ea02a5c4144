//! Batches and chunks of application messages.
//!
//! A message stays in the PUBLISH frame in which it was received. A [`Batch`] indexes the frames of
//! one read for routing; a [`MessageChunk`] is a sequence of consecutive frames that is queued for
//! a subscriber. Neither allocates per message.

mod batch;
mod chunk;
mod delivery_options;
mod origin;
mod quota_error;

pub use batch::{Batch, Entry};
pub use chunk::{MessageChunk, PermissionsGeneration, Recipient};
pub use delivery_options::{DeliveryOptions, SubscriptionIds};
pub use origin::MessageOrigin;
pub use quota_error::QuotaError;

#[cfg(test)]
pub(crate) mod testing;
