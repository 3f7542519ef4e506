//! The commands that need no Airbyte, with a real MongoDB.

mod engines;
mod parts;
mod pipelines;
mod reports;
mod sync;

use std::process::Command;

use bson::{Document, doc};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::{Connector, Invocation, Outcome, Running, shared};

use crate::database::Database;
use crate::warehouse::Warehouse;

/// A database, and a pipeline file for it.
struct Project {
    database: Database,
    folder: TempDir,
    pipeline: Value,
}

impl Project {
    fn new(warehouse: &dyn Warehouse) -> Self {
        Self::to(warehouse.config())
    }

    fn to(destination: Value) -> Self {
        let database = Database::new();
        let pipeline = json!({"source": shared::mongodb().source_config(&database.name), "destination": destination});
        Self { database, folder: TempDir::new().unwrap(), pipeline }
    }

    fn save(&self, name: &str, text: &str) -> std::path::PathBuf {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    fn command(&self, words: &str) -> Invocation {
        let mut words = words.split(' ');
        let command = Connector::destination().command(words.next().unwrap());
        let file =
            self.save(&format!("{}.json", test_support::unique_name("pipeline")), &format!("{:#}", self.pipeline));
        words.fold(command.arg(file), Invocation::arg)
    }

    /// The exit code and the result of a command with `--json`.
    fn json(&self, words: &str) -> (i32, Value) {
        let outcome = self.command(words).arg("--json").run();
        (outcome.code.unwrap(), outcome.messages().pop().unwrap_or_else(|| panic!("{}", outcome.stderr)))
    }

    /// The records of each stream.
    fn sync(&self, words: &str) -> Vec<u64> {
        let result = self.command(words).arg("--json").run().succeeded().messages().remove(0);
        result["streams"].as_array().unwrap().iter().map(|stream| stream["records"].as_u64().unwrap()).collect()
    }

    /// Fails unless `verify` finds this many documents in the first stream, all as they are in MongoDB now.
    #[track_caller]
    fn assert_verified(&self, documents: u64) {
        let (code, result) = self.json("verify");
        let stream = &result["streams"][0];
        assert_eq!(
            (code, &stream["documents"], &stream["changed_since_sync"]),
            (0, &json!(documents), &json!(0)),
            "{result}"
        );
    }

    fn table(&self, name: &str) -> String {
        format!("{}.{name}", self.database.name)
    }

    fn count(&self, warehouse: &dyn Warehouse, table: &str) -> usize {
        warehouse.select(&["_airbyte_raw_id"], &self.table(table)).len()
    }
}

fn numbered(keys: std::ops::Range<i32>) -> Vec<Document> {
    keys.map(|key| doc! {"_id": key, "n": key, "items": [{"sku": "a"}, {"sku": "b"}]}).collect()
}

fn terminate(running: Running) -> Outcome {
    assert!(Command::new("sh").arg("-c").arg(format!("kill {}", running.id())).status().unwrap().success());
    running.finish()
}
