//! Tests which login attempts are hashed, and which are delayed.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use tokio::task::{self, JoinHandle};

use super::super::tests::{PASSWORD, PBKDF2, PBKDF2_NON_ASCII, SHA512, load};
use super::*;

/// A hash duration longer than any test, so an attempt that waits for a penalty never completes.
const UNREACHABLE_DURATION: Duration = Duration::from_secs(3600);

struct Fixture {
    verifier: Arc<LoginVerifier>,
    passwords: Arc<Passwords>,
}

impl Fixture {
    /// Creates the users ann and bob, and overrides the measured `max_hash_duration`.
    fn new(max_hash_duration: Duration) -> Self {
        let passwords = load(&format!("ann:{PBKDF2}\nbob:{SHA512}")).unwrap();
        Self {
            verifier: Arc::default(),
            passwords: Arc::new(Passwords {
                max_hash_duration,
                ..passwords
            }),
        }
    }

    fn spawn_login(
        &self,
        address: u32,
        user: &str,
        password: impl AsRef<[u8]>,
    ) -> JoinHandle<bool> {
        self.spawn_login_as(rand::random(), address, user, password)
    }

    fn spawn_login_as(
        &self,
        client: u64,
        address: u32,
        user: &str,
        password: impl AsRef<[u8]>,
    ) -> JoinHandle<bool> {
        let client = client.to_string();
        let (verifier, passwords) = (self.verifier.clone(), self.passwords.clone());
        let (user, password) = (user.to_owned(), password.as_ref().to_owned());
        let peer = Peer::Ip(SocketAddr::from((Ipv4Addr::from_bits(address), 1883)));
        tokio::spawn(async move {
            verifier
                .verify_login(&passwords, peer, &client, &user, &password)
                .await
        })
    }

    async fn try_login(&self, address: u32, user: &str, password: &[u8]) -> bool {
        let result = self.spawn_login(address, user, password);
        let result = time::timeout(Duration::from_secs(30), result).await;
        result.expect("the login timed out").unwrap()
    }

    fn hash_count(&self) -> usize {
        self.verifier.state.hash_count.load(Ordering::Relaxed)
    }
}

/// Yields until the other tasks are blocked.
async fn yield_to_tasks() {
    for _ in 0..100 {
        task::yield_now().await;
    }
}

async fn count_accepted(results: impl IntoIterator<Item = JoinHandle<bool>>) -> usize {
    let results = join_all(results).await.into_iter();
    results.map(|result| usize::from(result.unwrap())).sum()
}

#[tokio::test]
async fn clients_with_shared_credentials_cost_one_hash_and_no_penalty() {
    for address_count in [1, 5000] {
        let fixture = Fixture::new(UNREACHABLE_DURATION);
        let logins = (0..5000).map(|n| fixture.spawn_login(n % address_count, "ann", PASSWORD));
        assert_eq!(count_accepted(logins).await, 5000);
        assert!(fixture.try_login(0, "ann", PASSWORD).await);
        assert_eq!(fixture.hash_count(), 1);
    }
}

#[tokio::test]
async fn clients_with_the_same_outdated_password_cost_one_hash() {
    let fixture = Fixture::new(Duration::ZERO);
    let logins: Vec<_> = (0..5000)
        .map(|n| fixture.spawn_login(n % 50, "ann", "old"))
        .collect();
    assert!(fixture.try_login(0, "ann", PASSWORD).await);
    assert_eq!(count_accepted(logins).await, 0);
    assert_eq!(fixture.hash_count(), 2);
}

#[tokio::test]
async fn a_cached_result_applies_to_one_user_and_one_hash() {
    let mut fixture = Fixture::new(Duration::ZERO);
    let new_password = "pä:ss#".as_bytes();
    assert!(
        fixture.try_login(0, "ann", PASSWORD).await && fixture.try_login(0, "bob", PASSWORD).await
    );
    let before_reload = [
        fixture.spawn_login(0, "ann", new_password),
        fixture.spawn_login(0, "eve", PASSWORD),
    ];
    assert_eq!(count_accepted(before_reload).await, 0);

    fixture.passwords = Arc::new(load(&format!("ann:{PBKDF2_NON_ASCII}\neve:{SHA512}")).unwrap());
    let after_reload = ["ann", "bob"].map(|user| fixture.spawn_login(0, user, PASSWORD));
    assert_eq!(count_accepted(after_reload).await, 0);
    assert!(
        fixture.try_login(0, "ann", new_password).await
            && fixture.try_login(0, "eve", PASSWORD).await
    );
}

