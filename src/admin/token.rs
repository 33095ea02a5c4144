//! Loads, generates and verifies the bearer token of the admin API.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;
use tracing::{info, warn};

use crate::config::{Admin, Config, FileError, Secret, Storage, read_text};

/// The name of the generated token's file, in the data directory.
const FILE_NAME: &str = "admin-token";

/// Failed attempts are not rate-limited, so a token must be long enough to resist guessing.
const MIN_LENGTH: usize = 16;

/// The error text for a broker with storage disabled and no configured token.
pub const MISSING_TOKEN_ERROR: &str = "the admin API is locked: a generated token cannot be saved with storage \
                        off, so set `admin.token`, `admin.token_file` or WEIRMQ_ADMIN__TOKEN";

/// A token that is valid in an HTTP header.
pub struct Token(String);

/// The SHA-256 digest of a token.
#[derive(Clone)]
pub(super) struct TokenVerifier([u8; 32]);

impl Token {
    pub fn new(secret: &Secret) -> Result<Self, &'static str> {
        secret.as_token().map(|text| Self(text.into()))
    }

    pub fn read(path: &Path) -> Result<Self, FileError> {
        let secret = Secret::from_file_text(read_text(path)?.trim());
        let token = secret
            .ok_or("the file holds no token")
            .and_then(|secret| Self::new(&secret));
        token.map_err(|reason| FileError::content(path, reason))
    }

    /// Returns the token from `admin.token` or `admin.token_file`, if either is set.
    pub fn load_configured(admin: &Admin) -> Result<Option<Self>, FileError> {
        let inline_token = admin
            .token
            .as_ref()
            .and_then(|secret| Self::new(secret).ok());
        let inline_token = inline_token.map(|token| token.check_length("admin.token".as_ref()));
        let read = || admin.token_file.as_deref().map(Self::read_and_check_length);
        inline_token.or_else(read).transpose()
    }

    /// Reads a token that this broker will accept, so [`MIN_LENGTH`] applies.
    fn read_and_check_length(path: &Path) -> Result<Self, FileError> {
        Self::read(path)?.check_length(path)
    }

    fn check_length(self, source: &Path) -> Result<Self, FileError> {
        if self.0.len() >= MIN_LENGTH {
            return Ok(self);
        }
        let reason = format!(
            "a token needs at least {MIN_LENGTH} characters, but this one has {}; generate one \
             with `openssl rand -hex 32`",
            self.0.len()
        );
        Err(FileError::content(source, reason))
    }

    /// The path of the generated token, or `None` if storage is disabled.
    pub fn get_generated_path(storage: &Storage) -> Option<PathBuf> {
        storage.enabled.then(|| storage.path.join(FILE_NAME))
    }

    /// Returns the configured or generated token, if `[admin]` is set. The store must be open.
    pub fn load_or_generate(config: &Config) -> Result<Option<Self>, FileError> {
        let (Some(admin), storage) = (&config.admin, &config.storage) else {
            return Ok(None);
        };
        if let Some(token) = Self::load_configured(admin)? {
            return Ok(Some(token));
        }
        let Some(path) = Self::get_generated_path(storage) else {
            warn!("{MISSING_TOKEN_ERROR}");
            return Ok(None);
        };
        if !path.exists() {
            generate_token_file(&storage.path, &path).map_err(|error| {
                FileError::content(&path, format!("cannot write the token file: {error}"))
            })?;
        }
        info!(path = %path.display(), "the admin token is in this file");
        Self::read_and_check_length(&path).map(Some)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(super) fn to_verifier(&self) -> TokenVerifier {
        TokenVerifier(Sha256::digest(&self.0).into())
    }
}

impl TokenVerifier {
    /// Compares digests in constant time, so that the timing does not reveal the token's length.
    pub fn verify(&self, candidate: &str) -> bool {
        Sha256::digest(candidate)[..].ct_eq(&self.0).into()
    }
}

/// Creates the file atomically, with mode 0600.
fn generate_token_file(directory: &Path, path: &Path) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(directory)?;
    let random: [u8; 32] = rand::random();
    writeln!(file, "{}", BASE64_URL_SAFE_NO_PAD.encode(random))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(directory)?.sync_all()
}
