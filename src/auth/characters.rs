//! Characters that make a line of a password or ACL file differ from what an editor displays.

/// Straight and typographic quotation marks. Neither file format has quoting.
pub const QUOTES: [char; 13] = [
    '"', '\'', '`', '´', '“', '”', '„', '‘', '’', '‚', '«', '»', '＂',
];

/// A character that is invisible, or that an editor displays as a plain space.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{} (U+{:04X})", self.describe_character(), u32::from(self.0))]
pub struct Invisible(pub char);

impl Invisible {
    fn describe_character(self) -> &'static str {
        match self.0 {
            '\t' => "a tab",
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a non-breaking space",
            '\u{feff}' => "a byte order mark",
            '\u{fffd}' => "a replacement character from a failed encoding conversion",
            character if is_line_separator(character) => "a line separator other than LF or CR",
            character if character.is_whitespace() => "a non-ASCII space",
            character if character.is_control() => "a control character",
            _ => "an invisible character",
        }
    }
}

/// Finds the first [`Invisible`] character in a name or filter.
pub fn find_invisible(text: &str) -> Option<Invisible> {
    let is_non_ascii = |neighbor: Option<char>| neighbor.is_some_and(|c| !c.is_ascii());
    let found = text
        .char_indices()
        .find(|&(index, character)| match character {
            ' '..='~' => false,
            // Joiners and variation selectors are part of the spelling of Persian, Indic and emoji.
            '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' => {
                !is_non_ascii(text[..index].chars().next_back())
            }
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' => true,
            '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => true,
            '\u{2800}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffd}' => true,
            _ => character.is_control() || character.is_whitespace(),
        });
    found.map(|(_, character)| Invisible(character))
}

/// Finds the first comment that contains an unsupported line break, with its line number. A byte
/// order mark counts as one, because concatenating files without a final newline produces it.
pub fn find_hidden_line_break(text: &str) -> Option<(usize, Invisible)> {
    (1..).zip(text.lines()).find_map(|(number, line)| {
        let comment = crate::config::trim_line(line).strip_prefix('#')?;
        let mut characters = comment.trim_end_matches('\u{feff}').chars();
        let found = characters.find(|&c| c == '\u{feff}' || is_line_separator(c))?;
        Some((number, Invisible(found)))
    })
}

fn is_line_separator(character: char) -> bool {
    matches!(
        character,
        '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}'
    )
}
