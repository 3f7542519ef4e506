//! A stream's books, as one JSON object. Writing it is the commit: a file counts only while the manifest names it.

use std::collections::{BTreeMap, HashSet};

use airbyte_protocol::Failure;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use warehouse_sql::plan::ledger::{Book, Cell, Cells, Entry, Note};

use crate::engine::s3::raw::RawFile;
use crate::engine::s3::store::refuse_newer;
use crate::engine::{StoredPart, StoredStream};
use crate::stream;

const FORMAT: u32 = 1;
/// How many of the newest rows of `loads` are kept, besides those at which the declared types changed.
const RECENT_LOADS: usize = 50;

type Row = Map<String, Value>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub file_format: String,
    /// Empty before the first publish.
    pub path_format: String,
    pub namespace: String,
    pub stream: String,
    pub table_name: String,
    #[serde(flatten)]
    whole: Part,
    /// The shards and windows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<String, Part>,
    pub schema_revision: i64,
    /// What readers want: the files of the stream's own table and of each child table.
    pub tables: BTreeMap<String, Table>,
    /// The `_ab_position` of the last published snapshot. A document with no record from then on is gone.
    floor: String,
    pub raw: Vec<RawFile>,
    /// The records that an overwrite replaced without proof that its source finished.
    pub replaced: Vec<File>,
    pub learned: String,
    /// The rows of the other books, by their names in a warehouse.
    books: BTreeMap<String, Vec<Row>>,
}

/// A part's row of the metatable, its revision, and the run that wrote it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub writer: String,
    pub revision: i64,
    metatable: Row,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Table {
    /// Each name and type. Only Parquet has them.
    pub columns: Vec<(String, String)>,
    pub files: Vec<File>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub key: String,
    pub bytes: u64,
    pub rows: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub part: String,
}

impl File {
    pub fn new(key: String, bytes: u64, rows: u64) -> Self {
        Self { key, bytes, rows, part: String::new() }
    }
}

pub fn folder(raw_dataset: &str) -> String {
    format!("{raw_dataset}/_manifests/")
}

pub fn key(raw_dataset: &str, table: &str) -> String {
    format!("{}{table}.json", folder(raw_dataset))
}

impl Manifest {
    pub fn new(file_format: &str) -> Self {
        Self { format: FORMAT, file_format: file_format.to_owned(), ..Self::default() }
    }

    pub fn parse(json: &[u8], url: &str) -> Result<Self, Failure> {
        refuse_newer(json, FORMAT)?;
        serde_json::from_slice(json).map_err(|_| {
            Failure::config(format!("{url} is not a manifest. Restore it, or move it out of that folder."))
        })
    }

    pub fn keys(&self) -> HashSet<&str> {
        let files = self.tables.values().flat_map(|table| &table.files).chain(&self.replaced);
        files.map(|file| file.key.as_str()).chain(self.raw.iter().map(|file| file.key.as_str())).collect()
    }

    pub fn raw_files(&self, part: &str, after: i64, through: i64) -> Vec<RawFile> {
        self.raw.iter().filter(|file| file.part == part && file.overlaps(after, through)).cloned().collect()
    }

    /// The names that the stream has claimed, whether or not they have files yet.
    pub fn table_names(&self) -> impl Iterator<Item = String> {
        let rows = self.books.get(Book::Tables.name()).into_iter().flatten();
        rows.filter_map(|row| row.get("table_name")?.as_str()).map(String::from)
    }

    /// A part that has never been written has the revision 0.
    pub fn part(&mut self, name: &str) -> &mut Part {
        if name.is_empty() { &mut self.whole } else { self.parts.entry(name.to_owned()).or_default() }
    }

    pub fn stored(&self) -> StoredStream {
        let parts = [(&String::new(), &self.whole)]
            .into_iter()
            .chain(&self.parts)
            .filter_map(|(name, part)| {
                let progress = part.metatable.get("progress")?.as_str()?.to_owned();
                let watermark = part.metatable.get("watermark").and_then(Value::as_i64).unwrap_or(0);
                Some((name.clone(), StoredPart { revision: part.revision, watermark, progress }))
            })
            .collect();
        StoredStream { revision: self.schema_revision, learned: self.learned.clone(), parts }
    }

