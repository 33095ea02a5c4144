//! Parses the lines of an ACL file into an [`Acl`].

use std::borrow::Cow;
use std::sync::Arc;

use tracing::warn;

use super::Acl;
use super::deny_pattern::DenyPattern;
use super::lint::{self, Cause, Lint};
use super::tree::{Access, RuleKind};
use crate::auth::characters::{Invisible, find_hidden_line_break};
use crate::config::iter_significant_lines;
use crate::mqtt::topic::{TopicError, TopicFilter};

/// The upper bound of `limits.max_topic_levels`. It bounds the recursion depth of trie traversals.
const MAX_LEVELS: usize = 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error(
        "expected `user NAME`, `topic [ACCESS] FILTER`, `pattern [ACCESS] FILTER` or a `#` comment"
    )]
    UnknownKeyword,
    #[error("`user` needs a name")]
    MissingName,
    #[error("the filter is missing; for a topic of this name, put `readwrite` before it")]
    MissingFilter,
    #[error(
        "expected `read`, `write`, `readwrite` or `deny`; a filter that contains spaces needs one \
         of them before it"
    )]
    InvalidAccess,
    #[error("the filter is invalid: {0}")]
    Filter(#[from] TopicError),
    #[error(
        "a `deny` cannot name a shared subscription; remove `$share/GROUP/` to deny the filter \
         after it, in every group and outside groups"
    )]
    SharedDeny,
    #[error(transparent)]
    Lint(#[from] Lint),
    #[error("expected a hexadecimal code point in `\\u{{HEX}}`")]
    InvalidEscape,
    #[error("the comment contains {0}, which hides the text after it; replace it with a newline")]
    HiddenLineBreak(Invisible),
}

impl Acl {
    /// Parses `text`. An error includes its line number.
    pub(super) fn parse(text: &str) -> Result<Self, (usize, ParseError)> {
        if let Some((line_number, character)) = find_hidden_line_break(text) {
            return Err((line_number, ParseError::HiddenLineBreak(character)));
        }
        let (mut acl, mut user) = (Self::default(), None);
        for (line_number, line) in iter_significant_lines(text) {
            let (keyword, rest) = split_first_word(line);
            let result = match keyword.to_ascii_lowercase().as_str() {
                "user" => parse_user_name(rest).map(|name| user = Some(name)),
                "topic" => acl.add_rule(RuleKind::Topic, user.as_deref(), rest, line_number),
                "pattern" => acl.add_rule(RuleKind::Pattern, user.as_deref(), rest, line_number),
                _ => Err(lint::check_invisible(keyword)
                    .map_or_else(ParseError::Lint, |()| ParseError::UnknownKeyword)),
            };
            result.map_err(|error| (line_number, error))?;
        }
        Ok(acl)
    }

    fn add_rule(
        &mut self,
        rule_kind: RuleKind,
        user: Option<&str>,
        rule: &str,
        line: usize,
    ) -> Result<(), ParseError> {
        let (word, rest) = split_first_word(rule);
        let (access, filter) = match (parse_access(word), rest) {
            (Some(_), "") => return Err(ParseError::MissingFilter),
            (Some(access), filter) => (access, filter),
            (None, "") => (&[Access::Read, Access::Write][..], word),
            (None, _) => {
                lint::check_filter(rule, rule_kind).or_else(|lint| match lint.cause {
                    Cause::SecondAccess | Cause::Invisible(Invisible('\t')) => Ok(()),
                    _ => Err(lint),
                })?;
                return Err(ParseError::InvalidAccess);
            }
        };
        lint::check_filter(filter, rule_kind)?;
        if word.eq_ignore_ascii_case("deny") {
            lint::check_restricting_value(filter)?;
        }
        let filter = lint::unescape(filter).ok_or(ParseError::InvalidEscape)?;
        let filter = match TopicFilter::parse(filter.as_bytes(), MAX_LEVELS) {
            Ok(filter) if !filter.is_shared() => filter,
            Ok(_) | Err(TopicError::Share) if access == [Access::Deny] => {
                return Err(ParseError::SharedDeny);
            }
            // An ignored grant allows nothing, and files written for Mosquitto contain such lines.
            Ok(_) | Err(TopicError::Share) => {
                warn!(
                    line,
                    "an ACL line for $share has no effect; name the filter inside it"
                );
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        self.depth = self.depth.max(filter.levels().count());
        if rule_kind == RuleKind::Pattern && access == [Access::Deny] {
            self.deny_patterns.extend(DenyPattern::new(&filter, line));
        }
        let tree = match (rule_kind, user) {
            (RuleKind::Pattern, _) => &mut self.patterns,
            (RuleKind::Topic, None) => Arc::make_mut(&mut self.anonymous),
            (RuleKind::Topic, Some(user)) => {
                Arc::make_mut(self.users.entry(user.into()).or_default())
            }
        };
        for &access in access {
            tree.insert(filter.levels(), rule_kind, access, line);
        }
        Ok(())
    }
}

fn parse_user_name(text: &str) -> Result<Cow<'_, str>, ParseError> {
    if text.is_empty() {
        return Err(ParseError::MissingName);
    }
    lint::check_user_name(text)?;
    lint::unescape(text).ok_or(ParseError::InvalidEscape)
}

fn split_first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn parse_access(word: &str) -> Option<&'static [Access]> {
    Some(match word.to_ascii_lowercase().as_str() {
        "read" => &[Access::Read],
        "write" => &[Access::Write],
        "readwrite" => &[Access::Read, Access::Write],
        "deny" => &[Access::Deny],
        _ => return None,
    })
}
