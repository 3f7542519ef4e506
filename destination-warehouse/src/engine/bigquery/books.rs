//! A stream's rows in the books: read with `tabledata.list`, which is free, and changed in memory.

use std::collections::BTreeMap;

use airbyte_protocol::Failure;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use warehouse_sql::dialect::TableName;
use warehouse_sql::dialect::bigquery::{BOOKS_PREFIX, StreamBooks};
use warehouse_sql::plan::ledger::{Book, Cell, Cells, Entry};
use warehouse_sql::schema::SqlType;

use super::Shared;
use super::fault::Fault;
use super::jobs::JobIds;
use crate::engine::{Cost, Found, Opening, StoredPart, StoredStream, not_ours};

const CALLS_AT_ONCE: usize = 16;
/// A table named after a stream holds at least this much of the stream's name, however it was cut.
const NAME_BYTES: usize = 32;

/// A row's columns that are not NULL, as text.
pub type Record = BTreeMap<String, String>;

/// A stream's rows, one for each part, as one commit left them.
#[derive(Clone, Default)]
pub struct Page(pub Vec<Record>);

impl Page {
    pub fn commit(&self) -> Option<&str> {
        self.0.first()?.get(StreamBooks::COMMIT).map(String::as_str)
    }

    /// The ids of the job that may follow this commit. Every run works out the same ones.
    pub fn next_job(&self, books: &StreamBooks<'_>) -> JobIds {
        let first = || books.table_name.bytes().map(|byte| format!("{byte:02x}")).collect();
        JobIds::shared(&format!("{}_after_{}", books.raw_dataset, self.commit().map_or_else(first, String::from)))
    }

    /// The rows after an entry. `None` if another run has written what the entry relies on.
    pub fn after(&self, entry: &Entry) -> Option<Self> {
        let mut rows = self.0.clone();
        let first = rows.first().cloned().unwrap_or_default();
        let is_ours = |(column, cell): &(&str, Cell)| first.get(*column) == text(cell).as_ref();
        if !first.is_empty() && !entry.stream_key().iter().all(is_ours) {
            return None;
        }
        if self.part(&entry.part).is_none() {
            let shared = |(column, _): &(String, String)| {
                [StreamBooks::LEARNED, StreamBooks::SCHEMA_REVISION].contains(&&**column)
            };
            rows.push(first.clone().into_iter().filter(shared).collect());
        }
        let place = self.part(&entry.part).unwrap_or(rows.len() - 1);
        let is_stale = |row, column, seen| number(row, column) != seen;
        if is_stale(&rows[place], "revision", entry.progress.revision)
            || entry.schema.as_ref().is_some_and(|it| is_stale(&first, StreamBooks::SCHEMA_REVISION, it.revision))
        {
            return None;
        }
        let fence = vec![("revision", (entry.progress.revision + 1).into()), ("writer", entry.writer.as_str().into())];
        set(&mut rows[place], &[entry.stream_key(), entry.part_key(), entry.progress.cells.clone(), fence].concat());
        let mut shared: Cells = vec![(StreamBooks::COMMIT, uuid::Uuid::new_v4().simple().to_string().into())];
        if let Some(schema) = &entry.schema {
            shared.extend(schema.cells.clone());
            shared.push((StreamBooks::SCHEMA_REVISION, (schema.revision + 1).into()));
        }
        rows.iter_mut().for_each(|row| set(row, &shared));
        Some(Self(rows))
    }

    pub fn charge(&mut self, part: &str, cost: Cost) {
        let Some(row) = self.part(part).map(|place| &mut self.0[place]) else { return };
        for (column, bytes) in
            [(StreamBooks::BYTES_PROCESSED, cost.bytes_processed), (StreamBooks::BYTES_BILLED, cost.bytes_billed)]
        {
            row.insert(column.to_owned(), number(row, column).saturating_add_unsigned(bytes).to_string());
        }
    }

    /// Returns the row of `part`, or none.
    pub fn get_rows_of(&self, part: &str) -> &[Record] {
        self.part(part).map_or(&[], |index| &self.0[index..=index])
    }

    fn part(&self, part: &str) -> Option<usize> {
        self.0.iter().position(|row| cell(row, "part") == part)
    }
}

