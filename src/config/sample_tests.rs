//! Checks that `config/weirmq.toml` and `docs/configuration.md` match the code.

use std::slice;

use toml::{Table, Value};

use super::{Config, Problem, unknown_key};

const SAMPLE: &str = include_str!("../../config/weirmq.toml");
const REFERENCE: &str = include_str!("../../docs/configuration.md");

/// Returns the sample with each commented setting (`#key`, not `# prose`) that satisfies
/// `predicate` enabled.
fn uncomment_settings(predicate: impl Fn(&str) -> bool) -> String {
    let lines = SAMPLE.lines().map(|line| match line.strip_prefix('#') {
        Some(setting) if !setting.starts_with(' ') && predicate(setting) => setting,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Returns the keys of the table under `header`, taken from the error for an unknown key.
fn get_valid_keys(header: &str) -> Vec<String> {
    let error = toml::from_str::<Config>(&format!("{header}\n'?' = 0")).unwrap_err();
    match unknown_key::parse_message(error.message()) {
        Some(Problem::UnknownKey { valid, .. }) => valid,
        _ => panic!("{header} does not reject unknown keys: {error}"),
    }
}

/// `tables` are the instances of one section, and `headers` are the TOML headers that open it.
fn assert_complete(tables: &[&Table], headers: &str, prefix: &str) {
    for key in get_valid_keys(headers) {
        let path = format!("{prefix}{key}");
        let (values, header) = match tables.iter().find_map(|table| table.get(&key)) {
            Some(Value::Array(list)) => (&list[..], format!("[[{path}]]")),
            Some(value) => (slice::from_ref(value), format!("[{path}]")),
            None => panic!("the sample lacks {path}"),
        };
        let subtables: Vec<_> = values.iter().filter_map(Value::as_table).collect();
        let entry = if subtables.is_empty() {
            format!("| `{key}` |")
        } else {
            assert_complete(
                &subtables,
                &format!("{headers}\n{header}"),
                &format!("{path}."),
            );
            format!("## `{header}`")
        };
        assert!(REFERENCE.contains(&entry), "the reference lacks {path}");
    }
}

#[test]
fn the_sample_changes_no_default() {
    assert_eq!(SAMPLE.parse::<Config>().unwrap(), Config::default());
}

#[test]
fn a_commented_setting_is_the_default_unless_marked_as_an_example() {
    let text = uncomment_settings(|setting| !setting.contains("# example"));
    let config: Config = text.parse().unwrap();
    let default = Config::default();
    // An explicit default capacity does not equal an unset one, but results in the same policy.
    let backpressure = default.backpressure.clone();
    assert_eq!(
        config.backpressure.resolve_client_policy("", None),
        backpressure.resolve_client_policy("", None)
    );
    let rest = Config {
        backpressure,
        ..config
    };
    assert_eq!(rest, default);
}

#[test]
fn the_examples_are_valid() {
    let text = uncomment_settings(|setting| !setting.contains("in place of"));
    text.parse::<Config>().unwrap();
}

#[test]
fn the_sample_and_the_reference_have_every_key() {
    assert_complete(&[&uncomment_settings(|_| true).parse().unwrap()], "", "");
}
