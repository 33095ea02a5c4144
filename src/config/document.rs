//! The TOML tree into which the file, environment variables and flags are merged.
//!
//! Every node has a span, which maps an error to its [`Origin`]. The spans of the file's nodes are
//! offsets into its text. Each override gets a unique offset past the end of that text.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::{Config, Error, Origin, Problem, secret, unknown_key};

/// The maximum length of the line that an error quotes.
const MAX_EXCERPT_CHARS: usize = 120;

/// A node of the tree.
pub(super) type Node<'a> = Spanned<DeValue<'a>>;

/// A parsed file, with the overrides that have been applied.
pub(super) struct Document<'a> {
    root: DeTable<'a>,
    origins: Origins<'a>,
}

impl<'a> Document<'a> {
    /// Parses `text`. `file` is the file name for error messages.
    pub(super) fn parse(file: &'a str, text: &'a str) -> Result<Self, Error> {
        let origins = Origins {
            file,
            text,
            overrides: Vec::new(),
        };
        let root = DeTable::parse(text).map_err(|error| origins.convert_error(&error))?;
        Ok(Self {
            root: root.into_inner(),
            origins,
        })
    }

    /// Registers an override, and returns the span for its nodes.
    pub(super) fn add_origin(&mut self, origin: Origin) -> Range<usize> {
        self.origins.overrides.push(origin);
        let position = self.origins.text.len() + self.origins.overrides.len();
        position..position
    }

    /// Sets the key at `path`, creating missing parent tables. An array of tables on the path must
    /// have exactly one element.
    pub(super) fn set(&mut self, path: &[&str], node: Node<'a>) -> Result<(), Error> {
        let span = node.span();
        let key = |name: &str| Spanned::new(span.clone(), name.to_owned().into());
        let Some((last, sections)) = path.split_last() else {
            return Ok(());
        };
        let mut table = &mut self.root;
        for &name in sections {
            let empty = Spanned::new(span.clone(), DeValue::Table(DeTable::new()));
            let section = table.entry(key(name)).or_insert(empty);
            table = get_only_table(name, section)
                .map_err(|problem| self.origins.build_error(span.start, problem))?;
        }
        table.insert(key(last), node);
        Ok(())
    }

    /// The node at `path`, if there is one.
    pub(super) fn get(&self, path: &[&str]) -> Option<&Node<'a>> {
        let (first, rest) = path.split_first()?;
        let section = self.root.get(*first)?;
        rest.iter()
            .try_fold(section, |node, key| node.get_ref().get(*key))
    }

    /// Returns element `index` of the array of tables at `path`.
    pub(super) fn get_table(&self, path: &[&str], index: usize) -> Option<&Node<'a>> {
        self.get(path)?.get_ref().get(index)
    }

    /// Deserializes the tree, which range-checks each value.
    pub(super) fn deserialize(&self) -> Result<Config, Error> {
        let root = Spanned::new(0..0, self.root.clone());
        Config::deserialize(Deserializer::from(root))
            .map_err(|error| self.origins.convert_error(&error))
    }

    /// Returns an error located at `node`, or at the first line if `node` is `None`.
    pub(super) fn build_error(&self, node: Option<&Node>, problem: Problem) -> Error {
        let position = node.map_or(0, |node| node.span().start);
        self.origins.build_error(position, problem)
    }
}

fn get_only_table<'n, 'a>(
    name: &str,
    node: &'n mut Node<'a>,
) -> Result<&'n mut DeTable<'a>, Problem> {
    match node.get_mut() {
        DeValue::Table(table) => Ok(table),
        DeValue::Array(tables) => match &mut **tables {
            [only] => get_only_table(name, only),
            _ => Err(Problem::AmbiguousVariable(name.to_owned())),
        },
        _ => Err(Problem::Malformed(format!("`{name}` is not a section"))),
    }
}

/// Maps a span offset to the [`Origin`] of its setting.
struct Origins<'a> {
    file: &'a str,
    text: &'a str,
    overrides: Vec<Origin>,
}

impl Origins<'_> {
    fn convert_error(&self, error: &toml::de::Error) -> Error {
        let message = error.message();
        let problem = unknown_key::parse_message(message)
            .unwrap_or_else(|| Problem::Malformed(message.to_owned()));
        self.build_error(error.span().map_or(0, |span| span.start), problem)
    }

    fn build_error(&self, position: usize, problem: Problem) -> Error {
        let origin = position
            .checked_sub(self.text.len() + 1)
            .and_then(|index| self.overrides.get(index).cloned())
            .unwrap_or_else(|| self.locate_line(position));
        let problem = Box::new(problem);
        Error::Invalid { origin, problem }
    }

    fn locate_line(&self, position: usize) -> Origin {
        let before = self.text.bytes().take(position);
        let index = before.filter(|&byte| byte == b'\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default();
        let line = match secret::may_contain_secret(line) {
            true => "(not shown, because the line may contain a secret)",
            false => line,
        };
        Origin::Line {
            file: self.file.to_owned(),
            number: index + 1,
            text: format!("{:.MAX_EXCERPT_CHARS$}", line.trim()).replace(char::is_control, " "),
        }
    }
}
