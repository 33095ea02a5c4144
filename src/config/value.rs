//! Parsers for configuration values: counts, sizes, durations, keywords and arrays of tables.
//!
//! Each parser checks its range, ignores letter case, and describes the expected value in its
//! error. The `deserialize_*` functions are generic so that they can produce a plain or an `Option`
//! field.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use toml::Value;

pub(super) const MIB: usize = 1 << 20;

/// The maximum of any timeout. Adding it to an `Instant` cannot overflow.
const MAX_DURATION: Duration = Duration::from_hours(24);

/// The `m` and `y` of Mosquitto's `persistent_client_expiration`.
const MONTH: Duration = Duration::from_hours(30 * 24);
const YEAR: Duration = Duration::from_hours(365 * 24);

/// A value that is invalid for its key. The message gives the expected and the actual value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}, found {found}")]
pub struct InvalidValue {
    expected: String,
    found: String,
}

impl InvalidValue {
    pub(super) fn new(expected: impl Display, found: impl Into<Value>) -> Self {
        Self {
            expected: expected.to_string(),
            found: found.into().to_string(),
        }
    }
}

/// Deserializes any TOML value, so that `parse` also produces the error for a wrong type.
pub(super) fn deserialize_with<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(Value) -> Result<T, InvalidValue>,
) -> Result<T, D::Error> {
    parse(Value::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Parses an integer from 1 to `max`.
fn parse_count(value: Value, max: usize) -> Result<usize, InvalidValue> {
    let count = match &value {
        Value::Integer(count) => usize::try_from(*count).ok(),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    match count {
        Some(count) if (1..=max).contains(&count) => Ok(count),
        _ if max == usize::MAX => Err(InvalidValue::new("a whole number, 1 or more", value)),
        _ => Err(InvalidValue::new(
            format_args!("a whole number from 1 to {max}"),
            value,
        )),
    }
}

/// Parses a byte count within `range`, with or without a unit.
fn parse_size(value: Value, range: RangeInclusive<usize>) -> Result<usize, InvalidValue> {
    let bytes = match &value {
        Value::Integer(bytes) => u64::try_from(*bytes).ok(),
        Value::String(text) => text.parse().ok().map(|ByteSize(bytes)| bytes),
        _ => None,
    };
    let to_byte_size = |bytes: &usize| ByteSize(*bytes as u64);
    let expected = match bytes.and_then(|bytes| usize::try_from(bytes).ok()) {
        Some(bytes) if range.contains(&bytes) => return Ok(bytes),
        Some(bytes) if bytes < *range.start() => {
            format!("at least \"{:.0}\"", to_byte_size(range.start()))
        }
        Some(_) => format!("at most \"{:.0}\"", to_byte_size(range.end())),
        None => r#"a size such as "512KiB" or "64MiB""#.to_owned(),
    };
    Err(InvalidValue::new(expected, value))
}

/// Parses a duration from 1 ms to [`MAX_DURATION`]. The unit is required.
pub(super) fn parse_duration(value: Value) -> Result<Duration, InvalidValue> {
    let range = Duration::from_millis(1)..=MAX_DURATION;
    parse_duration_in_range(value, range, r#"a duration from "1ms" to "24h""#)
}

fn parse_duration_in_range(
    value: Value,
    range: RangeInclusive<Duration>,
    range_description: &'static str,
) -> Result<Duration, InvalidValue> {
    let text = value.as_str().unwrap_or_default().trim();
    let expected = match parse_duration_text(text) {
        Some(_) if has_ambiguous_unit(text, *range.end()) => {
            format_alternatives(text, *range.end())
        }
        Some(duration) if range.contains(&duration) => return Ok(duration),
        Some(_) => range_description.into(),
        None => r#"a duration with its unit, such as "250ms", "10s" or "5min""#.into(),
    };
    Err(InvalidValue::new(expected, value))
}

fn parse_duration_text(text: &str) -> Option<Duration> {
    let text = text.to_lowercase();
    // Mosquitto's `y` is 365 days, and humantime's is 365.25.
    match text.strip_suffix('y').map(|count| count.trim().parse()) {
        Some(Ok(year_count)) => YEAR.checked_mul(year_count),
        _ => humantime::parse_duration(&text).ok(),
    }
}

/// Whether a unit in `text` can mean minutes or months. Mosquitto's `m` is a month, so `m` is
/// ambiguous if `max` allows a month, unless hours or seconds are also given.
fn has_ambiguous_unit(text: &str, max: Duration) -> bool {
    let units = || text.split(|c: char| !c.is_alphabetic());
    let has_clock_unit = units().any(|unit| unit.starts_with(['h', 'H', 's', 'S']));
    units().any(|unit| unit == "M" || unit == "m" && max >= MONTH && !has_clock_unit)
}

/// The unambiguous spellings of `text`, as the `expected` part of an error.
fn format_alternatives(text: &str, max: Duration) -> String {
    let count = text.strip_suffix(['m', 'M']).map(str::trim);
    let count = count.and_then(|count| count.parse::<f64>().ok());
    match count {
        Some(count) if max >= MONTH => {
            let day_count = count * 30.0;
            format!(r#""{count}min" for minutes or "{day_count}days" for months"#)
        }
        Some(count) => format!(r#""{count}min" for minutes ("M" can mean months)"#),
        None => r#"the unit "min" or "days" ("m" and "M" can mean minutes or months)"#.into(),
    }
}

/// Returns the element of `choices` whose name equals `value`.
pub(super) fn parse_keyword<T: Copy>(
    value: Value,
    choices: &[(&str, T)],
) -> Result<T, InvalidValue> {
    let text = value.as_str().unwrap_or_default().trim();
    let selected = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text));
    selected.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices
            .iter()
            .map(|(name, _)| format!("{name:?}"))
            .collect();
        InvalidValue::new(names.join(" or "), value)
    })
}

/// Applies `parse` to `value`, which must be a string.
pub(super) fn parse_string<T>(
    value: Value,
    expected: &str,
    parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
) -> Result<T, InvalidValue> {
    match value.as_str() {
        Some(text) => parse(text),
        None => Err(InvalidValue::new(expected, value)),
    }
}

/// Parses an array of strings, or one comma-separated string as an environment variable provides.
pub(super) fn parse_list<T>(
    value: Value,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, InvalidValue> {
    let items = match value {
        Value::Array(items) => items,
        Value::String(text) => text.split(',').map(Value::from).collect(),
        other => vec![other],
    };
    let parse_item = |item: Value| {
        let parsed = item.as_str().map(str::trim).and_then(&parse);
        parsed.ok_or_else(|| InvalidValue::new(expected, item))
    };
    items.into_iter().map(parse_item).collect()
}

/// Deserializes `[[table]]` entries, with a specific error for the common mistake `[table]`.
pub(super) fn deserialize_tables<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct TablesVisitor<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for TablesVisitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of tables: write each header in [[double brackets]]")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, tables: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(tables))
        }
    }

    deserializer.deserialize_seq(TablesVisitor(PhantomData))
}

