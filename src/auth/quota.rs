//! Enforces the connection and publish rate limits of `[[limits.rule]]`.
//!
//! The rate limiter is the generic cell rate algorithm (GCRA). Its state is shared by all
//! connections in the rule's `per` scope.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use parking_lot::Mutex;

use crate::config::{Quota, Scope};
use crate::mqtt::codec::ClientId;

/// An idle client may publish this duration's worth of messages without a delay.
const BURST_TOLERANCE: Duration = Duration::from_secs(1);

/// The minimum delay, so that a high rate is served in batches.
const MIN_DELAY: Duration = Duration::from_millis(10);

pub struct Quotas {
    rules: Vec<Quota>,
    limiters: Mutex<LimiterTable>,
}

/// The rule index, and the client id or user name that the rule's scope selects.
type LimiterKey = (usize, Option<Box<str>>);

#[derive(Default)]
struct LimiterTable {
    states: AHashMap<LimiterKey, Arc<Mutex<RateLimiterState>>>,
    /// The entry count at which idle entries are removed.
    sweep_threshold: usize,
}

struct RateLimiterState {
    /// The connection count of each client id. A session takeover does not count as another client.
    clients: AHashMap<ClientId, usize>,
    /// GCRA's theoretical arrival time: when the admitted messages would end at the rule's rate.
    theoretical_arrival: Instant,
}

/// Counts one connection against a rule's limits until it is dropped.
pub struct QuotaPermit {
    state: Arc<Mutex<RateLimiterState>>,
    client: ClientId,
    /// The reciprocal of `max_publish_rate`.
    emission_interval: Option<Duration>,
    /// Whether a previous call already acquired the token for the next message.
    has_reserved_token: bool,
    exceeded_limit: Option<usize>,
}

impl Quotas {
    pub fn new(rules: &[Quota]) -> Self {
        Self {
            rules: rules.into(),
            limiters: Mutex::default(),
        }
    }

    /// Counts a connection under the first rule that matches, if one does.
    pub fn acquire_permit(
        &self,
        client: &ClientId,
        username: Option<&str>,
        now: Instant,
    ) -> Option<Box<QuotaPermit>> {
        let mut rules = self.rules.iter().enumerate();
        let (index, rule) = rules.find(|(_, rule)| rule.matches(client.as_str(), username))?;
        let scope_name = match rule.per {
            Scope::Client => Some(client.as_str()),
            Scope::User => username,
            Scope::Rule => None,
        };
        let state = self
            .limiters
            .lock()
            .get_or_insert((index, scope_name.map(Box::from)), now);
        let exceeded_limit = {
            let clients = &mut state.lock().clients;
            let connection_count = clients.entry(client.clone()).or_default();
            *connection_count += 1;
            let is_new_client = *connection_count == 1;
            rule.max_connections
                .filter(|&limit| is_new_client && clients.len() > limit)
        };
        let emission_interval = |rate| Duration::from_secs(1).div_f64(rate as f64);
        Some(Box::new(QuotaPermit {
            state,
            client: client.clone(),
            emission_interval: rule.max_publish_rate.map(emission_interval),
            has_reserved_token: false,
            exceeded_limit,
        }))
    }
}

impl LimiterTable {
    /// A state is kept until its `theoretical_arrival`, so a reconnect does not reset the rate
    /// limit.
    fn get_or_insert(&mut self, key: LimiterKey, now: Instant) -> Arc<Mutex<RateLimiterState>> {
        if self.states.len() >= self.sweep_threshold {
            self.states.retain(|_, state| {
                Arc::strong_count(state) > 1 || now < state.lock().theoretical_arrival
            });
            self.sweep_threshold = 2 * self.states.len() + 64;
        }
        let create_state = || RateLimiterState {
            clients: AHashMap::new(),
            theoretical_arrival: now,
        };
        let state = self
            .states
            .entry(key)
            .or_insert_with(|| Arc::new(create_state().into()));
        state.clone()
    }
}

impl QuotaPermit {
    /// The value of `max_connections`, if the connection exceeded it when the permit was created.
    pub fn exceeded_limit(&self) -> Option<usize> {
        self.exceeded_limit
    }

    /// Acquires a token for one message. If the message must be delayed, reserves the token for the
    /// next call and returns the time to retry, so connections that share a limiter are served in
    /// FIFO order.
    pub fn acquire_token(&mut self, now: Instant) -> Option<Instant> {
        let emission_interval = self.emission_interval?;
        if std::mem::take(&mut self.has_reserved_token) {
            return None;
        }
        let theoretical_arrival = &mut self.state.lock().theoretical_arrival;
        *theoretical_arrival = now.max(*theoretical_arrival) + emission_interval;
        let delay = (*theoretical_arrival - now).saturating_sub(BURST_TOLERANCE);
        self.has_reserved_token = !delay.is_zero();
        self.has_reserved_token.then(|| now + delay.max(MIN_DELAY))
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        let clients = &mut self.state.lock().clients;
        match clients.get_mut(&self.client) {
            Some(connection_count @ 2..) => *connection_count -= 1,
            _ => drop(clients.remove(&self.client)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn build_quotas(rule: &str) -> Quotas {
        let config: Config = format!("[[limits.rule]]\nclient_id = '*'\n{rule}")
            .parse()
            .unwrap();
        Quotas::new(&config.limits.rules)
    }

    #[test]
    fn a_session_takeover_counts_as_one_connection() {
        let (quotas, now) = (build_quotas("max_connections = 1"), Instant::now());
        let join = |client: &str, user| {
            quotas
                .acquire_permit(&client.into(), Some(user), now)
                .unwrap()
        };
        let first = join("a", "ann");
        assert!(
            join("a", "ann").exceeded_limit().is_none()
                && join("b", "bob").exceeded_limit().is_none()
        );
        assert_eq!(join("b", "ann").exceeded_limit(), Some(1));
        drop(first);
        assert!(join("b", "ann").exceeded_limit().is_none());
    }

    #[test]
    fn the_rate_limit_applies_after_a_burst_and_across_reconnects() {
        let (quotas, start) = (build_quotas("max_publish_rate = 10"), Instant::now());
        let mut now = start;
        for _ in 0..60 {
            let mut permit = quotas.acquire_permit(&"a".into(), None, now).unwrap();
            while let Some(retry_at) = permit.acquire_token(now) {
                now = retry_at;
            }
        }
        assert_eq!(now - start, Duration::from_secs(5));
    }
}
