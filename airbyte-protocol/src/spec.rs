//! A config type's JSON Schema, in the form that Airbyte's UI can draw.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

/// The `connectionSpecification` of a config type. Doc comments give each field's title (`# Title`) and description.
pub fn connection_specification<Config: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Config>().to_value();
    apply_form_rules(&mut schema);
    schema
}

fn apply_form_rules(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else {
        // The secret finder throws on a boolean schema.
        *schema = json!({"type": "object"});
        return;
    };
    drop_null(node);
    if let Some(Value::String(description)) = node.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if node.get("type").is_some_and(|kind| kind == "integer" || kind == "number") {
        node.shift_remove("format");
    }
    if node.contains_key("additionalProperties") || node.contains_key("properties") {
        node.insert("additionalProperties".into(), true.into());
    }
    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        for (order, property) in properties.values_mut().enumerate() {
            apply_form_rules(property);
            property["order"] = order.into();
        }
    }
    if let Some(items) = node.get_mut("items") {
        apply_form_rules(items);
    }
    if let Some(Value::Array(mut variants)) = node.shift_remove("oneOf") {
        variants.iter_mut().for_each(apply_form_rules);
        match variants.iter().map(|variant| variant.get("const").cloned()).collect::<Option<Vec<_>>>() {
            Some(choices) => node.extend([("type".into(), "string".into()), ("enum".into(), choices.into())]),
            None => node.extend([("type".into(), "object".into()), ("oneOf".into(), variants.into())]),
        }
    }
}

/// Makes an `Option` plain "not required".
fn drop_null(node: &mut Map<String, Value>) {
    if let Some(Value::Array(choices)) = node.shift_remove("anyOf") {
        let inner = choices.into_iter().find(|choice| choice["type"] != "null");
        for (key, value) in inner.iter().filter_map(Value::as_object).flatten() {
            node.entry(key).or_insert_with(|| value.clone());
        }
    }
    if let Some(types) = node.get_mut("type")
        && let Value::Array(names) = types
    {
        names.retain(|name| name != "null");
        if names.len() == 1 {
            *types = names.remove(0);
        }
    }
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if node.get("default").is_some_and(Value::is_null) {
        node.shift_remove("default");
    }
}
