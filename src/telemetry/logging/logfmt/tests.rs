use proptest::prelude::*;
use tracing::{Level, info, warn};

use crate::telemetry::logging::capture::capture;
use crate::telemetry::logging::format::Style;

fn capture_line(emit_event: impl FnOnce()) -> String {
    let log = capture(
        |output| Style::Plain.subscriber(Level::INFO, output),
        emit_event,
    );
    let line = log.strip_suffix('\n').unwrap();
    assert!(!line.contains(char::is_control), "{line:?}");
    line.to_owned()
}

/// A strict parser: each key has a value, and a quoted value is a JSON string.
fn parse_line(mut line: &str) -> Vec<(String, String)> {
    let is_bare = |text: &str| !text.is_empty() && !text.contains([' ', '=', '"', '\'']);
    let mut pairs = Vec::new();
    loop {
        let (key, rest) = line.split_once('=').expect("a key has no value");
        assert!(is_bare(key), "invalid key {key:?}");
        let (value, length) = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            (strings.next().unwrap().unwrap(), strings.byte_offset())
        } else {
            let value = rest.split(' ').next().unwrap();
            assert!(is_bare(value), "invalid bare value {value:?}");
            (value.to_owned(), value.len())
        };
        pairs.push((key.to_owned(), value));
        match &rest[length..] {
            "" => return pairs,
            rest => line = rest.strip_prefix(' ').expect("no space follows a value"),
        }
    }
}

#[test]
fn a_line_has_time_level_and_message_and_quotes_only_strings_and_unsafe_values() {
    let line = capture_line(|| {
        warn!(client = "a", peer = %"[::1]:1", reason = %"two words", dropped = 2, "client disconnected");
    });
    let (time, rest) = line.strip_prefix("time=").unwrap().split_once(' ').unwrap();
    humantime::parse_rfc3339(time).unwrap();
    assert_eq!(
        rest,
        r#"level=WARN msg="client disconnected" client="a" peer=[::1]:1 reason="two words" dropped=2"#
    );
}

#[test]
fn field_names_become_valid_keys_that_differ_from_the_reserved_ones() {
    let line = capture_line(|| info!("a b=\"" = 1, level = 2, msg = 3, time = 4));
    let keys: Vec<_> = parse_line(&line).into_iter().map(|(key, _)| key).collect();
    assert_eq!(
        keys,
        ["time", "level", "msg", "a_b__", "level_", "msg_", "time_"]
    );
}

#[test]
fn long_values_are_truncated_so_that_a_line_stays_under_64_kib() {
    for text in ["a", "é", "\x1b", "\\"].map(|text| text.repeat(65_535)) {
        let line =
            capture_line(|| info!(client = text, user = text, topic = %text, last = 1, "{text}"));
        assert!(line.len() < 64 << 10);
        let pairs = parse_line(&line);
        for (_, value) in &pairs[2..6] {
            assert!(text.starts_with(value.strip_suffix('…').unwrap()));
        }
        assert_eq!(pairs[6], ("last".into(), "1".into()));
    }
}

proptest! {
    #[test]
    fn any_text_parses_back_from_any_kind_of_field(
        text in r#"([ ="'\\a\x00-\x1f\x7f-\xa0\u{2028}]|\PC){0,6}"#,
    ) {
        let error = std::io::Error::other(text.clone());
        let error: &dyn std::error::Error = &error;
        let line = capture_line(|| info!(string = text, display = %text, error, debug = ?text, "{text}"));
        let debug_text = format!("{text:?}");
        let expected = [
            ("msg", &text),
            ("string", &text),
            ("display", &text),
            ("error", &text),
            ("debug", &debug_text),
        ];
        let expected = expected.map(|(key, value)| (key.to_owned(), value.clone()));
        prop_assert_eq!(&parse_line(&line)[2..], expected);
    }
}
