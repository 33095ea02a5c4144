//! A password hash in any of the three formats that `mosquitto_passwd` writes.
//!
//! A parsed hash can always be computed, at a bounded cost. No error or `Debug` output contains any
//! part of it.
//!
//! The `password-hash` crate cannot parse these formats: it limits a salt to 48 bytes, where
//! Mosquitto 2.1 writes 64, and `$6$` and `$7$` are not PHC strings.

use std::ops::RangeInclusive;

use argon2::{Algorithm, Argon2, Params, Version};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sha2::{Digest, Sha512};
use subtle::ConstantTimeEq;

/// Several seconds of CPU time. A login with a higher cost would time out.
const MAX_COST: u64 = 5_000_000;
/// Five times Mosquitto's memory cost. Each hashing thread may allocate this much.
const MAX_MEMORY_KIB: u32 = 256 * 1024;
const SALT_BYTES: RangeInclusive<usize> = 8..=64;

/// The reason why a string is not a usable hash.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum HashError {
    #[error(
        "the password is not hashed; run `mosquitto_passwd -U` on a file of plain passwords, \
         or set this one with `weirmq passwd change`"
    )]
    Plaintext,
    #[error(
        "the hash is not of the kind $argon2id$, $7$ or $6$; \
         set the password with `weirmq passwd change`"
    )]
    UnknownScheme,
    #[error("the hash is truncated or malformed; set the password with `weirmq passwd change`")]
    Malformed,
    #[error(
        "the hash exceeds the cost limits ({MAX_COST} for rounds or m*t, {MAX_MEMORY_KIB} KiB for m); \
         set the password with `weirmq passwd change`"
    )]
    CostExceeded,
    #[error(
        "there is text after the hash; write one `user:hash` per line, and comments on their own lines"
    )]
    TrailingText,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Sha512,
    Pbkdf2 {
        rounds: u32,
    },
    Argon2id {
        memory_kib: u32,
        iterations: u32,
        parallelism: u32,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash {
    scheme: Scheme,
    salt: Box<[u8]>,
    output: Box<[u8]>,
}

impl PasswordHash {
    pub(super) fn parse(text: &str) -> Result<Self, HashError> {
        let has_suffix = text.contains([' ', '\t', '#', ';', ':']) || text.ends_with([',', '\\']);
        if text.starts_with('$') && has_suffix {
            return Err(HashError::TrailingText);
        }
        let fields: Vec<_> = text.split('$').collect();
        let hash = match fields[..] {
            ["", "6", salt, output] => Self::decode(Some(Scheme::Sha512), salt, output),
            ["", "7", rounds, salt, output] => {
                Self::decode(Scheme::parse_pbkdf2(rounds), salt, output)
            }
            ["", "argon2id", "v=19", costs, salt, output] => {
                Self::decode(Scheme::parse_argon2id(costs), salt, output)
            }
            ["", "6" | "7" | "argon2id", ..] | [""] => None,
            ["", ..] => return Err(HashError::UnknownScheme),
            _ => return Err(HashError::Plaintext),
        };
        let hash = hash.ok_or(HashError::Malformed)?;
        let exceeds_memory_limit = matches!(hash.scheme, Scheme::Argon2id { memory_kib, .. } if memory_kib > MAX_MEMORY_KIB);
        if exceeds_memory_limit || hash.estimate_cost() > MAX_COST {
            return Err(HashError::CostExceeded);
        }
        Ok(hash)
    }

    fn decode(scheme: Option<Scheme>, salt: &str, output: &str) -> Option<Self> {
        let scheme = scheme?;
        // Argon2 allows any length, but accepting only the common ones detects a truncated line.
        let (base64, output_lengths) = match scheme {
            Scheme::Argon2id { .. } => (STANDARD_NO_PAD, &[16, 32, 64][..]),
            _ => (STANDARD, &[64][..]),
        };
        let salt: Box<[u8]> = base64.decode(salt).ok()?.into();
        let output: Box<[u8]> = base64.decode(output).ok()?.into();
        let has_valid_lengths =
            SALT_BYTES.contains(&salt.len()) && output_lengths.contains(&output.len());
        has_valid_lengths.then_some(Self {
            scheme,
            salt,
            output,
        })
    }

    /// Hashes a plaintext password from the configuration. A slow or salted hash would add no
    /// protection.
    pub(super) fn from_secret(password: &[u8]) -> Self {
        Self {
            scheme: Scheme::Sha512,
            salt: Box::default(),
            output: Sha512::digest(password)[..].into(),
        }
    }

    /// Formats the hash for [`parse`](Self::parse). Returns `None` for the hash of a configured
    /// secret, which is unsalted and must not be stored.
    pub fn to_text(&self) -> Option<Box<str>> {
        (!self.salt.is_empty()).then(|| self.scheme.format_hash(&self.salt, &self.output).into())
    }

    /// Returns an identifier that is safe to store because it does not reveal the salt, or `None`
    /// for an unsalted hash. The value has 48 bits, so JSON represents it exactly.
    pub fn compute_stored_fingerprint(&self) -> Option<u64> {
        let [a, b, c, d, e, f, ..] = self.compute_fingerprint();
        (!self.salt.is_empty()).then(|| u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
    }

    pub(super) fn matches(&self, password: &[u8]) -> bool {
        let mut output = vec![0; self.output.len()];
        let computed = self.scheme.compute_hash(password, &self.salt, &mut output);
        computed.is_ok() && bool::from(output.ct_eq(&self.output))
    }

    /// Returns the cost in units of about one microsecond.
    pub(super) fn estimate_cost(&self) -> u64 {
        match self.scheme {
            Scheme::Sha512 => 1,
            Scheme::Pbkdf2 { rounds } => rounds.into(),
            Scheme::Argon2id {
                memory_kib,
                iterations,
                ..
            } => u64::from(memory_kib) * u64::from(iterations),
        }
    }

    /// Returns a digest of the scheme's parameters, the salt and the output.
    pub(super) fn compute_fingerprint(&self) -> [u8; 64] {
        let costs = match self.scheme {
            Scheme::Sha512 => [0; 3],
            Scheme::Pbkdf2 { rounds } => [rounds, 0, 0],
            Scheme::Argon2id {
                memory_kib,
                iterations,
                parallelism,
            } => [memory_kib, iterations, parallelism],
        };
        Sha512::new()
            .chain_update(costs.map(u32::to_le_bytes).as_flattened())
            .chain_update(self.salt.len().to_le_bytes())
            .chain_update(&self.salt)
            .chain_update(&self.output)
            .finalize()
            .into()
    }
}

/// Returns a new argon2id hash as a PHC string, with the parameters that OWASP recommends.
pub fn hash_password(password: &[u8]) -> Result<String, argon2::Error> {
    let (memory_kib, iterations, parallelism) = (19 * 1024, 2, 1);
    let salt: [u8; 16] = rand::random();
    let mut output = [0; 32];
    let scheme = Scheme::Argon2id {
        memory_kib,
        iterations,
        parallelism,
    };
    scheme.compute_hash(password, &salt, &mut output)?;
    Ok(scheme.format_hash(&salt, &output))
}

impl Scheme {
    fn parse_pbkdf2(rounds: &str) -> Option<Self> {
        let rounds = rounds.parse().ok()?;
        (rounds > 0).then_some(Self::Pbkdf2 { rounds })
    }

    fn parse_argon2id(costs: &str) -> Option<Self> {
        let (memory_kib, rest) = costs.strip_prefix("m=")?.split_once(",t=")?;
        let (iterations, parallelism) = rest.split_once(",p=")?;
        let (memory_kib, iterations, parallelism) = (
            memory_kib.parse().ok()?,
            iterations.parse().ok()?,
            parallelism.parse().ok()?,
        );
        Params::new(memory_kib, iterations, parallelism, None).ok()?;
        Some(Self::Argon2id {
            memory_kib,
            iterations,
            parallelism,
        })
    }

    fn format_hash(self, salt: &[u8], output: &[u8]) -> String {
        let (prefix, base64) = match self {
            Self::Sha512 => ("6".into(), STANDARD),
            Self::Pbkdf2 { rounds } => (format!("7${rounds}"), STANDARD),
            Self::Argon2id {
                memory_kib,
                iterations,
                parallelism,
            } => (
                format!("argon2id$v=19$m={memory_kib},t={iterations},p={parallelism}"),
                STANDARD_NO_PAD,
            ),
        };
        let [salt, output] = [salt, output].map(|bytes| base64.encode(bytes));
        format!("${prefix}${salt}${output}")
    }

    fn compute_hash(self, password: &[u8], salt: &[u8], output: &mut [u8]) -> argon2::Result<()> {
        match self {
            Self::Sha512 => {
                let hasher = Sha512::new().chain_update(password).chain_update(salt);
                output.copy_from_slice(&hasher.finalize());
            }
            Self::Pbkdf2 { rounds } => {
                pbkdf2::pbkdf2_hmac::<Sha512>(password, salt, rounds, output);
            }
            Self::Argon2id {
                memory_kib,
                iterations,
                parallelism,
            } => {
                let params = Params::new(memory_kib, iterations, parallelism, None)?;
                Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
                    .hash_password_into(password, salt, output)?;
            }
        }
        Ok(())
    }
}