#[tokio::test]
async fn a_reload_with_an_unchanged_hash_keeps_the_cached_result() {
    let mut fixture = Fixture::new(UNREACHABLE_DURATION);
    assert!(fixture.try_login(0, "ann", PASSWORD).await);
    fixture.passwords = Fixture::new(UNREACHABLE_DURATION).passwords;
    assert!(fixture.try_login(0, "ann", PASSWORD).await);
    assert_eq!(fixture.hash_count(), 1);
}

#[tokio::test]
async fn failed_logins_for_other_users_do_not_delay_a_client_at_the_same_address() {
    let fixture = Fixture::new(UNREACHABLE_DURATION);
    for n in 0..2000 {
        fixture.spawn_login(0, "bob", n.to_string());
        fixture.spawn_login(0, &n.to_string(), PASSWORD);
    }
    yield_to_tasks().await;
    assert!(fixture.try_login(0, "ann", PASSWORD).await);
    assert_eq!(fixture.hash_count(), 2);
}

#[tokio::test]
async fn failed_logins_from_another_address_do_not_starve_the_user() {
    let fixture = Fixture::new(Duration::from_millis(50));
    for n in 0..2000 {
        fixture.spawn_login(1, "ann", n.to_string());
    }
    yield_to_tasks().await;
    let logins = (0..2000).map(|_| fixture.spawn_login(2, "ann", PASSWORD));
    assert_eq!(count_accepted(logins).await, 2000);
    assert!(fixture.hash_count() < 100, "{}", fixture.hash_count());
}

#[tokio::test]
async fn failed_logins_with_the_same_user_and_address_do_not_starve_known_clients() {
    let fixture = Fixture::new(Duration::from_millis(50));
    let logins = || (0..2000).map(|client| fixture.spawn_login_as(client, 0, "ann", PASSWORD));
    assert_eq!(count_accepted(logins()).await, 2000);
    for n in 0..2000 {
        fixture.spawn_login(0, "ann", n.to_string());
    }
    let new_client = fixture.spawn_login(0, "ann", PASSWORD);
    yield_to_tasks().await;
    assert_eq!(count_accepted(logins()).await, 2000);
    assert!(!new_client.is_finished());
}

#[tokio::test]
async fn the_penalty_applies_even_if_the_attempt_is_cancelled() {
    let fixture = Fixture::new(UNREACHABLE_DURATION);
    assert!(fixture.try_login(0, "ann", PASSWORD).await);
    let guess = fixture.spawn_login(1, "ann", "guess");
    yield_to_tasks().await;
    guess.abort();

    let valid_guess = fixture.spawn_login(2, "ann", PASSWORD);
    assert!(fixture.try_login(0, "bob", PASSWORD).await);
    yield_to_tasks().await;
    assert!(!valid_guess.is_finished());
}

#[tokio::test]
async fn a_cancelled_attempt_is_not_hashed_and_its_duplicate_succeeds() {
    let fixture = Fixture::new(Duration::ZERO);
    let mut held_permits = Vec::new();
    while let Some(permit) = fixture
        .verifier
        .state
        .limiter
        .acquire_hash_permit()
        .now_or_never()
    {
        held_permits.push(permit);
    }
    let mut cancelled: Vec<_> = (0..50)
        .map(|n| fixture.spawn_login(n, "bob", [n as u8]))
        .collect();
    cancelled.push(fixture.spawn_login(99, "ann", PASSWORD));
    let duplicate = fixture.spawn_login(99, "ann", PASSWORD);
    yield_to_tasks().await;
    cancelled.iter().for_each(JoinHandle::abort);
    join_all(cancelled).await;

    drop(held_permits);
    assert!(duplicate.await.unwrap());
    assert!(fixture.try_login(0, "bob", PASSWORD).await);
    assert_eq!(fixture.hash_count(), 2);
}

#[tokio::test]
async fn an_unknown_user_has_the_same_penalty_as_an_invalid_password() {
    let fixture = Fixture::new(Duration::from_millis(200));
    let guess_three_times = async |user| {
        let start = Instant::now();
        let guesses = ["a", "b", "c"].map(|guess| fixture.spawn_login(0, user, guess));
        assert_eq!(count_accepted(guesses).await, 0);
        // Three penalties of 0.4 s, rounded up. A slow machine only increases the time.
        assert!(start.elapsed() >= Duration::from_secs(2), "{user}");
    };
    join_all(["ann", "bob", "nobody"].map(guess_three_times)).await;
}
