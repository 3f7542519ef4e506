//! Reads messages line by line. This is the destination's hottest loop.

use std::io::{self, BufRead, BufReader, Read};

use serde_json::value::RawValue;

use super::repair::{self, Repaired};
use super::{Message, Record, Text, parse};
use crate::{Failure, json};

/// Above the largest line that a 16 MB document can become.
pub const MAX_LINE_MB: usize = 256;
const BUFFER_BYTES: usize = 1 << 20;

pub struct Reader<R> {
    lines: Lines<R>,
    line_number: u64,
    last: Surround,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        let lines = Lines { input: BufReader::with_capacity(BUFFER_BYTES, input), lent: 0, joined: Vec::new() };
        Self { lines, line_number: 0, last: Surround::default() }
    }

    /// The next message, or `None` at the end of the input.
    pub fn next_message(&mut self) -> Result<Option<Message<'_>>, Failure> {
        self.line_number += 1;
        let number = self.line_number;
        let line = (self.lines.next())
            .map_err(|error| Failure::transient(format!("Cannot read standard input: {error}. Run the sync again.")))?;
        if line.is_empty() {
            return Ok(None);
        }
        if line.len() > MAX_LINE_MB << 20 {
            return Err(Failure::config(format!(
                "Line {number} of the input is over {MAX_LINE_MB} MB. Check that the source prints one message to a \
                 line, and leave out the field that makes this record so large."
            )));
        }
        let line = if number == 1 { line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line) } else { line };
        let text = simdutf8::basic::from_utf8(line).map_err(|_| "is not UTF-8 text".to_owned());
        text.and_then(|text| self.last.parse(text)).map(Some).map_err(|fault| {
            if line.ends_with(b"\n") {
                Failure::system(format!(
                    "Line {number} of the input {fault}. Check that the source prints only Airbyte messages on \
                     standard output, then run again from the last saved state."
                ))
            } else {
                Failure::transient(format!(
                    "The input was cut off in line {number}, so the source stopped early. See the source's log, \
                     then run again from the last saved state."
                ))
            }
        })
    }
}

struct Lines<R> {
    input: BufReader<R>,
    /// The length of the last line, if it is still in the input's buffer.
    lent: usize,
    /// A line that did not come in one piece.
    joined: Vec<u8>,
}

impl<R: Read> Lines<R> {
    /// A line with its break, or the start of one that is past the limit. It is empty at the end.
    fn next(&mut self) -> io::Result<&[u8]> {
        self.input.consume(std::mem::take(&mut self.lent));
        if let Some(end) = memchr::memchr(b'\n', self.input.buffer()) {
            self.lent = end + 1;
            return Ok(&self.input.buffer()[..=end]);
        }
        self.joined.clear();
        (&mut self.input).take((MAX_LINE_MB << 20) as u64 + 1).read_until(b'\n', &mut self.joined)?;
        Ok(&self.joined)
    }
}

/// The text around the last record's data, and what it says. The next record usually has the same.
#[derive(Default)]
struct Surround {
    /// Empty before the first record.
    before: String,
    after: String,
    stream: String,
    namespace: Option<String>,
    emitted_at: f64,
    /// The last line that needed a repair, and its record's new `meta`.
    repaired: Option<Repaired>,
    repaired_meta: Option<Box<RawValue>>,
}

impl Surround {
    fn parse<'a>(&'a mut self, line: &'a str) -> Result<Message<'a>, String> {
        if let Some(data) = self.data_in(line) {
            let (stream, namespace) =
                (self.stream.as_str().into(), self.namespace.as_deref().map(|it| Text(it.into())));
            let emitted_at = self.emitted_at;
            let record = Record { stream, namespace, data, emitted_at, meta: None, number_formats: None };
            return Ok(Message::Record(record));
        }
        let message = match parse(line) {
            Ok(message) => message,
            Err(error) => return self.parse_non_finite(line).ok_or(error),
        };
        if let Message::Record(record @ Record { data, meta: None, number_formats: None, .. }) = &message {
            let start = data.as_ptr().addr() - line.as_ptr().addr();
            line[..start].clone_into(&mut self.before);
            line[start + data.len()..].clone_into(&mut self.after);
            record.stream.as_ref().clone_into(&mut self.stream);
            (self.namespace, self.emitted_at) = (record.namespace().map(String::from), record.emitted_at);
        }
        Ok(message)
    }

    /// Parses a record with a bare `NaN` or `Infinity`, as Python's `json` writes them. They become strings.
    fn parse_non_finite(&mut self, line: &str) -> Option<Message<'_>> {
        let quote = |token: &str| matches!(token, "NaN" | "Infinity" | "-Infinity").then(|| format!("\"{token}\""));
        let repaired = self.repaired.insert(repair::replace_tokens(line, ["record", "data"].len(), quote)?);
        let Ok(Message::Record(record)) = parse(&repaired.json) else { return None };
        self.repaired_meta = repaired.extend_meta(record.meta);
        Some(Message::Record(Record { meta: self.repaired_meta.as_deref(), ..record }))
    }

    fn data_in<'a>(&self, line: &'a str) -> Option<&'a str> {
        let data = line.strip_prefix(&self.before)?.strip_suffix(&self.after)?;
        (!self.before.is_empty() && json::is_surely_object(data)).then_some(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_reads_the_same_whatever_came_before_it() {
        let line = |stream, rest| format!(r#"{{"type":"RECORD","record":{{"stream":"{stream}","data":{rest}}}}}"#);
        let lines = [
            line("a", r#"{"n":1},"emitted_at":1"#),
            line("a", r#"{"n":[2]} ,"emitted_at":1"#),
            line("a", r#"{"n":1},"emitted_at":2"#),
            line("a", r#"{"n":1},"namespace":"\u0078","emitted_at":1"#),
            line("a", r#"{"n":1},"meta":{"changes":[]},"emitted_at":1"#),
            line("a", r#"{"n":1},"number_formats":{"n":"1"},"emitted_at":1"#),
            line("a", r#"{"n":1},"data":{},"emitted_at":1"#),
            line("a", r#"{"n":},"emitted_at":1"#),
            line("a", r#"{"n":"\ud800"},"emitted_at":1"#),
            line("a", r#"{"n":nan},"emitted_at":1"#),
            line("a", r#"[],"emitted_at":1"#),
            line("b", r#"{"n":1},"emitted_at":1"#),
            "{}".to_owned(),
        ];
        for (first, second) in lines.iter().flat_map(|first| lines.iter().map(move |second| (first, second))) {
            let mut last = Surround::default();
            let _ = last.parse(first);
            assert_eq!(format!("{:?}", last.parse(second)), format!("{:?}", parse(second)), "after {first}");
        }
    }
}
