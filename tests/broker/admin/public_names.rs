//! Pins the names that users depend on to the sorted list in `public_names.txt`.
//!
//! The names are read from the binary, never from help texts or source files. After an intended
//! change, run this test with `UPDATE_PUBLIC_NAMES=1` to rewrite the list.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, fs};

use serde_json::Value;

use super::sys::read_sys_values;
use super::{Api, start_broker};
use crate::support::{Broker, BrokerDirectory, build_command};

const LIST_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/broker/admin/public_names.txt"
);

/// These are pinned for the top-level command only. A subcommand may hide them.
const SERVER_FLAGS: [&str; 4] = ["--listen", "-l", "--allow-anonymous", "--ephemeral"];

type Names = BTreeSet<String>;

/// Returns the keys of the table that `headers` opens, which the error for an unknown key lists.
/// The result is empty if `headers` does not open a table.
fn list_table_keys(headers: &str) -> Vec<String> {
    let home = BrokerDirectory::new(&format!("{headers}\n'?' = 0"));
    let output = home
        .configure_command(build_command(&["check"]))
        .output()
        .unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    let key_list = error.lines().find_map(|line| line.split_once("`?`"));
    let quoted = key_list.map_or("", |(_, rest)| rest).split('`');
    quoted.skip(1).step_by(2).map(String::from).collect()
}

fn collect_config_keys(headers: &str, prefix: &str, names: &mut Names) {
    for key in list_table_keys(headers) {
        let path = format!("{prefix}{key}");
        names.insert(format!("config {path}"));
        for header in [format!("[{path}]"), format!("[[{path}]]")] {
            collect_config_keys(&format!("{headers}\n{header}"), &format!("{path}."), names);
        }
    }
}

/// Reads the commands, their flags and the flags' values from the bash completion script.
fn collect_commands(names: &mut Names) {
    let output = build_command(&["completions", "bash"]).output().unwrap();
    let script = String::from_utf8(output.stdout).unwrap();
    let get_words = |line: &str| line.split('"').nth(1).unwrap().to_owned();
    // Maps the script's identifier for a command to the command as it is typed.
    let mut commands = BTreeMap::from([("weirmq".to_owned(), "weirmq".to_owned())]);
    let (mut case_label, mut command) = ("", String::new());
    for line in script.lines().map(str::trim) {
        let mut words = String::new();
        let mut prefix = command.clone();
        if line.starts_with("cmd=") {
            let (parent, name) = case_label.split_once(',').unwrap_or_default();
            if let Some(parent) = commands.get(parent) {
                commands.insert(get_words(line), format!("{parent} {name}"));
            }
        } else if line.starts_with("opts=") && !case_label.is_empty() {
            command = commands[case_label].clone();
            (prefix, words) = (command.clone(), get_words(line));
        } else if line.contains("compgen -W") && case_label.starts_with("--") {
            (prefix, words) = (format!("{command} {case_label}"), get_words(line));
        } else if let Some(label) = line
            .strip_suffix(')')
            .filter(|text| !text.contains([' ', '=']))
        {
            case_label = label;
        }
        let is_pinned = |word: &&str| {
            let is_placeholder = word.starts_with(['<', '[', '$']);
            let may_be_hidden = prefix != "weirmq" && SERVER_FLAGS.contains(word);
            !(is_placeholder || may_be_hidden || prefix.contains(" help"))
        };
        let words = words.split_whitespace().filter(is_pinned);
        names.extend(words.map(|word| format!("command {prefix} {word}")));
    }
}

/// Follows a `$ref`, so that the names of the schemas themselves are not pinned.
fn resolve_reference<'a>(document: &'a Value, node: &'a Value) -> &'a Value {
    let get_target = |reference: &str| document.pointer(&reference[1..]).expect(reference);
    node["$ref"].as_str().map_or(node, get_target)
}

