//! Walks raw BSON straight into JSON, as `docs/record-format.md` lays it out.

use record_format::tags;

use super::scalars::{self, ShortDecimal};
use super::shape::{Field, Shape};
use crate::raw::{self, Malformed, Value, kind};

/// Appends JSON to a buffer. Every member and element is followed by a comma, which `close` replaces.
pub struct Json<'a> {
    pub out: &'a mut Vec<u8>,
    /// The paths of text that was not UTF-8.
    pub damaged: &'a mut Vec<String>,
}

impl Json<'_> {
    #[inline(always)]
    pub fn put(&mut self, text: impl AsRef<[u8]>) {
        self.out.extend_from_slice(text.as_ref());
    }

    #[inline(always)]
    pub fn close(&mut self, bracket: u8) {
        match self.out.last_mut() {
            Some(last @ b',') => *last = bracket,
            _ => self.out.push(bracket),
        }
    }

    /// Writes `"name":value,`. A name that the catalog does not declare has the shape `otherwise`.
    #[inline(always)]
    pub fn member(
        &mut self,
        name: &[u8],
        value: Value<'_>,
        field: Option<&Field>,
        otherwise: &Shape,
    ) -> Result<(), Malformed> {
        let sound = self.damaged.len();
        match field {
            Some(field) => self.put(&field.key),
            None => self.key(name),
        }
        self.value(value, field.map_or(otherwise, |field| &field.shape))?;
        self.out.push(b',');
        if self.damaged.len() > sound {
            self.place_damage(sound, name);
        }
        Ok(())
    }

    #[cold]
    pub(super) fn place_damage(&mut self, from: usize, name: &[u8]) {
        let name = scalars::repaired(name);
        for path in &mut self.damaged[from..] {
            *path = if path.is_empty() { name.clone() } else { format!("{name}.{path}") };
        }
    }

    #[cold]
    pub(super) fn note_damage(&mut self) {
        const MOST_PER_RECORD: usize = 100;
        if self.damaged.len() < MOST_PER_RECORD {
            self.damaged.push(String::new());
        }
    }

    pub(super) fn key(&mut self, name: &[u8]) {
        match std::str::from_utf8(name) {
            Ok(name) => json_escape_simd::escape_into(tags::escape_name(name), self.out),
            Err(_) => self.text(name),
        }
        self.out.push(b':');
    }

    /// A JSON string, for text that has no wrapper for bytes that are not UTF-8.
    pub(super) fn text(&mut self, bytes: &[u8]) {
        if std::str::from_utf8(bytes).is_err() {
            self.note_damage();
        }
        json_escape_simd::escape_into(scalars::repaired(bytes), self.out);
    }

    /// Writes `{"tag":…}`.
    pub(super) fn wrapped<T>(&mut self, tag: &str, write: impl FnOnce(&mut Self) -> T) -> T {
        self.put("{\"");
        self.put(tag);
        self.put("\":");
        let result = write(self);
        self.out.push(b'}');
        result
    }

    #[inline(always)]
    fn quoted(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(b'"');
        write(self.out);
        self.out.push(b'"');
    }

    /// A string that needs no escapes, inside a wrapper unless it is plain.
    #[inline(always)]
    pub(super) fn tagged(&mut self, is_plain: bool, tag: &str, write: impl FnOnce(&mut Vec<u8>)) {
        if is_plain { self.quoted(write) } else { self.wrapped(tag, |json| json.quoted(write)) }
    }

    pub fn value(&mut self, value: Value<'_>, shape: &Shape) -> Result<(), Malformed> {
        match value.kind {
            kind::STRING => self.string(value.text(), shape),
            kind::INT32 => scalars::integer(self.out, i32::from_le_bytes(value.fixed())),
            kind::INT64 => scalars::integer(self.out, i64::from_le_bytes(value.fixed())),
            kind::DOUBLE => self.double(f64::from_le_bytes(value.fixed()), shape),
            kind::DATE => self.date(i64::from_le_bytes(value.fixed()), matches!(shape, Shape::Date | Shape::Plain)),
            kind::OBJECT_ID => self.object_id(value.fixed(), matches!(shape, Shape::ObjectId | Shape::Plain)),
            kind::BOOL => self.put(if value.bytes == [0] { "false" } else { "true" }),
            kind::NULL => self.put("null"),
            kind::DECIMAL => self.decimal(value.fixed(), matches!(shape, Shape::Decimal | Shape::Plain)),
            kind::BINARY => self.binary(value, shape),
            kind::DOCUMENT => self.document(value, shape)?,
            kind::ARRAY => self.array(value, shape)?,
            _ => self.rare(value)?,
        }
        Ok(())
    }

    fn document(&mut self, document: Value<'_>, shape: &Shape) -> Result<(), Malformed> {
        let fields = if let Shape::Object(fields) = shape { Some(fields) } else { None };
        self.out.push(b'{');
        for member in document.members() {
            let (name, value) = member?;
            self.member(name, value, fields.and_then(|fields| fields.find(name)), shape.undeclared())?;
        }
        self.close(b'}');
        Ok(())
    }

    fn array(&mut self, array: Value<'_>, shape: &Shape) -> Result<(), Malformed> {
        let element_shape = if let Shape::Array(element) = shape { element } else { shape.undeclared() };
        self.out.push(b'[');
        for member in array.members() {
            let (index, element) = member?;
            let sound = self.damaged.len();
            self.value(element, element_shape)?;
            self.out.push(b',');
            if self.damaged.len() > sound {
                self.place_damage(sound, index);
            }
        }
        self.close(b']');
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self, bytes: &[u8], shape: &Shape) {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) if shape.claims_strings() => {
                self.wrapped(tags::STRING, |json| json_escape_simd::escape_into(text, json.out));
            }
            Ok(text) => json_escape_simd::escape_into(text, self.out),
            Err(_) => {
                self.note_damage();
                self.tagged(false, tags::INVALID_UTF8, |out| scalars::base64(out, bytes));
            }
        }
    }

    fn double(&mut self, number: f64, shape: &Shape) {
        if number.is_finite() && !matches!(shape, Shape::Decimal) {
            return scalars::double(self.out, number);
        }
        self.tagged(matches!(shape, Shape::Double | Shape::Plain), tags::DOUBLE, |out| scalars::double(out, number));
    }

    fn decimal(&mut self, bytes: [u8; 16], is_plain: bool) {
        if is_plain && ShortDecimal::new(bytes).is_some() {
            return scalars::decimal(self.out, bytes);
        }
        self.tagged(is_plain, tags::DECIMAL, |out| scalars::decimal(out, bytes));
    }

    pub fn date(&mut self, millis: i64, is_plain: bool) {
        match scalars::calendar_date(millis) {
            Some(date) => self.tagged(is_plain, tags::DATE, |out| scalars::date(out, date)),
            None => {
                self.wrapped(tags::DATE, |json| json.tagged(false, tags::LONG, |out| scalars::integer(out, millis)))
            }
        }
    }

    fn object_id(&mut self, bytes: [u8; 12], is_plain: bool) {
        self.tagged(is_plain, tags::OBJECT_ID, |out| scalars::hex(out, bytes));
    }

    fn binary(&mut self, value: Value<'_>, shape: &Shape) {
        if let Some(uuid) = value.uuid() {
            return self
                .tagged(matches!(shape, Shape::Uuid | Shape::Plain), tags::UUID, |out| scalars::uuid(out, uuid));
        }
        let (subtype, content) = value.binary();
        if matches!(shape, Shape::Plain) || matches!(shape, Shape::Binary(declared) if *declared == subtype) {
            return self.quoted(|out| scalars::base64(out, content));
        }
        self.wrapped_binary(value);
    }

    pub(super) fn wrapped_binary(&mut self, value: Value<'_>) {
        let (subtype, content) = value.binary();
        self.wrapped(tags::BINARY, |json| {
            json.put(r#"{"base64":"#);
            json.quoted(|out| scalars::base64(out, content));
            json.put(r#","subType":"#);
            json.quoted(|out| scalars::hex(out, [subtype]));
            json.put("}");
        });
    }

    pub(super) fn code_with_scope(
        &mut self,
        value: Value<'_>,
        write_scope: impl FnOnce(&mut Self, Value<'_>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let code = Value::read(kind::STRING, &value.bytes[4..])?;
        self.put(r#"{"$code":"#);
        self.text(code.text());
        self.put(r#","$scope":"#);
        write_scope(self, Value::read(kind::DOCUMENT, &value.bytes[4 + code.bytes.len()..])?)?;
        self.put("}");
        Ok(())
    }

    /// The types that are never plain, in canonical Extended JSON.
    #[cold]
    fn rare(&mut self, value: Value<'_>) -> Result<(), Malformed> {
        match value.kind {
            kind::UNDEFINED => self.put(r#"{"$undefined":true}"#),
            kind::MIN_KEY => self.put(r#"{"$minKey":1}"#),
            kind::MAX_KEY => self.put(r#"{"$maxKey":1}"#),
            kind::CODE => self.wrapped("$code", |json| json.text(value.text())),
            kind::SYMBOL => self.wrapped("$symbol", |json| json.text(value.text())),
            kind::TIMESTAMP => {
                let bits = u64::from_le_bytes(value.fixed());
                self.put(format!(r#"{{"$timestamp":{{"t":{},"i":{}}}}}"#, bits >> 32, bits as u32));
            }
            kind::REGEX => {
                let (pattern, rest) = raw::split_cstring(value.bytes).ok_or(Malformed)?;
                let mut options = raw::split_cstring(rest).ok_or(Malformed)?.0.to_vec();
                options.sort_unstable();
                self.put(r#"{"$regularExpression":{"pattern":"#);
                self.text(pattern);
                self.put(r#","options":"#);
                self.text(&options);
                self.put("}}");
            }
            kind::DB_POINTER => {
                let collection = Value::read(kind::STRING, value.bytes)?;
                self.put(r#"{"$dbPointer":{"$ref":"#);
                self.text(collection.text());
                self.put(r#","$id":"#);
                self.object_id(Value::read(kind::OBJECT_ID, &value.bytes[collection.bytes.len()..])?.fixed(), false);
                self.put("}}");
            }
            kind::CODE_WITH_SCOPE => self.code_with_scope(value, |json, scope| json.document(scope, &Shape::Any))?,
            _ => return Err(Malformed),
        }
        Ok(())
    }
}
