//! A raw row as a line of JSON: the official connector's fields, and ours beside them.

use std::borrow::Cow;

use airbyte_protocol::json;
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::engine::{OriginalRecord, RawLoad, RawRow};

const BEFORE_ID: &str = r#","_airbyte_raw_id":""#;
const BEFORE_DATA: &str = r#","_airbyte_data":"#;
const BEFORE_CLEANED: &str = r#","_ab_cleaned":"#;
const END: &str = "}\n";

/// The id of a load's first row: a version 8 UUID of the load's number, 42 random bits, and 32 bits for the line.
/// So ids sort in the order of arrival, and take next to no room in a compressed file.
pub fn first_id(load: i64) -> u128 {
    let random = Uuid::new_v4().as_u128() & 0x0fff_3fff_ffff << 32;
    (load as u128) << 80 | 0x8000_8000_0000 << 32 | random
}

/// What changes least comes first, so that it compresses to a single reference to the line before.
pub fn write(text: &mut Vec<u8>, load: &RawLoad<'_>, rows: &[RawRow<'_>], first_id: u128) {
    let is_alike = |a: &RawRow<'_>, b: &RawRow<'_>| {
        (a.extracted_at_micros, &a.meta, &a.position) == (b.extracted_at_micros, &b.meta, &b.position)
    };
    let (mut ids, mut head) = ((first_id..).map(Uuid::from_u128), Vec::new());
    for alike in rows.chunk_by(is_alike) {
        head.clear();
        write_head(&mut head, load, &alike[0]);
        for (row, id) in alike.iter().zip(&mut ids) {
            text.extend_from_slice(&head);
            write_rest(text, row, id);
        }
    }
}

