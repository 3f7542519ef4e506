//! A warehouse to write to and read back, and the messages to write.

mod bigquery;
mod duckdb;
mod lake;
mod messages;
mod postgres;
mod redshift;

use serde_json::{Value, json};
use test_support::{Connector, Invocation, Outcome};

pub use self::bigquery::BigQuery;
pub use self::duckdb::DuckDb;
pub use self::messages::{Stream, lines, noise};
pub use self::postgres::Postgres;
pub use self::redshift::Redshift;

/// What a test needs of an engine.
pub trait Engine {
    /// The config's `warehouse`.
    fn config(&self) -> Value;
    /// Runs statements, and gives the last one's rows. Queries select only text.
    fn run(&self, sql: &str) -> Vec<Vec<Option<String>>>;

    /// Whether it has append_dedup. If not, the cases' streams start in append mode.
    fn deduplicates(&self) -> bool {
        true
    }

    /// These columns of a raw table's rows, where they are in files that SQL cannot reach.
    fn rows_in_files(&self, _dataset: &str, _table: &str, _columns: &str) -> Option<Vec<Vec<Option<String>>>> {
        None
    }

    fn table(&self, dataset: &str, table: &str) -> String {
        format!("\"{dataset}\".\"{table}\"")
    }

    /// The table that holds a stream's row of `metatable` or `streams`.
    fn book(&self, raw_dataset: &str, book: &str, _stream: &str) -> String {
        self.table(raw_dataset, book)
    }

    /// Each column's name and type, in order. Empty if there is no such table.
    fn columns(&self, dataset: &str, table: &str) -> Vec<(String, String)> {
        let rows = self.run(&format!(
            "SELECT CAST(column_name AS TEXT), CAST(data_type AS TEXT) FROM information_schema.columns \
             WHERE table_schema = '{dataset}' AND table_name = '{table}' ORDER BY ordinal_position"
        ));
        rows.into_iter().map(|row| (row[0].clone().unwrap(), row[1].clone().unwrap())).collect()
    }

    /// Selects a column as text, with times as `2024-01-02 03:04:05.678+00`.
    fn as_text(&self, column: &str, _type_name: &str) -> String {
        format!("CAST(\"{column}\" AS TEXT)")
    }
}

/// A namespace of its own in some engine.
pub struct Warehouse {
    pub engine: Box<dyn Engine>,
    pub namespace: String,
    /// The config. Unless it has a `warehouse`, the engine's is used.
    pub settings: Value,
}

impl Warehouse {
    pub fn new(engine: impl Engine + 'static) -> Self {
        Self { engine: Box::new(engine), namespace: test_support::unique_name("shop"), settings: json!({}) }
    }

    pub fn config(&self) -> Value {
        let mut config = self.settings.clone();
        if config["warehouse"].is_null() {
            config["warehouse"] = self.engine.config();
        }
        config
    }

    pub fn command(&self, streams: &[&Stream]) -> Invocation {
        let catalog = json!({"streams": streams.iter().map(|stream| &stream.entry).collect::<Vec<_>>()});
        Connector::destination().command("write").config(&self.config()).catalog(&catalog)
    }

