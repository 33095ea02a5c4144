//! A tracing layer that limits events about clients to one [`LineBudget`] per callsite.
//!
//! It reads no clock: a window lasts until [`Throttle::end_window`].

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, mem};

use ahash::AHashMap;
use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::line_budget::LineBudget;

const CLIENT: &str = "client";
const PEER: &str = "peer";

/// A handle to the budgets of the current window.
#[derive(Clone, Default)]
pub(super) struct Throttle {
    callsites: Arc<Mutex<AHashMap<Identifier, Callsite>>>,
}

/// The state of one callsite in the current window.
pub(super) struct Callsite {
    /// The message of the callsite's first event.
    pub(super) message: String,
    pub(super) budget: LineBudget,
}

impl Throttle {
    /// Resets every budget, and returns the callsites that had lines suppressed.
    pub(super) fn end_window(&self) -> impl Iterator<Item = Callsite> {
        let callsites = mem::take(&mut *self.callsites.lock());
        callsites
            .into_values()
            .filter(|callsite| callsite.budget.suppressed_count() > 0)
    }
}

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let mut names = event.fields().map(|field| field.name());
        if !names.any(|name| name == CLIENT || name == PEER) {
            return true;
        }
        let mut fields = Fields::default();
        event.record(&mut fields);
        let client_key = fields.get_client_key();

        let mut callsites = self.callsites.lock();
        let callsite = callsites
            .entry(event.metadata().callsite())
            .or_insert(Callsite {
                message: fields.message,
                budget: LineBudget::default(),
            });
        callsite.budget.admit(&client_key, fields.bytes)
    }
}

/// The event fields that the throttle uses.
#[derive(Default)]
struct Fields {
    message: String,
    client: String,
    peer: String,
    bytes: usize,
}

impl Fields {
    /// The client id, or else the peer's IP address without the port, which changes per connection.
    fn get_client_key(&self) -> String {
        if !self.client.is_empty() {
            return self.client.clone();
        }
        match self.peer.parse::<SocketAddr>() {
            Ok(address) => address.ip().to_canonical().to_string(),
            Err(_) => self.peer.clone(),
        }
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.bytes += value.len();
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            CLIENT => value.clone_into(&mut self.client),
            PEER => value.clone_into(&mut self.peer),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use tracing::{Level, info};
    use tracing_subscriber::layer::SubscriberExt;

    use super::super::capture::capture;
    use super::super::format::Style;
    use super::*;

    /// Logs `event` 50 times, and counts the lines written.
    fn count_lines(throttle: &Throttle, event: impl Fn(u16)) -> usize {
        let plain = |output| Style::Plain.subscriber(Level::INFO, output);
        let throttled = |output| plain(output).with(throttle.clone());
        let log = capture(throttled, || (0..50).for_each(event));
        log.lines().count()
    }

    #[test]
    fn events_about_no_client_are_not_limited() {
        assert_eq!(count_lines(&Throttle::default(), |n| info!(n, "tick")), 50);
    }

    #[test]
    fn each_callsite_has_its_own_budget() {
        let both = |_| {
            info!(client = "a", "connected");
            info!(client = "a", "disconnected");
        };
        assert_eq!(count_lines(&Throttle::default(), both), 20);
    }

    #[test]
    fn clients_with_the_same_address_have_separate_budgets() {
        let event = |n: u16| info!(client = n.to_string(), peer = "192.0.2.1:1", "connected");
        assert_eq!(count_lines(&Throttle::default(), event), 50);
    }

    #[test]
    fn a_client_without_an_id_is_keyed_by_ip_address() {
        let event = |port: u16| {
            let peer = SocketAddr::from(([192, 0, 2, u8::from(port < 25)], port));
            info!(client = "", %peer, "refused");
        };
        assert_eq!(count_lines(&Throttle::default(), event), 20);
    }

    #[test]
    fn end_window_reports_suppressed_lines_and_resets_the_budget() {
        let throttle = Throttle::default();
        let event = |_| info!(client = "a", "connected");
        assert_eq!(count_lines(&throttle, event), 10);
        assert_eq!(count_lines(&throttle, event), 0);

        let suppressed_count =
            |callsite: Callsite| (callsite.message, callsite.budget.suppressed_count());
        let callsites: Vec<_> = throttle.end_window().map(suppressed_count).collect();
        assert_eq!(callsites, [("connected".to_owned(), 90)]);
        assert_eq!(count_lines(&throttle, event), 10);
    }
}
