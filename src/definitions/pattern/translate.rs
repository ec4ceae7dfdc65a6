//! From PCRE's syntax to the engine's. Whatever matches one byte is written out as a [`ByteSet`].

use super::Problem;
use super::bytes::ByteSet;

type Result<T> = std::result::Result<T, Problem>;

/// The end of the name, or the place before a line feed that ends the name.
const END: &str = "(?m:$)";

pub(super) fn translate(pattern: &[u8]) -> Result<String> {
    if pattern.contains(&0) {
        return Err(Problem::Unsupported("a NUL character".into()));
    }
    let mut translator = Translator {
        rest: pattern,
        output: String::new(),
        flags: Flags::default(),
        groups: Vec::new(),
        last: Part::Start,
    };
    while !translator.rest.is_empty() {
        translator.last = translator.part()?;
    }
    if !translator.groups.is_empty() {
        return Err(Problem::Malformed("a `(` is not closed"));
    }
    Ok(translator.output)
}

struct Translator<'a> {
    rest: &'a [u8],
    output: String,
    flags: Flags,
    /// For each open group, the flags outside the group, and what the group is once closed.
    groups: Vec<(Flags, Part)>,
    last: Part,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    dot_matches_line_feed: bool,
}

/// What was last read, which decides whether a repetition may follow.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// The start of the pattern, of a group or of an alternative.
    Start,
    OneByte,
    Group,
    /// An assertion, a repetition or a change of flags.
    Other,
}

/// What an escape or a member of a class matches. Only a `Byte` can start or end a range.
enum Member {
    Byte(u8),
    Set(ByteSet),
}

impl<'a> Translator<'a> {
    fn part(&mut self) -> Result<Part> {
        if let Some(repetition) = self.repetition()? {
            return self.repeat(repetition);
        }
        let assertions = [
            ("^", r"\A"),
            (r"\A", r"\A"),
            ("$", END),
            (r"\Z", END),
            (r"\z", r"\z"),
            // Within Latin-1, Unicode's word characters are the same as Erlang's.
            (r"\b", r"\b"),
            (r"\B", r"\B"),
        ];
        if let Some((_, assertion)) = assertions.into_iter().find(|(written, _)| self.eat(written)) {
            return Ok(self.write(assertion, Part::Other));
        }
        if self.eat(r"\Q") {
            while !self.rest.is_empty() && !self.eat(r"\E") {
                let byte = self.next("the pattern ends early")?;
                self.last = self.write(self.set_of(Member::Byte(byte)), Part::OneByte);
            }
            return Ok(self.last);
        }
        let set = match self.next("the pattern ends early")? {
            b'|' => return Ok(self.write("|", Part::Start)),
            b'(' => return self.open_group(),
            b')' => {
                let (flags, part) = self.groups.pop().ok_or(Problem::Malformed("a `)` closes nothing"))?;
                self.flags = flags;
                return Ok(self.write(")", part));
            }
            b'.' => ByteSet::of(|byte| byte != b'\n' || self.flags.dot_matches_line_feed),
            b'[' => self.class()?,
            b'\\' => self.escape().map(|member| self.set_of(member))?,
            byte => self.set_of(Member::Byte(byte)),
        };
        Ok(self.write(set, Part::OneByte))
    }

