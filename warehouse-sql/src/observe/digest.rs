//! A document's rows and cells as one number, which is the same whether they come from a record or from the tables.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use record_format::{EXTRA, tags};

use super::cells::Visitor;
use super::number::Number;
use super::scanner::{Scanner, Unreadable, find};
use super::time;
use crate::schema::{Serial, SqlType, TableId};

/// A sum, so that rows may come in any order and in any number of parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(pub u64);

impl Digest {
    pub fn add(&mut self, part: u64) {
        self.0 = self.0.wrapping_add(part);
    }
}

impl Visitor for Digest {
    fn row(&mut self, table: TableId, indexes: &[i64]) {
        self.add(hash((table.0, indexes)));
    }

    fn cell(&mut self, indexes: &[i64], column: Serial, sql_type: SqlType, text: &str) {
        let value = match sql_type {
            SqlType::Double => text.parse().ok().map(|x: f64| hash(if x.is_nan() { f64::NAN } else { x }.to_bits())),
            SqlType::Long | SqlType::Decimal(_) => number(text),
            // The tables give microseconds.
            SqlType::Timestamp => text.parse::<i128>().ok().or_else(|| time::micros(text)).map(hash),
            SqlType::Json => json(&mut Scanner::new(text)).ok(),
            _ => None,
        };
        self.add(hash((indexes, column, value.unwrap_or_else(|| hash(text)))));
    }
}

/// The digest of a record that has no columns, whatever its catalog declared and whenever it was read.
pub fn of_record(record: &str) -> Result<Digest, Unreadable> {
    let mut digest = Digest::default();
    for (name, value) in Scanner::new(record).members()? {
        match name.decode() {
            name if name == EXTRA => digest.add(of_record(value)?.0),
            name if name.starts_with("_ab_cdc_") => {}
            name => digest.add(hash((name, json(&mut Scanner::new(value))?))),
        }
    }
    Ok(digest)
}

pub fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn number(text: &str) -> Option<u64> {
    let number = Number::parse(text)?;
    let digits = number.significant().fold(0_u64, |digits, digit| digits.wrapping_mul(1_000_003) ^ u64::from(digit));
    Some(hash((number.is_negative, number.point, digits)))
}

/// Engines reorder keys and respell numbers. A value is wrapped or plain by what its catalog declared.
fn json(scanner: &mut Scanner<'_>) -> Result<u64, Unreadable> {
    let first = scanner.peek();
    if first == b'"' {
        let text = scanner.string()?.decode();
        let is_wide_decimal = text.len() > 15 || text.contains('E');
        return Ok(number(&text).filter(|_| is_wide_decimal).unwrap_or_else(|| hash(text.as_ref())));
    }
    if first != b'{' && first != b'[' {
        let word = scanner.word()?;
        return Ok(number(word).unwrap_or_else(|| hash((word, first))));
    }
    let (mut sum, mut index) = (Digest(first.into()), 0);
    scanner.enter()?;
    while scanner.has_next() {
        let key = if first == b'{' { scanner.key()?.decode() } else { "".into() };
        if let Some(value) = unwrapped(&key, scanner).filter(|_| index == 0) {
            scanner.skip()?;
            scanner.has_next();
            return Ok(value);
        }
        let value = json(scanner)?;
        sum.add(hash((key, if first == b'[' { index } else { 0 }, value)));
        index += 1;
    }
    Ok(hash(sum.0))
}

/// The digest of the plain form of a wrapper's value, if this key is the wrapper's only one.
fn unwrapped(key: &str, scanner: &Scanner<'_>) -> Option<u64> {
    let mut ahead = tags::is_tag(key).then(|| scanner.clone())?;
    let value = ahead.skip().ok().filter(|_| ahead.peek() == b'}')?;
    match key {
        tags::BINARY => json(&mut Scanner::new(find(value, &["base64".into()])?)).ok(),
        _ if !value.starts_with('"') => None,
        tags::DECIMAL | tags::DOUBLE => number(value.trim_matches('"')).or(json(&mut Scanner::new(value)).ok()),
        _ => json(&mut Scanner::new(value)).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_compared_by_its_values() {
        let of = |text| json(&mut Scanner::new(text)).unwrap();
        assert_eq!(of(r#"{"a":[1.50,"é"],"b":{"$oid":"65"}}"#), of(r#"{"b": "65", "a": [15e-1, "\u00e9"]}"#));
        let different =
            ["[1,2]", "[2,1]", "[[1,2]]", r#"{"a":1}"#, r#"{"b":1}"#, r#"{"a":"1"}"#, "{}", "[]", "true", r#""true""#];
        let mut digests = different.map(of);
        digests.sort_unstable();
        assert!(digests.is_sorted_by(|a, b| a < b));
    }
}
