//! Carries the BSON types of top-level scalars past the Airbyte platform.
//!
//! The platform rebuilds the destination's catalog on every sync. It drops the `mongodb` key, and reduces each
//! top-level scalar to its Airbyte type, so an ObjectId looks like a string. States pass through unchanged, so the
//! source repeats there what the catalog loses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::declared::{DISCOVERY, Declared, Discovery};
use crate::{DOCUMENT, VERSION};

/// The top-level fields whose declared type is not the default for their Airbyte type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScalarTypes(BTreeMap<String, ScalarType>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum ScalarType {
    Undeclared,
    Decimal,
    ObjectId,
    Uuid,
    BinData(u8),
}

impl ScalarTypes {
    /// Collects the types from the schema that the source was given. `None` if another source discovered it.
    pub fn from_schema(json_schema: &Value) -> Option<Self> {
        Discovery::of(json_schema)?;
        let properties = json_schema["properties"].as_object().into_iter().flatten();
        let types = properties.filter_map(|(name, property)| {
            get_default_type(property)?;
            let scalar_type = match Declared::from_schema(property) {
                Declared::Any => ScalarType::Undeclared,
                Declared::Decimal => ScalarType::Decimal,
                Declared::ObjectId => ScalarType::ObjectId,
                Declared::Uuid => ScalarType::Uuid,
                Declared::Binary { subtype } => ScalarType::BinData(subtype),
                _ => return None,
            };
            Some((name.clone(), scalar_type))
        });
        Some(Self(types.collect()))
    }
}

/// Whether a `json_schema` that the platform has rebuilt still has a field or a key that only this source writes.
pub fn is_rebuilt_schema(json_schema: &Value) -> bool {
    let mut properties = json_schema["properties"].as_object().into_iter().flatten();
    properties.any(|(name, property)| name == DOCUMENT || property.get("bson_type").is_some())
}

/// Turns a rebuilt `json_schema` back into one of ours. Without `types`, strings and numbers stay undeclared.
pub fn restore_schema(json_schema: &mut Value, types: Option<&ScalarTypes>) {
    let Some(root) = json_schema.as_object_mut() else { return };
    root.insert(DISCOVERY.into(), json!(Discovery { format: VERSION, fields: Vec::new() }));
    for (name, property) in root.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        let Some(default_type) = get_default_type(property) else { continue };
        // A mapper can turn any field into a string, so an entry counts only under the Airbyte type that it had.
        let declared = match (default_type, types.map(|types| types.0.get(name))) {
            (Declared::String, None) if name == DOCUMENT => Declared::String,
            (Declared::String | Declared::Double, None) | (_, Some(Some(ScalarType::Undeclared))) => Declared::Any,
            (Declared::Double, Some(Some(ScalarType::Decimal))) => Declared::Decimal,
            (Declared::String, Some(Some(ScalarType::ObjectId))) => Declared::ObjectId,
            (Declared::String, Some(Some(ScalarType::Uuid))) => Declared::Uuid,
            (Declared::String, Some(Some(&ScalarType::BinData(subtype)))) => Declared::Binary { subtype },
            (default_type, _) => default_type,
        };
        *property = declared.to_schema();
    }
}

/// Returns the BSON type that a scalar's Airbyte type usually means. `None` for what the platform copies verbatim.
fn get_default_type(property: &Value) -> Option<Declared> {
    let listed = property["type"].as_array().map_or(std::slice::from_ref(&property["type"]), Vec::as_slice);
    let types: Vec<_> = listed.iter().filter_map(Value::as_str).filter(|name| *name != "null").collect();
    match (types.as_slice(), property["format"].as_str()) {
        (["boolean"], _) => Some(Declared::Bool),
        (["integer"], _) => Some(Declared::Long),
        (["number"], _) => Some(Declared::Double),
        (["string"], Some("date-time")) => Some(Declared::Date),
        (["string"], None) => Some(Declared::String),
        _ => None,
    }
}
