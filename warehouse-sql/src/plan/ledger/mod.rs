//! The statements on the bookkeeping tables of a raw dataset.

mod book;
mod growth;

pub use self::book::Book;
pub use self::growth::{Described, describe, note_growth};
use super::{TableDef, lines};
use crate::dialect::{Dialect, TableName, literal_list};
use crate::schema::SqlType;

/// What an assertion says when another run has written the stream since this one looked.
pub const FENCED: &str = "another run has taken over this stream";

/// A value in a bookkeeping row.
#[derive(Clone, Debug)]
pub enum Cell {
    Null,
    Text(String),
    Long(i64),
    Bool(bool),
    Now,
    /// In a condition: any one of these.
    AnyOf(Vec<String>),
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Long(number)
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Long(number.try_into().unwrap_or(i64::MAX))
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Columns by name.
pub type Cells = Vec<(&'static str, Cell)>;

/// What one commit of one part of a stream writes in the books.
#[derive(Clone, Debug)]
pub struct Entry {
    pub raw_dataset: String,
    pub namespace: String,
    pub stream: String,
    pub table_name: String,
    pub part: String,
    /// Names the run.
    pub writer: String,
    /// The part's row of the metatable.
    pub progress: Revised,
    /// The stream's row of `streams`, if the schema changed or the commit takes the stream's lock.
    pub schema: Option<Revised>,
    pub notes: Vec<Note>,
    /// Whether a script may be writing the part's watermark meanwhile.
    pub is_deferred: bool,
}

/// Changes to a row, which must still have the revision that this run last saw. A new row has the revision 0.
#[derive(Clone, Debug)]
pub struct Revised {
    pub revision: i64,
    pub cells: Cells,
}

/// A change to one of the books that record history.
#[derive(Clone, Debug)]
pub enum Note {
    Add(Book, Vec<Cells>),
    Change {
        book: Book,
        cells: Cells,
        matching: Cells,
    },
    /// Removes the rows of `book` that describe these tables. It applies before any row is added.
    ForgetTables {
        book: Book,
        names: Vec<String>,
    },
    /// Removes the part's loads above this one.
    ForgetLoads {
        after: i64,
    },
}

impl Entry {
    pub fn part_key(&self) -> Cells {
        vec![("table_name", self.table_name.as_str().into()), ("part", self.part.as_str().into())]
    }

    pub fn stream_key(&self) -> Cells {
        vec![("namespace", self.namespace.as_str().into()), ("stream", self.stream.as_str().into())]
    }
}

/// Writes statements on the books of one raw dataset.
#[derive(Clone, Copy)]
pub struct Ledger<'a> {
    pub dialect: &'a dyn Dialect,
    pub raw_dataset: &'a str,
}

impl Ledger<'_> {
    pub fn definition(&self, book: Book) -> TableDef {
        let (name, columns) = book.layout();
        TableDef::book(TableName { dataset: self.raw_dataset.to_owned(), name: name.to_owned() }, columns)
    }

    /// Writes an entry, or fails if another run has written since. Comes first in its transaction.
    pub fn record(&self, entry: &Entry) -> Vec<String> {
        let write = |book, key, other: Cells, row: &Revised| {
            let fence = Fence { revision: row.revision, writer: &entry.writer };
            self.write_fenced(book, &key, fence, [other, row.cells.clone()].concat())
        };
        let mut statements = write(Book::Metatable, entry.part_key(), entry.stream_key(), &entry.progress);
        if let Some(schema) = &entry.schema {
            let table_name = vec![("table_name", entry.table_name.as_str().into())];
            statements.extend(write(Book::Streams, entry.stream_key(), table_name, schema));
        }
        for note in &entry.notes {
            if let Note::Add(Book::Tables, tables) = note {
                statements.extend(self.claim_table_names(tables));
            }
            statements.extend(self.note(entry, note));
        }
        statements
    }

    pub fn note(&self, entry: &Entry, note: &Note) -> Option<String> {
        match note {
            Note::Add(book, rows) => self.insert(*book, rows),
            Note::Change { book, cells, matching } => Some(self.update(*book, cells, matching)),
            Note::ForgetTables { book, names } => {
                let matching = self.equation(&("table_name", Cell::AnyOf(names.clone())));
                Some(format!("DELETE FROM {} WHERE {matching}", self.table(*book)))
            }
            Note::ForgetLoads { after } => {
                let (table, part) = (self.table(Book::Loads), self.all_of(&entry.part_key()));
                Some(format!("DELETE FROM {table} WHERE {part} AND load_number > {after}"))
            }
        }
    }

