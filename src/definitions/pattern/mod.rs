//! A policy's pattern, read as RabbitMQ reads it.
//!
//! RabbitMQ runs PCRE over the bytes of a name, and takes each byte for a Latin-1 character. Rust's
//! engines accept nearly the same syntax, but give other meanings to `\w`, `$`, `\<`, `[a&&b]` and
//! more. So no part of a pattern reaches the engine as written. Each part is translated, and a part
//! with no translation is an error.

mod bytes;
mod translate;

use fancy_regex::Regex;

/// The size of the longest pattern that is read: 64 KiB.
const MAX_SIZE: usize = 64 << 10;

/// PCRE's `$` matches before a line feed only if the line feed ends the name, but the engine's
/// `(?m:$)` matches before every line feed. So the engine sees this symbol for the other line feeds.
const INNER_LINE_FEED: char = '\u{2424}';

pub(super) struct Pattern(Regex);

impl Pattern {
    /// The error is the cause and the cure.
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.len() > MAX_SIZE {
            return Err("is over 64 KiB; shorten the pattern".into());
        }
        let refusal = |problem| match problem {
            Problem::Malformed(cause) => format!("{pattern:?} is not a regular expression: {cause}"),
            Problem::Unsupported(part) => {
                format!(
                    "{pattern:?} cannot be read as RabbitMQ reads it, because of {part}; rewrite that part"
                )
            }
        };
        let translated = translate::translate(pattern.as_bytes()).map_err(refusal)?;
        Regex::new(&translated).map(Self).map_err(|_| {
            refusal(Problem::Unsupported("a repetition, look-behind or nesting that is too complex".into()))
        })
    }

    /// Fails if the engine gives up backtracking.
    pub fn is_match(&self, name: &str) -> Result<bool, fancy_regex::Error> {
        let to_char = |(index, byte)| match byte {
            b'\n' if index + 1 < name.len() => INNER_LINE_FEED,
            _ => char::from(byte),
        };
        self.0.is_match(name.bytes().enumerate().map(to_char).collect::<String>().as_str())
    }
}

enum Problem {
    /// RabbitMQ refuses the pattern too.
    Malformed(&'static str),
    /// RabbitMQ may accept this part of the pattern.
    Unsupported(String),
}

impl Problem {
    fn unsupported(part: &[u8]) -> Self {
        Self::Unsupported(format!("`{}`", String::from_utf8_lossy(part)))
    }
}
