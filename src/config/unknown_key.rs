//! Finds the valid key nearest to a misspelled one.
//!
//! `toml` exposes a section's valid keys only in serde's message: "unknown field `a`, expected one
//! of `b`, `c`". Parsing that message avoids a second, manually maintained list.

use super::Problem;

/// The minimum Jaro-Winkler similarity of a suggested key.
const MIN_SIMILARITY: f64 = 0.8;

/// Returns [`Problem::UnknownKey`] if `message` is serde's error for an unknown field.
pub(super) fn parse_message(message: &str) -> Option<Problem> {
    let rest = message.strip_prefix("unknown field `")?;
    let (key, expected) = rest.rsplit_once("`, expected ")?;
    let quoted = expected.split('`').skip(1).step_by(2);
    let valid: Vec<_> = quoted.map(str::to_owned).collect();
    Some(Problem::UnknownKey {
        key: key.escape_debug().to_string(),
        nearest: find_nearest(&key.to_lowercase(), &valid).cloned(),
        valid,
    })
}

fn find_nearest<'a>(key: &str, valid: &'a [String]) -> Option<&'a String> {
    valid
        .iter()
        .map(|name| (name, strsim::jaro_winkler(key, name)))
        .filter(|&(_, similarity)| similarity >= MIN_SIMILARITY)
        .max_by(|(_, a), (_, b)| a.total_cmp(b))
        .map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::super::Config;

    #[test]
    fn an_unknown_key_error_suggests_the_nearest_key_or_lists_all() {
        for (text, expected) in [
            ("limits.max_inflite = 1", "mean `max_inflight`?"),
            ("limits.Max-Sessions = 1", "mean `max_sessions`?"),
            ("runtime.thread = 1", "mean `threads`?"),
            ("[[listeners]]", "mean `listener`?"),
            ("[[backpressure.rules]]", "mean `rule`?"),
            ("log.path = 'a'", "the keys here are `level`, `format`"),
        ] {
            let error = text.parse::<Config>().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
