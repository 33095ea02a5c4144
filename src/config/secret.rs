//! A configuration value that must not appear in logs or errors.

use std::fmt;
use std::path::Path;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{FileError, read_text};

/// A password or a token. It is never empty.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Creates a secret from the `text` of a file, without trailing whitespace. Returns `None` if
    /// `text` is blank.
    pub fn from_file_text(text: &str) -> Option<Self> {
        let line = text.trim_end();
        (!line.is_empty()).then(|| Self(line.into()))
    }

    /// Reads the secret from `file` if it is given, and otherwise returns `inline`. Blocks on file
    /// I/O.
    pub fn load(inline: Option<&Self>, file: Option<&Path>) -> Result<Option<Self>, FileError> {
        let Some(path) = file else {
            return Ok(inline.cloned());
        };
        Self::parse_file(path, &read_text(path)?).map(Some)
    }

    /// Like [`Self::from_file_text`], with an error that names `path` if `text` is blank.
    pub fn parse_file(path: &Path, text: &str) -> Result<Self, FileError> {
        let build_empty_error =
            || FileError::content(path, "the file is empty; write the password into it");
        Self::from_file_text(text).ok_or_else(build_empty_error)
    }

    /// Returns the plaintext.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Returns the plaintext if it is valid as an HTTP bearer token, and otherwise an error
    /// message.
    pub fn as_token(&self) -> Result<&str, &'static str> {
        let is_valid = self.0.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid
            .then_some(self.expose())
            .ok_or("a token must consist of ASCII letters, digits and punctuation, with no spaces")
    }
}

/// Whether the line `text` may contain a secret, even under a misspelled key.
pub(super) fn may_contain_secret(text: &str) -> bool {
    let text = text.to_lowercase().replace("password_file", "");
    ["pas", "pw", "token", "@"]
        .iter()
        .any(|word| text.contains(word))
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) if !text.is_empty() => Ok(Self(text)),
            _ => Err(D::Error::custom(
                "expected a quoted string that is not empty",
            )),
        }
    }
}
