//! A cursor over JSON text that a parser has already accepted. It builds no tree.

use std::borrow::Cow;
use std::fmt::Write;

/// Above MongoDB's deepest document, and below what the engines parse.
pub const MAX_NESTING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    TooDeep,
    Malformed,
}

/// A string's contents, still escaped.
#[derive(Clone, Copy, Debug)]
pub struct Text<'a> {
    pub raw: &'a str,
    is_escaped: bool,
    pub has_nul: bool,
    pub has_lone_surrogate: bool,
}

impl<'a> Text<'a> {
    #[inline]
    pub fn decode(self) -> Cow<'a, str> {
        if self.is_escaped { self.unescape().into() } else { self.raw.into() }
    }

    fn unescape(self) -> String {
        serde_json::from_str(&format!("\"{}\"", self.repair(true))).unwrap_or_default()
    }

    /// The contents with U+FFFD for each lone surrogate, and for each NUL unless they are kept.
    pub fn repair(self, keep_nul: bool) -> String {
        let mut repaired = String::with_capacity(self.raw.len());
        let mut rest = self.raw;
        while let Some(at) = rest.find('\\') {
            let (escape, length) = read_escape(&rest.as_bytes()[at..]);
            let Some((before, after)) = rest.split_at_checked(at + length) else { break };
            match escape {
                Escape::Nul if keep_nul => repaired.push_str(before),
                Escape::Ordinary => repaired.push_str(before),
                Escape::Nul | Escape::LoneSurrogate => _ = write!(repaired, "{}\u{fffd}", &rest[..at]),
            }
            rest = after;
        }
        repaired + rest
    }
}

enum Escape {
    Ordinary,
    Nul,
    LoneSurrogate,
}

/// Reads the escape at the start of `bytes`, and gives its length.
fn read_escape(bytes: &[u8]) -> (Escape, usize) {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    match unit(0) {
        None => (Escape::Ordinary, 2),
        Some(0) => (Escape::Nul, 6),
        Some(0xD800..=0xDBFF) if matches!(unit(6), Some(0xDC00..=0xDFFF)) => (Escape::Ordinary, 12),
        Some(0xD800..=0xDFFF) => (Escape::LoneSurrogate, 6),
        Some(_) => (Escape::Ordinary, 6),
    }
}

/// Most strings end within a few words, before a vectorised search would have begun.
#[inline]
fn find_quote_or_escape(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut at = 0;
    for word in bytes.as_chunks().0.iter().take(4) {
        // The high bit of the first byte that is equal, and perhaps of later ones.
        let find = |byte: u8| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        match find(b'"') | find(b'\\') {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    memchr::memchr2(b'"', b'\\', &bytes[at..]).map(|found| at + found)
}

#[derive(Clone)]
pub struct Scanner<'a> {
    pub json: &'a str,
    pub at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { json, at: 0, depth: 0 }
    }

    /// Moves to the next token and gives its first byte, or 0 at the end.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.json.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    /// Steps into an object or an array.
    #[inline]
    pub fn enter(&mut self) -> Result<(), Unreadable> {
        self.at += 1;
        self.depth += 1;
        if self.depth > MAX_NESTING { Err(Unreadable::TooDeep) } else { Ok(()) }
    }

    /// Moves to the next member or element, or else steps out of the object or array.
    #[inline]
    pub fn has_next(&mut self) -> bool {
        if self.peek() == b',' {
            self.at += 1;
        }
        let is_over = matches!(self.peek(), b'}' | b']');
        if is_over {
            self.at += 1;
            self.depth = self.depth.saturating_sub(1);
        }
        !is_over
    }

    /// Reads a member's name, and moves to its value.
    #[inline]
    pub fn key(&mut self) -> Result<Text<'a>, Unreadable> {
        let key = self.string()?;
        if self.peek() != b':' {
            return Err(Unreadable::Malformed);
        }
        self.at += 1;
        self.peek();
        Ok(key)
    }

    #[inline]
    pub fn string(&mut self) -> Result<Text<'a>, Unreadable> {
        if self.peek() != b'"' {
            return Err(Unreadable::Malformed);
        }
        let (bytes, start) = (self.json.as_bytes(), self.at + 1);
        let mut text = Text { raw: "", is_escaped: false, has_nul: false, has_lone_surrogate: false };
        let mut at = start;
        loop {
            at += bytes.get(at..).and_then(find_quote_or_escape).ok_or(Unreadable::Malformed)?;
            if bytes[at] == b'"' {
                self.at = at + 1;
                return Ok(Text { raw: &self.json[start..at], ..text });
            }
            let (escape, length) = read_escape(&bytes[at..]);
            text.is_escaped = true;
            text.has_nul |= matches!(escape, Escape::Nul);
            text.has_lone_surrogate |= matches!(escape, Escape::LoneSurrogate);
            at += length;
        }
    }

    /// Reads a number, `true`, `false` or `null`.
    #[inline]
    pub fn word(&mut self) -> Result<&'a str, Unreadable> {
        let rest = self.json.as_bytes().get(self.at..).unwrap_or_default();
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
        let length = rest.iter().take_while(is_part).count();
        if length == 0 {
            return Err(Unreadable::Malformed);
        }
        self.at += length;
        Ok(&self.json[self.at - length..self.at])
    }

    /// Passes over one value and gives its text.
    pub fn skip(&mut self) -> Result<&'a str, Unreadable> {
        let (first, start) = (self.peek(), self.at);
        match first {
            b'"' => _ = self.string()?,
            b'{' | b'[' => {
                self.enter()?;
                while self.has_next() {
                    if first == b'{' {
                        self.key()?;
                    }
                    self.skip()?;
                }
            }
            _ => _ = self.word()?,
        }
        Ok(&self.json[start..self.at])
    }

    pub fn is_at_empty_object(&self) -> bool {
        self.json
            .get(self.at..)
            .and_then(|rest| rest.strip_prefix('{'))
            .is_some_and(|rest| rest.trim_start().starts_with('}'))
    }

    /// The members of the object ahead, without moving past it.
    pub fn members(&self) -> Result<Vec<(Text<'a>, &'a str)>, Unreadable> {
        let (mut ahead, mut members) = (self.clone(), Vec::new());
        if ahead.peek() == b'{' {
            ahead.enter()?;
            while ahead.has_next() {
                members.push((ahead.key()?, ahead.skip()?));
            }
        }
        Ok(members)
    }
}

/// The text of the value at a path of names below `json`.
pub fn find<'a>(json: &'a str, path: &[String]) -> Option<&'a str> {
    path.iter().try_fold(json, |json, name| {
        let members = Scanner::new(json).members().ok()?;
        members.into_iter().find(|(key, _)| key.decode() == name.as_str()).map(|(_, value)| value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_quote_or_escape_is_found_among_any_bytes() {
        for (filler, wanted) in (0..=u8::MAX).filter(|it| !b"\"\\".contains(it)).zip(b"\"\\".iter().cycle()) {
            for at in 0..48 {
                let mut bytes = vec![filler; at];
                assert_eq!(find_quote_or_escape(&bytes), None);
                bytes.extend([*wanted, filler, b'"', b'\\'].iter().chain(&[filler; 8][..at % 9]));
                assert_eq!(find_quote_or_escape(&bytes), Some(at));
            }
        }
    }
}
