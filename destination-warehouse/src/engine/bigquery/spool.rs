//! Raw rows gather in a compressed temporary file, so that loads are large and few while memory stays small.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use airbyte_protocol::Failure;
use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;
use warehouse_sql::names::*;
use warehouse_sql::plan::TableDef;

use super::fault::Fault;
use super::jobs::Source;
use super::{Shared, gcs};
use crate::engine::gzip::{Block, Frame};
use crate::engine::{Cost, RawLoad, RawRow, Spool};

/// Of records' text. A table's 1,500 loads in a day then hold 1.5 TiB, and no file nears the 4 GB limit on gzip.
const FULL_BYTES: usize = 1 << 30;
/// The start of the year 1, before which BigQuery has no times.
const EARLIEST_MICROS: i64 = -62_135_596_800_000_000;

pub struct RawFile {
    shared: Arc<Shared>,
    stream: String,
    started: Instant,
    bytes: usize,
    /// Made with the first row: a spool that only delays states needs none.
    contents: Option<(File, Frame)>,
}

impl RawFile {
    pub fn new(shared: Arc<Shared>, stream: &str) -> Self {
        Self { shared, stream: stream.to_owned(), started: Instant::now(), bytes: 0, contents: None }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    fn store(&mut self, blocks: &[Block]) -> io::Result<()> {
        let (file, frame) = match &mut self.contents {
            Some(contents) => contents,
            None if blocks.is_empty() => return Ok(()),
            none => none.insert((tempfile::tempfile()?, Frame::default())),
        };
        blocks.iter().flat_map(|block| frame.add(block)).try_for_each(|bytes| file.write_all(bytes))
    }
}

/// The columns of the raw table. What changes least comes first, so that it compresses to one reference.
fn write_lines(text: &mut Vec<u8>, load: &RawLoad<'_>, first_line: usize, rows: &[RawRow<'_>]) {
    let mut lines = first_line..;
    for alike in rows.chunk_by(|a, b| a.extracted_at_micros == b.extracted_at_micros) {
        let at = Timestamp::from_microsecond(alike[0].extracted_at_micros.max(EARLIEST_MICROS));
        let shared = json!({
            EXTRACTED_AT: format!("{:.6}", at.unwrap_or(Timestamp::MAX)),
            // As text, because a JSON number past 2^53 would be rounded.
            GENERATION_ID: load.generation.to_string(),
            LOAD: load.number, PART: load.part, WRITER: load.writer, OFFSET: load.offset,
        });
        let mut shared = shared.to_string();
        // Without its closing brace.
        shared.pop();
        for (row, line) in alike.iter().zip(&mut lines) {
            let (mut id, mut number) = (Uuid::encode_buffer(), itoa::Buffer::new());
            let name = |text: &mut Vec<u8>, name: &str| [",\"", name, "\":"].map(|it| text.extend(it.as_bytes()));
            text.extend(shared.as_bytes());
            for (column, json) in
                [(DELETED, if row.is_deleted { "true" } else { "false" }), (LINE, number.format(line))]
            {
                name(text, column);
                text.extend(json.as_bytes());
            }
            let strings = [
                (META, Some(&*row.meta)),
                (POSITION, Some(&row.position)),
                (RAW_ID, Some(row.id.hyphenated().encode_lower(&mut id))),
                (KEY, row.key.as_deref()),
                (DATA, Some(row.data)),
                (CLEANED, row.cleaned.as_deref()),
            ];
            for (column, string) in strings.into_iter().filter_map(|(column, string)| Some((column, string?))) {
                name(text, column);
                json_escape_simd::escape_into(string, text);
            }
            text.extend(b"}\n");
        }
    }
}

impl Spool for RawFile {
    fn push(&mut self, load: &RawLoad<'_>) -> Result<(), Failure> {
        let blocks = Block::of_rows(&load.rows, |text, first_line, rows| write_lines(text, load, first_line, rows));
        let size = |row: &RawRow<'_>| row.data.len() + row.cleaned.as_ref().map_or(0, String::len) + 300;
        self.bytes += load.rows.iter().map(size).sum::<usize>();
        Ok(self.store(&blocks).map_err(Fault::from)?)
    }

    fn due(&self) -> Instant {
        if self.is_full() { self.started } else { self.started + self.shared.load_interval }
    }

    fn send(self: Box<Self>, table: &TableDef) -> Result<(), Failure> {
        let Self { shared, stream, contents, .. } = *self;
        let Some((mut file, frame)) = contents else { return Ok(()) };
        file.write_all(&frame.finish()).map_err(Fault::from)?;
        let api = &shared.api;
        let load = |source| -> Result<(), Failure> {
            shared.runtime.block_on(api.run_once(&api.load(&stream, table, source, false), &mut Cost::default()))?;
            Ok(())
        };
        match &shared.bucket {
            Some(bucket) => gcs::stage(bucket, &file, |uri| load(Source::Gcs(uri))),
            None => load(Source::Upload(&file)),
        }
    }
}
