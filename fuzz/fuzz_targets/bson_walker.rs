//! Any bytes are refused as malformed, or become one line of JSON. What the `bson` crate reads is not refused.
#![no_main]

#[allow(unused)]
#[path = "../../source-mongodb/src/raw/mod.rs"]
mod raw;

#[allow(unused)]
#[path = "../../source-mongodb/src/record"]
mod record {
    mod canonical;
    mod scalars;
    pub mod shape;
    pub mod values;
}

use record::shape::Shape;
use record::values::Json;
use record_format::declared::Declared;

libfuzzer_sys::fuzz_target!(|members: &[u8]| {
    let bytes = [&(members.len() as u32 + 5).to_le_bytes(), members, &[0]].concat();
    let document = raw::Value::read(raw::kind::DOCUMENT, &bytes).unwrap();
    let is_valid = bson::Document::from_reader(&bytes[..]).is_ok();
    let declared = [Declared::Double, Declared::Decimal, Declared::Date, Declared::Array(Declared::Uuid.into())];
    let declared = Declared::Object(["a", "b", "c", ""].map(String::from).into_iter().zip(declared).collect());

    for shape in [Some(Shape::of(&declared)), Some(Shape::Plain), None] {
        let (mut out, mut damaged) = Default::default();
        let mut json = Json { out: &mut out, damaged: &mut damaged };
        let written = match &shape {
            Some(shape) => json.value(document, shape),
            None => json.canonical(document),
        };
        if written.is_ok() {
            let line = std::str::from_utf8(&out).unwrap();
            assert!(!line.contains('\n'));
            serde_json::from_str::<serde::de::IgnoredAny>(line).unwrap();
        } else {
            assert!(!is_valid);
        }
    }
});
