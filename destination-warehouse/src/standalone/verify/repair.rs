//! Mends the faulty keys by landing a new record or a delete for each, so that raw stays the source of the tables.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use airbyte_protocol::failure::Failures;
use airbyte_protocol::{ConfiguredCatalog, Failure, output};
use record_format::marks::{MARKS, Marks};
use record_format::{CDC_CURSOR, CDC_DELETED_AT, ID, tags};
use serde::Deserialize;
use serde_json::{Value, json};
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::key_to_json;

use super::subject::Subject;
use super::{Faults, Verifier};
use crate::standalone::console::Console;
use crate::standalone::pipeline::Pipeline;
use crate::standalone::source::Item;
use crate::standalone::sync;
use crate::write;

pub struct Mending {
    catalog: ConfiguredCatalog,
    /// The messages to write. Without them, the stream is copied afresh.
    messages: Option<File>,
}

/// Reads the collection again, since the comparison kept no documents.
pub(super) fn prepare(verifier: &Verifier<'_>, subject: &Subject<'_>, faults: &Faults) -> Result<Mending, Failure> {
    let (catalog, key) = (ConfiguredCatalog { streams: vec![subject.configured.clone()] }, &subject.synced.schema.key);
    if subject.target.is_overwrite || !key.is_id {
        return Ok(Mending { catalog, messages: None });
    }
    let mut file = BufWriter::new(tempfile::tempfile().map_err(Failure::no_disk)?);
    let (id, now) = (&subject.target.id, output::now_millis());
    let head = format!(r#""namespace":{},"stream":{},"emitted_at":{now}"#, json!(id.namespace), json!(id.name));
    let mut put = |data: &str, meta: &str| {
        writeln!(file, r#"{{"type":"RECORD","record":{{{head},"meta":{meta},"data":{data}}}}}"#)
            .map_err(Failure::no_disk)
    };

    let table_names = TableNames::default();
    let (mut reader, mut unfound, mut position) =
        (subject.reader(verifier.warehouse, &table_names), faults.clone(), None);
    verifier.pipeline.source().read_whole([subject.configured])?.for_each(|item| {
        match item {
            Item::Record(record) if unfound.remove(reader.key(&record)?.0.as_ref()).is_some() => {
                put(record.data, record.meta.map_or("null", |meta| meta.get()))?;
            }
            Item::Record(_) => {}
            Item::State(state) => {
                let state = state
                    .stream
                    .and_then(|it| it.stream_state)
                    .and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
                let marks = state.and_then(|state| Marks::deserialize(&state[MARKS]).ok());
                position = marks.and_then(|marks| marks.snapshot?.position).or(position);
            }
        }
        Ok(true)
    })?;

    let position = position
        .ok_or_else(|| Failure::system("The source gave no position. Install the same version of both programs."))?;
    let deleted_at = json!({tags::DATE: format!("{:.3}", jiff::Timestamp::now())});
    for text in unfound.keys() {
        let id = key_to_json(text, key.pinned);
        put(&format!(r#"{{"{ID}":{id},"{CDC_CURSOR}":{position},"{CDC_DELETED_AT}":{deleted_at}}}"#), "null")?;
    }
    let mut file = file.into_inner().map_err(|error| Failure::no_disk(error.into_error()))?;
    file.rewind().map_err(Failure::no_disk)?;
    Ok(Mending { catalog, messages: Some(file) })
}

impl Mending {
    pub fn apply(self, pipeline: &mut Pipeline, console: &Console) -> Result<(), Failures> {
        let Some(messages) = self.messages else {
            let names: Vec<_> = self.catalog.streams.iter().map(|stream| stream.id().to_string()).collect();
            return sync::pass(pipeline, &self.catalog, &names, console);
        };
        // A repair has not caught up with anything.
        pipeline.destination.sync_started_at = None;
        write::run(&pipeline.destination, &self.catalog, &write::Unwatched, |_, _| Ok(messages))
    }
}
