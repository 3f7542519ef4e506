//! Replaces the tokens of a record that JSON parsers refuse, and lists each one in the record's `meta.changes`.

use serde_json::value::RawValue;
use serde_json::{Value, json};

/// A JSON text with some tokens replaced.
pub struct Repaired {
    pub json: String,
    /// An entry of `meta.changes` for each token, with the token's text as `original`.
    changes: Vec<Value>,
}

impl Repaired {
    /// Returns `meta` with this repair's changes added.
    pub fn extend_meta(&self, meta: Option<&RawValue>) -> Option<Box<RawValue>> {
        let meta: Value = meta.and_then(|meta| serde_json::from_str(meta.get()).ok()).unwrap_or_default();
        let changes: Vec<_> = meta["changes"].as_array().into_iter().flatten().chain(&self.changes).collect();
        serde_json::value::to_raw_value(&json!({"changes": changes})).ok()
    }
}

/// Replaces each string or bare word for which `replace` returns a token. `None` if there is none.
/// A change's `field` leaves out the first `skipped_depth` names of its path.
pub fn replace_tokens(json: &str, skipped_depth: usize, replace: impl Fn(&str) -> Option<String>) -> Option<Repaired> {
    let mut repaired = Repaired { json: String::with_capacity(json.len() + 16), changes: Vec::new() };
    let (mut path, mut last_name, mut rest) = (Vec::<Option<String>>::new(), String::new(), json);
    while !rest.is_empty() {
        let token;
        (token, rest) = rest.split_at(measure_token(rest));
        let replacement = replace(token);
        match token {
            "{" | "[" => path.push(None),
            "}" | "]" => _ = path.pop(),
            ":" => *path.last_mut()? = serde_json::from_str(&last_name).ok(),
            _ if token.starts_with('"') => replacement.as_deref().unwrap_or(token).clone_into(&mut last_name),
            _ => {}
        }
        repaired.json.push_str(replacement.as_deref().unwrap_or(token));
        if replacement.is_some() {
            if rest.trim_start().starts_with(':') {
                *path.last_mut()? = serde_json::from_str(&last_name).ok();
            }
            let field = path.iter().flatten().skip(skipped_depth).map(String::as_str).collect::<Vec<_>>().join(".");
            let reason = "DESTINATION_SERIALIZATION_ERROR";
            repaired.changes.push(json!({"field": field, "change": "TRUNCATED", "reason": reason, "original": token}));
        }
    }
    (!repaired.changes.is_empty()).then_some(repaired)
}

/// Returns the length of the string, word or single character that starts `text`.
fn measure_token(text: &str) -> usize {
    if !text.starts_with('"') {
        let word_length = text.find(|letter: char| !letter.is_alphanumeric() && letter != '-').unwrap_or(text.len());
        return word_length.max(text.ceil_char_boundary(1));
    }
    let mut is_escaped = true;
    let closing_quote = text.bytes().position(|byte| {
        let is_closing = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_closing
    });
    closing_quote.map_or(text.len(), |index| index + 1)
}
