//! Overrides of the file: `WEIRMQ_SECTION__KEY` environment variables, and flags, which override
//! both.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::{Document, Node};
use super::{Bind, Error, Origin};

const PREFIX: &str = "WEIRMQ_";
const SEPARATOR: &str = "__";

/// Settings that take precedence over the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The process's environment. Only `WEIRMQ_SECTION__KEY` variables are read.
    pub environment: Vec<(String, String)>,
    /// `--listen`: if not empty, replaces the listeners.
    pub listen: Vec<Bind>,
    /// `--allow-anonymous`: if true, sets `auth.allow_anonymous` to true.
    pub allow_anonymous: bool,
    /// `--ephemeral`: if true, sets `storage.enabled` to false.
    pub ephemeral: bool,
    /// Whether the server will get a custom authenticator, so that a listener needs no passwords.
    pub has_custom_authenticator: bool,
}

impl Overrides {
    /// Writes the variables into `document`, and then the flags.
    pub(super) fn apply<'a>(&'a self, document: &mut Document<'a>) -> Result<(), Error> {
        for (name, value) in &self.environment {
            apply_variable(document, name, value)?;
        }
        if !self.listen.is_empty() {
            let span = document.add_origin(Origin::Flag("--listen"));
            let tables = self
                .listen
                .iter()
                .map(|bind| build_listener_table(bind, &span));
            let list = DeValue::Array(tables.collect());
            document.set(&["listener"], Spanned::new(span, list))?;
        }
        if self.allow_anonymous {
            let span = document.add_origin(Origin::Flag("--allow-anonymous"));
            let value = Spanned::new(span, DeValue::Boolean(true));
            document.set(&["auth", "allow_anonymous"], value)?;
        }
        if self.ephemeral {
            let span = document.add_origin(Origin::Flag("--ephemeral"));
            let value = Spanned::new(span, DeValue::Boolean(false));
            document.set(&["storage", "enabled"], value)?;
        }
        Ok(())
    }
}

fn apply_variable<'a>(
    document: &mut Document<'a>,
    name: &str,
    value: &'a str,
) -> Result<(), Error> {
    // Kubernetes sets variables such as WEIRMQ_PORT for a service named weirmq.
    let path = name.strip_prefix(PREFIX);
    let Some(path) = path.filter(|path| path.contains(SEPARATOR)) else {
        return Ok(());
    };
    let path = path.to_lowercase();
    let path: Vec<_> = path.split(SEPARATOR).collect();
    let span = document.add_origin(Origin::Variable(name.to_owned()));

    // `set` would create a table, but `listener` is an array of tables.
    if path.starts_with(&["listener"]) && document.get(&["listener"]).is_none() {
        let table = Spanned::new(span.clone(), DeValue::Table(DeTable::new()));
        let list = DeValue::Array([table].into_iter().collect());
        document.set(&["listener"], Spanned::new(span.clone(), list))?;
    }
    let value = match path.last() {
        // Credentials are strings, even if they would parse as a number.
        Some(&("username" | "password" | "token")) => DeValue::String(value.into()),
        _ => parse_scalar(value.trim()),
    };
    document.set(&path, Spanned::new(span, value))
}

/// Parses `text` as a TOML boolean, integer or quoted string. Any other text is a literal string.
fn parse_scalar(text: &str) -> DeValue<'_> {
    if let Ok(boolean) = text.to_lowercase().parse() {
        return DeValue::Boolean(boolean);
    }
    match DeValue::parse(text).map(Spanned::into_inner) {
        Ok(value @ (DeValue::Integer(_) | DeValue::String(_))) => value,
        _ => DeValue::String(text.into()),
    }
}

