//! Turns events into lines, as text or as JSON. One event is always one line.

use tracing::{Level, Subscriber};
use tracing_subscriber::fmt::MakeWriter;

use super::escape::EscapedLines;
use super::logfmt::{LogfmtEvent, TextFields};
use crate::config::LogFormat;

/// The output format of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// logfmt.
    Plain,
    /// For a terminal: the time, level and message without keys, then logfmt fields.
    Coloured,
    Json,
}

impl Style {
    /// The style for `format`, on an output that may or may not show colour.
    pub(super) fn new(format: LogFormat, supports_colour: bool) -> Self {
        match format {
            LogFormat::Text if supports_colour => Self::Coloured,
            LogFormat::Text => Self::Plain,
            LogFormat::Json => Self::Json,
        }
    }

    /// A subscriber that writes the events of `level` and above to `output`.
    pub(super) fn subscriber<W>(self, level: Level, output: W) -> Box<dyn Subscriber + Send + Sync>
    where
        W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
    {
        let builder = tracing_subscriber::fmt()
            .with_max_level(level)
            .with_target(false)
            .log_internal_errors(false)
            .with_ansi(self == Self::Coloured);
        match self {
            Self::Plain => Box::new(
                builder
                    .event_format(LogfmtEvent)
                    .with_writer(output)
                    .finish(),
            ),
            Self::Coloured => Box::new(builder.fmt_fields(TextFields).with_writer(output).finish()),
            Self::Json => {
                let json = builder.json().flatten_event(true);
                Box::new(json.with_writer(EscapedLines(output)).finish())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tracing::{debug, info};

    use super::super::capture::capture;
    use super::*;

    const TEXT_WITH_CONTROLS: &str = "a\nb\r\x1b[2J\x7f\u{9b}2J\"é";

    fn log_text_with_controls(style: Style) -> String {
        let log = capture(
            |output| style.subscriber(Level::INFO, output),
            || info!(client = TEXT_WITH_CONTROLS, reason = %TEXT_WITH_CONTROLS, "about {TEXT_WITH_CONTROLS}"),
        );
        let line = log.strip_suffix('\n').unwrap();
        assert!(!line.contains(char::is_control), "{line:?}");
        line.to_owned()
    }

    #[test]
    fn text_escapes_controls_wherever_they_appear() {
        let line = log_text_with_controls(Style::Plain);
        assert!(line.contains(r#" client="a\nb\r\u001b[2J"#), "{line}");
    }

    #[test]
    fn terminal_text_has_a_bare_message_and_escapes_client_text() {
        let log = capture(
            |output| Style::Coloured.subscriber(Level::INFO, output),
            || info!(reason = %"a b\x1b[2J", count = 1, "about {}", "\x1b[2J"),
        );
        let expected = r#" about \u001b[2J reason="a b\u001b[2J" count=1"#;
        assert!(log.trim_end().ends_with(expected), "{log:?}");
    }

    #[test]
    fn json_escapes_controls_and_keeps_the_values() {
        let line: Value = serde_json::from_str(&log_text_with_controls(Style::Json)).unwrap();
        assert_eq!(line["client"], TEXT_WITH_CONTROLS);
        assert_eq!(line["reason"], TEXT_WITH_CONTROLS);
        assert_eq!(line["level"], "INFO");
    }

    #[test]
    fn events_below_the_level_are_not_written() {
        let subscriber = |output| Style::Plain.subscriber(Level::INFO, output);
        assert_eq!(capture(subscriber, || debug!("detail")), "");
    }
}
