//! Carries the formats of a record's numbers past the Airbyte platform.
//!
//! The platform parses each number as a decimal, and writes it with no exponent and no trailing zero: `5.0` arrives as
//! `5`, `19.90` as `19.9` and `-0.0` as `0`. Under the platform, a record has one more key beside `data` that says how
//! its numbers were written. It holds no values, and other destinations ignore it.

use std::collections::BTreeMap;
use std::ops::Range;

/// The key of the [`NumberFormats`] in a record message.
pub const NUMBER_FORMATS: &str = "number_formats";
const EXPONENT: &str = "e";

/// For each top-level field, the formats of its numbers in order, joined by commas. A format is the count of digits
/// after the point, with a `-` before it for a negative zero, or `e` for a double with an exponent. It is empty for a
/// number that the platform does not change.
pub type NumberFormats = BTreeMap<String, String>;

/// Returns the formats of the numbers in `data` that the platform would change. `data` is a JSON object.
pub fn collect_formats(data: &str) -> NumberFormats {
    let mut formats = NumberFormats::new();
    for field in find_numbers(data) {
        let joined = field.numbers.into_iter().map(|range| describe_number(&data[range])).collect::<Vec<_>>().join(",");
        let joined = joined.trim_end_matches(',');
        if !joined.is_empty() {
            formats.insert(decode_name(field.quoted_name), joined.to_owned());
        }
    }
    formats
}

/// Returns `data` with each number written as `formats` says. No number changes its value.
pub fn restore_formats(data: &str, formats: &NumberFormats) -> String {
    let (mut restored, mut copied_length) = (String::with_capacity(data.len() + 16), 0);
    for field in find_numbers(data) {
        let Some(formats) = formats.get(&decode_name(field.quoted_name)) else { continue };
        for (range, format) in field.numbers.into_iter().zip(formats.split(',')) {
            if let Some(number) = format_number(&data[range.clone()], format) {
                restored.extend([&data[copied_length..range.start], &number]);
                copied_length = range.end;
            }
        }
    }
    restored + &data[copied_length..]
}

fn describe_number(number: &str) -> String {
    let scale = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if number.contains(['e', 'E']) {
        EXPONENT.to_owned()
    } else if number.starts_with('-') && is_zero(number) {
        format!("-{scale}")
    } else if scale > 0 && number.ends_with('0') {
        scale.to_string()
    } else {
        String::new()
    }
}

/// `None` if `format` is empty, or does not suit `number`.
fn format_number(number: &str, format: &str) -> Option<String> {
    if format == EXPONENT {
        let double = number.parse::<f64>().ok().filter(|double| double.is_finite())?;
        return Some(zmij::Buffer::new().format_finite(double).to_owned());
    }
    let scale = usize::from(format.trim_start_matches('-').parse::<u8>().ok()?);
    let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
    let sign = if format.starts_with('-') && integer == "0" && is_zero(number) { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    let is_suitable = fraction.len() <= scale && !number.contains(['e', 'E']);
    is_suitable.then(|| format!("{sign}{integer}{point}{fraction:0<scale$}"))
}

fn is_zero(number: &str) -> bool {
    number.bytes().all(|byte| matches!(byte, b'-' | b'0' | b'.'))
}

fn decode_name(quoted_name: &str) -> String {
    serde_json::from_str(quoted_name).unwrap_or_default()
}

/// A top-level field, and the positions of the numbers at any depth in its value.
struct Field<'a> {
    quoted_name: &'a str,
    numbers: Vec<Range<usize>>,
}

/// Returns the top-level fields of `data` that hold a number.
fn find_numbers(data: &str) -> Vec<Field<'_>> {
    let bytes = data.as_bytes();
    let mut fields: Vec<Field<'_>> = Vec::new();
    let (mut index, mut depth, mut last_string) = (0, 0, "");
    while let Some(byte) = bytes.get(index) {
        let start = index;
        index += 1;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b':' if depth == 1 => fields.push(Field { quoted_name: last_string, numbers: Vec::new() }),
            b'"' => {
                while let Some(byte) = bytes.get(index).filter(|byte| **byte != b'"') {
                    index += if *byte == b'\\' { 2 } else { 1 };
                }
                index += 1;
                last_string = data.get(start..index).unwrap_or_default();
            }
            b'-' | b'0'..=b'9' => {
                let is_in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                index += bytes[index..].iter().take_while(is_in_number).count();
                fields.last_mut().into_iter().for_each(|field| field.numbers.push(start..index));
            }
            _ => {}
        }
    }
    fields.retain(|field| !field.numbers.is_empty());
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_restored_at_any_depth_and_strings_are_untouched() {
        let original = r#"{"a":5.0,"s":"1.0\"2.0","b\"":[1,{"c":19.90},-0.0,-0,-0.00,2.5],"d":1e-7,"e":-10.0}"#;
        let relayed = r#"{"a":5,"s":"1.0\"2.0","b\u0022":[1,{"c":19.9},0,0,0,2.5],"d":0.0000001,"e":-10}"#;
        let formats = collect_formats(original);
        assert_eq!(formats["b\""], ",2,-1,-0,-2");
        assert_eq!(restore_formats(relayed, &formats), original.replace(r#"b\""#, r"b\u0022"));
    }

    #[test]
    fn any_double_is_restored_from_its_positional_form() {
        let mut rng = fastrand::Rng::with_seed(1);
        let doubles = std::iter::repeat_with(|| [f64::from_bits(rng.u64(..)), rng.i64(..) as f64, rng.i32(..).into()]);
        for double in doubles.take(5_000).flatten().filter(|double| double.is_finite()) {
            let original = format!(r#"{{"x":{}}}"#, zmij::Buffer::new().format_finite(double));
            assert_eq!(restore_formats(&format!(r#"{{"x":{double}}}"#), &collect_formats(&original)), original);
        }
    }

    #[test]
    fn a_format_never_changes_a_value_that_a_mapper_replaced() {
        let formats = NumberFormats::from([("a".into(), "-1".into()), ("b".into(), "1".into())]);
        assert_eq!(restore_formats(r#"{"a":7,"b":1.25,"c":"x"}"#, &formats), r#"{"a":7.0,"b":1.25,"c":"x"}"#);
    }
}