    /// A command that needs no MongoDB, with a pipeline for this namespace.
    pub fn standalone(&self, words: &str) -> Outcome {
        let pipeline =
            json!({"source": {"database_config": {"databases": [self.namespace]}}, "destination": self.config()});
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, pipeline.to_string()).unwrap();
        let mut words = words.split(' ');
        let command = Connector::destination().command(words.next().unwrap()).arg(file.path());
        words.fold(command, Invocation::arg).run()
    }

    /// Gives the stream `c` these settings.
    pub fn set(&mut self, mut settings: Value) {
        settings["name"] = "c".into();
        self.settings["streams"] = json!([settings]);
    }

    pub fn try_write(&self, stream: &Stream, messages: &[String]) -> Outcome {
        self.command(&[stream]).stdin(lines(messages)).run()
    }

    pub fn write(&self, stream: &Stream, messages: &[String]) -> Outcome {
        self.try_write(stream, messages).succeeded()
    }

    /// Writes records with this JSON as their data.
    pub fn load(&self, stream: &Stream, records: &[&str]) -> Outcome {
        self.write(stream, &records.iter().map(|data| stream.record(data)).collect::<Vec<_>>())
    }

    /// A table's full name. `raw.loads` names one in the raw dataset.
    pub fn table(&self, table: &str) -> String {
        let (dataset, table) = self.locate(table);
        self.engine.table(&dataset, table)
    }

    fn locate<'a>(&self, table: &'a str) -> (String, &'a str) {
        table
            .strip_prefix("raw.")
            .map_or((self.namespace.clone(), table), |table| (format!("{}_raw", self.namespace), table))
    }

    /// Each column's name, and its type in a word.
    pub fn columns(&self, table: &str) -> Vec<(String, &'static str)> {
        let (dataset, table) = self.locate(table);
        self.engine.columns(&dataset, table).into_iter().map(|(name, type_name)| (name, family(&type_name))).collect()
    }

    pub fn column_type(&self, table: &str, column: &str) -> Option<&'static str> {
        self.columns(table).into_iter().find(|(name, _)| name == column).map(|(_, family)| family)
    }

    /// The names of the columns that hold the source's fields.
    pub fn fields(&self, table: &str) -> Vec<String> {
        let names = self.columns(table).into_iter().map(|(name, _)| name);
        names.filter(|name| !name.starts_with("_airbyte_") && !name.starts_with("_ab_")).collect()
    }

    /// These space-separated columns of every row, as sorted lines like `1|a|NULL`.
    pub fn rows(&self, table: &str, columns: &str) -> Vec<String> {
        let (dataset, name) = self.locate(table);
        if let Some(rows) = self.engine.rows_in_files(&dataset, name, columns) {
            let line = |row: Vec<Option<String>>| {
                row.iter().map(|it| it.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
            };
            return sorted(rows.into_iter().map(line));
        }
        let known = self.engine.columns(&dataset, name);
        let find = |wanted: &str| {
            known.iter().find(|(name, _)| name == wanted).unwrap_or_else(|| panic!("{table} lacks {wanted}: {known:?}"))
        };
        let wanted: Vec<_> = columns.split(' ').map(find).collect();
        let selected: Vec<_> = wanted.iter().map(|(name, type_name)| self.engine.as_text(name, type_name)).collect();
        let rows = self.engine.run(&format!("SELECT {} FROM {}", selected.join(", "), self.table(table)));
        let line = |row: Vec<Option<String>>| {
            let cells = row.into_iter().zip(&wanted);
            let cells =
                cells.map(|(cell, (_, type_name))| cell.map_or("NULL".into(), |text| show(text, family(type_name))));
            cells.collect::<Vec<_>>().join("|")
        };
        sorted(rows.into_iter().map(line))
    }

    /// The fields that the rows' `_airbyte_meta` names, sorted.
    pub fn flagged(&self, table: &str) -> Vec<String> {
        let metas =
            self.rows(table, "_airbyte_meta").into_iter().map(|meta| serde_json::from_str::<Value>(&meta).unwrap());
        let changes = metas.flat_map(|meta| meta["changes"].as_array().unwrap().clone());
        let mut fields: Vec<_> = changes.map(|change| change["field"].as_str().unwrap().to_owned()).collect();
        fields.sort();
        fields
    }
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

fn family(type_name: &str) -> &'static str {
    match type_name.to_lowercase().split('(').next().unwrap() {
        "text" | "varchar" | "character varying" => "text",
        "bigint" => "integer",
        "double" | "double precision" => "double",
        "decimal" | "numeric" => "decimal",
        "boolean" => "bool",
        "timestamp with time zone" => "timestamp",
        "timestamp" | "timestamp without time zone" => "local timestamp",
        "date" => "date",
        "time" | "time without time zone" => "time",
        "json" | "jsonb" => "json",
        "uuid" => "uuid",
        other => panic!("unknown type {other}"),
    }
}

/// One spelling for what engines print differently.
fn show(text: String, family: &str) -> String {
    match family {
        "double" => format!("{:?}", text.parse::<f64>().unwrap()),
        "decimal" if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        "json" => {
            let mut value: Value = serde_json::from_str(&text).unwrap();
            value.sort_all_objects();
            value.to_string()
        }
        _ => text,
    }
}

/// The one error of a failed run, after checking its type, its wording and the exit code.
#[track_caller]
pub fn assert_fails(outcome: &Outcome, failure_type: &str, phrase: &str) {
    let errors = outcome.errors();
    assert_eq!((outcome.code, errors.len()), (Some(1), 1), "{}{}", outcome.stdout, outcome.stderr);
    assert_eq!(errors[0]["failure_type"], failure_type, "{}", errors[0]);
    assert!(errors[0]["message"].as_str().unwrap().contains(phrase), "{}", errors[0]);
}

/// The same for a command that prints its errors for people.
#[track_caller]
pub fn assert_refused(outcome: &Outcome, phrase: &str) {
    assert!(outcome.code == Some(1) && outcome.stderr.contains(phrase), "{}{}", outcome.stdout, outcome.stderr);
}