pub(super) fn deserialize_keyword<'de, D: Deserializer<'de>, T: Copy>(
    deserializer: D,
    choices: &[(&str, T)],
) -> Result<T, D::Error> {
    deserialize_with(deserializer, |value| parse_keyword(value, choices))
}

pub(super) fn deserialize_count_up_to<'de, D: Deserializer<'de>>(
    deserializer: D,
    max: usize,
) -> Result<usize, D::Error> {
    deserialize_with(deserializer, |value| parse_count(value, max))
}

pub(super) fn deserialize_size_in<'de, D: Deserializer<'de>, T: From<usize>>(
    deserializer: D,
    range: RangeInclusive<usize>,
) -> Result<T, D::Error> {
    deserialize_with(deserializer, |value| parse_size(value, range)).map(T::from)
}

/// Deserializes a count with no upper bound.
pub(super) fn deserialize_count<'de, D: Deserializer<'de>, T: From<usize>>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserialize_count_up_to(deserializer, usize::MAX).map(T::from)
}

/// Deserializes a non-zero size.
pub(super) fn deserialize_size<'de, D: Deserializer<'de>, T: From<usize>>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserialize_size_in(deserializer, 1..=usize::MAX)
}

/// Deserializes a duration of up to [`MAX_DURATION`].
pub(super) fn deserialize_duration<'de, D: Deserializer<'de>, T: From<Duration>>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserialize_with(deserializer, parse_duration).map(T::from)
}

