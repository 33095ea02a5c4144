//! Routes a publisher's batch to the flows of its subscribers.
//!
//! [`Router::publish`] has two stages: `admission` checks permissions and limits, and `delivery`
//! retains, matches and enqueues. A shared subscription is a [`Group`] with one flow of its own.

mod admission;
mod delivery;
mod group;
mod members;
pub mod retained;
mod router;
pub mod subscriptions;

pub use self::admission::{OnQuotaExceeded, PublishOutcome, PublishResult, Publisher, StoreEffect};
pub use self::delivery::AclCheck;
pub use self::group::{Group, SharedDelivery};
pub use self::members::MemberLimits;
pub use self::router::Router;
