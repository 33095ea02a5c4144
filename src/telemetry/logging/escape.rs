//! Escapes control characters, so that client input cannot inject log lines or terminal sequences.
//!
//! JSON escapes the C0 controls, but not DEL or C1, which some terminals interpret.

use std::fmt::{self, Display};
use std::io;

use tracing_subscriber::fmt::MakeWriter;

/// Shows text with each control character as `\u00XX`, which is also valid inside a JSON string.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut start = 0;
        for (offset, control) in self.0.char_indices().filter(|(_, c)| c.is_control()) {
            write!(f, "{}\\u{:04x}", &self.0[start..offset], u32::from(control))?;
            start = offset + control.len_utf8();
        }
        f.write_str(&self.0[start..])
    }
}

/// Escapes all of a line but its final newline. Each write must be one whole line, as those of
/// `tracing-subscriber` are.
pub(super) struct EscapedLines<W>(pub(super) W);

impl<'a, W: MakeWriter<'a>> MakeWriter<'a> for EscapedLines<W> {
    type Writer = EscapedLines<W::Writer>;

    fn make_writer(&'a self) -> Self::Writer {
        EscapedLines(self.0.make_writer())
    }
}

impl<W: io::Write> io::Write for EscapedLines<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let escaped = format!("{}\n", Escaped(text.trim_end_matches('\n')));
        self.0.write_all(escaped.as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
