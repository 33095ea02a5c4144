//! Loads a [`Config`]: parses the file, applies the overrides, deserializes, and validates.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::document::Document;
use super::{Admin, Bind, Bridge, Config, Error, Overrides, Tls, read_text};

/// The file name in errors for text that does not come from a file.
const UNNAMED_FILE: &str = "<config>";

/// The source of the configuration, which is read at startup and at each reload.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The TOML file, if any. Relative paths in the configuration are resolved against its
    /// directory.
    pub file: Option<PathBuf>,
    /// The environment variables and flags that override the file.
    pub overrides: Overrides,
    /// If set, loading returns this, and ignores `file` and `overrides`.
    pub config: Option<Box<Config>>,
}

impl Source {
    /// Loads `file`, or the defaults if there is none, and applies `overrides`. Blocks on file I/O.
    pub fn load(&self) -> Result<Config, Error> {
        if let Some(config) = &self.config {
            return Ok(Config::clone(config));
        }
        let overrides = &self.overrides;
        let Some(path) = &self.file else {
            return Config::from_text(UNNAMED_FILE, "", overrides);
        };
        let mut config = Config::from_text(&path.to_string_lossy(), &read_text(path)?, overrides)?;
        let directory = path.parent().unwrap_or(Path::new(""));
        config
            .iter_paths_mut()
            .for_each(|path| *path = directory.join(&*path));
        Ok(config)
    }
}

impl Config {
    fn iter_paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let listeners = self.listeners.iter_mut().flat_map(|listener| {
            let socket = match &mut listener.bind {
                Bind::Unix(path) => Some(path),
                Bind::Tcp(_) => None,
            };
            listener
                .tls
                .iter_mut()
                .flat_map(Tls::iter_paths_mut)
                .chain(socket)
        });
        listeners
            .chain(self.auth.iter_paths_mut())
            .chain(self.bridges.iter_mut().flat_map(Bridge::iter_paths_mut))
            .chain(self.admin.iter_mut().flat_map(Admin::iter_paths_mut))
            .chain([&mut self.storage.path])
    }

    pub(super) fn from_text(file: &str, text: &str, overrides: &Overrides) -> Result<Self, Error> {
        let mut document = Document::parse(file, text)?;
        overrides.apply(&mut document)?;
        let mut config = document.deserialize()?;
        config.auth.has_custom_authenticator = overrides.has_custom_authenticator;
        config.validate(&document)?;
        Ok(config)
    }
}

/// Parses and validates TOML text, with no overrides.
impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::from_text(UNNAMED_FILE, text, &Overrides::default())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_error_shows_the_file_the_line_and_the_fix() {
        let text = "[limits]\r\n\r\n  max_inflite = 1\r\n";
        let error = Config::from_text("a.toml", text, &Overrides::default()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "a.toml:3: unknown key `max_inflite`; did you mean `max_inflight`?\n  \
             3 | max_inflite = 1"
        );
    }

    #[test]
    fn every_kind_of_error_has_its_line_number() {
        let listener = "[[listener]]\nbind = '127.0.0.1:1'\n[[listener]]";
        let rule = "[[backpressure.rule]]\nclient_id = 'a'\n[[backpressure.rule]]";
        for (preamble, invalid_line, line, expected_hint) in [
            ("[limits]", "max_memory = 64MiB", 2, "quoted"),
            ("[limits]", "max_memory = 64", 2, "at least"),
            ("[log]", "[log]", 2, "duplicate"),
            ("[log]", "level = 'loud'", 2, r#""debug""#),
            ("[log]", "[listener]", 2, "[[double brackets]]"),
            ("", "log = 'debug'", 2, "a [log] section"),
            (
                "[auth]",
                "allow_anonymous = false",
                2,
                "`auth.password_file`",
            ),
            (listener, "bind = 'localhost:1883'", 4, "an IP address"),
            (listener, "bind = 1883", 4, "an IP address"),
            (listener, "bind = '0.0.0.0:2'", 4, "--allow-anonymous"),
            (listener, "bind = '127.0.0.1:1'", 4, "remove one"),
            (listener, "protocol = 'mqtt'", 3, "`bind`"),
            (
                listener,
                "bind = 'unix:a'\nproxy_from = '::1'",
                4,
                "needs an IP",
            ),
            ("[auth]", "username = 'ann'", 2, "needs `password`"),
            (
                "[limits]",
                "[[limits.rule]]",
                2,
                "`client_id` or a `username`",
            ),
            (rule, "strategy = 'drop'", 3, "`client_id` or a `username`"),
            (rule, "client_id = 'a['", 4, "missing ']'"),
        ] {
            let text = format!("{preamble}\n{invalid_line}");
            let error = text.parse::<Config>().unwrap_err().to_string();
            let location = format!("{UNNAMED_FILE}:{line}: ");
            assert!(
                error.starts_with(&location) && error.contains(expected_hint),
                "{error}"
            );
        }
    }

    #[test]
    fn only_loopback_allows_anonymous_clients_by_default() {
        let load = |bind, auth| format!("listener = [{{ bind = '{bind}' }}]\n{auth}").parse();
        let is_valid = |bind, auth| matches!(load(bind, auth), Ok(Config { .. }));
        for bind in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(is_valid(bind, ""), "{bind}");
        }
        for bind in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!is_valid(bind, ""), "{bind}");
            assert!(is_valid(bind, "auth.allow_anonymous = true"), "{bind}");
        }
    }

    #[test]
    fn no_error_shows_a_password() {
        for line in [
            "password = hunter2",
            "pasword = 'hunter2'",
            "password = ['hunter2']",
        ] {
            let error = format!("[auth]\n{line}")
                .parse::<Config>()
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(":2: ") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_relative_storage_path_is_resolved_against_the_config_directory() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("weirmq.toml");
        for (text, path) in [
            ("", directory.path().join("weirmq-data")),
            ("storage.path = 'a/b'", directory.path().join("a/b")),
            ("storage.path = '/a'", "/a".into()),
        ] {
            fs::write(&file, text).unwrap();
            let config = Source {
                file: Some(file.clone()),
                ..Source::default()
            }
            .load()
            .unwrap();
            assert_eq!(config.storage.path, path);
        }
    }

    #[test]
    fn bom_line_endings_and_whitespace_are_ignored() {
        let text = "[backpressure]\nstrategy = 'latest'\n";
        let unnormalized = format!("\u{feff}\t{}", text.trim().replace('\n', " \t\r\n\t"));
        assert_eq!(
            unnormalized.parse::<Config>().unwrap(),
            text.parse().unwrap()
        );
    }
}