    /// Makes these rows of the metatable this run's, so that an older run that is still alive can commit no more.
    pub fn take_over(&self, matching: &Cells, writer: &str) -> String {
        let (table, writer) = (self.table(Book::Metatable), self.dialect.literal(writer));
        format!("UPDATE {table} SET revision = revision + 1, writer = {writer} WHERE {}", self.all_of(matching))
    }

    /// Selects these columns as text.
    pub fn select(&self, book: Book, columns: &[&str], matching: &Cells) -> String {
        let columns = columns.iter().map(|column| self.dialect.cast(&self.dialect.quote(column), SqlType::Text));
        format!(
            "SELECT {} FROM {} WHERE {}",
            columns.collect::<Vec<_>>().join(", "),
            self.table(book),
            self.all_of(matching)
        )
    }

    /// The rows all name the same columns.
    fn insert(&self, book: Book, rows: &[Cells]) -> Option<String> {
        let columns: Vec<_> = rows.first()?.iter().map(|(column, _)| self.dialect.quote(column)).collect();
        let values = |row: &Cells| row.iter().map(|(_, cell)| self.literal(cell)).collect::<Vec<_>>().join(", ");
        let rows = lines(rows.iter().map(|row| format!("({})", values(row))));
        Some(format!("INSERT INTO {} ({}) VALUES{rows}", self.table(book), columns.join(", ")))
    }

    /// Writes a row only if it still has the revision that this run last saw, or is new if that is 0. The row then
    /// stays locked until the transaction ends.
    fn write_fenced(&self, book: Book, key: &Cells, fence: Fence<'_>, mut cells: Cells) -> Vec<String> {
        let next: Cells = vec![("revision", (fence.revision + 1).into()), ("writer", fence.writer.into())];
        let rows =
            |matching: &Cells| format!("(SELECT COUNT(*) FROM {} WHERE {})", self.table(book), self.all_of(matching));
        cells.extend(next.clone());
        if fence.revision == 0 {
            let is_new = self.dialect.assert(&format!("{} = 0", rows(key)), FENCED);
            let insert = self.insert(book, &[[key.clone(), cells].concat()]);
            return self.dialect.lock(self.raw_dataset).into_iter().chain([is_new]).chain(insert).collect();
        }
        let unchanged = [key.clone(), vec![("revision", fence.revision.into())]].concat();
        let is_ours = format!("{} = 1", rows(&[key.clone(), next].concat()));
        vec![self.update(book, &cells, &unchanged), self.dialect.assert(&is_ours, FENCED)]
    }

    /// Fails if another process gave one of these names away since this one read the map.
    fn claim_table_names(&self, tables: &[Cells]) -> Vec<String> {
        let names = tables.iter().flatten().filter(|(column, _)| *column == "table_name");
        let names = names.map(|(_, name)| self.literal(name)).collect::<Vec<_>>().join(", ");
        let are_free = format!("NOT EXISTS (SELECT 1 FROM {} WHERE table_name IN ({names}))", self.table(Book::Tables));
        self.dialect.lock(self.raw_dataset).into_iter().chain([self.dialect.assert(&are_free, FENCED)]).collect()
    }

    fn update(&self, book: Book, cells: &Cells, matching: &Cells) -> String {
        let assignments = lines(cells.iter().map(|cell| self.equation(cell)));
        format!("UPDATE {} SET{assignments}\nWHERE {}", self.table(book), self.all_of(matching))
    }

    pub(super) fn table(&self, book: Book) -> String {
        self.dialect.table(&self.definition(book).name)
    }

    pub(super) fn all_of(&self, cells: &Cells) -> String {
        cells
            .iter()
            .map(|cell| self.equation(cell))
            .reduce(|all, next| format!("{all} AND {next}"))
            .unwrap_or("TRUE".into())
    }

    fn equation(&self, (column, cell): &(&str, Cell)) -> String {
        let operator = if matches!(cell, Cell::AnyOf(_)) { "IN" } else { "=" };
        format!("{} {operator} {}", self.dialect.quote(column), self.literal(cell))
    }

    fn literal(&self, cell: &Cell) -> String {
        match cell {
            Cell::Null => "NULL".to_owned(),
            Cell::Text(text) => self.dialect.literal(text),
            Cell::Long(number) => number.to_string(),
            Cell::Bool(flag) => flag.to_string().to_uppercase(),
            Cell::AnyOf(texts) => format!("({})", literal_list(self.dialect, texts)),
            Cell::Now => self.dialect.now().to_owned(),
        }
    }
}

/// The revision of a row that a run last saw, and the run's name.
#[derive(Clone, Copy, Debug)]
struct Fence<'a> {
    revision: i64,
    writer: &'a str,
}
