//! A row's key as text: keys that differ in MongoDB differ here, and equal keys are equal.

use std::borrow::Cow;

use record_format::tags;

use super::number::Number;
use super::scanner::{Scanner, Unreadable};
use super::value::{Reading, Scalar, Value};
use crate::schema::{Demand, Kind};

/// One part of a key, with equal numbers made one.
enum Part<'a> {
    Integer(i64),
    /// A kind that has a plain form, and that form.
    Plain(Kind, Cow<'a, str>),
    Extended(String),
}

/// The kind whose keys show plainly, for a key that is declared or first seen as `kind`.
pub fn pin(kind: Kind) -> Kind {
    if matches!(kind, Kind::Double | Kind::Decimal) { Kind::Long } else { kind }
}

/// The text of a key of one field, and whether it is plain. The first key pins the kind if nothing has.
pub fn single<'a>(
    json: &'a str,
    declared: Option<Kind>,
    pinned: &mut Option<Kind>,
    reading: Reading<'_>,
) -> Result<(Cow<'a, str>, bool), Unreadable> {
    let part = read(&mut Scanner::new(json), declared, reading)?;
    let pinned = *pinned.get_or_insert(match part {
        Part::Integer(_) => Kind::Long,
        Part::Plain(kind, _) => kind,
        Part::Extended(_) => Kind::Json,
    });
    Ok(match part {
        Part::Integer(value) if pinned == Kind::Long => (value.to_string().into(), true),
        Part::Integer(value) => (wrap(tags::LONG, &value.to_string()).into(), false),
        Part::Plain(kind, text) if kind == pinned && !is_ambiguous(&text, reading) => (text, true),
        part => (extended(part).into(), false),
    })
}

/// The JSON of an `_id`, with its type, from the key's text.
pub fn to_json(text: &str, pinned: Option<Kind>) -> String {
    match pinned {
        _ if text.starts_with('"') => format!("{{\"{}\":{text}}}", tags::STRING),
        Some(Kind::String) if !looks_like_json(text) => wrap(tags::STRING, text),
        Some(kind) if kind != Kind::Long && !looks_like_json(text) => extended(Part::Plain(kind, text.into())),
        _ => text.to_owned(),
    }
}

/// The text of a key of several fields: a JSON array.
pub fn composite<'a>(
    fields: impl Iterator<Item = (&'a str, Option<Kind>)>,
    reading: Reading<'_>,
) -> Result<String, Unreadable> {
    let parts = fields.map(|(json, declared)| read(&mut Scanner::new(json), declared, reading).map(extended));
    Ok(format!("[{}]", parts.collect::<Result<Vec<_>, _>>()?.join(",")))
}

/// Whether a plain key could be taken for another key's Extended JSON, or holds what an engine cannot.
fn is_ambiguous(text: &str, reading: Reading<'_>) -> bool {
    looks_like_json(text) || text.contains('\0') || (reading.limits.ignores_trailing_spaces && text.ends_with(' '))
}

/// A GUID in braces does not.
fn looks_like_json(text: &str) -> bool {
    text.starts_with(['[', '"']) || text.starts_with("{\"") || matches!(text, "{}" | "true" | "false" | "null")
}

fn read<'a>(scanner: &mut Scanner<'a>, declared: Option<Kind>, reading: Reading<'_>) -> Result<Part<'a>, Unreadable> {
    Ok(match reading.value(scanner, declared)? {
        Value::Null => Part::Extended("null".into()),
        Value::Scalar(value) => scalar(value),
        Value::Rare(_) | Value::Object | Value::Array => {
            let is_object = scanner.peek() == b'{';
            let mut parts = Vec::new();
            scanner.enter()?;
            while scanner.has_next() {
                let name = if is_object { format!("{}:", quote(&scanner.key()?.decode())) } else { String::new() };
                parts.push(name + &extended(read(scanner, None, reading)?));
            }
            Part::Extended(if is_object {
                format!("{{{}}}", parts.join(","))
            } else {
                format!("[{}]", parts.join(","))
            })
        }
    })
}

fn scalar(scalar: Scalar<'_>) -> Part<'_> {
    match (scalar.demand, scalar.string) {
        (Demand::Long(value), _) => Part::Integer(value),
        (Demand::Other(Kind::Double) | Demand::Decimal(None), _) => double(scalar.text.parse().unwrap_or(f64::NAN)),
        (Demand::Decimal(_), _) => decimal(&scalar.text),
        (Demand::Other(Kind::Bool), _) => Part::Extended(scalar.text.into_owned()),
        // Decoding would make two such strings one.
        (_, Some(string)) if string.has_lone_surrogate => Part::Extended(format!("\"{}\"", string.raw)),
        (Demand::Other(kind), Some(string)) => Part::Plain(kind, string.decode()),
        (Demand::Other(kind), None) => Part::Plain(kind, scalar.text),
    }
}

fn double(value: f64) -> Part<'static> {
    match i64::try_from(value as i128) {
        Ok(integer) if value.fract() == 0.0 => Part::Integer(integer),
        _ => Part::Extended(wrap(tags::DOUBLE, &format!("{value:?}").replace("inf", "Infinity"))),
    }
}

fn decimal(text: &str) -> Part<'static> {
    let Some(number) = Number::parse(text) else { return Part::Extended(wrap(tags::DECIMAL, text)) };
    let digits = number.digits();
    if digits.scale == 0
        && digits.whole <= 19
        && let Ok(integer) = number.positional().parse()
    {
        return Part::Integer(integer);
    }
    // 2.5 is the same key as a decimal and as a double. 0.1 is not.
    let nearest: f64 = text.parse().unwrap_or(f64::NAN);
    let is_double = Number::parse(&format!("{nearest:.800e}")).is_some_and(|it| it.scientific() == number.scientific());
    let spelled = if digits.whole + digits.scale <= 40 { number.positional() } else { number.scientific() };
    if is_double { double(nearest) } else { Part::Extended(wrap(tags::DECIMAL, &spelled)) }
}

fn extended(part: Part<'_>) -> String {
    match part {
        Part::Integer(value) => value.to_string(),
        Part::Plain(Kind::ObjectId, text) => wrap(tags::OBJECT_ID, &text),
        Part::Plain(Kind::Uuid, text) => wrap(tags::UUID, &text),
        Part::Plain(Kind::Timestamp, text) => wrap(tags::DATE, &text),
        Part::Plain(Kind::Binary(subtype), text) => {
            format!(r#"{{"{}":{{"base64":{},"subType":"{subtype:02x}"}}}}"#, tags::BINARY, quote(&text))
        }
        Part::Plain(_, text) => quote(&text),
        Part::Extended(json) => json,
    }
}

fn wrap(tag: &str, text: &str) -> String {
    format!("{{\"{tag}\":{}}}", quote(text))
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