    /// Reads `*`, `+`, `?`, `{2}`, `{2,}` or `{2,5}`. Any other `{` is a plain character.
    fn repetition(&mut self) -> Result<Option<&'a [u8]>> {
        match self.rest {
            [b'*' | b'+' | b'?', ..] => Ok(Some(self.take(1))),
            [b'{', after @ ..] => {
                let bounds = leading(after, |byte| matches!(byte, b'0'..=b'9' | b',' | b' ' | b'\t'));
                if after.get(bounds.len()) != Some(&b'}') || !bounds.iter().any(u8::is_ascii_digit) {
                    return Ok(None);
                }
                let written = self.take(bounds.len() + 2);
                let number = |digits| str::from_utf8(digits).ok()?.parse::<u16>().ok();
                let numbers: Vec<_> = bounds.split(|byte| *byte == b',').map(number).collect();
                match numbers[..] {
                    [Some(least), Some(most)] if least > most => {
                        Err(Problem::Malformed("a repetition's numbers are out of order"))
                    }
                    [Some(_)] | [Some(_), Some(_)] => Ok(Some(written)),
                    [Some(_), None] if bounds.ends_with(b",") => Ok(Some(written)),
                    // Versions of PCRE disagree on whether `{,5}` and `{2, 5}` are repetitions.
                    _ => Err(Problem::unsupported(written)),
                }
            }
            _ => Ok(None),
        }
    }

    fn repeat(&mut self, repetition: &[u8]) -> Result<Part> {
        match self.last {
            Part::Start => {
                return Err(Problem::Malformed("a repetition has nothing to repeat; `.*` is any text"));
            }
            Part::Other => return Err(Problem::unsupported(repetition)),
            Part::OneByte | Part::Group => self.output.extend(repetition.iter().copied().map(char::from)),
        }
        // A lazy repetition changes which text matches, but not whether a name matches.
        let is_lazy = self.eat("?");
        // Engines disagree on how much a possessive group takes when the group can match nothing.
        if !is_lazy && self.last == Part::OneByte && self.eat("+") {
            self.output.push('+');
        }
        Ok(Part::Other)
    }

    /// Reads what follows a `(`. No group captures, since back-references are not supported.
    fn open_group(&mut self) -> Result<Part> {
        let outer = self.flags;
        if let Some(kind) = ["?=", "?!", "?<=", "?<!"].into_iter().find(|kind| self.eat(kind)) {
            self.groups.push((outer, Part::Other));
            return Ok(self.write(format_args!("({kind}"), Part::Start));
        }
        if self.eat("?<") || self.eat("?P<") {
            let name =
                self.take(leading(self.rest, |byte| byte.is_ascii_alphanumeric() || byte == b'_').len());
            if name.is_empty() || !self.eat(">") {
                return Err(Problem::Malformed("a group's name is not a word between `<` and `>`"));
            }
        } else if self.eat("?") {
            if !self.flags_open_a_group()? {
                return Ok(Part::Other);
            }
        } else if self.eat("*") {
            return Err(Problem::unsupported(b"(*"));
        }
        self.groups.push((outer, Part::Group));
        Ok(self.write("(?:", Part::Start))
    }

    /// Reads the rest of `(?i:`, which opens a group, or of `(?i)`, which does not.
    fn flags_open_a_group(&mut self) -> Result<bool> {
        let mut turn_on = true;
        loop {
            match self.next("a `(` is not closed")? {
                b'i' => self.flags.ignore_case = turn_on,
                b's' => self.flags.dot_matches_line_feed = turn_on,
                b'-' if turn_on => turn_on = false,
                b':' => return Ok(true),
                b')' => return Ok(false),
                other => return Err(Problem::unsupported(&[b'(', b'?', other])),
            }
        }
    }

    /// Reads what follows a `\`.
    fn escape(&mut self) -> Result<Member> {
        let letter = self.next("the pattern ends with a `\\`")?;
        if let Some(set) = ByteSet::of_escape(letter) {
            return Ok(Member::Set(set));
        }
        let unsupported = || Problem::unsupported(&[b'\\', letter]);
        Ok(Member::Byte(match letter {
            b'f' => 0x0C,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'x' => self.hex_byte().ok_or_else(unsupported)?,
            _ if letter.is_ascii_alphanumeric() => return Err(unsupported()),
            _ => letter,
        }))
    }

    /// Reads the rest of `\xE9` or `\x{E9}`.
    fn hex_byte(&mut self) -> Option<u8> {
        let has_braces = self.eat("{");
        let length = leading(self.rest, |byte| byte.is_ascii_hexdigit()).len();
        let digits = self.take(if has_braces { length } else { length.min(2) });
        let byte = u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        (!has_braces || self.eat("}")).then_some(byte)
    }

    /// Reads what follows a `[`.
    fn class(&mut self) -> Result<ByteSet> {
        if self.posix_class().is_some() {
            return Err(Problem::Malformed("a class such as `[:digit:]` needs a second pair of brackets"));
        }
        let is_negated = self.eat("^");
        // The first member may be a `]`.
        let mut set = self.class_range()?;
        while !self.eat("]") {
            set = set.union(self.class_range()?);
        }
        Ok(set.negated_if(is_negated))
    }

    /// Reads a member of a class, or a range. After a set, as in `[\w-.]`, a `-` is a plain character.
    fn class_range(&mut self) -> Result<ByteSet> {
        let member = self.class_member()?;
        let Member::Byte(first) = member else { return Ok(self.set_of(member)) };
        if self.rest.starts_with(b"-]") || !self.eat("-") {
            return Ok(self.set_of(member));
        }
        match self.class_member()? {
            Member::Byte(last) if first <= last => Ok(self.with_case_flag(ByteSet::range(first, last))),
            Member::Byte(_) => Err(Problem::Malformed("a range in a class is out of order")),
            Member::Set(_) => {
                Err(Problem::Unsupported("a range that ends in a class, as in `[.-\\w]`".into()))
            }
        }
    }

    fn class_member(&mut self) -> Result<Member> {
        match self.next("a `[` is not closed")? {
            b'\\' => self.escape(),
            b'[' => {
                let Some(written) = self.posix_class() else { return Ok(Member::Byte(b'[')) };
                let unsupported = || Problem::unsupported(&[b"[", written].concat());
                let (name, is_negated) = match written {
                    [b':', b'^', name @ .., b':', b']'] => (name, true),
                    [b':', name @ .., b':', b']'] => (name, false),
                    _ => return Err(unsupported()),
                };
                let name = if self.flags.ignore_case && matches!(name, b"lower" | b"upper") {
                    b"alpha"
                } else {
                    name
                };
                Ok(Member::Set(ByteSet::named(name).ok_or_else(unsupported)?.negated_if(is_negated)))
            }
            byte => Ok(Member::Byte(byte)),
        }
    }

    /// Reads the rest of `[:digit:]`, or of the forms `[.a.]` and `[=a=]`, which PCRE refuses.
    fn posix_class(&mut self) -> Option<&'a [u8]> {
        let [mark @ (b':' | b'.' | b'='), ..] = *self.rest else { return None };
        let mut length = 1;
        loop {
            length += match self.rest[length..] {
                [b'\\', b']' | b'\\', ..] => 2,
                [b'[', next, ..] if next == mark => return None,
                [] | [b']', ..] => return None,
                [last, b']', ..] if last == mark => return Some(self.take(length + 2)),
                _ => 1,
            };
        }
    }

    fn set_of(&self, member: Member) -> ByteSet {
        match member {
            Member::Byte(byte) => self.with_case_flag(ByteSet::range(byte, byte)),
            Member::Set(set) => set,
        }
    }

    fn with_case_flag(&self, set: ByteSet) -> ByteSet {
        if self.flags.ignore_case { set.in_both_cases() } else { set }
    }

    fn write(&mut self, translation: impl ToString, part: Part) -> Part {
        self.output += &translation.to_string();
        part
    }

    fn next(&mut self, cause_if_missing: &'static str) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(Problem::Malformed(cause_if_missing))
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    /// Skips `text` if the rest of the pattern starts with `text`.
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }
}

fn leading(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> &[u8] {
    &bytes[..bytes.iter().take_while(|byte| belongs(**byte)).count()]
}
