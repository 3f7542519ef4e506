//! A transaction in the lake: files are written, and then the manifest that makes them count.

use std::collections::HashSet;
use std::sync::Arc;

use airbyte_protocol::Failure;
use airbyte_protocol::threads::{in_parallel, lock};
use jiff::Timestamp;
use warehouse_sql::dialect::{Dialect, TableName};
use warehouse_sql::plan::ledger::Entry;
use warehouse_sql::plan::{Batch, Mode, Planner, TableDef};

use super::config::Format;
use super::manifest::{self, File, Manifest};
use super::paths::Paths;
use super::{Shared, lines, parquet};
use crate::engine::s3::raw::{RawFile, Work, planned_stream, stream_key};
use crate::engine::s3::store::REQUESTS;
use crate::engine::{Erasure, OriginalRecordHandler, RawLoad, RecordHandler, Row, Session, fenced};
use crate::stream::Target;

pub struct Client {
    shared: Arc<Shared>,
    open: Option<Transaction>,
}

pub struct Transaction {
    pub shared: Arc<Shared>,
    pub work: Work,
    entry: Entry,
    /// The part whose loads are being merged.
    part: String,
    manifest: Manifest,
    etag: Option<String>,
    /// The tables' files that this transaction takes away.
    cleared: Vec<File>,
}

impl Client {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, open: None }
    }

    fn transaction(&mut self) -> Result<&mut Transaction, Failure> {
        self.open.as_mut().ok_or_else(unsupported)
    }

    fn counted_files(&self, planner: &Planner<'_>, after: i64, through: i64) -> Vec<RawFile> {
        let manifests = lock(&self.shared.manifests);
        manifests
            .get(&planned_stream(planner))
            .map(|(it, _)| it.raw_files(planner.part, after, through))
            .unwrap_or_default()
    }
}

impl Transaction {
    /// The paths to publish under, which the stream keeps from now on.
    pub fn adopt_paths(&mut self, target: &Target) -> Result<Paths, Failure> {
        self.shared.paths(target).inspect(|paths| self.manifest.path_format.clone_from(&paths.format))
    }

    pub fn publish(&mut self, table: &str, files: Vec<File>) {
        let files = files.into_iter().map(|file| File { part: self.part.clone(), ..file });
        self.manifest.tables.entry(table.to_owned()).or_default().files.extend(files);
    }

    /// Where a table's files are the only copy of its records, an overwrite without proof moves them aside.
    fn set_aside(&mut self) -> Result<(), Failure> {
        let (raw_dataset, table) = &self.work.stream;
        let aside = |file: &File| format!("{raw_dataset}/_replaced/{table}/{}", file.key);
        self.work.journal.note(self.cleared.iter().map(aside))?;
        let copy = |file: &File| {
            let is_there = self.shared.raw.bucket.copy(&file.key, &aside(file))?;
            Ok(is_there.then(|| File { key: aside(file), ..file.clone() }))
        };
        self.manifest.replaced.extend(in_parallel(&self.cleared, REQUESTS, copy)?.into_iter().flatten());
        Ok(())
    }

    fn commit(mut self) -> Result<(), Failure> {
        if !self.shared.config.format().is_typed() {
            self.set_aside()?;
        }
        let Self { shared, work, entry, mut manifest, mut etag, .. } = self;
        let (stream, bucket) = (work.stream.clone(), &shared.raw.bucket);
        let (key, removed) = (manifest::key(&stream.0, &stream.1), HashSet::<_>::from_iter(&work.removed));
        let etag = loop {
            manifest.raw.retain(|file| !removed.contains(&file.key));
            manifest.raw.extend(work.added.iter().cloned());
            manifest.raw.sort_by_key(|file| file.after);
            if let Some(etag) = shared.write(&key, &manifest, etag.as_deref())? {
                break etag;
            }
            let object = bucket.get(&key)?.filter(|object| Some(&object.etag) != etag.as_ref()).ok_or_else(fenced)?;
            let mut theirs = Manifest::parse(&object.body, &bucket.url(&key))?;
            let part = theirs.part(&entry.part);
            if part.writer == entry.writer && part.revision == entry.progress.revision + 1 {
                // The reply was lost, and another part has written since.
                manifest = theirs;
                break object.etag;
            }
            if !theirs.admits(&entry) {
                // Only the stored manifest can tell what counts: the other run may have taken over just after this write.
                let counted = theirs.keys();
                work.journal.settle(|key| counted.contains(key))?;
                return Err(fenced());
            }
            // Another part has only landed records. Whoever changes the tables has the stream's lock.
            theirs.record(&entry);
            if entry.schema.is_some() {
                (theirs.tables, theirs.replaced) = (manifest.tables, manifest.replaced);
                theirs.path_format = manifest.path_format;
            }
            (manifest, etag) = (theirs, Some(object.etag));
        };
        let counted = manifest.keys();
        work.settle(|key| counted.contains(key))?;
        lock(&shared.manifests).insert(stream, (manifest, etag));
        Ok(())
    }

    fn clear(&mut self, is_cleared: impl Fn(&File) -> bool) -> Result<(), Failure> {
        for table in self.manifest.tables.values_mut() {
            self.cleared.extend(table.files.extract_if(.., |file| is_cleared(file)));
        }
        let Manifest { tables, table_name, .. } = &mut self.manifest;
        tables.retain(|name, table| name == table_name || !table.columns.is_empty() || !table.files.is_empty());
        self.work.journal.note(self.cleared.iter().map(|file| file.key.clone()))
    }
}

