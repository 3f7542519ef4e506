//! A database to fill, and the source pointed at it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bson::{Bson, DateTime, Document, RawDocumentBuf, doc, rawdoc};
use futures_util::TryStreamExt;
use mongodb::Client;
use serde_json::{Value, json};
use test_support::{Connector, Invocation, Outcome, Running, shared, unique_name};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub const CHANGES: Option<&str> = Some("_ab_cdc_cursor");
pub const FULL_REFRESH: Option<&str> = None;

pub fn wait<T>(future: impl IntoFuture<Output = T>) -> T {
    RUNTIME.block_on(async { future.await })
}

#[track_caller]
pub fn wait_until(goal: &str, mut is_reached: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_reached() {
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting until {goal}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn source(command: &str) -> Invocation {
    Connector::source().command(command)
}

pub fn date(text: &str) -> DateTime {
    DateTime::parse_rfc3339_str(text).unwrap()
}

pub fn numbered(ids: std::ops::Range<i32>) -> impl Iterator<Item = Document> {
    ids.map(|id| doc! {"_id": id})
}

/// Large enough that the source cannot finish while nobody reads its output.
pub fn padded(ids: std::ops::Range<i32>) -> impl Iterator<Item = Document> {
    ids.map(|id| doc! {"_id": id, "padding": "x".repeat(4000)})
}

pub struct Shop {
    pub client: Client,
    pub name: String,
    pub config: Value,
}

impl Shop {
    /// A new database on the shared replica set.
    pub fn new() -> Self {
        Self::on(&shared::mongodb().uri())
    }

    pub fn on(uri: &str) -> Self {
        let name = unique_name("source");
        let client = wait(Client::with_uri_str(uri)).unwrap();
        let uri = format!("{uri}{}appName={name}", if uri.contains('?') { "&" } else { "?" });
        let database =
            json!({"cluster_type": "SELF_MANAGED_REPLICA_SET", "connection_string": uri, "databases": [name]});
        Self { client, name, config: json!({"database_config": database}) }
    }

    /// Adds top-level settings.
    pub fn with(mut self, settings: Value) -> Self {
        self.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self
    }

    #[track_caller]
    pub fn run_on(&self, database: &str, command: Document) -> Document {
        let reply = wait(self.client.database(database).run_command(command)).unwrap();
        assert!(!reply.contains_key("writeErrors"), "{reply}");
        reply
    }

    #[track_caller]
    pub fn run(&self, command: Document) -> Document {
        self.run_on(&self.name, command)
    }

    pub fn collection(&self, name: &str) -> mongodb::Collection<Document> {
        self.client.database(&self.name).collection(name)
    }

    pub fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) {
        wait(self.collection(collection).insert_many(documents)).unwrap();
    }

    /// For bytes that the driver's types cannot hold.
    pub fn insert_raw(&self, collection: &str, document: RawDocumentBuf) {
        let command = rawdoc! {"insert": collection, "documents": [document]};
        let reply = wait(self.client.database(&self.name).run_raw_command(command)).unwrap();
        assert_eq!(reply.get_i32("n").unwrap(), 1, "{reply}");
    }

    pub fn set(&self, collection: &str, id: impl Into<Bson>, fields: Document) {
        let result = wait(self.collection(collection).update_one(doc! {"_id": id.into()}, doc! {"$set": fields}));
        assert_eq!(result.unwrap().matched_count, 1);
    }

    pub fn delete(&self, collection: &str, id: impl Into<Bson>) {
        assert_eq!(wait(self.collection(collection).delete_one(doc! {"_id": id.into()})).unwrap().deleted_count, 1);
    }

    pub fn index(&self, collection: &str, field: &str) {
        self.run(doc! {"createIndexes": collection, "indexes": [{"key": {field: 1}, "name": field}]});
    }

    /// Waits until a collection or view has an idle cursor, and kills it.
    pub fn kill_cursor(&self, collection: &str) {
        let mine = doc! {"type": "idleCursor", "ns": format!("{}.{collection}", self.name)};
        let pipeline = [doc! {"$currentOp": {"idleCursors": true, "allUsers": true}}, doc! {"$match": mine}];
        wait_until("a cursor is idle", || {
            let idle =
                wait(async { self.client.database("admin").aggregate(pipeline.clone()).await?.try_next().await });
            let id = idle.unwrap().map(|idle| idle.get_document("cursor").unwrap().get_i64("cursorId").unwrap());
            id.map(|id| self.run(doc! {"killCursors": collection, "cursors": [id]})).is_some()
        });
    }

    pub fn check(&self) -> Outcome {
        source("check").config(&self.config).run().succeeded()
    }

    pub fn discover(&self) -> Vec<Value> {
        let catalog = source("discover").config(&self.config).run().succeeded().payloads("catalog").remove(0);
        catalog["streams"].as_array().unwrap().clone()
    }

    pub fn stream(&self, name: &str) -> Value {
        self.discover().into_iter().find(|stream| stream["name"] == name).expect("the stream is discovered")
    }

    /// A connection of these streams: incremental on a dotted cursor field, or else full refresh.
    pub fn connect(&self, names: &[&str], cursor: Option<&str>) -> Connection {
        let streams = self.discover();
        let configured = |name: &&str| {
            let stream = streams.iter().find(|stream| stream["name"] == *name).expect("the stream is discovered");
            json!({
                "stream": stream,
                "sync_mode": if cursor.is_some() { "incremental" } else { "full_refresh" },
                "destination_sync_mode": if cursor.is_some() { "append_dedup" } else { "overwrite" },
                "cursor_field": cursor.map(|path| path.split('.').collect::<Vec<_>>()),
            })
        };
        let catalog = json!({"streams": names.iter().map(configured).collect::<Vec<_>>()});
        Connection { config: self.config.clone(), catalog, states: Vec::new() }
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let _ = wait(self.client.database(&self.name).drop());
    }
}

pub struct Connection {
    pub config: Value,
    pub catalog: Value,
    /// A later state of a stream replaces an earlier one.
    pub states: Vec<Value>,
}

impl Connection {
    pub fn schema(&mut self) -> &mut Value {
        &mut self.catalog["streams"][0]["stream"]["json_schema"]
    }

    pub fn read(&self) -> Invocation {
        source("read").config(&self.config).catalog(&self.catalog).state(&self.states.clone().into())
    }

    /// Reads, and keeps the states.
    #[track_caller]
    pub fn sync(&mut self) -> Outcome {
        self.keep(self.read().run()).succeeded()
    }

    pub fn keep(&mut self, outcome: Outcome) -> Outcome {
        self.states.extend(outcome.states());
        outcome
    }

    /// Starts a read and stops reading its output at the first record.
    pub fn stall(&self) -> Running {
        let mut running = self.read().spawn();
        while running.next_message().expect("a record arrives")["type"] != "RECORD" {}
        running
    }

    /// Syncs as if each run were killed at its first state that follows records. Returns the records of all runs.
    pub fn sync_in_steps(&mut self) -> Vec<Value> {
        let mut records = Vec::new();
        loop {
            let mut messages = self.read().run().succeeded().messages();
            let follows_records = |message: &Value| message["state"]["sourceStats"]["recordCount"].as_f64() > Some(0.0);
            let cut = messages.iter().position(follows_records);
            messages.truncate(cut.map_or(messages.len(), |cut| cut + 1));
            records.extend(messages.iter().filter_map(|message| message["record"].get("data").cloned()));
            self.states.extend(messages.iter().filter_map(|message| message.get("state").cloned()));
            let is_refreshed = self.catalog["streams"][0]["sync_mode"] == "full_refresh"
                && marks(self.states.last().unwrap())["snapshot"]["complete"] == true;
            if cut.is_none() || is_refreshed {
                return records;
            }
            assert!(records.len() < 10_000, "the read does not end");
        }
    }
}

pub fn marks(state: &Value) -> &Value {
    &state["stream"]["stream_state"]["marks"]
}

/// The snapshot that the run completed, if any.
pub fn completed_snapshot(outcome: &Outcome) -> Option<Value> {
    outcome.states().iter().map(|state| marks(state)["snapshot"].clone()).find(|snapshot| snapshot["complete"] == true)
}

/// The integer `_id`s of records, sorted.
pub fn ids_of(records: &[Value]) -> Vec<i64> {
    let mut ids: Vec<i64> = records.iter().map(|record| record["_id"].as_i64().expect("an integer _id")).collect();
    ids.sort_unstable();
    ids
}

pub fn ids(outcome: &Outcome) -> Vec<i64> {
    ids_of(&outcome.records())
}

/// Each record without the source's own fields, but with `"deleted": true` on a delete.
pub fn documents(outcome: &Outcome) -> Vec<Value> {
    let mut records = outcome.records();
    for record in records.iter_mut().filter_map(Value::as_object_mut) {
        if record.contains_key("_ab_cdc_deleted_at") {
            record.insert("deleted".into(), true.into());
        }
        record.retain(|name, _| !name.starts_with("_ab_cdc_"));
    }
    records
}

/// Asserts that a run failed with one error of this type, and returns its message.
#[track_caller]
pub fn only_error(outcome: &Outcome, failure_type: &str) -> String {
    let errors = outcome.errors();
    assert_eq!((outcome.code, errors.len()), (Some(1), 1), "{errors:?}");
    assert_eq!(errors[0]["failure_type"], failure_type, "{errors:?}");
    errors[0]["message"].as_str().unwrap().to_owned()
}

/// The message of a failed check, or `None`.
pub fn check_failure(outcome: &Outcome) -> Option<String> {
    outcome.payloads("connectionStatus")[0]["message"].as_str().map(str::to_owned)
}

#[track_caller]
pub fn assert_mentions(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
}

/// A first load, then an insert, an update and a delete, on any deployment that has change streams.
pub fn assert_follows_changes(shop: &Shop, collection: &str) {
    shop.insert(collection, [doc! {"_id": 1, "n": 0}, doc! {"_id": 2, "n": 0}]);
    let mut connection = shop.connect(&[collection], CHANGES);
    assert_eq!(ids(&connection.sync()), [1, 2]);
    shop.insert(collection, [doc! {"_id": 3, "n": 3}]);
    shop.set(collection, 1, doc! {"n": 1});
    shop.delete(collection, 2);
    let expected = [json!({"_id": 3, "n": 3}), json!({"_id": 1, "n": 1}), json!({"_id": 2, "deleted": true})];
    assert_eq!(documents(&connection.sync()), expected);
}
