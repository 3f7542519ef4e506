//! Reading the books of a dataset, and how that is done where they are ordinary tables.

use std::collections::{BTreeMap, HashMap};

use airbyte_protocol::Failure;
use warehouse_sql::dialect::TableName;
use warehouse_sql::plan::Existing;
use warehouse_sql::plan::ledger::{Book, Cell, Cells, Ledger};

use super::{Connection, texts};
use crate::stream::Target;

/// The streams of one dataset whose books are wanted.
pub struct Opening<'a> {
    pub dataset: &'a str,
    pub raw_dataset: &'a str,
    /// None stands for all.
    pub targets: &'a [&'a Target],
    pub part: &'a str,
    /// The run that is about to write them. Without one, nothing is changed.
    pub run: Option<&'a str>,
}

impl Opening<'_> {
    pub fn wants(&self, namespace: &str, stream: &str) -> bool {
        self.targets.is_empty() || self.target(namespace, stream).is_some()
    }

    pub fn target(&self, namespace: &str, stream: &str) -> Option<&Target> {
        self.targets.iter().copied().find(|target| target.namespace == namespace && target.id.name == stream)
    }
}

/// A dataset and its raw dataset, as a run finds them.
#[derive(Default)]
pub struct Found {
    /// By dataset and table. Only the columns of the streams' own tables are needed.
    pub existing: HashMap<(String, String), Existing>,
    /// By namespace and stream.
    pub streams: HashMap<(String, String), StoredStream>,
    /// The final tables of every stream in the books.
    pub table_names: Vec<String>,
}

/// A stream's learned schema, the revision of its row, and its parts by name.
pub struct StoredStream {
    pub revision: i64,
    pub learned: String,
    pub parts: BTreeMap<String, StoredPart>,
}

pub struct StoredPart {
    pub revision: i64,
    pub watermark: i64,
    pub progress: String,
}

/// Creates what is missing, and takes the streams over from any older run, if there is a run.
pub fn open_with_sql(connection: &mut Connection<'_>, opening: &Opening<'_>) -> Result<Found, Failure> {
    let Opening { dataset, raw_dataset, .. } = *opening;
    let dialect = connection.warehouse.dialect();
    let (ledger, mut found) = (Ledger { dialect, raw_dataset }, Found::default());
    for row in connection.query(&dialect.list_columns(&[dataset, raw_dataset]))? {
        // An engine that ignores case gives a dataset's name as someone first spelled it.
        let [spelled, table, column, column_type] = texts(row);
        let dataset = if spelled.eq_ignore_ascii_case(dataset) { dataset } else { raw_dataset };
        found.existing.entry((dataset.to_owned(), table)).or_default().insert(column, column_type);
    }

    let mut setup = Vec::new();
    for book in Book::ALL.map(|book| ledger.definition(book)) {
        match found.existing.get(&(raw_dataset.to_owned(), book.name.name.clone())) {
            None if opening.run.is_none() => return Ok(found),
            None => setup.push(book.create(dialect)),
            Some(columns) if book.columns.iter().all(|column| columns.contains_key(&column.name)) => {}
            Some(_) => return Err(not_ours(&book.name)),
        }
    }
    if opening.run.is_some() && (!setup.is_empty() || !found.existing.keys().any(|(name, _)| name == dataset)) {
        let datasets = [dataset, raw_dataset].map(|name| dialect.create_dataset(name));
        connection.transact(&dialect.lock(raw_dataset).into_iter().chain(datasets).chain(setup).collect::<Vec<_>>())?;
    }

    connection.transact(opening.run.and_then(|_| dialect.set_replica_identity(dataset, raw_dataset)).as_slice())?;

    let mut namespaces: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for target in opening.targets {
        namespaces.entry(&target.namespace).or_default().push(target.id.name.clone());
    }
    let named =
        |(namespace, streams): (&str, _)| vec![("namespace", namespace.into()), ("stream", Cell::AnyOf(streams))];
    let everything = namespaces.is_empty().then(Cells::new);
    for streams in namespaces.into_iter().map(named).chain(everything) {
        let part = [streams.clone(), vec![("part", opening.part.into())]].concat();
        connection.transact(&Vec::from_iter(opening.run.map(|run| ledger.take_over(&part, run))))?;
        read_streams(connection, ledger, &streams, &mut found)?;
    }
    let taken = connection.query(&ledger.select(Book::Tables, &["table_name"], &Cells::new()))?;
    found.table_names = taken.into_iter().flatten().flatten().collect();
    Ok(found)
}

/// The schemas come first, so that a merge which the parts show has also made the revision stale.
fn read_streams(
    connection: &mut Connection<'_>,
    ledger: Ledger<'_>,
    matching: &Cells,
    found: &mut Found,
) -> Result<(), Failure> {
    let number = |text: String| text.parse().unwrap_or(0);
    let schemas = ledger.select(Book::Streams, &["namespace", "stream", "revision", "learned"], matching);
    for [namespace, stream, revision, learned] in connection.query(&schemas)?.into_iter().map(texts) {
        let stored = StoredStream { revision: number(revision), learned, parts: BTreeMap::new() };
        found.streams.insert((namespace, stream), stored);
    }
    let columns = ["namespace", "stream", "part", "revision", "watermark", "progress"];
    for row in connection.query(&ledger.select(Book::Metatable, &columns, matching))? {
        let [namespace, stream, part, revision, watermark, progress] = texts(row);
        let key = (namespace, stream);
        if let Some(stream) = found.streams.get_mut(&key) {
            stream
                .parts
                .insert(part, StoredPart { revision: number(revision), watermark: number(watermark), progress });
            continue;
        }
        // Unless another run has just made the stream, someone deleted its schema. An empty one reads as damaged.
        let named = vec![("namespace", key.0.as_str().into()), ("stream", key.1.as_str().into())];
        if connection.query(&ledger.select(Book::Streams, &["stream"], &named))?.is_empty() {
            found.streams.insert(key, StoredStream { revision: 0, learned: String::new(), parts: BTreeMap::new() });
        }
    }
    Ok(())
}

/// A table that we did not make is never written.
pub fn not_ours(table: &TableName) -> Failure {
    Failure::config(format!(
        "The table {}.{} exists, and this connector has no record of making it. Rename or drop it, or send the stream \
         to another namespace.",
        table.dataset, table.name
    ))
}
