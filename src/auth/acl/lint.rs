//! Rejects user names and filters that are valid, but almost certainly not what was intended.
//!
//! The format takes the rest of a line literally, so a stray comment or quote would silently
//! disable a rule. The checks run before [`unescape`], so `\u{HEX}` can express any rejected value.

use std::borrow::Cow;

use super::tree::RuleKind;
use crate::auth::characters::{Invisible, QUOTES, find_invisible};

/// Comment markers of other formats. They are detected only after whitespace.
const COMMENT_MARKERS: [&str; 6] = ["#", ";", "//", "/*", "-- ", "<!--"];

const ACCESS_WORDS: [&str; 4] = ["read", "write", "readwrite", "deny"];

/// Misspellings of `%u` and `%c`, in lowercase.
const MISSPELLED_PLACEHOLDERS: [&str; 8] = [
    "%user", "%client", "${", "%{", "{user", "{client", "<user", "<client",
];

/// A suspicious part of a value, with the character to escape if that part is intended.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}. For a literal {character:?}, write `\\u{{{:x}}}`", u32::from(*character))]
pub struct Lint {
    pub cause: Cause,
    character: char,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("the rule contains {0}; delete it, or replace it with a plain space")]
    Invisible(Invisible),
    #[error("a comment cannot follow a rule; move it to its own line, starting with `#`")]
    Comment,
    #[error("quotes and brackets would be part of the name or filter; remove them")]
    Quoted,
    #[error(
        "a separator would be part of the name or filter; write one value per line, without it"
    )]
    Separator,
    #[error("a rule cannot continue on the next line; remove the backslash")]
    Continuation,
    #[error("the line contains a second rule; write one rule per line")]
    SecondRule,
    #[error("the filter starts with an access word; write exactly one, followed by a space")]
    SecondAccess,
    #[error("the only wildcards are the ASCII `+` and `#`, in filters, with `/` between levels")]
    Wildcard,
    #[error("`%u` and `%c` are substituted only in a `pattern` line")]
    PlaceholderOutsidePattern,
    #[error("the only placeholders are `%u` and `%c`, in lowercase, in a `pattern` line")]
    UnknownPlaceholder,
}

impl Cause {
    /// Returns an error that reports the first character of `text`.
    fn reject(self, text: &str) -> Result<(), Lint> {
        Err(Lint {
            cause: self,
            character: text.chars().next().unwrap_or(' '),
        })
    }
}

pub fn check_invisible(text: &str) -> Result<(), Lint> {
    find_invisible(text).map_or(Ok(()), |invisible| {
        Err(Lint {
            cause: Cause::Invisible(invisible),
            character: invisible.0,
        })
    })
}

pub fn check_user_name(name: &str) -> Result<(), Lint> {
    check_value(name)?;
    // A distinguished name, such as `CN=a,O=b`, has commas.
    if !name.contains('=') {
        check_restricting_value(name)?;
    }
    let mut later_words = name.split(' ').skip(1);
    if later_words.any(is_access_word) && later_words.next().is_some() {
        return Cause::SecondRule.reject(" ");
    }
    match name {
        "*" | "+" | "#" => Cause::Wildcard.reject(name),
        "%u" | "%c" => Cause::PlaceholderOutsidePattern.reject(name),
        _ if name.starts_with('#') => Cause::Comment.reject(name),
        _ if name.ends_with(':') => Cause::Separator.reject(":"),
        _ => check_single_rule(name, true),
    }
}

pub fn check_filter(filter: &str, rule_kind: RuleKind) -> Result<(), Lint> {
    check_value(filter)?;
    check_single_rule(filter, false)?;
    if let Some((word, _)) = filter.split_once([' ', ',', ':', '='])
        && (is_access_word(word) || word.eq_ignore_ascii_case("only"))
    {
        return Cause::SecondAccess.reject(word);
    }
    if let Some(index) = filter.find(['＃', '＋', '／', '∕', '⁄', '♯']) {
        return Cause::Wildcard.reject(&filter[index..]);
    }
    for level in filter.split('/') {
        if level.starts_with(QUOTES) {
            return Cause::Quoted.reject(level);
        } else if level.starts_with('*') || level.ends_with('*') {
            return Cause::Wildcard.reject("*");
        }
    }
    check_placeholders(filter, rule_kind)
}

