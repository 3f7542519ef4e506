//! Turns documents into RECORD lines. This is the hot path: it builds no tree and allocates nothing per record.

mod canonical;
pub mod columns;
mod duplicates;
mod scalars;
mod shape;
mod values;

use std::collections::BTreeSet;

use airbyte_protocol::{StreamId, command, output};
use columns::{Columns, DATA, Packing, RESERVED, Unlisted};
use record_format::number_formats::{self, NUMBER_FORMATS};
use record_format::{CDC_CURSOR, CDC_DELETED_AT, CDC_UPDATED_AT, DOCUMENT, EXTRA, ID, maps};
use serde_json::json;
use values::Json;

use crate::raw::{self, Malformed, Value};
use crate::selection::Masking;
use crate::server::Time;

/// Lines are written once they pass this size: few system calls, from a buffer that stays in the processor's cache.
pub const CHUNK_BYTES: usize = 256 * 1024;
const MOST_DROPPED_NAMES: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Query,
    Change,
    Delete,
}

#[derive(Clone)]
pub struct RecordWriter {
    columns: Columns,
    masking: Option<Masking>,
    /// A line up to the value of `emitted_at`.
    envelope: String,
    /// A line up to the first member of `data`.
    head: String,
    /// The `_ab_cdc_cursor` member for the time last seen, which all records of a query share.
    position: (Option<Time>, String),
    extra: Vec<u8>,
    damaged: Vec<String>,
    /// Whether the Airbyte platform will parse each line and write it again.
    is_relayed: bool,
    /// Some of the fields that the catalog held back.
    pub dropped: BTreeSet<Box<[u8]>>,
}

impl RecordWriter {
    pub fn new(id: &StreamId, columns: Columns, masking: Option<Masking>) -> Self {
        let namespace =
            id.namespace.as_ref().map(|name| format!(r#""namespace":{},"#, json!(name))).unwrap_or_default();
        let envelope = format!(r#"{{"type":"RECORD","record":{{{namespace}"stream":{},"emitted_at":"#, json!(id.name));
        let (head, position, extra, damaged, dropped) = Default::default();
        let is_relayed = command::is_under_platform();
        Self { columns, masking, envelope, head, position, extra, damaged, is_relayed, dropped }
    }

    /// Sets `emitted_at` for the records that follow.
    pub fn start_batch(&mut self) {
        self.head = format!(r#"{}{},"data":{{"#, self.envelope, output::now_millis());
    }

    /// Without this column, a delete would look like a document with no fields.
    pub fn can_write_deletes(&self) -> bool {
        self.columns.has_deleted_at
    }

    pub fn write_delete(&mut self, out: &mut Vec<u8>, key: Value<'_>, time: Time) -> Result<(), Malformed> {
        self.write(out, (&raw::single(ID, key)).into(), time, Origin::Delete)
    }

    /// Appends one line, or nothing if the document is malformed.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        document: Value<'_>,
        time: Time,
        origin: Origin,
    ) -> Result<(), Malformed> {
        let hashed = self.masking.as_ref().map(|masking| masking.apply(document)).transpose()?;
        let document = hashed.as_ref().map_or(document, Value::from);
        self.damaged.clear();
        let deduplicated = match self.is_relayed && self.columns.packing != Packing::Text {
            true => duplicates::remove_duplicate_fields(document, &mut self.damaged)?,
            false => None,
        };
        let start = out.len();
        out.extend_from_slice(self.head.as_bytes());
        let data_start = out.len() - 1;
        self.write_fields(out, deduplicated.as_ref().map_or(document, Value::from), origin)
            .inspect_err(|_| out.truncate(start))?;
        self.write_ending(out, data_start, time, origin);
        Ok(())
    }

    fn write_fields(&mut self, out: &mut Vec<u8>, document: Value<'_>, origin: Origin) -> Result<(), Malformed> {
        let Self { columns, extra, damaged, dropped, .. } = self;
        extra.clear();
        let mut json = Json { out, damaged };
        let id = document.get(ID).filter(|_| columns.has_id);
        if let Some(id) = id {
            json.member(ID.as_bytes(), id, columns.fields.find(ID.as_bytes()), &columns.undeclared)?;
        }
        match (columns.packing, origin) {
            (Packing::Fields, _) => {}
            (_, Origin::Delete) => return Ok(()),
            (Packing::Data, _) => return json.member(DATA.as_bytes(), document, None, &columns.undeclared),
            (Packing::Text, _) => {
                // As a string, so that no relay can reorder or drop a field.
                Json { out: extra, damaged: json.damaged }.canonical(document)?;
                json.key(DOCUMENT.as_bytes());
                json.text(extra);
                json.put(",");
                extra.clear();
                return Ok(());
            }
        }
        for member in document.members() {
            let (name, value) = member?;
            if id.is_some_and(|id| std::ptr::eq(id.bytes, value.bytes)) {
                continue;
            }
            match (columns.fields.find(name), columns.unlisted) {
                (field @ Some(_), _) => json.member(name, value, field, &columns.undeclared)?,
                (None, Unlisted::Dropped) => note_dropped(dropped, name),
                (None, Unlisted::InPlace) if !RESERVED.iter().any(|reserved| reserved.as_bytes() == name) => {
                    json.member(name, value, None, &columns.undeclared)?;
                }
                (None, _) => {
                    Json { out: extra, damaged: json.damaged }.member(name, value, None, &columns.undeclared)?
                }
            }
        }
        Ok(())
    }

    fn write_ending(&mut self, out: &mut Vec<u8>, data_start: usize, time: Time, origin: Origin) {
        let mut json = Json { out, damaged: &mut self.damaged };
        let key = |json: &mut Json<'_>, name| ["\"", name, "\":"].into_iter().for_each(|part| json.put(part));
        if !self.extra.is_empty() {
            key(&mut json, EXTRA);
            json.put("{");
            json.put(&self.extra);
            json.close(b'}');
            json.put(",");
        }
        if self.columns.has_position {
            if self.position.0 != Some(time) {
                self.position = (Some(time), format!("\"{CDC_CURSOR}\":{},", time.position()));
            }
            json.put(&self.position.1);
        }
        let is_updated = origin != Origin::Query && self.columns.has_updated_at;
        for (name, is_set) in [(CDC_UPDATED_AT, is_updated), (CDC_DELETED_AT, origin == Origin::Delete)] {
            if is_set {
                key(&mut json, name);
                json.date(time.millis(), true);
                json.put(",");
            }
        }
        json.close(b'}');
        if self.is_relayed {
            let formats = number_formats::collect_formats(&String::from_utf8_lossy(&json.out[data_start..]));
            if !formats.is_empty() {
                json.put(format!(r#","{NUMBER_FORMATS}":{}"#, json!(formats)));
            }
        }
        if !json.damaged.is_empty() {
            let change = |path| json!({"field": path, "change": "TRUNCATED", "reason": "SOURCE_SERIALIZATION_ERROR"});
            let changes: Vec<_> = json.damaged.iter().map(change).collect();
            json.put(format!(r#","meta":{}"#, json!({"changes": changes})));
        }
        json.put("}}\n");
    }
}

fn note_dropped(dropped: &mut BTreeSet<Box<[u8]>>, name: &[u8]) {
    if dropped.len() < MOST_DROPPED_NAMES && !dropped.contains(name) {
        dropped.insert(name.into());
    }
}

/// A field's name for a log. Some names are data, such as ids and email addresses.
pub fn loggable_name(name: &[u8]) -> String {
    let name = scalars::repaired(name);
    if maps::is_map_key(&name) { "(a name that looks like data)".into() } else { name }
}
