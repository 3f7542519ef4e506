//! The text of single values, without quotes unless said.

use base64::prelude::{BASE64_STANDARD, Engine};
use bson::Decimal128;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp, civil};

#[inline(always)]
pub fn integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn double(out: &mut Vec<u8>, number: f64) {
    let mut buffer = zmij::Buffer::new();
    out.extend_from_slice(match number {
        _ if number.is_finite() => buffer.format_finite(number).as_bytes(),
        f64::INFINITY => b"Infinity",
        f64::NEG_INFINITY => b"-Infinity",
        _ => b"NaN",
    });
}

/// A decimal that survives a trip through a double: at most 15 digits, and written with no exponent.
pub struct ShortDecimal {
    is_negative: bool,
    coefficient: u64,
    scale: usize,
}

impl ShortDecimal {
    pub fn new(bytes: [u8; 16]) -> Option<Self> {
        const EXPONENT_BIAS: usize = 6176;
        let bits = u128::from_le_bytes(bytes);
        // NaN, the infinities and the rare second layout all read as a positive exponent here.
        let scale = EXPONENT_BIAS.checked_sub((bits >> 113) as usize & 0x3FFF)?;
        let coefficient = u64::try_from(bits & ((1 << 113) - 1)).ok().filter(|digits| *digits < 10_u64.pow(15))?;
        let digits = coefficient.checked_ilog10().unwrap_or(0) as usize + 1;
        (scale <= digits + 5).then_some(Self { is_negative: bits >> 127 == 1, coefficient, scale })
    }

    fn write(&self, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.coefficient).as_bytes();
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(self.scale));
        if self.is_negative {
            out.push(b'-');
        }
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if self.scale > 0 {
            out.push(b'.');
            out.extend(std::iter::repeat_n(b'0', self.scale - fraction.len()));
            out.extend_from_slice(fraction);
        }
    }
}

pub fn decimal(out: &mut Vec<u8>, bytes: [u8; 16]) {
    match ShortDecimal::new(bytes) {
        Some(short) => short.write(out),
        None => out.extend_from_slice(Decimal128::from_bytes(bytes).to_string().as_bytes()),
    }
}

/// The date, if it lies in the years 1 to 9999.
pub fn calendar_date(millis: i64) -> Option<civil::DateTime> {
    const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
    // A timestamp is quicker, but ends a day before 9999 does.
    let date = match Timestamp::from_millisecond(millis) {
        Ok(time) => Offset::UTC.to_datetime(time),
        Err(_) => EPOCH.checked_add(SignedDuration::from_millis(millis)).ok()?,
    };
    (date.year() >= 1).then_some(date)
}

#[inline(always)]
pub fn date(out: &mut Vec<u8>, date: civil::DateTime) {
    let mut text = *b"0000-00-00T00:00:00.000Z";
    let mut fill = |at: usize, pair: u8| text[at..at + 2].copy_from_slice(&[b'0' + pair / 10, b'0' + pair % 10]);
    let (year, millis) = (date.year() as u16, date.millisecond() as u16);
    fill(0, (year / 100) as u8);
    fill(2, (year % 100) as u8);
    fill(5, date.month() as u8);
    fill(8, date.day() as u8);
    fill(11, date.hour() as u8);
    fill(14, date.minute() as u8);
    fill(17, date.second() as u8);
    fill(20, (millis / 10) as u8);
    text[22] += (millis % 10) as u8;
    out.extend_from_slice(&text);
}

pub fn hex<const N: usize>(out: &mut Vec<u8>, bytes: [u8; N]) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let pairs = bytes.map(|byte| [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
    out.extend_from_slice(pairs.as_flattened());
}

pub fn uuid(out: &mut Vec<u8>, uuid: uuid::Uuid) {
    out.extend_from_slice(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
}

pub fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("the space was just made");
}

/// Spells each byte that is not UTF-8 as `\xDC`, so that different names stay different.
pub fn repaired(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
