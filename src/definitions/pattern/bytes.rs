//! Sets of bytes, with the Latin-1 character tables that Erlang builds PCRE with.

use std::fmt;

use super::INNER_LINE_FEED;

/// One bit for each byte.
#[derive(Clone, Copy)]
pub(super) struct ByteSet([u128; 2]);

impl ByteSet {
    pub fn of(contains: impl Fn(u8) -> bool) -> Self {
        let bits = |first: u8| (0..128).filter(|bit| contains(first + bit)).map(|bit| 1_u128 << bit).sum();
        Self([bits(0), bits(128)])
    }

    pub fn range(first: u8, last: u8) -> Self {
        Self::of(|byte| (first..=last).contains(&byte))
    }

    /// The set of an escape such as `\d`, or of its opposite `\D`.
    ///
    /// `\h` and `\v` are left out. PCRE assumes that they share no byte with `\S`, though they do, and
    /// so misses some matches of `\S+\h`.
    pub fn of_escape(letter: u8) -> Option<Self> {
        let set = match letter.to_ascii_lowercase() {
            b'd' => Self::named(b"digit")?,
            b's' => Self::named(b"space")?,
            b'w' => Self::named(b"word")?,
            _ => return None,
        };
        Some(set.negated_if(letter.is_ascii_uppercase()))
    }

    /// The set of a POSIX class such as `[:digit:]`.
    pub fn named(name: &[u8]) -> Option<Self> {
        let contains: fn(char) -> bool = match name {
            b"alnum" => is_alphanumeric,
            b"alpha" => char::is_alphabetic,
            b"ascii" => |c| c.is_ascii(),
            b"blank" => |c| matches!(c, '\t' | ' '),
            b"cntrl" => char::is_control,
            b"digit" => |c| c.is_ascii_digit(),
            b"graph" => is_graphic,
            b"lower" => char::is_lowercase,
            b"print" => |c| !c.is_control(),
            b"punct" => |c| is_graphic(c) && !is_alphanumeric(c),
            b"space" => |c| matches!(c, '\t'..='\r' | ' '),
            b"upper" => char::is_uppercase,
            b"word" => |c| is_alphanumeric(c) || c == '_',
            b"xdigit" => |c| c.is_ascii_hexdigit(),
            _ => return None,
        };
        Some(Self::of(|byte| contains(byte.into())))
    }

    pub fn union(self, other: Self) -> Self {
        Self::of(|byte| self.contains(byte) || other.contains(byte))
    }

    pub fn negated_if(self, negate: bool) -> Self {
        Self::of(|byte| self.contains(byte) != negate)
    }

    pub fn in_both_cases(self) -> Self {
        let is_upper = |byte| char::from(byte).is_uppercase();
        let other_case = |byte: u8| if is_upper(byte & !0x20) { byte ^ 0x20 } else { byte };
        Self::of(|byte| self.contains(byte) || self.contains(other_case(byte)))
    }

    fn contains(&self, byte: u8) -> bool {
        (self.0[usize::from(byte / 128)] >> (byte % 128)) & 1 == 1
    }
}

/// Unlike `char::is_alphanumeric`, this leaves out `²` and `½`.
fn is_alphanumeric(c: char) -> bool {
    c.is_alphabetic() || c.is_ascii_digit()
}

fn is_graphic(c: char) -> bool {
    !c.is_control() && c != ' '
}

/// Writes a class in the engine's syntax.
impl fmt::Display for ByteSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<u8> = (0..=u8::MAX).filter(|byte| self.contains(*byte)).collect();
        if members.is_empty() {
            // The engine has no empty class, and no byte stands for this character.
            return f.write_str(r"\x{100}");
        }
        f.write_str("[")?;
        for run in members.chunk_by(|a, b| a + 1 == *b) {
            write!(f, r"\x{:02X}-\x{:02X}", run[0], run[run.len() - 1])?;
        }
        if self.contains(b'\n') {
            write!(f, "{INNER_LINE_FEED}")?;
        }
        f.write_str("]")
    }
}
