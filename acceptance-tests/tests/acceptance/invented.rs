//! Seeded, awkward documents, and changes to any document.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, Timestamp, bson, doc};
use fastrand::Rng;
use serde_json::json;

const NAMES: &[&str] = &[
    "a",
    "A",
    "a.b",
    "a__b",
    "orderTotal",
    "order_total",
    "select",
    "naïve",
    "東京",
    "it's",
    "\"q\"",
    "",
    "value",
    "_index",
];
const TEXTS: &[&str] = &[
    "",
    "00123",
    "NaN",
    "null",
    "2024-01-02T03:04:05.000Z",
    "650000000000000000000001",
    "{\"a\":1}",
    "line\nbreak\t\\ \"😀\"",
    "'); DROP TABLE t; --",
];
pub const LONG_DECIMAL: &str = "1234567890123456789012345678901234";
const DECIMALS: &[&str] = &["19.90", "-0.01", "0.12345678901234567890123", LONG_DECIMAL, "1E+100", "NaN"];
const DOUBLES: &[f64] = &[0.1, 2.0, -1e300, 5e-324, 0.300_000_000_000_000_04, f64::NAN, f64::NEG_INFINITY];
const INTEGERS: &[i64] = &[0, -7, (1 << 53) + 1, i64::MAX, i64::MIN];
/// 1970, just before it, the years 1 and 9999, and the years 0 and 10000, which no timestamp column holds.
const MILLISECONDS: &[i64] =
    &[0, -1, -62_135_596_800_000, 253_402_300_799_999, -62_167_219_200_000, 253_402_300_800_000];

/// Part of it has a steady shape with arrays three deep, and part of it is anything at all.
pub fn document(rng: &mut Rng, number: i32) -> Document {
    let tax = |rng: &mut Rng| bson!({"rate": rng.f64(), "codes": array(rng, |rng| text(rng).into())});
    let item = |rng: &mut Rng| bson!({"sku": text(rng), "price": decimal(rng), "taxes": array(rng, tax)});
    doc! {
        "_id": key(number),
        "placedAt": DateTime::from_millis(rng.i64(0..2_000_000_000_000)),
        "customer": {"id": object_id(rng), "address": {"postCode": text(rng), "geo": [rng.f64(), rng.f64()]}},
        "token": binary(rng, BinarySubtype::Uuid),
        "amount": if rng.bool() { Bson::from(rng.i32(..)) } else { Bson::from(rng.f64()) },
        "items": array(rng, item),
        "grid": array(rng, |rng| array(rng, |rng| rng.i32(..).into())),
        "byUser": {object_id(rng).to_hex(): {"seen": scalar(rng)}},
        "anyScalar": scalar(rng),
        "anyElements": array(rng, |rng| anything(rng, 1)),
        "anything": anything(rng, 3),
        "oddNames": object(rng, 0),
    }
}

/// A few fields with odd names, each anything at all.
pub fn small_document(rng: &mut Rng, number: i32) -> Document {
    let mut document = doc! {"_id": key(number)};
    document.extend((0..rng.u8(1..4)).map(|_| (pick(rng, NAMES).to_owned(), any_value(rng))));
    document
}

/// A value of any BSON type, the deprecated ones too, and at times nested past the depth that gets columns.
pub fn any_value(rng: &mut Rng) -> Bson {
    let deprecated = [
        json!({"$undefined": true}),
        json!({"$symbol": "s"}),
        json!({"$code": "f()", "$scope": {"x": "y"}}),
        json!({"$dbPointer": {"$ref": "c", "$id": {"$oid": "650000000000000000000001"}}}),
    ];
    match rng.u8(..30) {
        0 => (0..rng.u8(20..40)).fold(anything(rng, 1), |inner, _| bson!({"a": inner})),
        1 | 2 => Bson::try_from(rng.choice(deprecated).unwrap()).unwrap(),
        _ => anything(rng, 2),
    }
}

