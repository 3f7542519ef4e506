use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bson::{Bson, DateTime, Document};
use serde_json::Value;

const EXTENDED_JSON: &[&str] = &[
    "$binary",
    "$code",
    "$date",
    "$dbPointer",
    "$maxKey",
    "$minKey",
    "$numberDecimal",
    "$numberDouble",
    "$numberLong",
    "$oid",
    "$regularExpression",
    "$symbol",
    "$timestamp",
    "$undefined",
    "$uuid",
];

/// A value, less what tables do not tell apart: the order of fields; the type of a whole number; trailing zeros; and
/// null, missing, `[]` and `{}`, which are all `Nothing`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Datum {
    Nothing,
    Bool(bool),
    /// Significant digits, with their sign, and a power of ten.
    Exact(String, i64),
    /// A double with a fraction, NaN or an infinity.
    Inexact(String),
    String(String),
    ObjectId(String),
    Binary(u8, Vec<u8>),
    Date(i64),
    /// Canonical Extended JSON.
    Rare(String),
    Array(Vec<Datum>),
    Object(BTreeMap<String, Datum>),
}

impl Datum {
    pub fn of_document(document: &Document) -> Self {
        Self::object(document.iter().map(|(name, value)| (name.clone(), Self::of_bson(value))))
    }

    fn of_bson(value: &Bson) -> Self {
        match value {
            Bson::Null => Self::Nothing,
            Bson::Boolean(value) => Self::Bool(*value),
            Bson::Int32(value) => Self::decimal(&value.to_string()),
            Bson::Int64(value) => Self::decimal(&value.to_string()),
            Bson::Double(value) => Self::double(*value),
            Bson::Decimal128(value) => Self::decimal(&value.to_string()),
            Bson::String(value) => Self::String(value.clone()),
            Bson::ObjectId(value) => Self::ObjectId(value.to_hex()),
            Bson::Binary(value) => Self::Binary(value.subtype.into(), value.bytes.clone()),
            Bson::DateTime(value) => Self::Date(value.timestamp_millis()),
            Bson::Array(elements) => Self::array(elements.iter().map(Self::of_bson).collect()),
            Bson::Document(document) => Self::of_document(document),
            rare => Self::Rare(rare.clone().into_canonical_extjson().to_string()),
        }
    }

    /// Reads the text of a cell, by its type in the `columns` table. A timestamp comes as milliseconds.
    pub fn of_cell(text: &str, column_type: &str) -> Self {
        match column_type {
            "string" => Self::String(text.to_owned()),
            "object_id" => Self::ObjectId(text.to_owned()),
            "uuid" => Self::Binary(4, bson::Uuid::parse_str(text).unwrap().bytes().to_vec()),
            "bool" => Self::Bool(text.parse().unwrap()),
            "long" | "decimal" => Self::decimal(text),
            "double" => Self::double(text.parse().unwrap()),
            "timestamp" => Self::Date(text.parse().unwrap()),
            "json" => Self::of_json_cell(text, &Value::Null),
            other => {
                let subtype = other.strip_prefix("binary_").unwrap_or_else(|| panic!("unknown column type {other}"));
                Self::Binary(u8::from_str_radix(subtype, 16).unwrap(), BASE64_STANDARD.decode(text).unwrap())
            }
        }
    }

    /// JSON is in the record format, where a value is plain if `declared`, the catalog's schema for it, has its type.
    pub fn of_json_cell(text: &str, declared: &Value) -> Self {
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.disable_recursion_limit();
        Self::of_json(parser.into_iter().next().unwrap().unwrap(), declared)
    }

    fn of_json(json: Value, declared: &Value) -> Self {
        match (json, column_type(declared).as_str()) {
            (Value::Array(elements), _) => {
                Self::array(elements.into_iter().map(|element| Self::of_json(element, &declared["items"])).collect())
            }
            (Value::Object(mut members), _) if members.contains_key("$string") => {
                Self::of_json(members["$string"].take(), &Value::Null)
            }
            (Value::Object(members), _) if !members.keys().any(|name| EXTENDED_JSON.contains(&name.as_str())) => {
                Self::object(members.into_iter().map(|(name, value)| {
                    let value = Self::of_json(value, &declared["properties"][&name]);
                    (unescape(name), value)
                }))
            }
            (Value::String(text), "timestamp") => {
                Self::Date(DateTime::parse_rfc3339_str(text).unwrap().timestamp_millis())
            }
            (Value::String(text), column_type) => Self::of_cell(&text, column_type),
            (Value::Number(number), "decimal") => Self::decimal(&number.to_string()),
            // Postgres spells a large double out in full, and so as an integer.
            (Value::Number(number), _) if !number.is_i64() => Self::double(number.as_f64().unwrap()),
            (scalar, _) => Self::of_bson(&Bson::try_from(scalar).unwrap()),
        }
    }

