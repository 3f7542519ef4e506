//! Parses YAML without changing what was typed: `007`, `0x1F` and `1.10` stay text until a setting needs a number.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// These hold MongoDB queries, where a number must stay a number.
const QUERY_KEYS: [&str; 2] = ["filter", "pipeline"];

pub fn parse_yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    // A snippet of the file could hold a secret. And `no` is Norway.
    let create_options = || serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    let mut value = serde_saphyr::from_str_with_options(text, create_options())?;
    if let Value::Object(_) = value {
        serde_saphyr::with_deserializer_from_str_with_options(text, create_options(), |document| {
            TypedText(&mut value).deserialize(document)
        })?;
    }
    Ok(value)
}

/// Reads the document of a parsed value again, and puts back the text of each scalar that parsing could have changed.
struct TypedText<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for TypedText<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Object(_) | Value::Array(_) => node.deserialize_any(self),
            Value::Number(_) | Value::Bool(_) => String::deserialize(node).map(|text| {
                let canonical_text = self.0.to_string();
                if self.0.is_f64() || text != canonical_text {
                    *self.0 = text.into();
                }
            }),
            Value::String(_) | Value::Null => IgnoredAny::deserialize(node).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for TypedText<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            match self.0.get_mut(&key).filter(|_| !QUERY_KEYS.contains(&key.as_str())) {
                Some(member) => members.next_value_seed(TypedText(member))?,
                None => members.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for item in self.0.as_array_mut().into_iter().flatten() {
            items.next_element_seed(TypedText(item))?;
        }
        items.next_element::<IgnoredAny>().map(drop)
    }
}
