//! Checks a config against its spec. Messages name fields and never quote values, which may be secrets.

use std::path::Path;

use jsonschema::error::ValidationErrorKind;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};

use crate::slips::Settings;
use crate::{Failure, files, spec};

pub fn load<Config: JsonSchema + DeserializeOwned>(path: &Path) -> Result<Config, Failure> {
    parse(files::read_json("config", path)?)
}

pub fn parse<Config: JsonSchema + DeserializeOwned>(mut config: Value) -> Result<Config, Failure> {
    let invalid = |fault: String| {
        let stop = if fault.ends_with('?') { "" } else { "." };
        Failure::config(format!("The config is not valid: {fault}{stop} `spec` lists every setting."))
    };
    let mut schema = spec::connection_specification::<Config>();
    let settings = Settings::of(&schema);
    let mut unknown = Vec::new();
    align(&mut config, &mut schema, "", &mut unknown).map_err(invalid)?;
    for (parent, name) in unknown {
        settings.judge(&parent, &name).map_err(invalid)?;
    }
    let validator = jsonschema::draft7::new(&schema).map_err(|error| Failure::system(format!("Bad spec: {error}")))?;
    let faults: Vec<_> = validator.iter_errors(&config).map(|error| describe(&error)).collect();
    if !faults.is_empty() {
        return Err(invalid(faults.join("; ")));
    }
    serde_path_to_error::deserialize(config).map_err(|error| invalid(format!("`{}` has a wrong value", error.path())))
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    let subject = if path.is_empty() { "the file".to_owned() } else { format!("`{path}`") };
    match error.kind() {
        ValidationErrorKind::Required { property } => {
            format!("`{}` is missing", join(&path, property.as_str().unwrap_or_default()))
        }
        ValidationErrorKind::Enum { options } => format!("{subject} must be one of {options}"),
        _ => error.masked_with(subject).to_string(),
    }
}

pub(crate) fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

/// Reads a config as it was meant (`"5432"` is a port, a null is unset), and narrows each `oneOf` of the schema to
/// the variant that the config chose, so that an error names one field. Collects each unknown name with its parent.
fn align(value: &mut Value, schema: &mut Value, path: &str, unknown: &mut Vec<(String, String)>) -> Result<(), String> {
    match (&mut *value, schema["type"].as_str()) {
        (Value::String(text), Some("boolean")) => match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => *value = true.into(),
            "false" | "no" | "off" => *value = false.into(),
            _ => {}
        },
        (Value::String(text), Some("integer" | "number")) => {
            let digits = text.replace('_', "");
            if let Some(number) = digits.parse::<i64>().ok().map(Number::from).or_else(|| digits.parse().ok()) {
                *value = number.into();
                align(value, schema, path, unknown)?;
            }
        }
        (Value::Bool(flag), Some("string")) => *value = flag.to_string().into(),
        (Value::Number(number), Some("integer")) => {
            // JSON Schema takes `10.0` for an integer, and serde does not.
            *number = number.to_string().trim_end_matches(".0").parse().unwrap_or_else(|_| number.clone());
        }
        (Value::Number(number), Some("string")) if !number.is_f64() => *value = number.to_string().into(),
        (Value::String(choice), Some("object")) => {
            // A choice with no settings of its own, such as `"ssl_mode": "disable"`.
            if let Some((name, _)) = tag(&schema["oneOf"][0]) {
                *value = serde_json::json!({name: choice});
                align(value, schema, path, unknown)?;
            }
        }
        (Value::Array(items), Some("array")) => {
            for (index, item) in items.iter_mut().enumerate() {
                align(item, &mut schema["items"].clone(), &join(path, &index.to_string()), unknown)?;
            }
        }
        (Value::Object(members), Some("object")) => {
            if let Some(variants) = schema["oneOf"].as_array() {
                *schema = chosen_variant(members, variants, path)?;
            }
            if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
                // YAML reads `{sql: f(a, b)}` as two names. The second is not quoted here, as it may be half a secret.
                let is_in_list = path.split('.').any(|part| part.parse::<usize>().is_ok());
                let is_fragment = |name: &String| {
                    !properties.contains_key(name) && (is_in_list || name.contains([' ', '(', ')', '\'', '"']))
                };
                if members.iter().any(|(name, value)| value.is_null() && is_fragment(name)) {
                    return Err(format!(
                        "`{path}` has an unknown name with no value. Between braces a comma ends a value, so put \
                         quotes around a value that has one"
                    ));
                }
                members.retain(|_, value| !value.is_null());
                for (name, value) in members {
                    match properties.get_mut(name) {
                        Some(property) => align(value, property, &join(path, name), unknown)?,
                        None => unknown.push((path.to_owned(), name.clone())),
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn chosen_variant(members: &Map<String, Value>, variants: &[Value], path: &str) -> Result<Value, String> {
    let is_chosen = |variant: &&Value| tag(variant).is_some_and(|(name, choice)| members.get(name) == Some(choice));
    variants.iter().find(is_chosen).cloned().ok_or_else(|| {
        let (names, choices): (Vec<_>, Vec<_>) = variants.iter().filter_map(tag).map(|(n, c)| (n, c.clone())).unzip();
        format!("`{}` must be one of {}", join(path, names.first().map_or("", |name| name)), Value::from(choices))
    })
}

/// The property that tells a variant from the others, and its value in this one.
fn tag(variant: &Value) -> Option<(&String, &Value)> {
    variant["properties"].as_object()?.iter().find_map(|(name, property)| Some((name, property.get("const")?)))
}
