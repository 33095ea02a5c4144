//! Formats events as logfmt: `key=value` pairs that are separated by spaces.
//!
//! The grammar is that of go-logfmt. A bare value has no space, `=` or quote. A quoted
//! value is a JSON string. The message and `&str` fields are always quoted, so that a
//! search for `client="a"` matches one client; other values are quoted only if necessary.

use std::fmt::{self, Write};

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use super::escape::Escaped;

/// A longer value is truncated and ends with `…`. A client id or topic can be 64 KiB long,
/// and go-logfmt stops reading at a line of that length.
const MAX_VALUE_BYTES: usize = 8 << 10;
/// The keys with which each line starts. A field of the same name gets a `_` appended.
const RESERVED_KEYS: [&str; 3] = ["time", "level", "msg"];

/// Writes a whole line as logfmt.
pub(super) struct LogfmtEvent;

impl<S, N> FormatEvent<S, N> for LogfmtEvent
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        writer.write_str("time=")?;
        SystemTime.format_time(&mut writer)?;
        write!(writer, " level={} msg=", event.metadata().level())?;
        let mut fields = FieldCollector::default();
        event.record(&mut fields);
        let mut message = String::new();
        push_quoted(&mut message, &fields.message);
        writeln!(writer, "{message}{}", fields.pairs)
    }
}

/// Writes the message without a key or quotes, and then the other fields as logfmt.
pub(super) struct TextFields;

impl<'a> FormatFields<'a> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'a>, record: R) -> fmt::Result {
        let mut fields = FieldCollector::default();
        record.record(&mut fields);
        write!(writer, "{}{}", Escaped(&fields.message), fields.pairs)
    }
}

#[derive(Default)]
struct FieldCollector {
    message: String,
    /// The other fields, each after a space.
    pairs: String,
}

impl FieldCollector {
    fn add_field(&mut self, name: &str, value: &str, is_quoted: bool) {
        if name == "message" {
            return value.clone_into(&mut self.message);
        }
        self.pairs.push(' ');
        (self.pairs).extend(name.chars().map(|c| if needs_quotes(c) { '_' } else { c }));
        if name.is_empty() || RESERVED_KEYS.contains(&name) {
            self.pairs.push('_');
        }
        self.pairs.push('=');
        if is_quoted {
            push_quoted(&mut self.pairs, value);
        } else {
            self.pairs.push_str(value);
        }
    }
}

impl Visit for FieldCollector {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add_field(field.name(), value, true);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let value = format!("{value:?}");
        let is_bare = (1..=MAX_VALUE_BYTES).contains(&value.len()) && !value.contains(needs_quotes);
        self.add_field(field.name(), &value, !is_bare);
    }
}

/// Also true for `'`, `\` and non-ASCII spaces, on which parsers disagree.
fn needs_quotes(character: char) -> bool {
    matches!(character, '=' | '"' | '\'' | '\\')
        || character.is_whitespace()
        || character.is_control()
}

/// Appends `value` to `line` as a JSON string with no control character or line separator.
fn push_quoted(line: &mut String, value: &str) {
    line.push('"');
    let max_length = line.len() + MAX_VALUE_BYTES;
    for character in value.chars() {
        if line.len() >= max_length {
            line.push('…');
            break;
        }
        match character {
            '"' | '\\' => line.extend(['\\', character]),
            '\n' => line.push_str(r"\n"),
            '\r' => line.push_str(r"\r"),
            '\t' => line.push_str(r"\t"),
            _ if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') => {
                // Writing to a `String` can't fail.
                let _ = write!(line, "\\u{:04x}", u32::from(character));
            }
            _ => line.push(character),
        }
    }
    line.push('"');
}

#[cfg(test)]
mod tests;
