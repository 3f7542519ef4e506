//! What the tests need from an engine. A new one implements [`Warehouse`] and joins `on_every_engine!`.

mod bigquery;
mod duckdb;
mod lake;
mod postgres;
mod redshift;

use serde_json::Value;

pub use self::bigquery::BigQuery;
pub use self::duckdb::DuckDb;
pub use self::lake::Lake;
pub use self::postgres::Postgres;
pub use self::redshift::Redshift;

pub type Row = Vec<Option<String>>;

pub trait Warehouse {
    /// The destination's config.
    fn config(&self) -> Value;

    /// Runs a query whose columns are all text.
    fn query(&self, sql: &str) -> Vec<Row>;

    /// Runs many queries, on an engine where each would have to open the database anew.
    fn keeping_open(&self, queries: &mut dyn FnMut()) {
        queries();
    }

    /// Changes the tables, as a person might.
    fn execute(&self, sql: &str) {
        self.query(sql);
    }

    /// Returns the name of a view that describes the columns of the tables in `dataset`.
    fn get_columns_view(&self, _dataset: &str) -> String {
        "information_schema.columns".into()
    }

    /// Whether a decimal of 34 whole digits loads.
    fn holds_long_decimals(&self) -> bool {
        true
    }

    /// An expression for a timestamp's milliseconds since 1970.
    fn milliseconds(&self, timestamp: &str) -> String;

    /// How the SQL type of a column starts, in lower case, for a type of the `columns` table.
    fn sql_type(&self, column_type: &str) -> &'static str;

    /// Each expression as text, for every row of a table.
    fn select(&self, expressions: &[&str], from: &str) -> Vec<Row> {
        let texts: Vec<String> = expressions.iter().map(|expression| format!("CAST({expression} AS TEXT)")).collect();
        self.query(&format!("SELECT {} FROM {from}", texts.join(", ")))
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