fn write_head(text: &mut Vec<u8>, load: &RawLoad<'_>, row: &RawRow<'_>) {
    let mut number = itoa::Buffer::new();
    let mut put = |name: &str, json: &[u8]| {
        text.extend_from_slice(name.as_bytes());
        text.extend_from_slice(json);
    };
    put(r#"{"_airbyte_extracted_at":"#, number.format(row.extracted_at_micros / 1000).as_bytes());
    put(r#","_airbyte_generation_id":"#, number.format(load.generation).as_bytes());
    put(r#","_airbyte_meta":"#, row.meta.as_bytes());
    put(r#","_ab_position":"#, b"");
    json_escape_simd::escape_into(&row.position, text);
    text.extend_from_slice(BEFORE_ID.as_bytes());
}

fn write_rest(text: &mut Vec<u8>, row: &RawRow<'_>, id: Uuid) {
    text.extend_from_slice(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
    text.push(b'"');
    if let Some(key) = row.key.as_deref().filter(|key| leading_id(row.data) != Some(key)) {
        text.extend_from_slice(br#","_ab_key":"#);
        json_escape_simd::escape_into(key, text);
    }
    if row.is_deleted {
        text.extend_from_slice(br#","_ab_deleted":true"#);
    }
    for (name, json) in [(BEFORE_DATA, Some(row.data)), (BEFORE_CLEANED, row.cleaned.as_deref())] {
        if let Some(json) = json {
            text.extend_from_slice(name.as_bytes());
            text.extend_from_slice(json.as_bytes());
        }
    }
    text.extend_from_slice(END.as_bytes());
}

/// A plain `_id` at the start of a record. A key that is the same is left out, which makes files up to a tenth smaller.
fn leading_id(data: &str) -> Option<&str> {
    let rest = data.strip_prefix(r#"{"_id":"#)?;
    let (text, ends) = rest.strip_prefix('"').map_or((rest, &b",}"[..]), |text| (text, b"\""));
    let length = text.bytes().position(|byte| matches!(byte, b'"' | b',' | b'}'))?;
    // With no early exit, since a branch on each hex digit is mispredicted.
    let is_plain = text[..length].bytes().fold(true, |all, byte| all & (byte.is_ascii_alphanumeric() | (byte == b'-')));
    (is_plain && ends.contains(&text.as_bytes()[length])).then(|| &text[..length])
}

#[derive(Clone, Debug, Deserialize)]
pub struct Line<'a> {
    /// The whole line, with its line break.
    #[serde(skip)]
    pub text: &'a str,
    #[serde(rename = "_airbyte_raw_id", deserialize_with = "uuid")]
    pub id: Uuid,
    #[serde(rename = "_airbyte_extracted_at")]
    pub extracted_at: i64,
    #[serde(rename = "_airbyte_generation_id")]
    pub generation: i64,
    #[serde(rename = "_airbyte_meta", borrow)]
    meta: &'a RawValue,
    #[serde(rename = "_airbyte_data", borrow, deserialize_with = "json::text")]
    pub data: &'a str,
    #[serde(rename = "_ab_cleaned", borrow)]
    cleaned: Option<&'a RawValue>,
    #[serde(rename = "_ab_key")]
    key: Option<String>,
    #[serde(rename = "_ab_position", borrow)]
    position: Cow<'a, str>,
    #[serde(rename = "_ab_deleted", default)]
    pub is_deleted: bool,
}

fn uuid<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Uuid, D::Error> {
    Uuid::try_parse(<&str>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl<'a> Line<'a> {
    /// `None` if one is not a raw row.
    pub fn parse_all(texts: &[&'a str]) -> Option<Vec<Self>> {
        let mut lines = Vec::<Self>::with_capacity(texts.len());
        for text in texts {
            let alike = lines.last().and_then(|last| last.parse_alike(text));
            lines.push(alike.or_else(|| Some(Self { text, ..serde_json::from_str(text).ok()? }))?);
        }
        Some(lines)
    }

    /// A line that differs from this one only in its id and its record, as most do.
    fn parse_alike(&self, text: &'a str) -> Option<Self> {
        let (start, end) = self.around_data();
        let through_id = start.strip_suffix(BEFORE_DATA)?.strip_suffix('"').filter(|_| end == END)?;
        let head = through_id.get(..through_id.len().checked_sub(Hyphenated::LENGTH)?)?;
        let (id, rest) = text.strip_prefix(head)?.split_at_checked(Hyphenated::LENGTH)?;
        let data = rest.strip_prefix('"')?.strip_prefix(BEFORE_DATA)?.strip_suffix(END)?;
        let id = Uuid::try_parse(id).ok().filter(|_| head.ends_with(BEFORE_ID))?;
        json::is_surely_object(data).then(|| Self { text, id, data, ..self.clone() })
    }

    fn around_data(&self) -> (&'a str, &'a str) {
        let (start, rest) = self.text.split_at(self.data.as_ptr().addr() - self.text.as_ptr().addr());
        (start, &rest[self.data.len()..])
    }

    pub fn load(&self) -> i64 {
        (self.id.as_u128() >> 80) as i64
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_deref().or_else(|| leading_id(self.data))
    }

    pub fn cleaned(&self) -> Option<&'a str> {
        self.cleaned.map(RawValue::get)
    }

    /// The line with another record and cleaned copy, which come last in it.
    pub fn with(&self, data: &str, cleaned: Option<&str>) -> String {
        let cleaned = cleaned.map(|json| [BEFORE_CLEANED, json].concat()).unwrap_or_default();
        [self.around_data().0, data, &cleaned, END].concat()
    }

    pub fn to_original_record(&self) -> OriginalRecord<'a> {
        let (data, meta, generation) = (self.data, self.meta.get(), self.generation);
        OriginalRecord { data, meta, extracted_at_millis: self.extracted_at, generation }
    }

    pub fn to_row(&self) -> RawRow<'_> {
        RawRow {
            id: self.id,
            extracted_at_micros: self.extracted_at * 1000,
            is_deleted: self.is_deleted,
            key: self.key().map(Cow::Borrowed),
            position: Cow::Borrowed(&self.position),
            meta: self.meta.get().into(),
            data: self.data,
            cleaned: self.cleaned().map(String::from),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_reads_the_same_whatever_came_before_it() {
        let row = |data| RawRow {
            id: Uuid::nil(),
            extracted_at_micros: 1000,
            is_deleted: false,
            key: None,
            position: "1".into(),
            meta: "{}".into(),
            data,
            cleaned: None,
        };
        let rows = vec![
            row(r#"{"_id":1}"#),
            row(r#"{"_id":2,"_ab_cleaned":{}}"#),
            row(r#"{"_id":"\ud800"}"#),
            row(r#"{"_id":}"#),
            RawRow { cleaned: Some("{}".into()), ..row("{}") },
            RawRow { is_deleted: true, ..row("{}") },
            RawRow { key: Some(Uuid::nil().to_string().into()), ..row("{}") },
            RawRow { position: "\"".into(), ..row("{}") },
            RawRow { meta: "[]".into(), ..row("{}") },
            RawRow { extracted_at_micros: 2000, ..row("{}") },
        ];
        let (load, mut text) =
            (RawLoad { number: 1, part: "", generation: 0, writer: "", offset: 0, rows }, Vec::new());
        write(&mut text, &load, &load.rows, first_id(1));
        let texts: Vec<_> = str::from_utf8(&text).unwrap().split_inclusive('\n').collect();
        let last = |texts: &[&str]| Line::parse_all(texts).map(|lines| format!("{:?}", lines.last()));
        for first in texts.iter().filter(|first| last(&[first]).is_some()) {
            texts.iter().for_each(|second| assert_eq!(last(&[first, second]), last(&[second]), "after {first}"));
        }
        assert!(Line::parse_all(&texts[..1]).unwrap()[0].parse_alike(texts[1]).is_some());
    }
}
