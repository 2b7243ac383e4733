//! Naming what a user cannot see in text that they have typed or pasted.

/// Names the first character that shows as nothing or as an ordinary space, such as
/// `a no-break space (U+00A0)`. Spaces, tabs and line ends are not among them.
pub fn name_invisible(text: &str) -> Option<String> {
    text.chars().find_map(|character| {
        let name = match character {
            ' '..='~' | '\t' | '\r' | '\n' => return None,
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
            '\u{ad}' => "a soft hyphen",
            '\u{200b}' => "a zero-width space",
            '\u{feff}' => "a byte-order mark",
            _ if character.is_whitespace() => "an unusual space",
            // Fillers and variation selectors count as printable or as accents.
            '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' => {
                INVISIBLE
            }
            // Behind a letter, an accent is not escaped.
            _ if format!("a{character}").escape_debug().count() > 2 => INVISIBLE,
            _ => return None,
        };
        Some(format!("{name} (U+{:04X})", u32::from(character)))
    })
}

const INVISIBLE: &str = "an invisible character";
