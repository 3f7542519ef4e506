//! The file that a stream's loads gather in. It goes to the bucket in parts, with no local disk.

use std::sync::Arc;
use std::time::Instant;

use airbyte_protocol::Failure;
use airbyte_protocol::threads::lock;
use warehouse_sql::dialect::TableName;
use warehouse_sql::plan::{Planner, TableDef};

use super::{EXTENSION, RawFile, RawStore, StreamKey, file_name, format_time, lines, planned_stream};
use crate::engine::gzip::Block;
use crate::engine::s3::store::{GzipFile, Journal};
use crate::engine::{RawLoad, Spool};

/// Once the open files hold this much together, those with more than their share are closed early. It is room
/// for a part of each of the four streams that the source copies at a time.
const SHARED_BYTES: usize = 25 << 20;

#[derive(Default)]
pub struct Usage {
    files: usize,
    bytes: usize,
}

pub struct OpenFile {
    store: Arc<RawStore>,
    stream: StreamKey,
    table: TableName,
    opened_at: Instant,
    /// `None` while only states have come.
    contents: Option<(GzipFile, RawFile, Journal)>,
    held_bytes: usize,
}

impl OpenFile {
    pub fn new(store: Arc<RawStore>, planner: &Planner<'_>) -> Self {
        lock(&store.spools).files += 1;
        let (stream, table) = (planned_stream(planner), planner.raw_table().name);
        Self { store, stream, table, opened_at: Instant::now(), contents: None, held_bytes: 0 }
    }

    fn start(&self, part: &str, load: i64, extracted_at: i64) -> Result<(GzipFile, RawFile, Journal), Failure> {
        let (TableName { dataset, name }, bucket) = (&self.table, &self.store.bucket);
        let (day, file) = (format_time(extracted_at, "%Y-%m-%d"), file_name(extracted_at, load, EXTENSION));
        let key = format!("{dataset}/{name}/partition_date={day}/{file}");
        let mut journal = self.store.journal(&self.stream, part);
        journal.note([key.clone()])?;
        let (earliest, latest) = (extracted_at, extracted_at);
        let file = RawFile {
            key: key.clone(),
            part: part.to_owned(),
            bytes: 0,
            rows: 0,
            after: load - 1,
            through: load,
            earliest,
            latest,
        };
        Ok((GzipFile::new(bucket, key), file, journal))
    }
}

impl Spool for OpenFile {
    fn push(&mut self, load: &RawLoad<'_>) -> Result<(), Failure> {
        let Some(first) = load.rows.first() else { return Ok(()) };
        let first_id = lines::first_id(load.number);
        let blocks = Block::of_rows(&load.rows, |text, first_line, rows| {
            lines::write(text, load, rows, first_id + first_line as u128);
        });
        let contents = self
            .contents
            .take()
            .map_or_else(|| self.start(load.part, load.number, first.extracted_at_micros / 1000), Ok);
        let (gzip, file, _) = self.contents.insert(contents?);
        gzip.add(&blocks)?;
        file.through = load.number;
        file.rows += load.rows.len() as u64;
        for time in load.rows.iter().map(|row| row.extracted_at_micros / 1000) {
            (file.earliest, file.latest) = (file.earliest.min(time), file.latest.max(time));
        }
        let mut usage = lock(&self.store.spools);
        usage.bytes = usage.bytes + gzip.held_bytes() - std::mem::replace(&mut self.held_bytes, gzip.held_bytes());
        Ok(())
    }

    fn due(&self) -> Instant {
        let usage = lock(&self.store.spools);
        let is_greedy = usage.bytes > SHARED_BYTES && self.held_bytes >= SHARED_BYTES / usage.files;
        match &self.contents {
            Some((gzip, ..)) if gzip.size() < self.store.file_bytes && !is_greedy => {
                self.opened_at + self.store.file_age
            }
            _ => self.opened_at,
        }
    }

    fn send(mut self: Box<Self>, _: &TableDef) -> Result<(), Failure> {
        if let Some((gzip, file, journal)) = self.contents.take() {
            let file = RawFile { bytes: gzip.finish()?, ..file };
            lock(&self.store.sent).insert(self.stream.clone(), (file, journal));
        }
        Ok(())
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut usage = lock(&self.store.spools);
        usage.files -= 1;
        usage.bytes -= self.held_bytes;
    }
}
