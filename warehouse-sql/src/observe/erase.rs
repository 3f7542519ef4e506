//! Takes a field out of a raw record, and leaves the rest of its text as it is.

use record_format::{EXTRA, tags};

use super::scanner::{Scanner, Unreadable};
use crate::schema::{OVERFLOW_KEY, ROOT, Schema};

/// A record or its cleaned copy, less the field at this dotted path. `None` if it has no such field.
pub fn without_field(schema: &Schema, json: &str, path: &str) -> Result<Option<String>, Unreadable> {
    let mut eraser = Eraser { schema, scanner: Scanner::new(json), text: String::new(), has_erased: false };
    eraser.value(path)?;
    Ok(eraser.has_erased.then_some(eraser.text))
}

struct Eraser<'a> {
    schema: &'a Schema,
    scanner: Scanner<'a>,
    text: String,
    has_erased: bool,
}

impl Eraser<'_> {
    fn value(&mut self, path: &str) -> Result<(), Unreadable> {
        let (open, close) = match self.scanner.peek() {
            b'{' => ('{', '}'),
            b'[' => ('[', ']'),
            _ => return self.copy(),
        };
        self.scanner.enter()?;
        self.text.push(open);
        let mut separator = "";
        while self.scanner.has_next() {
            let before = self.text.len();
            self.text.push_str(separator);
            let is_kept = if open == '{' { self.member(path)? } else { self.value(path).map(|()| true)? };
            if is_kept {
                separator = ",";
            } else {
                self.text.truncate(before);
            }
        }
        self.text.push(close);
        Ok(())
    }

    /// False if the member is the field.
    fn member(&mut self, path: &str) -> Result<bool, Unreadable> {
        let key = self.scanner.key()?;
        self.text.extend(["\"", key.raw, "\":"]);
        let (schema, key) = (self.schema, key.decode());
        let aliased = schema.member_at(ROOT, &key).and_then(|node| schema.node(node).name.as_deref());
        let name = aliased.unwrap_or_else(|| tags::unescape_name(&key));
        // These hold a value, or some of an object's members, in their own place.
        let is_wrapper = key == EXTRA || key == OVERFLOW_KEY || key.starts_with("$as_");
        match path.strip_prefix(name).map(|rest| (rest, rest.strip_prefix('.'))) {
            Some(("", _)) => {
                self.has_erased = true;
                return self.scanner.skip().map(|_| false);
            }
            Some((_, Some(below))) => self.value(below)?,
            _ if is_wrapper => self.value(path)?,
            _ => self.copy()?,
        }
        Ok(true)
    }

    fn copy(&mut self) -> Result<(), Unreadable> {
        self.text.push_str(self.scanner.skip()?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_goes_from_every_place_that_can_hold_it() {
        let erase = |json| without_field(&Schema::new("t".into()), json, "a.b").unwrap();
        let record =
            r#"{"a":[{"b":1,"c":1.50},{"c":"b","b":{}},7],"b":2,"a.b":3,"_ab_extra":{"a":{"$as_json":{"b":4}}}}"#;
        let left = r#"{"a":[{"c":1.50},{"c":"b"},7],"b":2,"_ab_extra":{"a":{"$as_json":{}}}}"#;
        assert_eq!(erase(record).as_deref(), Some(left));
        assert_eq!(erase(r#"{"a":{"bc":1},"ab":2}"#), None);
    }
}
