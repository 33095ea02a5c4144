//! Writes results to standard output as JSON lines or text, and formats values for text output.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::Duration;

use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde::Serialize;

use super::Error;
use crate::admin::service::ByReason;
use crate::telemetry::logging::Escaped;

/// A longer cell is truncated, because it would widen every row.
const MAX_CELL_CHARS: usize = 128;

pub struct Output {
    pub is_json: bool,
    stdout: BufWriter<StdoutLock<'static>>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let stdout = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        Self { is_json, stdout }
    }

    /// Prints one line: `value` in JSON mode, and `text` otherwise.
    pub fn print_result(
        &mut self,
        value: &impl Serialize,
        text: impl AsRef<str>,
    ) -> Result<(), Error> {
        match self.is_json {
            true => self.print_json(value),
            false => self.print_line(text.as_ref()),
        }
    }

    pub fn print_json(&mut self, value: &impl Serialize) -> Result<(), Error> {
        self.print_line(&serde_json::to_string(value)?)
    }

    pub fn print_line(&mut self, text: &str) -> Result<(), Error> {
        writeln!(self.stdout, "{}", escape_text(text)).map_err(Error::Output)
    }

    /// Prints name-value pairs in two aligned columns.
    pub fn print_fields(&mut self, fields: &[(&str, String)]) -> Result<(), Error> {
        let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        (fields.iter())
            .try_for_each(|(name, value)| self.print_line(&format!("{name:width$}  {value}")))
    }

    pub fn print_table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Result<(), Error> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        table.add_rows(rows.map(|row| row.map(|text| format_cell(&text))));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table
            .lines()
            .try_for_each(|line| self.print_line(line.trim_end()))
    }

    /// Writes a terminal control sequence without escaping it.
    pub fn write_escape_sequence(&mut self, sequence: &'static str) -> Result<(), Error> {
        (self.stdout.write_all(sequence.as_bytes())).map_err(Error::Output)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.stdout.flush().map_err(Error::Output)
    }
}

/// Prints `text` to standard error.
pub fn print_notice(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escape_text(text));
}

/// Escapes control characters, bidirectional controls and Unicode line separators.
fn escape_text(text: &str) -> String {
    let mut text = Escaped(text).to_string();
    while let Some(character) = text.chars().find(|&c| is_layout_control(c)) {
        text = text.replace(character, &format!("\\u{:04x}", u32::from(character)));
    }
    text
}

fn is_layout_control(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn format_cell(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", escape_text(&text[..end])),
        None => escape_text(text),
    }
}

/// Returns the name of `variant`, which is the same on the command line and in the API.
pub fn format_enum(variant: impl ValueEnum) -> String {
    let value = variant.to_possible_value().expect("no variant is skipped");
    value.get_name().into()
}

pub fn format_count(count: impl Display, noun: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Formats a duration in its two largest units, or in milliseconds if it is below one second.
pub fn format_seconds(seconds: f64) -> String {
    let rounded = match seconds < 1.0 {
        true => Duration::from_millis((seconds * 1000.0) as u64),
        false => Duration::from_secs(seconds as u64),
    };
    let text = humantime::format_duration(rounded).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Formats the non-zero counts, as in `full 3, expired 1`.
pub fn format_reasons(counts: &ByReason) -> String {
    let entries = counts.iter().filter(|(_, count)| **count > 0);
    let entries: Vec<_> = entries.map(|(reason, n)| format!("{reason} {n}")).collect();
    match entries.is_empty() {
        true => "none".into(),
        false => entries.join(", "),
    }
}
