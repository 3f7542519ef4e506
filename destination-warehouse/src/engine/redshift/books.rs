//! The two books that only Redshift has: `raw_files` says which files count, and `long_texts` holds in pieces what no
//! `VARCHAR` can.

use std::collections::HashSet;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::{Dialect, Redshift, TableName, literal_list};
use warehouse_sql::plan::ledger::{Book, Cell, Cells, Entry, Ledger, Note};
use warehouse_sql::plan::{self, Existing, TableDef};
use warehouse_sql::schema::SqlType::{Long, Text};

use crate::engine::s3::raw::{RawFile, RawStore, StreamKey, Work};
use crate::engine::{Connection, Found, Opening, Row, books, texts};

/// Starts a cell whose text is in `long_texts`, under the name that follows.
const POINTER: &str = "long_texts:";

fn raw_files(raw_dataset: &str) -> TableDef {
    let columns = [("table_name", Text), ("file_key", Text), ("after_load", Long), ("last_load", Long), ("file", Text)];
    TableDef::book(TableName { dataset: raw_dataset.to_owned(), name: "raw_files".to_owned() }, &columns)
}

fn long_texts(raw_dataset: &str) -> TableDef {
    let columns = [("table_name", Text), ("name", Text), ("piece", Long), ("contents", Text)];
    TableDef::book(TableName { dataset: raw_dataset.to_owned(), name: "long_texts".to_owned() }, &columns)
}

pub fn open(raw: &RawStore, connection: &mut Connection<'_>, opening: &Opening<'_>) -> Result<Found, Failure> {
    let (dialect, raw_dataset) = (connection.warehouse.dialect(), opening.raw_dataset);
    let left = if opening.run.is_some() { raw.journals_left(raw_dataset)? } else { Vec::new() };
    let mut found = books::open_with_sql(connection, opening)?;
    let is_missing = |book: &TableDef| !found.existing.contains_key(&(raw_dataset.to_owned(), book.name.name.clone()));
    let missing = [raw_files(raw_dataset), long_texts(raw_dataset)].into_iter().filter(is_missing);
    if opening.run.is_some() {
        connection.transact(&missing.map(|book| book.create(dialect)).collect::<Vec<_>>())?;
    } else if found.streams.is_empty() {
        return Ok(found);
    }

    let documents = found
        .streams
        .values_mut()
        .flat_map(|stream| stream.parts.values_mut().map(|part| &mut part.progress).chain([&mut stream.learned]));
    for json in documents {
        if let Some(name) = json.strip_prefix(POINTER) {
            let (table, name) = (dialect.table(&long_texts(raw_dataset).name), dialect.literal(name));
            let pieces =
                connection.query(&format!("SELECT contents FROM {table} WHERE name = {name} ORDER BY piece"))?;
            *json = pieces.into_iter().flatten().flatten().collect();
        }
    }
    let streams =
        Ledger { dialect, raw_dataset }.select(Book::Streams, &["namespace", "stream", "table_name"], &Cells::new());
    for [namespace, stream, table] in connection.query(&streams)?.into_iter().map(texts) {
        if !opening.wants(&namespace, &stream) {
            continue;
        }
        found.existing.insert((raw_dataset.to_owned(), plan::raw_table_name(&table)), Existing::new());
        let journals: Vec<_> = left.iter().filter(|(owner, _)| *owner == table).collect();
        if !journals.is_empty() {
            let files = parse_files(connection.query(&select_files(
                dialect,
                &(raw_dataset.to_owned(), table),
                0,
                i64::MAX,
            ))?)?;
            let counted: HashSet<_> = files.iter().map(|file| file.key.as_str()).collect();
            journals.into_iter().try_for_each(|(_, journal)| journal.clone().settle(|key| counted.contains(key)))?;
        }
    }
    Ok(found)
}

/// A query for the files that hold any of the loads above `after`, up to and including `through`.
pub fn select_files(dialect: &dyn Dialect, (raw_dataset, table): &StreamKey, after: i64, through: i64) -> String {
    format!(
        "SELECT \"file\" FROM {} WHERE table_name = {} AND last_load > {after} AND after_load < {through} \
         ORDER BY after_load",
        dialect.table(&raw_files(raw_dataset).name),
        dialect.literal(table)
    )
}

pub fn parse_files(rows: Vec<Row>) -> Result<Vec<RawFile>, Failure> {
    let damaged =
        |_| Failure::config("A row of the raw schema's `raw_files` table is damaged. Restore it from a backup.");
    rows.into_iter().map(texts).map(|[json]| serde_json::from_str(&json).map_err(damaged)).collect()
}

/// Makes the books agree with a commit's files.
pub fn record_files(dialect: &dyn Dialect, work: &Work) -> Vec<String> {
    let (book, table) = (dialect.table(&raw_files(&work.stream.0).name), dialect.literal(&work.stream.1));
    let delete = |keys| {
        format!("DELETE FROM {book} WHERE table_name = {table} AND file_key IN ({})", literal_list(dialect, keys))
    };
    let insert = |file: &RawFile| {
        let [key, json] = [&file.key, &serde_json::json!(file).to_string()].map(|text| dialect.literal(text));
        format!("INSERT INTO {book} VALUES ({table}, {key}, {}, {}, {json})", file.after, file.through)
    };
    work.removed.chunks(1_000).map(delete).chain(work.added.iter().map(insert)).collect()
}

/// The statements that write an entry. Its long cells become pointers.
pub fn record(dialect: &dyn Dialect, entry: &Entry) -> Vec<String> {
    let (book, table) = (dialect.table(&long_texts(&entry.raw_dataset).name), dialect.literal(&entry.table_name));
    let (mut short, mut statements) = (entry.clone(), Vec::new());
    let mut shorten = |cells: &mut Cells, owner: &str| {
        for (column, cell) in cells {
            let Cell::Text(text) = cell else { continue };
            if text.len() <= Redshift::MAX_VARCHAR_BYTES {
                continue;
            }
            let name = format!("{owner}/{column}");
            let (literal, mut rest, mut piece) = (dialect.literal(&name), text.as_str(), 0);
            statements.push(format!("DELETE FROM {book} WHERE name = {literal}"));
            while !rest.is_empty() {
                let (contents, after) = rest.split_at(rest.floor_char_boundary(Redshift::MAX_VARCHAR_BYTES));
                statements.push(format!(
                    "INSERT INTO {book} VALUES ({table}, {literal}, {piece}, {})",
                    dialect.literal(contents)
                ));
                (rest, piece) = (after, piece + 1);
            }
            *text = format!("{POINTER}{name}");
        }
    };
    shorten(&mut short.progress.cells, &format!("{}/{}", entry.table_name, entry.part));
    short.schema.iter_mut().for_each(|schema| shorten(&mut schema.cells, &entry.table_name));
    for note in &mut short.notes {
        if let Note::Add(_, rows) = note {
            rows.iter_mut().for_each(|row| shorten(row, &uuid::Uuid::new_v4().to_string()));
        }
    }
    let ledger = Ledger { dialect, raw_dataset: &entry.raw_dataset };
    // Writers of one dataset take turns. Otherwise all but one would be cancelled, after doing their work.
    let lock = format!("LOCK {}", dialect.table(&ledger.definition(Book::Metatable).name));
    [vec![lock], ledger.record(&short), statements].concat()
}
