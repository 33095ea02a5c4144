//! The glob patterns with which a rule selects clients.

use globset::{Glob, GlobMatcher};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A glob that must match the whole name. `*` also matches `/`.
#[derive(Clone, Debug)]
pub(super) struct Pattern(GlobMatcher);

/// Whether `name` matches `pattern`. An absent pattern matches everything, and an absent name
/// matches no pattern.
pub(super) fn matches_optional(pattern: &Option<Pattern>, name: Option<&str>) -> bool {
    match pattern {
        Some(Pattern(glob)) => name.is_some_and(|name| glob.is_match(name)),
        None => true,
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.glob() == other.0.glob()
    }
}

impl Eq for Pattern {}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let glob = Glob::new(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        Ok(Self(glob.compile_matcher()))
    }
}
