use std::cell::RefCell;
use std::path::PathBuf;

use duckdb::{AccessMode, Config, Connection};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::Connector;

use super::{Row, Warehouse};

pub struct DuckDb {
    folder: TempDir,
    /// The file is open only during queries, since the destination needs it to itself.
    kept: RefCell<Option<Connection>>,
}

impl DuckDb {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), kept: RefCell::default() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("warehouse.duckdb")
    }

    fn open(&self) -> Connection {
        // After a kill in the middle of a checkpoint, only the destination can open the file again.
        if self.path().with_added_extension("wal").exists() && self.try_open().is_err() {
            Connector::destination().command("check").config(&self.config()).run().succeeded();
        }
        self.try_open().unwrap()
    }

    fn try_open(&self) -> duckdb::Result<Connection> {
        let config = Config::default().access_mode(AccessMode::ReadOnly).unwrap();
        let config = config.with("autoinstall_known_extensions", "false").unwrap();
        Connection::open_with_flags(self.path(), config)
    }
}

impl Warehouse for DuckDb {
    fn config(&self) -> Value {
        json!({"warehouse": {"type": "duckdb", "path": self.path()}})
    }

    fn query(&self, sql: &str) -> Vec<Row> {
        let connection = self.kept.borrow().as_ref().map_or_else(|| self.open(), |kept| kept.try_clone().unwrap());
        let mut statement = connection.prepare(sql).unwrap_or_else(|error| panic!("{error}\n{sql}"));
        let rows = statement.query_map([], |row| (0..row.as_ref().column_count()).map(|at| row.get(at)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    }

    fn keeping_open(&self, queries: &mut dyn FnMut()) {
        self.kept.replace(Some(self.open()));
        queries();
        self.kept.take();
    }

    fn execute(&self, sql: &str) {
        Connection::open(self.path()).unwrap().execute_batch(sql).unwrap();
    }

    fn milliseconds(&self, timestamp: &str) -> String {
        format!("epoch_ms({timestamp})")
    }

    fn sql_type(&self, column_type: &str) -> &'static str {
        sql_type(column_type)
    }
}

pub fn sql_type(column_type: &str) -> &'static str {
    match column_type {
        "bool" => "boolean",
        "long" => "bigint",
        "double" => "double",
        "decimal" => "decimal(",
        "timestamp" => "timestamp with time zone",
        "json" => "json",
        _ => "varchar",
    }
}