/// Deserializes a duration from 1 second to 100 years.
pub(super) fn deserialize_long_duration<'de, D: Deserializer<'de>, T: From<Duration>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let range = Duration::from_secs(1)..=MAX_DURATION * 36_525;
    deserialize_with(deserializer, |value| {
        parse_duration_in_range(value, range, r#"a duration from "1s" to "100years""#)
    })
    .map(T::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_error_message<T: fmt::Debug>(result: Result<T, InvalidValue>) -> String {
        result.unwrap_err().to_string()
    }

    #[test]
    fn equivalent_size_notations_parse_to_the_same_value() {
        for text in ["64MiB", "64mib", "64 MIB", " 64Mi ", "67108864"] {
            assert_eq!(
                parse_size(text.into(), 1..=usize::MAX),
                Ok(64 * MIB),
                "{text}"
            );
        }
        assert_eq!(parse_size(4096.into(), 1..=MIB), Ok(4096));
        assert_eq!(parse_size("1MB".into(), 1..=MIB), Ok(1_000_000));
    }

    #[test]
    fn an_out_of_range_size_error_names_the_bound() {
        let get_size_error = |value: Value| get_error_message(parse_size(value, MIB..=2 * MIB));
        assert_eq!(
            get_size_error(0.into()),
            r#"expected at least "1 MiB", found 0"#
        );
        assert!(get_size_error("3MiB".into()).contains(r#"at most "2 MiB""#));
        for value in ["1,5MiB".into(), "".into(), (-1).into(), 1.5.into()] {
            assert!(get_size_error(value).contains("a size such as"));
        }
    }

    #[test]
    fn equivalent_duration_notations_parse_to_the_same_value() {
        for text in ["90s", "90S", "1m 30s", "1.5 Min", "90000MS"] {
            assert_eq!(
                parse_duration(text.into()),
                Ok(Duration::from_secs(90)),
                "{text}"
            );
        }
    }

    #[test]
    fn an_ambiguous_duration_is_rejected() {
        assert!(get_error_message(parse_duration("5M".into())).contains("months"));
        assert!(get_error_message(parse_duration(10.into())).contains("with its unit"));
        assert!(get_error_message(parse_duration("10".into())).contains("with its unit"));
    }

    #[test]
    fn a_long_duration_matches_mosquitto_or_is_rejected() {
        let parse = |text: &str| deserialize_long_duration::<_, Duration>(Value::from(text));
        for (text, hour_count) in [
            ("2h", 2),
            ("2d", 48),
            ("2w", 336),
            ("2y", 17_520),
            ("120min", 2),
            ("1h 60m", 2),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_hours(hour_count)), "{text}");
        }
        for text in ["2m", "2M", " 2 m ", "2.0m"] {
            let error = parse(text).unwrap_err().to_string();
            assert!(
                error.contains(r#""2min""#) && error.contains(r#""60days""#),
                "{error}"
            );
        }
        for text in ["1y 2m", "2m 15d", "1h 2M"] {
            assert!(
                parse(text)
                    .unwrap_err()
                    .to_string()
                    .contains("minutes or months"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_zero_or_excessive_duration_is_rejected() {
        for text in ["0", "0s", "25h", "1000years"] {
            assert!(
                get_error_message(parse_duration(text.into())).contains("from"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_count_starts_at_one() {
        assert_eq!(parse_count(8.into(), 8), Ok(8));
        assert_eq!(parse_count("1".into(), 8), Ok(1));
        for value in [0.into(), (-1).into(), 9.into(), 1.5.into(), "1k".into()] {
            assert!(get_error_message(parse_count(value, 8)).contains("from 1 to 8"));
        }
    }

    #[test]
    fn a_keyword_ignores_case_and_lists_its_choices() {
        let choices = [("on", true), ("off", false)];
        assert_eq!(parse_keyword("Off".into(), &choices), Ok(false));
        assert_eq!(
            get_error_message(parse_keyword("of".into(), &choices)),
            r#"expected "on" or "off", found "of""#
        );
    }
}
