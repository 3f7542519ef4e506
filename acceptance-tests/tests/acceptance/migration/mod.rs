//! Migrations to relational tables in Postgres.

mod cut_over;
mod example;
mod existing;
mod fields;
mod interruptions;
mod references;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::{Connector, Invocation, Outcome, PostgresAddress, shared};

use crate::database::Database;
use crate::warehouse::{Postgres, Warehouse};

/// A MongoDB database, a Postgres database of the same name, and a pipeline between them.
struct Migration {
    database: Database,
    postgres: Postgres,
    folder: TempDir,
    pipeline: Value,
    /// A pipeline file to run in place of `pipeline`.
    file: Option<PathBuf>,
}

impl Migration {
    fn new(streams: Value) -> Self {
        let database = Database::new();
        let postgres = Postgres::in_new_database(&database.name);
        // Tests name our tables, the application's and the books without their schemas.
        postgres.execute(&format!("SET search_path = public, {0}, {0}_mirror_raw", database.name));
        postgres.execute("SET TimeZone = 'UTC'");
        let mut destination = postgres.config();
        (destination["surrogate_keys"], destination["streams"]) = (true.into(), streams);
        let pipeline = json!({"source": shared::mongodb().source_config(&database.name), "destination": destination});
        Self { database, postgres, folder: TempDir::new().unwrap(), pipeline, file: None }
    }

    /// The documents of `examples/migration`, and one of its pipeline files.
    fn example(file: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/migration");
        let mut migration = Self::new(json!([]));
        for collection in ["companies", "addresses", "visits", "tags"] {
            migration.database.load("mongoimport", collection, &folder.join(format!("{collection}.json")));
        }
        if file == "existing-tables.yml" {
            migration.execute(&std::fs::read_to_string(folder.join("schema.sql")).unwrap());
        }
        migration.file = Some(folder.join(file));
        migration
    }

    fn command(&self, words: &str) -> Invocation {
        let saved = self.folder.path().join("pipeline.json");
        std::fs::write(&saved, format!("{:#}", self.pipeline)).unwrap();
        let (mut words, name) = (words.split(' '), self.database.name.as_str());
        let command = Connector::destination().command(words.next().unwrap()).arg(self.file.as_ref().unwrap_or(&saved));
        let variables = [
            ("MONGODB_URI", shared::mongodb().uri()),
            ("MONGODB_DATABASE", name.into()),
            ("PGHOST", PostgresAddress::HOST.into()),
            ("PGPORT", shared::postgres().port.to_string()),
            ("PGDATABASE", name.into()),
            ("PGUSER", PostgresAddress::USERNAME.into()),
            ("PGPASSWORD", PostgresAddress::PASSWORD.into()),
        ];
        let command = variables.into_iter().fold(command, |command, (name, value)| command.env(name, value));
        words.fold(command, Invocation::arg)
    }

    #[track_caller]
    fn run(&self, words: &str) -> Outcome {
        self.command(words).run().succeeded()
    }

    #[track_caller]
    fn refuses(&self, words: &str, cause: &str) -> Outcome {
        let outcome = self.command(words).run();
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{}{}", outcome.stdout, outcome.stderr);
        outcome
    }

    /// Each collection's name, and how much was read, loaded, set aside and left dangling.
    #[track_caller]
    fn sync(&self) -> Vec<String> {
        self.report("sync --json")
    }

    #[track_caller]
    fn report(&self, words: &str) -> Vec<String> {
        let line = |stream: &Value| {
            let name = stream["stream"].as_str().unwrap().split_once('.').unwrap().1;
            let figures = ["read", "loaded", "set_aside", "dangling"].map(|it| stream["relational"][it].to_string());
            format!("{name} {}", figures.join(" "))
        };
        self.run(words).messages()[0]["streams"].as_array().unwrap().iter().map(line).collect()
    }

    /// Syncs, and has `verify` prove the result.
    #[track_caller]
    fn sync_exactly(&self) -> Vec<String> {
        let report = self.sync();
        self.run("verify");
        report
    }

    fn settings(&mut self) -> &mut Value {
        &mut self.pipeline["destination"]["streams"][0]
    }

    fn insert(&self, collection: &str, documents: Value) {
        self.database.insert_json(collection, documents);
    }

    /// `filter` and `fields` are in Extended JSON.
    fn set(&self, collection: &str, filter: Value, fields: Value) {
        self.database.update(collection, document(filter), document(json!({"$set": fields})));
    }

    fn delete(&self, collection: &str, keys: &[Value]) {
        self.database.delete(collection, &keys.iter().map(|key| document(json!({"_id": key}))).collect::<Vec<_>>());
    }

    fn execute(&self, script: &str) {
        self.postgres.run_script(script);
    }

    /// Each row's values, with `|` between them and nothing for a null.
    #[track_caller]
    fn rows(&self, query: &str) -> Vec<String> {
        let values = "SELECT string_agg(coalesce(value, ''), '|') FROM json_each_text(to_json(found.*))";
        self.postgres
            .query(&format!("SELECT ({values}) FROM ({query}) AS found"))
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    /// Each column's name and type.
    fn columns(&self, table: &str) -> Vec<String> {
        self.rows(&format!(
            "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute \
             WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attname"
        ))
    }

    #[track_caller]
    fn wait_for(&self, query: &str, rows: &[&str]) {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
        while self.rows(query) != rows {
            assert!(std::time::Instant::now() < deadline, "{query} still gives {:?}", self.rows(query));
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        Postgres::new().execute(&format!("DROP DATABASE {} WITH (FORCE)", self.database.name));
    }
}

fn document(json: Value) -> bson::Document {
    bson::Bson::try_from(json).unwrap().as_document().unwrap().clone()
}

/// An ObjectId as in the example, whose first digit tells its collection.
fn oid(first: char, number: u32) -> Value {
    json!({"$oid": hex(first, number)})
}

fn hex(first: char, number: u32) -> String {
    format!("{first}{number:023}")
}