impl Shared {
    pub fn books<'a>(&'a self, raw_dataset: &'a str, table_name: &'a str) -> StreamBooks<'a> {
        StreamBooks { dialect: &self.dialect, raw_dataset, table_name }
    }

    pub async fn read_page(&self, books: &StreamBooks<'_>) -> Result<Page, Fault> {
        let table = books.definition();
        let record = |row: Vec<Option<String>>| {
            let cells = table.columns.iter().zip(row).filter_map(|(column, value)| {
                let value = if column.sql_type == SqlType::Timestamp { timestamp(&value?)? } else { value? };
                Some((column.name.clone(), value))
            });
            cells.collect()
        };
        Ok(Page(self.api.rows(&table.name).await?.into_iter().map(record).collect()))
    }

    pub async fn open_books(&self, opening: &Opening<'_>) -> Result<Found, Failure> {
        let (mut found, raw_dataset) = (Found::default(), opening.raw_dataset);
        let mut tables = Vec::new();
        let has_time_partitions = opening.targets.iter().any(|target| target.layout.partition_by.is_some());
        for dataset in [opening.dataset, raw_dataset] {
            let names = self.api.open_dataset(dataset, opening.run.is_some(), has_time_partitions).await?;
            tables.extend(names.into_iter().map(|name| TableName { dataset: dataset.to_owned(), name }));
        }
        let in_raw = tables.iter().filter(|table| table.dataset == raw_dataset);
        let streams: Vec<_> = in_raw.filter_map(|table| table.name.strip_prefix(BOOKS_PREFIX)).collect();
        let pages = streams.iter().filter(|name| !name.is_empty()).map(|name| self.open_stream(opening, name));
        let mut pages = stream::iter(pages).buffer_unordered(CALLS_AT_ONCE);
        let mut written = Vec::new();
        while let Some(page) = pages.try_next().await? {
            let Some(first) = page.0.first() else { continue };
            let table_name = cell(first, "table_name").to_owned();
            found.table_names.push(table_name.clone());
            if is_wanted(opening, &page) {
                let key = (cell(first, "namespace").to_owned(), cell(first, "stream").to_owned());
                let parts = page.0.iter().map(|row| {
                    let (revision, watermark) = (number(row, "revision"), number(row, "watermark"));
                    (
                        cell(row, "part").to_owned(),
                        StoredPart { revision, watermark, progress: cell(row, "progress").into() },
                    )
                });
                let (revision, learned) =
                    (number(first, StreamBooks::SCHEMA_REVISION), cell(first, StreamBooks::LEARNED));
                found.streams.insert(key, StoredStream { revision, learned: learned.into(), parts: parts.collect() });
                written.push(table_name[..table_name.floor_char_boundary(NAME_BYTES)].to_owned());
                self.remember(raw_dataset, &table_name, page);
            }
        }

        let describe = async |table: &TableName| {
            let is_book = table.dataset == raw_dataset && Book::ALL.iter().any(|book| book.name() == table.name);
            let is_written = !table.name.starts_with(BOOKS_PREFIX) && written.iter().any(|it| table.name.contains(it));
            let columns = if is_book || is_written { self.api.columns(table).await? } else { Some(Default::default()) };
            Ok::<_, Fault>(columns.map(|columns| ((table.dataset.clone(), table.name.clone()), columns)))
        };
        let described: Vec<_> =
            stream::iter(&tables).map(describe).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        found.existing.extend(described.into_iter().flatten());
        if opening.run.is_some() {
            self.create_shared_books(raw_dataset, &found).await?;
        }
        Ok(found)
    }

    /// A killed run's last job may still be running, so this waits for it.
    async fn open_stream(&self, opening: &Opening<'_>, table_name: &str) -> Result<Page, Fault> {
        let books = self.books(opening.raw_dataset, table_name);
        let page = self.read_page(&books).await?;
        if (page.0.is_empty() || is_wanted(opening, &page)) && self.api.settle(page.next_job(&books)).await? {
            return self.read_page(&books).await;
        }
        Ok(page)
    }

    async fn create_shared_books(&self, raw_dataset: &str, found: &Found) -> Result<(), Failure> {
        let (books, mut setup) = (self.books(raw_dataset, ""), Vec::new());
        for book in Book::ALL {
            let (name, create) = books.create_shared(book);
            match found.existing.get(&(name.dataset.clone(), name.name.clone())) {
                Some(columns) if book.columns()[..3].iter().all(|(column, _)| columns.contains_key(*column)) => {}
                Some(_) => return Err(not_ours(&name)),
                None if book == Book::Loads && !found.table_names.is_empty() => {
                    return Err(Failure::config(format!(
                        "The table {raw_dataset}.loads, which says what in raw counts, is gone. Restore it by time \
                         travel, or send the streams to a new namespace."
                    )));
                }
                None => setup.push(create),
            }
        }
        if !setup.is_empty() {
            setup.insert(0, books.definition().create(&self.dialect));
            self.define("", &setup, &mut Cost::default()).await?;
        }
        Ok(())
    }
}

fn is_wanted(opening: &Opening<'_>, page: &Page) -> bool {
    page.0.first().is_some_and(|row| opening.wants(cell(row, "namespace"), cell(row, "stream")))
}

pub fn set(row: &mut Record, cells: &Cells) {
    for (column, cell) in cells {
        match text(cell) {
            Some(text) => row.insert((*column).to_owned(), text),
            None => row.remove(*column),
        };
    }
}

fn text(cell: &Cell) -> Option<String> {
    match cell {
        Cell::Null | Cell::AnyOf(_) => None,
        Cell::Text(text) => Some(text.clone()),
        Cell::Long(number) => Some(number.to_string()),
        Cell::Bool(flag) => Some(flag.to_string()),
        Cell::Now => Some(format!("{:.6}", Timestamp::now())),
    }
}

fn cell<'a>(row: &'a Record, column: &str) -> &'a str {
    row.get(column).map_or("", String::as_str)
}

fn number(row: &Record, column: &str) -> i64 {
    cell(row, column).parse().unwrap_or(0)
}

/// The API gives a time as a number of seconds.
fn timestamp(seconds: &str) -> Option<String> {
    let micros = (seconds.parse::<f64>().ok()? * 1e6).round() as i64;
    Some(format!("{:.6}", Timestamp::from_microsecond(micros).ok()?))
}
