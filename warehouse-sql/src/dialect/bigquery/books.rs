//! BigQuery aborts one of two transactions that update a table, so each stream has a table of its own for its rows of
//! `metatable` and `streams`, and those two are views. The other books only grow, and are shared.

use super::BigQuery;
use crate::dialect::{Dialect, JsonPath, Shape, TableName};
use crate::plan::ledger::{Book, FENCED, Ledger};
use crate::plan::{TableDef, lines};
use crate::schema::SqlType;

pub const BOOKS_PREFIX: &str = "_ab_books_";

/// The books of one stream: a row for each part.
pub struct StreamBooks<'a> {
    pub dialect: &'a BigQuery,
    pub raw_dataset: &'a str,
    /// The stream's own table. The empty name stands for no stream, so that the views always have a table to read.
    pub table_name: &'a str,
}

impl StreamBooks<'_> {
    pub const LEARNED: &'static str = "learned";
    pub const SCHEMA_REVISION: &'static str = "schema_revision";
    /// Names the commit that wrote the rows.
    pub const COMMIT: &'static str = "commit_id";
    pub const BYTES_PROCESSED: &'static str = "bytes_processed";
    pub const BYTES_BILLED: &'static str = "bytes_billed";
    /// The query parameter that holds the part's new row, in a JSON array.
    pub const PARAMETER: &'static str = "books";

    pub fn definition(&self) -> TableDef {
        let name =
            TableName { dataset: self.raw_dataset.to_owned(), name: format!("{BOOKS_PREFIX}{}", self.table_name) };
        let own = [
            (Self::BYTES_PROCESSED, SqlType::Long),
            (Self::BYTES_BILLED, SqlType::Long),
            (Self::LEARNED, SqlType::Text),
            (Self::SCHEMA_REVISION, SqlType::Long),
            (Self::COMMIT, SqlType::Text),
        ];
        TableDef::fixed(name, &[Book::Metatable.columns(), &own].concat())
    }

    /// The name of a book, and the statement that makes it.
    pub fn create_shared(&self, book: Book) -> (TableName, String) {
        let definition = self.ledger().definition(book);
        let columns = match book {
            Book::Metatable => format!("* EXCEPT ({}, {}, {})", Self::LEARNED, Self::SCHEMA_REVISION, Self::COMMIT),
            Book::Streams => {
                format!("DISTINCT stream, table_name, namespace, {} AS revision, learned", Self::SCHEMA_REVISION)
            }
            _ => return (definition.name.clone(), definition.create(self.dialect)),
        };
        let all = self.dialect.quote(&format!("{}.{}.{BOOKS_PREFIX}*", self.dialect.project, self.raw_dataset));
        let view = format!(
            "CREATE VIEW IF NOT EXISTS {} AS SELECT {columns} FROM {all}",
            self.dialect.table(&definition.name)
        );
        (definition.name, view)
    }

    /// Removes the row of `part`, and fails unless there are `row_count` of them, 0 or 1, that `commit` wrote.
    pub fn fence(&self, commit: Option<&str>, part: &str, row_count: usize) -> [String; 2] {
        let (table, literal) = (self.dialect.table(&self.definition().name), |text| self.dialect.literal(text));
        let seen = commit
            .map_or("TRUE".into(), |it| format!("{} = {} AND part = {}", Self::COMMIT, literal(it), literal(part)));
        [format!("DELETE FROM {table} WHERE {seen}"), self.assert_row_count(row_count)]
    }

    /// Copies the columns that all parts share from the new row to the `row_count` others, which `commit` must have
    /// written. Sending those rows again would make the request grow with the number of parts.
    pub fn update_other_parts(&self, commit: &str, row_count: usize) -> [String; 2] {
        let shared =
            [(Self::LEARNED, SqlType::Text), (Self::SCHEMA_REVISION, SqlType::Long), (Self::COMMIT, SqlType::Text)];
        let assign = |(column, sql_type)| {
            let value = format!("JSON_VALUE(@{}, '$[0].{column}')", Self::PARAMETER);
            format!("{column} = {}", self.dialect.cast(&value, sql_type))
        };
        let (table, commit) = (self.dialect.table(&self.definition().name), self.dialect.literal(commit));
        let update = format!("UPDATE {table} SET{}\nWHERE {} = {commit}", lines(shared.map(assign)), Self::COMMIT);
        [update, self.assert_row_count(row_count)]
    }

    fn assert_row_count(&self, row_count: usize) -> String {
        self.dialect.assert(&format!("@@row_count = {row_count}"), FENCED)
    }

    /// Stores the part's new row, which gains what the script has cost.
    pub fn store(&self) -> String {
        self.insert(&self.definition(), Self::PARAMETER, |column, value| match column {
            Self::BYTES_PROCESSED | Self::BYTES_BILLED => format!("{value} + COALESCE(@@script.{column}, 0)"),
            _ => value,
        })
    }

    /// Adds the rows in the query parameter that is named like the book, which keeps them out of the script's length.
    pub fn add(&self, book: Book) -> String {
        let definition = self.ledger().definition(book);
        self.insert(&definition, &definition.name.name, |_, value| value)
    }

    fn insert(&self, table: &TableDef, parameter: &str, adjust: impl Fn(&str, String) -> String) -> String {
        let dialect = self.dialect;
        let names: Vec<_> = table.columns.iter().map(|column| dialect.quote(&column.name)).collect();
        let values = table.columns.iter().map(|column| {
            adjust(&column.name, dialect.typed(&JsonPath::new("_ab_row").member(&column.name), column.sql_type))
        });
        format!(
            "INSERT INTO {} ({})\nSELECT {}\nFROM UNNEST(JSON_QUERY_ARRAY({})) AS _ab_row",
            dialect.table(&table.name),
            names.join(", "),
            values.collect::<Vec<_>>().join(", "),
            dialect.parse(&format!("@{parameter}"), &Shape::Value(SqlType::Json))
        )
    }

    fn ledger(&self) -> Ledger<'_> {
        Ledger { dialect: self.dialect, raw_dataset: self.raw_dataset }
    }
}
