//! Substitution of `%c` and `%u` in `pattern` lines.

use smallvec::SmallVec;

/// A level that contains a placeholder.
#[derive(Debug, Clone, PartialEq)]
pub struct Template(Box<[u8]>);

/// The values of `%c` and `%u`. A placeholder without a value matches nothing.
#[derive(Clone, Copy)]
pub struct PlaceholderValues<'a> {
    pub client: Option<&'a str>,
    pub user: Option<&'a str>,
}

impl Template {
    /// Returns `None` if `level` has no placeholder.
    pub fn parse(level: &[u8]) -> Option<Self> {
        let mut pairs = level.windows(2);
        let is_template = pairs.any(|pair| matches!(pair, b"%c" | b"%u"));
        is_template.then(|| Self(level.into()))
    }

    /// Replaces the placeholders with `values`. Returns `None` if a placeholder has no value.
    pub fn substitute(&self, values: PlaceholderValues<'_>) -> Option<SmallVec<u8, 64>> {
        let (mut level, mut rest) = (SmallVec::new(), &*self.0);
        loop {
            let (segment, after) = match rest {
                [] => return Some(level),
                [b'%', b'c', after @ ..] => (values.client?.as_bytes(), after),
                [b'%', b'u', after @ ..] => (values.user?.as_bytes(), after),
                _ => rest.split_at(1),
            };
            level.extend_from_slice_copy(segment);
            rest = after;
        }
    }
}