/// Mostly ObjectIds, with keys of other types that look like them and like each other.
pub fn key(number: i32) -> Bson {
    let object_id = |number: i32| ObjectId::parse_str(format!("{number:024x}")).unwrap();
    match number % 10 {
        1 => object_id(number - 1).to_hex().into(),
        2 => number.into(),
        3 => (number - 1).to_string().into(),
        4 => (f64::from(number) + 0.5).into(),
        5 => bson!({"region": "eu", "customer": object_id(number)}),
        _ => object_id(number).into(),
    }
}

/// Changes every field but the key in some way, or leaves it, and adds fields that no document had.
pub fn change(rng: &mut Rng, document: &mut Document) {
    for (_, value) in document.iter_mut().filter(|(name, _)| *name != "_id") {
        change_value(rng, value);
    }
    document.insert("addedLater", doc! {"at": DateTime::from_millis(rng.i64(0..1 << 40)), "refs": [object_id(rng)]});
}

fn change_value(rng: &mut Rng, value: &mut Bson) {
    match (rng.u8(..8), value) {
        (0, value) => *value = anything(rng, 1),
        (1, Bson::Array(elements)) => elements.clear(),
        (2 | 3, Bson::Array(elements)) => elements.truncate(elements.len() / 2),
        (4, Bson::Array(elements)) => elements.extend(elements.clone()),
        (_, Bson::Array(elements)) => elements.iter_mut().for_each(|element| change_value(rng, element)),
        (_, Bson::Document(members)) => members.iter_mut().for_each(|(_, member)| change_value(rng, member)),
        (1, Bson::String(text)) => text.push_str(" (edited)"),
        (1, value @ Bson::Int32(_)) => *value = rng.f64().into(),
        _ => {}
    }
}

fn anything(rng: &mut Rng, depth: u8) -> Bson {
    match rng.u8(..4) {
        0 if depth > 0 => object(rng, depth - 1),
        1 if depth > 0 => array(rng, |rng| anything(rng, depth - 1)),
        _ => scalar(rng),
    }
}

fn object(rng: &mut Rng, depth: u8) -> Bson {
    (0..rng.u8(..4)).map(|_| (pick(rng, NAMES).to_owned(), anything(rng, depth))).collect::<Document>().into()
}

fn array(rng: &mut Rng, element: impl Fn(&mut Rng) -> Bson) -> Bson {
    Bson::Array((0..rng.u8(..4)).map(|_| element(rng)).collect())
}

pub fn scalar(rng: &mut Rng) -> Bson {
    match rng.u8(..13) {
        0 => Bson::Null,
        1 => rng.bool().into(),
        2 => rng.i32(..).into(),
        3 => pick(rng, INTEGERS).into(),
        4 => pick(rng, DOUBLES).into(),
        5 => decimal(rng),
        6 => object_id(rng).into(),
        7 => DateTime::from_millis(pick(rng, MILLISECONDS)).into(),
        8 => {
            let subtype = pick(rng, &[BinarySubtype::Generic, BinarySubtype::UuidOld, BinarySubtype::Uuid]);
            binary(rng, subtype)
        }
        9 => {
            let regex = Bson::try_from(json!({"$regularExpression": {"pattern": "^a\\d", "options": "i"}})).unwrap();
            let (timestamp, code) = (Timestamp { time: 1, increment: 2 }.into(), Bson::JavaScriptCode("f()".into()));
            rng.choice([regex, timestamp, code, Bson::MinKey, Bson::MaxKey]).unwrap()
        }
        _ => text(rng).into(),
    }
}

fn text(rng: &mut Rng) -> &'static str {
    pick(rng, TEXTS)
}

fn decimal(rng: &mut Rng) -> Bson {
    Bson::Decimal128(pick(rng, DECIMALS).parse().unwrap())
}

fn object_id(rng: &mut Rng) -> ObjectId {
    ObjectId::from_bytes(std::array::from_fn(|_| rng.u8(..)))
}

fn binary(rng: &mut Rng, subtype: BinarySubtype) -> Bson {
    Binary { subtype, bytes: rng.u128(..).to_be_bytes().to_vec() }.into()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