fn get_elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn get_entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn collect_fields(document: &Value, schema: &Value, prefix: &str, names: &mut Names) {
    let schema = resolve_reference(document, schema);
    let variants = get_elements(&schema["enum"]).filter_map(Value::as_str);
    names.extend(variants.map(|variant| format!("{prefix}={variant}")));
    let subschemas = get_elements(&schema["oneOf"]).chain(get_elements(&schema["allOf"]));
    for subschema in subschemas.chain(schema.get("items")) {
        collect_fields(document, subschema, prefix, names);
    }
    for (name, field) in get_entries(&schema["properties"]) {
        let path = format!("{prefix}.{name}");
        collect_fields(document, field, &path, names);
        names.insert(path);
    }
}

/// Reads the OpenAPI document, which the `openapi` tests compare with the actual responses.
fn collect_api_names(api: &Api, names: &mut Names) {
    let document = &api.get("openapi.json");
    for (path, operations) in get_entries(&document["paths"]) {
        for (method, operation) in get_entries(operations) {
            let route = format!("api {path} {}", method.to_uppercase());
            for parameter in get_elements(&operation["parameters"]) {
                let parameter = resolve_reference(document, parameter);
                let name = format!("{route} query.{}", parameter["name"].as_str().unwrap());
                collect_fields(document, &parameter["schema"], &name, names);
                names.insert(name);
            }
            for (kind, body) in [
                ("request", &operation["requestBody"]),
                ("response", &operation["responses"]["200"]),
                ("error", &operation["responses"]["default"]),
            ] {
                let prefix = format!("{route} {kind}");
                for (_, media) in get_entries(&resolve_reference(document, body)["content"]) {
                    collect_fields(document, &media["schema"], &prefix, names);
                }
            }
            names.insert(route);
        }
    }
}

/// Of the label values, only those of `reason` are names.
fn collect_metrics(api: &Api, names: &mut Names) {
    for series in api.get_metrics().keys() {
        names.insert(match series.split_once('=') {
            Some((head, _)) if !head.ends_with("{reason") => format!("metric {head}}}"),
            _ => format!("metric {series}"),
        });
    }
}

#[test]
fn the_public_names_match_the_committed_list() {
    // A bridge that has failed to connect adds its metrics and all of its `$SYS` topics.
    let remote = Broker::with_config("auth = { username = 'ann', password = 'secret' }");
    let (broker, api) = start_broker(&format!(
        "[[bridge]]\nname = 'NAME'\naddress = '{}'
         topics = [{{ filter = 'a', direction = 'out' }}]",
        remote.address()
    ));
    let read_sys_topics =
        || read_sys_values(broker.connect_subscriber("", "$SYS/#", 0)).into_keys();
    super::wait_until(true, || {
        read_sys_topics().any(|topic| topic.ends_with("/last_error"))
    });

    let mut actual =
        Names::from_iter(read_sys_topics().map(|topic| format!("sys $SYS/broker/{topic}")));
    collect_metrics(&api, &mut actual);
    collect_api_names(&api, &mut actual);
    collect_commands(&mut actual);
    collect_config_keys("", "", &mut actual);

    let actual_text = String::from_iter(actual.iter().map(|name| format!("{name}\n")));
    if env::var_os("UPDATE_PUBLIC_NAMES").is_some() {
        fs::write(LIST_PATH, &actual_text).unwrap();
    }
    let expected_text = fs::read_to_string(LIST_PATH).unwrap();
    let expected = Names::from_iter(expected_text.lines().map(String::from));
    let removed = expected
        .difference(&actual)
        .map(|name| format!("- {name}\n"));
    let added = actual
        .difference(&expected)
        .map(|name| format!("+ {name}\n"));
    let diff = String::from_iter(removed.chain(added));
    assert!(
        diff.is_empty(),
        "the public names differ from {LIST_PATH}:\n{diff}\
         A removed name (-) breaks users. To accept the change, set UPDATE_PUBLIC_NAMES=1."
    );
    assert!(expected_text == actual_text, "{LIST_PATH} is not sorted");
}
