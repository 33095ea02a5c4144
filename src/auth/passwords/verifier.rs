//! Schedules password verification so that mass reconnects are fast, brute-force attacks are slow,
//! and response times reveal little.
//!
//! - **One attempt at a time per user name.** Networks are served in FIFO order, also by the
//!   low-priority hashing threads. An attempt that is cancelled while queued is not hashed.
//! - **A valid password is cached.** It then needs a permit but no hash. Identical attempts from one
//!   network share a permit, and a password that is cached as invalid needs none.
//! - **A client id that has logged in as the user before has a separate queue**, so failed logins
//!   from behind the same NAT barely delay it.
//! - **Any other invalid password holds its permit for a penalty delay**, which is longer than the
//!   slowest hash, even if the client disconnects. The cached password is compared only under a
//!   permit, so an attacker gains nothing by not waiting for the refusal.
//! - **An unknown user has the same queues and penalty**, but is not hashed, so a flood of random
//!   names delays no other user. A refusal is sent a whole number of seconds after the attempt,
//!   which hides whether a hash was computed, and with which scheme.
//!
//! No name or address is ever banned. Known limitations: a new client id waits one penalty for each
//! distinct failed attempt ahead of it with the same user name and network; an attempt that equals
//! a pending one from its network shares that permit; and an attacker who keeps the queues busy for
//! over a second can infer that some of the user names and client ids that it sent exist.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::oneshot;
use tokio::time::{self, Instant};
use tracing::warn;

use super::Passwords;
use super::cache::{Digest, VerificationCache};
use super::known_clients::{KnownClient, KnownClients};
use super::limiter::{LoginLimiter, LoginPermit, Network, WeakValueMap};
use crate::auth::Peer;

/// Limits guessing to 100 passwords per second per user, however cheap the hashes are.
const MIN_PENALTY: Duration = Duration::from_millis(10);

/// Verifies and rate-limits password logins. Its state is kept across reloads.
#[derive(Default)]
pub struct LoginVerifier {
    state: Arc<VerifierState>,
    known_clients: KnownClients,
    pending_attempts: WeakValueMap<AttemptKey, Shared<BoxFuture<'static, bool>>>,
}

/// Attempts with equal keys share one verification. `is_known_client` keeps a known client from
/// joining an attempt that is queued behind unknown clients.
#[derive(PartialEq, Eq, Hash)]
struct AttemptKey {
    network: Network,
    digest: Digest,
    is_known_client: bool,
}

#[derive(Default)]
struct VerifierState {
    limiter: LoginLimiter,
    cache: VerificationCache,
    #[cfg(test)]
    hash_count: std::sync::atomic::AtomicUsize,
}

struct Attempt {
    state: Arc<VerifierState>,
    passwords: Arc<Passwords>,
    user: Box<str>,
    password: Box<[u8]>,
    digest: Digest,
}

impl LoginVerifier {
    /// Whether `password` is valid for `user`. A refusal takes at least one second. Cancel-safe.
    pub async fn verify_login(
        &self,
        passwords: &Arc<Passwords>,
        peer: Peer,
        client: &str,
        user: &str,
        password: &[u8],
    ) -> bool {
        let started_at = Instant::now();
        let digest = self.state.cache.compute_digest(passwords, user, password);
        if !self.state.cache.is_invalid(digest) {
            let network = Network::from(peer);
            let known_client = self.known_clients.find(user, client);
            let key = AttemptKey {
                network,
                digest,
                is_known_client: known_client.is_some(),
            };
            let result = self.pending_attempts.get_or_insert_with(key, || {
                let attempt = Attempt {
                    state: self.state.clone(),
                    passwords: passwords.clone(),
                    user: user.into(),
                    password: password.into(),
                    digest,
                };
                attempt.resolve(network, known_client).boxed().shared()
            });
            if Shared::clone(&result).await {
                self.add_known_client(user, client);
                return true;
            }
        }
        time::sleep_until(started_at + Duration::from_secs(started_at.elapsed().as_secs() + 1))
            .await;
        false
    }

    /// Records that `client` has logged in as `user`, now or before a restart.
    pub fn add_known_client(&self, user: &str, client: &str) {
        self.known_clients.insert(user, client);
    }
}

impl Attempt {
    async fn resolve(self, network: Network, known_client: Option<KnownClient>) -> bool {
        let login_permit = self
            .state
            .limiter
            .acquire_login_permit(network, &self.user, known_client)
            .await;
        if self.state.cache.is_valid(&self.user, self.digest) {
            return true;
        }
        if self.state.cache.is_invalid(self.digest) {
            return false;
        }
        // A separate task holds the permit, so that cancellation does not shorten the penalty.
        let (success_sender, success_receiver) = oneshot::channel();
        tokio::spawn(Arc::new(self).verify_with_permit(login_permit, success_sender));
        success_receiver.await.is_ok()
    }

    /// Sends on `success_sender` if the password is valid, and otherwise drops it after the
    /// penalty.
    async fn verify_with_permit(
        self: Arc<Self>,
        login_permit: LoginPermit,
        mut success_sender: oneshot::Sender<()>,
    ) {
        let hash_permit = tokio::select! {
            biased;
            () = success_sender.closed() => None,
            hash_permit = self.state.limiter.acquire_hash_permit() => Some(hash_permit),
        };
        let penalty = time::sleep(MIN_PENALTY.max(2 * self.passwords.max_hash_duration));
        let is_valid = match hash_permit {
            Some(_) if self.passwords.contains(&self.user) => self.clone().verify_on_thread().await,
            Some(_) => Some(false),
            None => None,
        };
        drop((hash_permit, login_permit.network));

        let cache = &self.state.cache;
        if is_valid == Some(true) {
            cache.insert_valid(&self.passwords, &self.user, self.digest);
            let _ = success_sender.send(());
            return;
        }
        penalty.await;
        if is_valid == Some(false) {
            cache.insert_invalid(self.digest);
        }
        drop(login_permit.user);
    }

    /// Uses a new thread, because a pooled thread could not restore its priority.
    async fn verify_on_thread(self: Arc<Self>) -> Option<bool> {
        #[cfg(test)]
        (self.state.hash_count).fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        let verify = move || {
            // Only Linux has a nice value per thread. At nice 5, logins still get a quarter of a
            // busy core.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(5);
            let _ = sender.send(self.passwords.verify(&self.user, &self.password));
        };
        let thread = thread::Builder::new().name("weirmq-hash".into());
        if let Err(error) = thread.spawn(verify) {
            warn!(%error, "cannot start a thread to check a password");
        }
        receiver.await.ok()
    }
}

#[cfg(test)]
mod tests;
