//! A YAML or JSON file that a person wrote: its `${VARIABLES}`, and the line of a mistake.

use std::fmt;
use std::path::{Path, PathBuf};

use airbyte_protocol::{Failure, FailureKind, files};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::scalars;

pub struct File {
    path: PathBuf,
    text: String,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        Ok(Self { path: path.to_owned(), text: files::read_text("pipeline", path)? })
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.path.with_file_name(files::expand_home(Path::new(name)))
    }

    pub fn value(&self) -> Result<Value, Failure> {
        let mut value = scalars::parse_yaml(&self.text).map_err(|error| {
            let path = self.path.display();
            Failure::config(match error {
                serde_saphyr::Error::MultipleDocuments { location, .. } => format!(
                    "{path}, line {}: a second YAML document starts here. Remove the `---` before it, and merge the two.",
                    location.line()
                ),
                error => format!("{path} is not valid YAML or JSON: {error}. Correct it there."),
            })
        })?;
        fill_variables(&mut value, &mut Vec::new()).map_err(|failure| self.explain(failure, ""))?;
        Ok(value)
    }

    /// Adds the place of the first setting that a config error names in backticks. Its path starts below `within`.
    pub fn explain(&self, failure: Failure, within: &str) -> Failure {
        let Some(named) = failure.message.split('`').nth(1).filter(|_| failure.kind == FailureKind::Config) else {
            return failure;
        };
        let path: Vec<_> = within.split('.').filter(|key| !key.is_empty()).chain(named.split('.')).collect();
        let line = serde_saphyr::with_deserializer_from_str(&self.text, |file| LineOf(&path).deserialize(file));
        let place = line.ok().flatten().map(|line| format!(", line {line}")).unwrap_or_default();
        Failure { message: format!("{}{place}: {}", self.path.display(), failure.message), ..failure }
    }
}

/// Fills in strings after parsing, so that a variable's text can never become YAML. `$${` is a plain `${`.
fn fill_variables(value: &mut Value, path: &mut Vec<String>) -> Result<(), Failure> {
    let children: Vec<(String, &mut Value)> = match value {
        // Its variables are the lake's own.
        Value::String(_) if path.last().is_some_and(|key| key == "s3_path_format") => Vec::new(),
        Value::String(text) => return fill(text, path).map(|filled| *text = filled),
        Value::Object(members) => members.iter_mut().map(|(key, member)| (key.clone(), member)).collect(),
        Value::Array(items) => items.iter_mut().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    for (key, child) in children {
        path.push(key);
        fill_variables(child, path)?;
        path.pop();
    }
    Ok(())
}

fn fill(mut text: &str, path: &[String]) -> Result<String, Failure> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let variable = rest.split_once('}').filter(|(name, _)| is_name(name) && !before.ends_with('$'));
        let Some((name, after)) = variable else {
            filled.extend([before.strip_suffix('$').unwrap_or(before), "${"]);
            text = rest;
            continue;
        };
        let value = std::env::var(name).map_err(|_| {
            Failure::config(format!("`{}` needs the environment variable {name}. Set it.", path.join(".")))
        })?;
        filled.extend([before, &value]);
        text = after;
    }
    Ok(filled + text)
}

/// Finds the line of the deepest key of a path that the file has.
struct LineOf<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for LineOf<'_> {
    type Value = Option<u64>;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
        if self.0.is_empty() {
            value.deserialize_ignored_any(IgnoredAny).map(|_| None)
        } else {
            value.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for LineOf<'_> {
    type Value = Option<u64>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut line = None;
        while let Some(key) = members.next_key::<Spanned<String>>()? {
            let is_on_path = self.0.first() == Some(&key.value.as_str());
            let deeper = members.next_value_seed(LineOf(if is_on_path { &self.0[1..] } else { &[] }))?;
            line = line.or(deeper).or(is_on_path.then(|| key.referenced.line()));
        }
        Ok(line)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (wanted, mut line) = (self.0.first().and_then(|index| index.parse::<usize>().ok()), None);
        for index in 0.. {
            let Some(deeper) =
                items.next_element_seed(LineOf(if wanted == Some(index) { &self.0[1..] } else { &[] }))?
            else {
                break;
            };
            line = line.or(deeper);
        }
        Ok(line)
    }
}