impl Session for Client {
    fn query(&mut self, _: &str) -> Result<Vec<Row>, Failure> {
        Err(unsupported())
    }

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure> {
        if statements.is_empty() { Ok(()) } else { Err(unsupported()) }
    }

    fn append(&mut self, _: &TableDef, _: &RawLoad<'_>) -> Result<(), Failure> {
        Err(unsupported())
    }

    fn begin_entry(&mut self, _: &dyn Dialect, entry: &Entry) -> Result<(), Failure> {
        let (shared, stream) = (Arc::clone(&self.shared), stream_key(entry));
        let (manifest, etag) = lock(&shared.manifests).remove(&stream).unzip();
        let mut manifest = manifest.unwrap_or_else(|| Manifest::new(shared.config.format().name()));
        if !manifest.admits(entry) {
            return Err(fenced());
        }
        manifest.record(entry);
        let (work, part) = (Work::begin(&shared.raw, stream, &entry.part), entry.part.clone());
        self.open = Some(Transaction { shared, work, entry: entry.clone(), part, manifest, etag, cleared: Vec::new() });
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Failure> {
        self.open.take().ok_or_else(unsupported)?.commit()
    }

    /// Files may expire by a rule of the bucket's, which is no reason to write them again.
    fn has_rows(&mut self, _: &dyn Dialect, _: &TableName) -> Result<bool, Failure> {
        Ok(true)
    }

    /// The columns reach the manifest with the next commit.
    fn define(&mut self, planner: &Planner<'_>, tables: &[TableDef], _: &[String]) -> Result<(), Failure> {
        if let Some((manifest, _)) = lock(&self.shared.manifests).get_mut(&planned_stream(planner)) {
            for table in tables.iter().filter(|table| table.name.dataset == planner.dataset) {
                let columns = table.columns.iter().map(|it| (it.name.clone(), planner.dialect.type_name(it.sql_type)));
                manifest.tables.entry(table.name.name.clone()).or_default().columns = columns.collect();
            }
        }
        Ok(())
    }

    fn merge(&mut self, planner: &Planner<'_>, target: &Target, batch: &Batch, _: i64) -> Result<(), Failure> {
        let transaction = self.transaction()?;
        planner.part.clone_into(&mut transaction.part);
        let files = transaction.manifest.raw_files(planner.part, batch.after, batch.through);
        match transaction.shared.config.format() {
            Format::Parquet { compression_codec } => {
                parquet::publish(transaction, planner, target, &files, batch, compression_codec)
            }
            Format::Jsonl | Format::Archive => lines::publish(transaction, target, &files, batch),
        }
    }

    fn clear(&mut self, _: &Planner<'_>) -> Result<(), Failure> {
        self.transaction()?.clear(|_| true)
    }

    fn clear_part(&mut self, planner: &Planner<'_>) -> Result<(), Failure> {
        self.transaction()?.clear(|file| file.part == planner.part)
    }

    fn discard(&mut self, planner: &Planner<'_>, after: i64, through: i64) -> Result<(), Failure> {
        let transaction = self.transaction()?;
        if after == 0 {
            transaction.cleared.clear();
            transaction.work.journal.note(transaction.manifest.replaced.drain(..).map(|file| file.key))?;
        }
        let files = transaction.manifest.raw_files(planner.part, after, through);
        transaction.work.discard(&files, after, through)
    }

    fn discard_repeats(&mut self, planner: &Planner<'_>, after: i64, through: i64, mode: Mode) -> Result<(), Failure> {
        let transaction = self.transaction()?;
        let files = transaction.manifest.raw_files(planner.part, after, through);
        transaction.work.discard_repeats(planner, &files, (after, through), mode)
    }

    fn erase(&mut self, planner: &Planner<'_>, erasure: &Erasure, _: &str) -> Result<(), Failure> {
        let transaction = self.transaction()?;
        let files = transaction.manifest.raw_files(planner.part, 0, i64::MAX);
        transaction.work.erase(planner, &files, erasure)
    }

    fn count_raw(&mut self, planner: &Planner<'_>, after: i64, through: i64) -> Result<u64, Failure> {
        self.shared.raw.count(planner, &self.counted_files(planner, after, through), after, through)
    }

    fn last_load_before(&mut self, planner: &Planner<'_>, time: Timestamp) -> Result<i64, Failure> {
        let files = self.counted_files(planner, 0, i64::MAX);
        Ok(files.iter().take_while(|file| file.latest <= time.as_millisecond()).last().map_or(0, |file| file.through))
    }

    fn scan_raw(
        &mut self,
        planner: &Planner<'_>,
        after: i64,
        through: i64,
        each: &mut RecordHandler<'_>,
    ) -> Result<(), Failure> {
        let files = self.counted_files(planner, after, through);
        files.iter().try_for_each(|file| file.scan(&self.shared.raw.bucket, (after, through), each).map(drop))
    }

    fn scan_original_records(
        &mut self,
        planner: &Planner<'_>,
        loads: (i64, i64),
        each: &mut OriginalRecordHandler<'_>,
    ) -> Result<(), Failure> {
        let files = self.counted_files(planner, loads.0, loads.1);
        files.iter().try_for_each(|file| file.scan_original_records(&self.shared.raw.bucket, loads, each))
    }
}

fn unsupported() -> Failure {
    Failure::system("The lake was asked for something that only a warehouse does. Please report it.")
}
