use std::cell::RefCell;
use std::collections::HashMap;

use duckdb::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Bucket;

const BOOKS: [(&str, &[&str]); 4] = [
    ("tables", &["stream", "table_name", "parent_table", "path"]),
    ("columns", &["stream", "table_name", "column_name", "path", "type"]),
    ("schema_changes", &["stream", "table_name", "column_name", "change", "type"]),
    ("loads", &["stream", "load_number", "kind", "snapshot_id", "declared"]),
];
const RAW_COLUMNS: [&str; 4] = ["_airbyte_raw_id", "_ab_key", "_airbyte_data", "_ab_cleaned"];

type Rows = Vec<Vec<Option<String>>>;

/// A Parquet lake in a new bucket, which DuckDB reads by its manifests under the names that a warehouse would have.
pub struct LakeReader {
    pub bucket: Bucket,
    duckdb: Connection,
    downloads: TempDir,
    manifests: RefCell<Vec<Value>>,
}

impl LakeReader {
    pub fn create() -> Self {
        let offline = duckdb::Config::default().enable_autoload_extension(false).unwrap().threads(1).unwrap();
        let duckdb = Connection::open_in_memory_with_flags(offline).unwrap();
        Self { bucket: Bucket::create(), duckdb, downloads: TempDir::new().unwrap(), manifests: RefCell::default() }
    }

    /// The config's `warehouse`.
    pub fn config(&self) -> Value {
        let mut config = self.bucket.settings();
        (config["type"], config["format"]) = ("s3".into(), json!({"format_type": "Parquet"}));
        config
    }

    /// Runs a statement on the lake as it is now. A query selects only text.
    pub fn query(&self, sql: &str) -> Rows {
        self.refresh();
        let mut statement = self.duckdb.prepare(sql).unwrap_or_else(|error| panic!("{error}\n{sql}"));
        let texts =
            |row: &duckdb::Row<'_>| Ok((0..row.as_ref().column_count()).map(|at| row.get(at).ok().flatten()).collect());
        statement.query_map([], texts).unwrap().map(Result::unwrap).collect()
    }

    /// Copies an object to the local disk, under the same folders, and gives its path.
    pub fn download(&self, key: &str) -> String {
        let path = self.downloads.path().join(key);
        if !path.exists() {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, self.bucket.get(key)).unwrap();
        }
        path.display().to_string()
    }

    fn refresh(&self) {
        let present = self.bucket.keys("");
        let keys: Vec<_> = present.iter().filter(|key| key.contains("/_manifests/")).collect();
        let manifests: Vec<_> = keys.iter().map(|key| self.bucket.json(key)).collect();
        let previous = self.manifests.replace(manifests.clone());
        if manifests == previous {
            return;
        }
        let mut tables: HashMap<String, (&[&str], Rows)> = HashMap::new();
        for (key, manifest) in keys.iter().zip(&manifests) {
            let raw = key.split('/').next().unwrap();
            let dataset = raw.trim_end_matches("_raw");
            self.execute(&format!("CREATE SCHEMA IF NOT EXISTS {dataset}; CREATE SCHEMA IF NOT EXISTS {raw}"));
            let same_stream = previous
                .iter()
                .filter(|it| it["stream"] == manifest["stream"] && it["namespace"] == manifest["namespace"]);
            for name in same_stream.flat_map(|it| it["tables"].as_object().unwrap().keys()) {
                self.execute(&format!("DROP VIEW IF EXISTS {dataset}.\"{name}\""));
            }
            for (name, table) in manifest["tables"].as_object().unwrap() {
                self.define(&format!("{dataset}.\"{name}\""), table);
            }
            for (book, columns) in BOOKS {
                let cell = |value: &Value| value.as_str().map(String::from).or(value.as_i64().map(|it| it.to_string()));
                let rows = list(&manifest["books"][book]).map(|row| columns.iter().map(|it| cell(&row[it])).collect());
                tables.entry(format!("{raw}.\"{book}\"")).or_insert((columns, Vec::new())).1.extend(rows);
            }
            let files = present.iter().filter(|key| list(&manifest["raw"]).any(|file| file["key"] == **key));
            let lines = files.flat_map(|key| self.bucket.lines(key));
            let rows = lines.map(|mut line| RAW_COLUMNS.iter().map(|column| line.remove(*column)).collect()).collect();
            tables.insert(
                format!("{raw}.\"_airbyte_raw_{}\"", manifest["table_name"].as_str().unwrap()),
                (&RAW_COLUMNS, rows),
            );
        }
        for (name, (columns, rows)) in tables {
            self.execute(&format!("CREATE OR REPLACE TABLE {name} (\"{}\" TEXT)", columns.join("\" TEXT, \"")));
            let (schema, table) = name.split_once('.').unwrap();
            let mut appender = self.duckdb.appender_to_db(table.trim_matches('"'), schema).unwrap();
            rows.iter().for_each(|row| appender.append_row(duckdb::appender_params_from_iter(row)).unwrap());
        }
    }

    /// Types come from the files, which must agree on them. The manifest gives only the columns that no file has yet.
    fn define(&self, name: &str, table: &Value) {
        if list(&table["columns"]).next().is_none() {
            return;
        }
        let paths: Vec<_> = list(&table["files"]).map(|file| self.download(file["key"].as_str().unwrap())).collect();
        let mut stored = HashMap::new();
        for path in &paths {
            let mut describe = self
                .duckdb
                .prepare(&format!("DESCRIBE FROM read_parquet('{path}', hive_partitioning = false)"))
                .unwrap();
            for column in describe.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap() {
                let (column, sql_type): (String, String) = column.unwrap();
                assert_eq!(*stored.entry(column.clone()).or_insert(sql_type.clone()), sql_type, "{name}.{column}");
            }
        }
        let column = |column: &Value| match [0, 1].map(|at| column[at].as_str().unwrap()) {
            [name, _] if stored.contains_key(name) => format!("\"{name}\""),
            [name, sql_type] => format!("CAST(NULL AS {sql_type}) AS \"{name}\""),
        };
        let columns = list(&table["columns"]).map(column).collect::<Vec<_>>().join(", ");
        let from = match paths.as_slice() {
            [] => "WHERE FALSE".to_owned(),
            _ => format!(
                "FROM read_parquet(['{}'], union_by_name = true, hive_partitioning = false)",
                paths.join("', '")
            ),
        };
        self.execute(&format!("CREATE OR REPLACE VIEW {name} AS SELECT {columns} {from}"));
    }

    fn execute(&self, sql: &str) {
        self.duckdb.execute_batch(sql).unwrap_or_else(|error| panic!("{error}\n{sql}"));
    }
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
