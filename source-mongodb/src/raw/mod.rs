//! BSON as bytes. The `bson` crate's raw types refuse text that is not UTF-8, which the server stores and compares.

mod span;
mod value;

use bson::{RawDocumentBuf, rawdoc};
pub use span::{Class, Span};
pub use value::{OwnedValue, Value};

/// The type byte of each BSON value.
pub mod kind {
    pub const DOUBLE: u8 = 0x01;
    pub const STRING: u8 = 0x02;
    pub const DOCUMENT: u8 = 0x03;
    pub const ARRAY: u8 = 0x04;
    pub const BINARY: u8 = 0x05;
    pub const UNDEFINED: u8 = 0x06;
    pub const OBJECT_ID: u8 = 0x07;
    pub const BOOL: u8 = 0x08;
    pub const DATE: u8 = 0x09;
    pub const NULL: u8 = 0x0A;
    pub const REGEX: u8 = 0x0B;
    pub const DB_POINTER: u8 = 0x0C;
    pub const CODE: u8 = 0x0D;
    pub const SYMBOL: u8 = 0x0E;
    pub const CODE_WITH_SCOPE: u8 = 0x0F;
    pub const INT32: u8 = 0x10;
    pub const TIMESTAMP: u8 = 0x11;
    pub const INT64: u8 = 0x12;
    pub const DECIMAL: u8 = 0x13;
    pub const MAX_KEY: u8 = 0x7F;
    pub const MIN_KEY: u8 = 0xFF;
}

#[derive(Clone, Copy, Debug)]
pub struct Malformed;

/// The names and values of a document or an array, in their stored order.
pub struct Members<'a>(&'a [u8]);

impl<'a> Iterator for Members<'a> {
    type Item = Result<(&'a [u8], Value<'a>), Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (&kind, rest) = std::mem::take(&mut self.0).split_first()?;
        let Some((name, rest)) = split_cstring(rest) else { return Some(Err(Malformed)) };
        let Some((bytes, rest)) = value_length(kind, rest).and_then(|length| rest.split_at_checked(length)) else {
            return Some(Err(Malformed));
        };
        self.0 = rest;
        Some(Ok((name, Value { kind, bytes })))
    }
}

#[inline(always)]
pub fn split_cstring(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

/// The length of the value that `bytes` starts with. Never less than the fixed parts that its type has.
#[inline(always)]
pub fn value_length(kind: u8, bytes: &[u8]) -> Option<usize> {
    let stated =
        |least| bytes.first_chunk().map(|size| u32::from_le_bytes(*size) as usize).filter(|size| *size >= least);
    Some(match kind {
        kind::STRING | kind::CODE | kind::SYMBOL => 4 + stated(1)?,
        kind::DOUBLE | kind::DATE | kind::INT64 | kind::TIMESTAMP => 8,
        kind::INT32 => 4,
        kind::OBJECT_ID => 12,
        kind::DOCUMENT | kind::ARRAY => stated(5)?,
        kind::BOOL => 1,
        kind::NULL | kind::UNDEFINED | kind::MIN_KEY | kind::MAX_KEY => 0,
        kind::DECIMAL => 16,
        kind::BINARY => 5 + stated(0)?,
        kind::REGEX => bytes.len() - split_cstring(split_cstring(bytes)?.1)?.1.len(),
        kind::DB_POINTER => 16 + stated(1)?,
        kind::CODE_WITH_SCOPE => stated(14)?,
        _ => return None,
    })
}

/// Writes a document or an array from values that need no checking.
pub struct Builder(Vec<u8>);

impl Builder {
    pub fn new() -> Self {
        Self(vec![0; 4])
    }

    pub fn put(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        self.0.push(value.kind);
        self.0.extend_from_slice(name.as_ref());
        self.0.push(0);
        self.0.extend_from_slice(value.bytes);
    }

    pub fn finish(mut self) -> RawDocumentBuf {
        self.0.push(0);
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_le_bytes());
        RawDocumentBuf::from_bytes(self.0).expect("the length and the terminator were just written")
    }
}

/// `{name: value}`.
pub fn single<'a>(name: &str, value: impl Into<Value<'a>>) -> RawDocumentBuf {
    let mut document = Builder::new();
    document.put(name, value.into());
    document.finish()
}

/// `{name: [values]}`.
pub fn list<'a>(name: &str, values: impl IntoIterator<Item = impl Into<Value<'a>>>) -> RawDocumentBuf {
    let mut array = Builder::new();
    for (index, value) in values.into_iter().enumerate() {
        array.put(itoa::Buffer::new().format(index), value.into());
    }
    single(name, Value { kind: kind::ARRAY, bytes: array.finish().as_bytes() })
}

/// A filter that matches what all of these match.
pub fn all_of<'a>(filters: impl IntoIterator<Item = &'a RawDocumentBuf>) -> RawDocumentBuf {
    match filters.into_iter().filter(|filter| !filter.is_empty()).collect::<Vec<_>>()[..] {
        [] => rawdoc! {},
        [only] => only.clone(),
        ref several => list("$and", several.iter().copied()),
    }
}

/// The members of all these documents, in one.
pub fn merged<'a>(documents: impl IntoIterator<Item = &'a RawDocumentBuf>) -> RawDocumentBuf {
    let mut merged = Builder::new();
    for (name, value) in documents.into_iter().flat_map(|document| Value::from(document).members()).flatten() {
        merged.put(name, value);
    }
    merged.finish()
}