    /// Whether nobody else has written what an entry relies on.
    pub fn admits(&mut self, entry: &Entry) -> bool {
        self.part(&entry.part).revision == entry.progress.revision
            && entry.schema.as_ref().is_none_or(|schema| schema.revision == self.schema_revision)
    }

    pub fn record(&mut self, entry: &Entry) {
        (self.namespace, self.stream) = (entry.namespace.clone(), entry.stream.clone());
        self.table_name = entry.table_name.clone();
        self.tables.entry(entry.table_name.clone()).or_default();
        let part = self.part(&entry.part);
        (part.writer, part.revision) = (entry.writer.clone(), entry.progress.revision + 1);
        part.metatable.extend(row(&entry.progress.cells));
        let progress = self.whole.metatable.get("progress").and_then(Value::as_str).map(stream::parse_progress);
        let is_merged = |progress: &stream::Progress| progress.pending.records == 0 && !progress.is_deferred;
        if let Some(progress) = progress.and_then(Result::ok).filter(is_merged) {
            self.floor = progress.floor.unwrap_or_default();
        }
        if let Some(schema) = &entry.schema {
            self.schema_revision = schema.revision + 1;
            if let Some(Value::String(learned)) = row(&schema.cells).remove("learned") {
                self.learned = learned;
            }
        }
        entry.notes.iter().for_each(|note| self.note(note, &entry.part));
        self.prune_loads();
    }

    fn note(&mut self, note: &Note, part: &str) {
        match note {
            Note::Add(book, rows) => self.book(*book).extend(rows.iter().map(row)),
            Note::Change { book, cells, matching } => {
                let matching = row(matching);
                let is_match = |found: &&mut Row| matching.iter().all(|(name, value)| found.get(name) == Some(value));
                self.book(*book).iter_mut().filter(is_match).for_each(|found| found.extend(row(cells)));
            }
            Note::ForgetTables { book, names } => {
                let is_named = |row: &Row| names.iter().any(|name| row.get("table_name").is_some_and(|it| it == name));
                self.book(*book).retain(|row| !is_named(row));
                self.tables.iter_mut().filter(|(name, _)| names.contains(name)).for_each(|(_, it)| it.columns.clear());
            }
            Note::ForgetLoads { after } => {
                let is_later = |load: &Row| load.get("load_number").and_then(Value::as_i64) > Some(*after);
                self.book(Book::Loads).retain(|load| !is_later(load) || load.get("part").is_some_and(|it| it != part));
            }
        }
    }

    fn prune_loads(&mut self) {
        let (loads, mut in_force) = (self.book(Book::Loads), Value::Null);
        let mut old = loads.len().saturating_sub(RECENT_LOADS);
        loads.retain_mut(|load| {
            load.shift_remove("state");
            let declared = load.shift_remove("declared").filter(|types| !types.is_null() && *types != in_force);
            let is_kept = old == 0 || declared.is_some();
            old = old.saturating_sub(1);
            if let Some(declared) = declared {
                in_force = declared.clone();
                load.insert("declared".into(), declared);
            }
            is_kept
        });
    }

    fn book(&mut self, book: Book) -> &mut Vec<Row> {
        self.books.entry(book.name().to_owned()).or_default()
    }
}

fn row(cells: &Cells) -> Row {
    let value = |cell: &Cell| match cell {
        Cell::Null => Value::Null,
        Cell::Text(text) => text.as_str().into(),
        Cell::Long(number) => (*number).into(),
        Cell::Bool(flag) => (*flag).into(),
        Cell::Now => jiff::Timestamp::now().to_string().into(),
        Cell::AnyOf(texts) => texts.as_slice().into(),
    };
    cells.iter().map(|(name, cell)| ((*name).to_owned(), value(cell))).collect()
}
