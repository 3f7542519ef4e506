//! Publishes the records themselves, as JSON Lines or as an archive. They move from raw into the table's folder.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use airbyte_protocol::threads::{cores, in_parallel, lock};
use airbyte_protocol::{Failure, output};
use record_format::DOCUMENT;
use serde::Deserialize;
use warehouse_sql::observe;
use warehouse_sql::plan::Batch;
use warehouse_sql::schema::Kind;

use super::config::Format;
use super::manifest::File;
use super::paths::{Naming, Partition};
use super::session::Transaction;
use crate::engine::s3::raw::{EXTENSION, Line, RawFile};
use crate::engine::s3::store::{GzipFile, REQUESTS};
use crate::stream::Target;

/// How much text, and how much of the open files, is held while rows are sorted into partitions.
const TEXT_BYTES: usize = 4 << 20;
const HELD_BYTES: usize = 24 << 20;

pub fn admit_to_archive(target: &Target) -> Result<(), Failure> {
    if target.contract.is_mongodb && target.contract.expected.kind_at(&[DOCUMENT.to_owned()]) == Some(Kind::String) {
        return Ok(());
    }
    Err(Failure::config(
        "An archive needs whole documents, since records do not keep every BSON type. Set `whole_documents` to true in \
         source-mongodb, and refresh the catalog.",
    ))
}

pub fn publish(
    transaction: &mut Transaction,
    target: &Target,
    files: &[RawFile],
    batch: &Batch,
) -> Result<(), Failure> {
    let (shared, table) = (Arc::clone(&transaction.shared), transaction.work.stream.1.clone());
    let paths = transaction.adopt_paths(target)?;
    let is_archive = matches!(shared.config.format(), Format::Archive);
    let field: Option<Vec<_>> =
        target.layout.partition_by.as_ref().map(|(path, _)| path.split('.').map(String::from).collect());
    let key = |partition, extracted_at, load| {
        let extension = if is_archive { "json.gz" } else { EXTENSION };
        paths.key(&Naming { target, table: &table, partition, extracted_at, load, extension })
    };

    // A raw file that is just what the table needs is copied on the server.
    let (whole, mixed): (Vec<_>, Vec<_>) = files.iter().partition(|file| {
        let is_one_partition = paths.partition(file.earliest) == paths.partition(file.latest);
        !is_archive && field.is_none() && is_one_partition && file.is_within(batch.after, batch.through)
    });
    let copies = whole.iter().map(|raw| {
        let key = key(paths.partition(raw.earliest), raw.earliest, raw.after + 1);
        (&raw.key, File::new(key, raw.bytes, raw.rows))
    });
    let copies: Vec<_> = copies.collect();
    transaction.work.journal.note(copies.iter().map(|(_, file)| file.key.clone()))?;
    let copied = in_parallel(copies, REQUESTS, |(from, file)| {
        let gone = || {
            Failure::config(format!(
                "{} is gone. Restore it, or send the stream to a new namespace.",
                shared.tables.url(from)
            ))
        };
        shared.tables.copy(from, &file.key)?.then_some(file).ok_or_else(gone)
    })?;
    transaction.publish(&table, copied);

    let _turn = (!mixed.is_empty()).then(|| lock(&shared.raw.turn));
    let mut sorter = Sorter { transaction, open: HashMap::new(), text_bytes: 0, unnoted: Vec::new() };
    let (mut deletes, mut undated) = (0, 0);
    for file in mixed {
        file.read(&shared.raw.bucket, (batch.after, batch.through), |lines| {
            for line in lines {
                if is_archive && line.is_deleted {
                    deletes += 1;
                    continue;
                }
                let text = if is_archive { document(line)?.into() } else { Cow::Borrowed(line.text.trim_end()) };
                let time = match &field {
                    Some(path) => observe::time_at(if is_archive { &text } else { line.data }, path),
                    None => Some(line.extracted_at),
                };
                undated += u64::from(time.is_none());
                let partition = time.and_then(|time| paths.partition(time));
                sorter.add(partition, &text, || key(partition, line.extracted_at, line.load()))?;
            }
            Ok(())
        })?;
    }
    sorter.flush(0)?;
    if deletes > 0 {
        output::warn(format!("{}: an archive holds only documents, so it leaves out deletes: {deletes}.", target.id));
    }
    if undated > 0 {
        output::warn(format!("{}: records with no date in `partition_by`: {undated}.", target.id));
    }
    transaction.work.discard(files, batch.after, batch.through)
}

fn document(line: &Line<'_>) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct Whole {
        _ab_document: String,
    }
    let whole = serde_json::from_str::<Whole>(line.data).map_err(|_| {
        Failure::config(format!(
            "A record has no {DOCUMENT}. Select that field in the catalog, and send the stream to a new namespace."
        ))
    })?;
    Ok(whole._ab_document)
}

/// Sorts lines into a file for each partition, in bounded memory.
struct Sorter<'t> {
    transaction: &'t mut Transaction,
    open: HashMap<Partition, Open>,
    text_bytes: usize,
    /// The files that the journal has yet to hear of.
    unnoted: Vec<String>,
}

struct Open {
    gzip: GzipFile,
    text: Vec<u8>,
    rows: u64,
}

impl Sorter<'_> {
    fn add(&mut self, partition: Partition, line: &str, key: impl FnOnce() -> String) -> Result<(), Failure> {
        let open = self.open.entry(partition).or_insert_with(|| {
            let key = key();
            self.unnoted.push(key.clone());
            Open { gzip: GzipFile::new(&self.transaction.shared.tables, key), text: Vec::new(), rows: 0 }
        });
        // Growing once more for the line break would copy a large document.
        open.text.reserve(line.len() + 1);
        open.text.extend_from_slice(line.as_bytes());
        open.text.push(b'\n');
        open.rows += 1;
        self.text_bytes += line.len();
        if self.text_bytes >= TEXT_BYTES { self.flush(HELD_BYTES) } else { Ok(()) }
    }

    /// Compresses the text. Closes the files that are full, and the largest others until they hold at most `limit`.
    fn flush(&mut self, limit: usize) -> Result<(), Failure> {
        self.transaction.work.journal.note(self.unnoted.drain(..))?;
        let waiting = self.open.values_mut().filter(|open| !open.text.is_empty());
        in_parallel(waiting, cores(), |open| open.gzip.add_text(&std::mem::take(&mut open.text)))?;
        self.text_bytes = 0;

        let mut by_size: Vec<_> = self.open.drain().collect();
        by_size.sort_by_key(|(_, open)| open.gzip.held_bytes());
        let (mut held, mut closing) = (0, Vec::new());
        for (partition, open) in by_size {
            held += open.gzip.held_bytes();
            if held > limit || open.gzip.size() >= self.transaction.shared.raw.file_bytes {
                closing.push(open);
            } else {
                self.open.insert(partition, open);
            }
        }
        let close = |Open { gzip, rows, .. }| Ok(File::new(gzip.key().to_owned(), gzip.finish()?, rows));
        let table = self.transaction.work.stream.1.clone();
        self.transaction.publish(&table, in_parallel(closing, REQUESTS, close)?);
        Ok(())
    }
}
