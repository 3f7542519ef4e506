//! Queries that only read a stream's tables.

use record_format::CDC_DELETED_AT;

use super::{Batch, Planner};
use crate::names::{self, *};
use crate::observe::cells::is_about_change;
use crate::schema::{ROOT_TABLE, Serial, SqlType, TableId};

/// A query for rows of a table, as text: the key, whether the row is soft-deleted, the indexes, then the cells.
pub struct Scan {
    pub sql: String,
    pub indexes: usize,
    pub cells: Vec<(Serial, SqlType)>,
}

/// Which rows of a stream stand for its documents.
#[derive(Clone, Copy)]
pub enum Versions<'a> {
    All,
    /// The newest of each key, of those from this position on.
    NewestSince(&'a str),
}

impl Planner<'_> {
    pub fn scan(&self, table: TableId, versions: Versions<'_>) -> Scan {
        let (dialect, schema) = (self.dialect, self.schema);
        let text = |name: &str, sql_type| dialect.as_text(&dialect.quote(name), sql_type);
        let key = if table == ROOT_TABLE { schema.key.column() } else { ROOT_ID };
        let deleted_at = schema.top_column(CDC_DELETED_AT).filter(|_| table == ROOT_TABLE);
        let mut selected = vec![
            text(key, schema.key.sql_type()),
            deleted_at.map_or(dialect.cast("NULL", SqlType::Text), |column| text(&column.name, column.sql_type())),
        ];
        let indexes = schema.lineage(table).len();
        let index = |levels| if levels == 0 { INDEX.to_owned() } else { names::parent_index(levels) };
        selected.extend((0..indexes).rev().map(|levels| text(&index(levels), SqlType::Long)));
        let fields = schema.columns_of(table).filter(|(id, _)| !is_about_change(schema, *id));
        let mut columns: Vec<_> = fields.map(|(_, it)| (it.name.as_str(), it.serial, it.sql_type())).collect();
        columns.extend(schema.overflow_of(table).map(|it| (OVERFLOW, it, SqlType::Json)));
        let copies = schema.copies(table).filter(|(copy, _)| !is_about_change(schema, copy.of));
        columns.extend(copies.map(|(copy, of)| (copy.name.as_str(), of.serial, of.sql_type())));
        selected.extend(columns.iter().map(|(name, _, sql_type)| text(name, *sql_type)));
        let filter = match versions {
            Versions::All => String::new(),
            Versions::NewestSince(floor) => format!(
                " WHERE {RAW_ID} IN (SELECT {RAW_ID} FROM (SELECT {RAW_ID}, ROW_NUMBER() OVER (PARTITION BY {} ORDER BY \
                 {POSITION} DESC, {EXTRACTED_AT} DESC, {RAW_ID} DESC) AS age FROM {} WHERE {POSITION} >= {}) AS ranked \
                 WHERE age = 1)",
                schema.key.column(),
                self.aliased_table(ROOT_TABLE),
                dialect.literal(floor)
            ),
        };
        Scan {
            sql: format!("SELECT {} FROM {}{filter}", selected.join(", "), self.aliased_table(table)),
            indexes,
            cells: columns.into_iter().map(|(_, serial, sql_type)| (serial, sql_type)).collect(),
        }
    }

    /// Gives each record of these loads: its key, its position, whether it is a delete, and the JSON of its rows.
    pub fn scan_raw(&self, after: i64, through: i64) -> String {
        let is_deleted = self.dialect.as_text(DELETED, SqlType::Bool);
        format!(
            "SELECT {KEY}, {POSITION}, {is_deleted}, COALESCE({CLEANED}, {DATA}) {}",
            self.raw_rows(&Batch::of(after, through))
        )
    }

    /// Gives each record of these loads as it arrived, in order: its data, meta, time of extraction and generation.
    pub fn scan_original_records(&self, after: i64, through: i64) -> String {
        let extracted_at = self.dialect.as_text(EXTRACTED_AT, SqlType::Timestamp);
        let generation = self.dialect.as_text(GENERATION_ID, SqlType::Long);
        let rows = self.raw_rows(&Batch::of(after, through));
        format!(
            "SELECT {DATA}, {META}, {extracted_at} AS extracted_at, {generation} AS generation {rows} ORDER BY {LOAD}, {LINE}"
        )
    }

    pub fn count_rows(&self) -> String {
        format!("SELECT {} FROM {}", self.dialect.cast("COUNT(*)", SqlType::Text), self.aliased_table(ROOT_TABLE))
    }

    /// Gives the key and the `_airbyte_meta` of the newest rows that have a flagged value.
    pub fn flagged_rows(&self, limit: usize) -> String {
        let key = self.dialect.as_text(self.schema.key.column(), self.schema.key.sql_type());
        let meta = self.dialect.as_text(META, SqlType::Json);
        let table = self.aliased_table(ROOT_TABLE);
        format!(
            "SELECT {key} AS row_key, {meta} AS row_meta FROM {table} WHERE {meta} LIKE '%reason%' ORDER BY {MERGED_AT} DESC LIMIT {limit}"
        )
    }
}