    pub fn array(elements: Vec<Self>) -> Self {
        if elements.is_empty() { Self::Nothing } else { Self::Array(elements) }
    }

    fn object(members: impl Iterator<Item = (String, Self)>) -> Self {
        let members: BTreeMap<_, _> = members.filter(|(_, value)| *value != Self::Nothing).collect();
        if members.is_empty() { Self::Nothing } else { Self::Object(members) }
    }

    fn double(value: f64) -> Self {
        if value.fract() == 0.0 { Self::decimal(&format!("{value:.0}")) } else { Self::Inexact(value.to_string()) }
    }

    fn decimal(text: &str) -> Self {
        if text.ends_with("NaN") || text.ends_with("Infinity") {
            return Self::double(text.parse().unwrap());
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = format!("{whole}{fraction}");
        let digits = all_digits.trim_start_matches(['-', '0']);
        let significant = digits.trim_end_matches('0');
        if significant.is_empty() {
            return Self::Exact("0".into(), 0);
        }
        let power =
            exponent.parse::<i64>().unwrap() + (digits.len() - significant.len()) as i64 - fraction.len() as i64;
        Self::Exact(format!("{}{significant}", if text.starts_with('-') { "-" } else { "" }), power)
    }

    /// Adds a value at a path. Objects merge; any other two values at one path are a fault in the tables.
    pub fn put(&mut self, path: &[String], value: Self) {
        let value = path.iter().rev().fold(value, |inner, name| Self::object([(name.clone(), inner)].into_iter()));
        match (self, value) {
            (_, Self::Nothing) => {}
            (place @ Self::Nothing, value) => *place = value,
            (Self::Object(members), Self::Object(more)) => {
                for (name, value) in more {
                    members.entry(name).or_insert(Self::Nothing).put(&[], value);
                }
            }
            (first, second) => panic!("one field holds both {first:?} and {second:?}"),
        }
    }

    pub fn key(&self) -> &Self {
        self.member("_id")
    }

    fn member(&self, name: &str) -> &Self {
        match self {
            Self::Object(members) => members.get(name).unwrap_or(&Self::Nothing),
            _ => &Self::Nothing,
        }
    }

    /// The first path at which this expected value differs from the one found.
    pub fn difference(&self, found: &Self) -> String {
        let inner = match (self, found) {
            (Self::Object(ours), Self::Object(theirs)) => {
                let name = ours.keys().chain(theirs.keys()).find(|name| self.member(name) != found.member(name));
                name.map(|name| format!("[{name:?}]{}", self.member(name).difference(found.member(name))))
            }
            (Self::Array(ours), Self::Array(theirs)) => {
                let at = ours.iter().zip(theirs).position(|(our, their)| our != their);
                at.map(|at| format!("[{at}]{}", ours[at].difference(&theirs[at])))
            }
            _ => None,
        };
        inner.unwrap_or_else(|| format!(": expected {self:?}, found {found:?}"))
    }
}

/// What a plain string means under a property of the catalog, as a type of the `columns` table.
pub fn column_type(property: &Value) -> String {
    match property["bson_type"].as_str() {
        Some("objectId") => "object_id".into(),
        Some("binData") => format!("binary_{:02x}", property["bson_subtype"].as_u64().unwrap()),
        Some("date") => "timestamp".into(),
        Some(name @ ("uuid" | "decimal" | "double")) => name.into(),
        _ => "string".into(),
    }
}

/// A field named like a wrapper travels with one more `$`.
fn unescape(name: String) -> String {
    let bare = format!("${}", name.trim_start_matches('$'));
    let is_wrapper = EXTENDED_JSON.contains(&bare.as_str()) || bare == "$string";
    if is_wrapper && name.starts_with("$$") { name[1..].to_owned() } else { name }
}
