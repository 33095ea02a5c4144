//! Configuration errors. Each gives the location of the setting and how to fix it.

use std::fmt;

use super::{Bind, FileError};

/// A configuration that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file could not be read as text.
    #[error(transparent)]
    Read(#[from] FileError),
    /// A setting is invalid.
    #[error("{origin}: {problem}{}", origin.format_excerpt())]
    Invalid {
        /// The location of the setting.
        origin: Origin,
        /// The reason why the setting is invalid.
        problem: Box<Problem>,
    },
}

/// The location of a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A line of the file.
    Line {
        /// The file name.
        file: String,
        /// The line number, starting at 1.
        number: usize,
        /// The text of the line, truncated, or a placeholder if it may contain a secret.
        text: String,
    },
    /// An environment variable, by name.
    Variable(String),
    /// A command-line flag, by name.
    Flag(&'static str),
}

impl Origin {
    fn format_excerpt(&self) -> String {
        match self {
            Self::Line { number, text, .. } => format!("\n  {number} | {text}"),
            Self::Variable(_) | Self::Flag(_) => String::new(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line { file, number, .. } => write!(f, "{file}:{number}"),
            Self::Variable(name) => write!(f, "environment variable {name}"),
            Self::Flag(name) => f.write_str(name),
        }
    }
}

/// The reason why a setting is invalid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The text is not valid TOML, or a value is invalid for its key.
    #[error("{0}")]
    Malformed(String),
    /// The section has no such key.
    #[error("unknown key `{key}`; {}", format_suggestion(nearest.as_deref(), valid))]
    UnknownKey {
        /// The key as written.
        key: String,
        /// The most similar valid key, if any is similar enough.
        nearest: Option<String>,
        /// All valid keys of the section.
        valid: Vec<String>,
    },
    /// An environment variable refers to the named array of tables, which has several elements.
    #[error(
        "the file has several [[{0}]] tables, so the variable is ambiguous; edit the file instead"
    )]
    AmbiguousVariable(String),
    /// A key (the first field) has no effect without another setting (the second field).
    #[error("`{0}` needs {1}")]
    MissingDependency(&'static str, &'static str),
    /// Two mutually exclusive keys are both set.
    #[error("`{0}` and `{1}` are both set; keep one of them")]
    ConflictingKeys(&'static str, &'static str),
    /// A rule has neither a `client_id` nor a `username` pattern.
    #[error("the rule selects no clients; set a `client_id` or a `username` pattern")]
    RuleWithoutPattern,
    /// Two listeners have the same address.
    #[error("another listener already has the address {0}; remove one of them")]
    DuplicateListener(Bind),
    /// Two bridges have the same name.
    #[error("another bridge already has the name {0:?}")]
    DuplicateBridge(String),
    /// A listener that other hosts can reach has no authentication, and `allow_anonymous` is unset.
    #[error(
        "anyone who can reach {0} could connect without credentials. To require them, set \
         `password_file` under [auth], or set WEIRMQ_AUTH__USERNAME and WEIRMQ_AUTH__PASSWORD. \
         To let anyone in, pass --allow-anonymous, set `allow_anonymous = true` under [auth], or \
         set WEIRMQ_AUTH__ALLOW_ANONYMOUS=true"
    )]
    UnauthenticatedListener(Bind),
    /// Anonymous clients are refused, and no credentials are configured.
    #[error(
        "no client could connect, since anonymous ones are refused and there are no credentials; \
         set `auth.password_file`, or set `allow_anonymous` to true"
    )]
    NoClientAllowed,
}

fn format_suggestion(nearest: Option<&str>, valid: &[String]) -> String {
    match nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the keys here are `{}`", valid.join("`, `")),
    }
}