fn build_listener_table<'a>(bind: &Bind, span: &Range<usize>) -> Node<'a> {
    let key = Spanned::new(span.clone(), "bind".into());
    let value = Spanned::new(span.clone(), DeValue::String(bind.to_string().into()));
    let table = [(key, value)].into_iter().collect();
    Spanned::new(span.clone(), DeValue::Table(table))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::super::{Config, LogFormat};
    use super::*;

    fn build_overrides(pairs: &[(&str, &str)]) -> Overrides {
        Overrides {
            environment: pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect(),
            ..Overrides::default()
        }
    }

    fn load(text: &str, overrides: &Overrides) -> Result<Config, Error> {
        Config::from_text("test.toml", text, overrides)
    }

    #[test]
    fn a_variable_replaces_its_key_and_no_other() {
        let overrides = build_overrides(&[
            ("WEIRMQ_LIMITS__MAX_INFLIGHT", "7"),
            ("WEIRMQ_LIMITS__MAX_PACKET_SIZE", "1KiB\r"),
            ("WEIRMQ_AUTH__ALLOW_ANONYMOUS", "True"),
            ("WEIRMQ_LOG__FORMAT", "\"json\""),
        ]);
        let config = load("[limits]\nmax_inflight = 1\nmax_sessions = 2", &overrides).unwrap();
        assert_eq!(config.limits.max_inflight, 7);
        assert_eq!(config.limits.max_packet_size, 1024);
        assert_eq!(config.limits.max_sessions, 2);
        assert_eq!(config.auth.allow_anonymous, Some(true));
        assert_eq!(config.log.format, LogFormat::Json);
    }

    #[test]
    fn variables_that_name_no_section_are_ignored() {
        let overrides = build_overrides(&[("WEIRMQ_PORT", "tcp://a"), ("OTHER_LOG__LEVEL", "?")]);
        assert_eq!(load("", &overrides).unwrap(), Config::default());
    }

    #[test]
    fn an_error_names_the_variable_that_caused_it() {
        for (name, value, expected) in [
            ("WEIRMQ_LIMITS__MAX_INFLIGHT", "0", "from 1 to"),
            ("WEIRMQ_LIMITS__MAX_INFLIGHT", "", "from 1 to"),
            ("WEIRMQ_LIMITS__MAX_INFLITE", "1", "`max_inflight`?"),
            ("WEIRMQ_LIMITS__CONNECT_TIMEOUT", "5", "with its unit"),
            ("WEIRMQ_LIMITS__MAX_INFLIGHT__X", "1", "not a section"),
            ("WEIRMQ_LIMIT__MAX_INFLIGHT", "1", "`limits`?"),
            ("WEIRMQ_AUTH__ALLOW_ANONYMOUS", "false", "no client"),
            ("WEIRMQ_LISTENER__BIND", "0.0.0.0:1", "--allow-anonymous"),
        ] {
            let overrides = build_overrides(&[
                ("WEIRMQ_LOG__LEVEL", "warn"),
                (name, value),
                ("WEIRMQ_RUNTIME__THREADS", "1"),
            ]);
            let error = load("limits.max_inflight = 1", &overrides).unwrap_err();
            let error = error.to_string();
            assert!(error.contains(name) && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_ambiguous_max_offline_is_an_error_in_the_file_and_in_a_variable() {
        let rule = "[[backpressure.rule]]\nclient_id = '*'\n";
        let variable = build_overrides(&[("WEIRMQ_BACKPRESSURE__RULE__MAX_OFFLINE", "2m")]);
        let in_file = load(&format!("{rule}max_offline = '2m'"), &Overrides::default());
        for result in [in_file, load(rule, &variable)] {
            let error = result.unwrap_err().to_string();
            assert!(
                error.contains("2min") && error.contains("60days"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_listener_variable_needs_at_most_one_listener() {
        let overrides = build_overrides(&[("WEIRMQ_LISTENER__BIND", "[::1]:2")]);
        let table = "[[listener]]\nbind = '127.0.0.1:0'\n";
        for text in ["", table] {
            let listeners = load(text, &overrides).unwrap().listeners;
            assert_matches!(&listeners[..], [only] if only.bind.to_string().ends_with(":2"));
        }
        let error = load(&table.repeat(2), &overrides).unwrap_err();
        assert!(error.to_string().contains("several [[listener]]"));
    }

    #[test]
    fn flags_take_precedence_over_variables_and_the_file() {
        let overrides = Overrides {
            listen: vec!["0.0.0.0:3".parse().unwrap(), "[::]:4".parse().unwrap()],
            allow_anonymous: true,
            ..build_overrides(&[
                ("WEIRMQ_LISTENER__BIND", "127.0.0.1:2"),
                ("WEIRMQ_AUTH__ALLOW_ANONYMOUS", "false"),
            ])
        };
        let config = load("[[listener]]\nbind = '127.0.0.1:1'", &overrides).unwrap();
        let addresses: Vec<_> = config
            .listeners
            .iter()
            .map(|listener| listener.bind.clone())
            .collect();
        assert_eq!(addresses, overrides.listen);
    }
}
