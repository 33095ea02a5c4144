//! Caches verification results: each user's valid password, and recent invalid passwords.
//!
//! Only HMAC digests are stored, under a key that never leaves the process. A digest covers the
//! stored hash, so a password change invalidates its cached results.

use std::collections::HashMap;

use parking_lot::Mutex;
use pbkdf2::hmac::{Hmac, KeyInit, Mac};
use quick_cache::sync::Cache;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Passwords;

/// Enough for the outdated passwords of many devices. Rarely repeated entries are evicted first.
const MAX_INVALID_ENTRIES: usize = 4096;

/// The HMAC of a user name, the user's stored hash, and a password.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digest([u8; 32]);

pub(super) struct VerificationCache {
    key: [u8; 64],
    valid: Mutex<HashMap<Box<str>, Digest>>,
    invalid: Cache<Digest, ()>,
}

impl Default for VerificationCache {
    fn default() -> Self {
        Self {
            key: rand::random(),
            valid: Mutex::default(),
            invalid: Cache::new(MAX_INVALID_ENTRIES),
        }
    }
}

impl VerificationCache {
    pub(super) fn compute_digest(
        &self,
        passwords: &Passwords,
        user: &str,
        password: &[u8],
    ) -> Digest {
        let fingerprint =
            (passwords.users.get(user)).map_or([0; 64], |hash| hash.compute_fingerprint());
        let mac = Hmac::<Sha256>::new(&self.key.into())
            .chain_update(fingerprint)
            .chain_update(user.len().to_le_bytes())
            .chain_update(user)
            .chain_update(password);
        Digest(mac.finalize().into_bytes().into())
    }

    pub(super) fn is_valid(&self, user: &str, digest: Digest) -> bool {
        let valid = self.valid.lock();
        (valid.get(user)).is_some_and(|cached| cached.0.ct_eq(&digest.0).into())
    }

    pub(super) fn is_invalid(&self, digest: Digest) -> bool {
        self.invalid.get(&digest).is_some()
    }

    pub(super) fn insert_valid(&self, passwords: &Passwords, user: &str, digest: Digest) {
        let mut valid = self.valid.lock();
        if valid.len() > 2 * passwords.len() {
            valid.retain(|user, _| passwords.contains(user));
        }
        valid.insert(user.into(), digest);
    }

    pub(super) fn insert_invalid(&self, digest: Digest) {
        self.invalid.insert(digest, ());
    }
}
