//! The fragments of SQL that differ between engines. The planner puts them together.

pub mod bigquery;
mod duckdb;
mod partitions;
mod postgres;
mod redshift;

pub use self::bigquery::BigQuery;
pub use self::duckdb::DuckDb;
pub use self::partitions::{BucketOf, PartitionDef, Partitioner, Scheme, Storage};
pub use self::postgres::Postgres;
pub use self::redshift::{Authority, Redshift};
use crate::plan::{ColumnDef, TableDef};
use crate::schema::{Digits, SqlType};

/// What an engine can hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How much the columns of a table may take, with what one column of a fixed and of a variable size takes.
    pub row_width: usize,
    pub fixed_width: usize,
    pub variable_width: usize,
    /// A decimal column's most digits: on each side of the point, and in all.
    pub decimal: Digits,
    pub decimal_precision: u32,
    pub holds_decimal_nan: bool,
    pub holds_nul: bool,
    /// Whether its JSON parser keeps numbers that a double would round.
    pub holds_wide_json_numbers: bool,
    /// Names that only this engine keeps for itself.
    pub reserved_columns: &'static [&'static str],
    pub text: Option<TextLimits>,
    /// The most tables that one transaction may change.
    pub transaction_tables: Option<usize>,
    /// Whether it takes two texts as equal if they differ only in spaces at the end.
    pub ignores_trailing_spaces: bool,
}

/// The most bytes in one value, and in the long values of one row.
#[derive(Clone, Copy, Debug)]
pub struct TextLimits {
    pub value_bytes: usize,
    pub row_bytes: usize,
}

impl Limits {
    /// False where records are kept only as they came, so that there is no schema to learn.
    pub fn has_columns(&self) -> bool {
        self.row_width > 0
    }

    pub fn holds_decimal(&self, digits: Digits) -> bool {
        self.decimal.cover(digits) == self.decimal && digits.whole + digits.scale <= self.decimal_precision
    }

    pub fn width(&self, sql_type: SqlType) -> usize {
        match sql_type {
            SqlType::Text | SqlType::Key | SqlType::RowId | SqlType::Decimal(_) | SqlType::Json => self.variable_width,
            _ => self.fixed_width,
        }
    }
}

/// A table in a dataset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub dataset: String,
    pub name: String,
}

/// A value in a parsed record: an SQL expression, and the keys that lead down from it.
#[derive(Clone, Debug)]
pub struct JsonPath {
    pub base: String,
    pub keys: Vec<String>,
}

impl JsonPath {
    pub fn new(base: impl Into<String>) -> Self {
        Self { base: base.into(), keys: Vec::new() }
    }

    pub fn member(&self, key: &str) -> Self {
        let mut path = self.clone();
        path.keys.push(key.to_owned());
        path
    }
}

/// The parts of a JSON value that the SQL will read, for an engine that parses them all in one call.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// A JSON number, string or boolean that casts to this type; or any value, for [`SqlType::Json`].
    Value(SqlType),
    Object(Vec<(String, Shape)>),
    Array(Box<Shape>),
}

/// How a table's rows are replaced by key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upsert {
    Merge,
    DeleteInsert,
}

/// What an index must serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Range,
    /// Equality, on values that may be very long.
    LongEquality,
}

/// For an engine whose `INSERT` uses one core: how to make a query that creates a table use several.
pub struct Spreading {
    /// Each setting and its value, which last at most until the commit.
    pub settings: &'static [(&'static str, &'static str)],
    /// Starts a statement that samples a table, and waits for nobody.
    pub analyze: &'static str,
    /// The kind of passing table that other processes can read.
    pub shared_table: &'static str,
    /// Gives a row if the engine acts on each table that is created.
    pub find_watchers: &'static str,
}

pub trait Dialect: Sync {
    fn limits(&self) -> &Limits;

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn dataset(&self, name: &str) -> String {
        self.quote(name)
    }

    fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.dataset(&table.dataset), self.quote(&table.name))
    }

    /// A table in a statement that names its columns without qualifying them.
    fn aliased_table(&self, table: &TableName) -> String {
        self.table(table)
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''").replace('\0', "\u{fffd}"))
    }

    /// Spelled as the query from [`Self::list_columns`] spells it, apart from case.
    fn type_name(&self, sql_type: SqlType) -> String;

    /// The type as a column's definition gives it.
    fn column_type(&self, sql_type: SqlType) -> String {
        self.type_name(sql_type)
    }

    fn cast(&self, expression: &str, sql_type: SqlType) -> String {
        format!("CAST({expression} AS {})", self.type_name(sql_type))
    }

    /// A cast that also has whatever else a column of this type is defined with.
    fn cast_to_column(&self, expression: &str, sql_type: SqlType) -> String {
        self.cast(expression, sql_type)
    }

    fn now(&self) -> &'static str {
        "CURRENT_TIMESTAMP"
    }

    /// Whether raw is kept outside the engine, and a merge reads rows that were typed elsewhere.
    fn takes_typed_rows(&self) -> bool {
        false
    }

    /// A column as text that keeps every digit. A timestamp becomes microseconds since 1970.
    fn as_text(&self, column: &str, sql_type: SqlType) -> String {
        let micros = self.cast(&format!("EXTRACT(EPOCH FROM {column}) * 1000000"), SqlType::Long);
        self.cast(if sql_type == SqlType::Timestamp { &micros } else { column }, SqlType::Text)
    }

    /// The time that many seconds after 1970.
    fn time_at(&self, seconds: &str) -> String {
        format!("to_timestamp({seconds})")
    }

    /// A hash, as text, of a text less what matches a regular expression.
    fn hash_without(&self, text: &str, pattern: &str) -> String {
        format!("md5(regexp_replace({text}, {}, ''))", self.literal(pattern))
    }

    /// Parses JSON text, so that the parts in `shape` can be read.
    fn parse(&self, text: &str, shape: &Shape) -> String;

    /// JSON text as a value of a JSON column.
    fn parse_json(&self, text: &str) -> String {
        self.cast(text, SqlType::Json)
    }

    /// Makes the parts in `shape` readable in a value whose shape was [`SqlType::Json`].
    fn reshape(&self, json: &JsonPath, _shape: &Shape) -> JsonPath {
        json.clone()
    }

    /// The value itself.
    fn json(&self, path: &JsonPath) -> String;

    /// The value as this type. A JSON null is NULL.
    fn typed(&self, path: &JsonPath, sql_type: SqlType) -> String;

    /// An array, as [`Self::unnest`] takes it. A JSON null is NULL.
    fn array(&self, path: &JsonPath) -> String {
        self.typed(path, SqlType::Json)
    }

    /// Whether a value whose shape was [`SqlType::Json`] is an object.
    fn is_object(&self, path: &JsonPath) -> String;

    /// A query with a row for each element of `array`: the `carried` columns, `index` from 0, and `element`.
    fn unnest(&self, carried: &[String], array: &str, index: &str, from: &str) -> String;

    /// Ends a subquery whose columns must be worked out once, not at each use.
    fn evaluate_once(&self) -> &'static str {
        ""
    }

    fn spreading(&self) -> Option<&'static Spreading> {
        None
    }

    fn upsert(&self) -> Upsert;

    /// Deletes the staged rows that meet a condition with a row of `table`, which is called `stored`. The condition
    /// is given the staged row's name.
    fn delete_staged(&self, stage: &str, table: &str, condition: &dyn Fn(&str) -> String) -> String {
        format!(
            "DELETE FROM {stage} AS staged WHERE EXISTS (\n  SELECT 1 FROM {table} AS stored\n  WHERE {}\n)",
            condition("staged")
        )
    }

    /// A statement that fails, with this text in its error, unless the condition holds.
    fn assert(&self, condition: &str, message: &str) -> String;

    /// A query for the dataset, table, column and type of everything in these datasets.
    fn list_columns(&self, datasets: &[&str]) -> String;

    /// Does nothing if it exists.
    fn create_dataset(&self, name: &str) -> String {
        format!("CREATE SCHEMA IF NOT EXISTS {}", self.dataset(name))
    }

    /// Does nothing if it exists.
    fn create_table(&self, table: &TableDef) -> String {
        let storage = self.partitioner().map(|partitioner| partitioner.storage(&table.storage)).unwrap_or_default();
        table.create_as(self, |column| self.column_type(column.sql_type), &storage)
    }

    /// Adds those of these columns that are missing.
    fn add_columns(&self, table: &TableName, definitions: &[String]) -> Vec<String> {
        let add = |definition| format!("ALTER TABLE {} ADD COLUMN IF NOT EXISTS {definition}", self.table(table));
        definitions.iter().map(add).collect()
    }

    /// Changes a column's type, keeping users' views on it.
    fn change_type(&self, table: &TableDef, column: &str, sql_type: SqlType) -> String;

    /// Gives a column any type, and sets it to null. Its indexes and constraints stay.
    fn reset_column_type(&self, table: &TableName, column: &str, sql_type: SqlType) -> String {
        let (table, column) = (self.table(table), self.quote(column));
        format!("ALTER TABLE {table} ALTER {column} TYPE {} USING NULL", self.column_type(sql_type))
    }

    /// Replaces a column with an empty one of `column`'s type, where it cannot simply be dropped and added again.
    fn replace_column(&self, _table: &TableDef, _column: &ColumnDef) -> Option<String> {
        None
    }

    /// Removes every row, as part of the open transaction.
    fn empty(&self, table: &TableName) -> String {
        format!("DELETE FROM {} WHERE TRUE", self.table(table))
    }

    /// With one, tables are partitioned and merges are pruned.
    fn partitioner(&self) -> Option<&dyn Partitioner> {
        None
    }

    /// Whether raw rows land outside the transaction that commits their load. They then name their run, and count
    /// only if `loads` names it too.
    fn lands_apart(&self) -> bool {
        false
    }

    /// Statements that make sure of an index, where the engine needs one to find a few rows cheaply.
    fn index(&self, _table: &TableName, _column: &str, _lookup: Lookup) -> Vec<String> {
        Vec::new()
    }

    /// Tells the engine's planner about a column that just gained many rows.
    fn analyze(&self, _table: &str, _column: &str) -> Option<String> {
        None
    }

    /// Lets the connector's tables in these datasets take updates and deletes while a publication includes them.
    fn set_replica_identity(&self, _dataset: &str, _raw_dataset: &str) -> Option<String> {
        None
    }

    /// Waits for other writers that took a lock of this name, and keeps them out until this transaction ends.
    fn lock(&self, _name: &str) -> Option<String> {
        None
    }
}

pub fn literal_list(dialect: &dyn Dialect, texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| dialect.literal(text.as_ref())).collect::<Vec<_>>().join(", ")
}