/// Stricter checks for a `deny` filter or a user name, where a misread value would grant access.
pub fn check_restricting_value(value: &str) -> Result<(), Lint> {
    if let Some(index) = value.find([';', ',']) {
        Cause::Separator.reject(&value[index..])
    } else if value.contains(" --") {
        Cause::Comment.reject("-")
    } else if value.ends_with(')') && value.contains(" (") {
        Cause::Comment.reject("(")
    } else if value.starts_with('[') && value.ends_with(']') {
        Cause::Quoted.reject(value)
    } else if let Some(last) = value.chars().last().filter(|last| QUOTES.contains(last)) {
        Cause::Quoted.reject(&last.to_string())
    } else {
        Ok(())
    }
}

/// The checks that user names and filters share.
fn check_value(value: &str) -> Result<(), Lint> {
    check_invisible(value)?;
    let suffixes = value
        .match_indices(' ')
        .map(|(index, _)| &value[index + 1..]);
    for suffix in suffixes {
        if COMMENT_MARKERS
            .iter()
            .any(|marker| suffix.starts_with(marker))
        {
            return Cause::Comment.reject(suffix);
        }
    }
    if let Some(index) = ["# ", "; ", "// "]
        .iter()
        .find_map(|marker| value.find(marker))
    {
        Cause::Comment.reject(&value[index..])
    } else if value.starts_with(QUOTES) || value.starts_with('<') && value.ends_with('>') {
        Cause::Quoted.reject(value)
    } else if value.starts_with(['=', ';', ',']) || value.starts_with(": ") {
        Cause::Separator.reject(value)
    } else if value.ends_with(',') || value.contains(", ") {
        Cause::Separator.reject(",")
    } else if value.ends_with(';') {
        Cause::Separator.reject(";")
    } else if value.ends_with('\\') {
        Cause::Continuation.reject("\\")
    } else {
        Ok(())
    }
}

/// Detects two rules on one line. A keyword alone is valid, as in `hot topic news`.
fn check_single_rule(value: &str, is_user_name: bool) -> Result<(), Lint> {
    let words: Vec<_> = value.split_ascii_whitespace().collect();
    for index in 0..words.len() {
        let word = words[index].to_ascii_lowercase();
        let is_keyword = index > 0 && matches!(&*word, "topic" | "pattern");
        // Concatenating files that lack a final newline leaves no space before the keyword.
        let ends_with_keyword = word.ends_with("topic") || word.ends_with("pattern");
        let is_rule = match words[index + 1..] {
            [access, _, ..] if is_access_word(access) => ends_with_keyword,
            [name] if index > 0 && word == "user" => {
                !name.contains('/') && name.parse::<u64>().is_err()
            }
            [filter, ..] => is_keyword && (is_user_name || filter.contains(['/', '#', '+'])),
            [] => false,
        };
        if is_rule {
            return Cause::SecondRule.reject(" ");
        }
    }
    Ok(())
}

fn check_placeholders(filter: &str, rule_kind: RuleKind) -> Result<(), Lint> {
    let lowercase = filter.to_ascii_lowercase();
    if let Some(misspelling) = MISSPELLED_PLACEHOLDERS
        .iter()
        .find(|misspelling| lowercase.contains(*misspelling))
    {
        return Cause::UnknownPlaceholder.reject(misspelling);
    }
    for suffix in filter.split('%').skip(1) {
        match (suffix.as_bytes(), rule_kind) {
            // Percent-encoding, such as `%C3`.
            ([high, low, ..], _) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {}
            ([b'u' | b'c', ..], RuleKind::Pattern) => {}
            ([b'u' | b'c', ..], RuleKind::Topic) => {
                return Cause::PlaceholderOutsidePattern.reject("%");
            }
            ([b'U' | b'C', ..], _) => return Cause::UnknownPlaceholder.reject("%"),
            ([letter, ..], RuleKind::Pattern) if letter.is_ascii_alphabetic() => {
                return Cause::UnknownPlaceholder.reject("%");
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_access_word(word: &str) -> bool {
    ACCESS_WORDS
        .iter()
        .any(|access| access.eq_ignore_ascii_case(word))
}

/// Replaces each `\u{HEX}` with its character. Returns `None` if one is malformed.
/// Any other backslash is literal, as in `DOMAIN\user`.
pub fn unescape(value: &str) -> Option<Cow<'_, str>> {
    let mut segments = value.split("\\u{");
    let mut unescaped = Cow::from(segments.next()?);
    for segment in segments {
        let (digits, rest) = segment.split_once('}')?;
        let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
        unescaped.to_mut().push(character);
        unescaped.to_mut().push_str(rest);
    }
    Some(unescaped)
}
