//! What only the lake does. The conformance cases cover its Parquet tables.

mod access;
mod faults;
mod files;
mod readers;

use std::rc::Rc;

use serde_json::{Value, json};
use test_support::s3::{Bucket, LakeReader};

use crate::harness::{Engine, Stream, Warehouse, noise, sorted};

/// A lake of JSON Lines, unless its settings say otherwise, with one collection.
struct Lake {
    warehouse: Warehouse,
    reader: Rc<LakeReader>,
    bucket: Bucket,
    stream: Stream,
}

struct Settings(Value, Rc<LakeReader>);

impl Engine for Settings {
    fn config(&self) -> Value {
        self.0.clone()
    }

    fn run(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        self.1.query(sql)
    }
}

impl Lake {
    fn new(settings: Value) -> Self {
        let reader = Rc::new(LakeReader::create());
        let mut warehouse = Warehouse::new(Settings(Value::Null, Rc::clone(&reader)));
        warehouse.namespace = "shop".into();
        let stream = warehouse.collection("c", json!({"_id": "long", "at": "date", "tags": ["long"]})).append();
        let mut lake = Self { warehouse, bucket: reader.bucket.clone(), reader, stream };
        lake.configure(settings);
        lake
    }

    fn configure(&mut self, settings: Value) {
        let mut config = self.reader.config();
        config["format"] = Value::Null;
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self.warehouse.engine = Box::new(Settings(config, Rc::clone(&self.reader)));
    }

    fn manifest(&self) -> Value {
        self.bucket.json("shop_raw/_manifests/c.json")
    }

    /// The keys of a table's files, by the manifest.
    fn files(&self, table: &str) -> Vec<String> {
        sorted(keys(&self.manifest()["tables"][table]["files"]))
    }

    /// The `_id` of every published line.
    fn ids(&self) -> Vec<i64> {
        let lines = self.files("c").into_iter().flat_map(|key| self.bucket.lines(&key));
        sorted(lines.map(|line| line["_ab_key"].parse().unwrap()))
    }

    /// Checks that the bucket holds the manifest, what that names, these other keys, and nothing else.
    #[track_caller]
    fn assert_tidy(&self, others: &[&str]) {
        let manifest = self.manifest();
        let tables = manifest["tables"].as_object().unwrap().values().map(|table| &table["files"]);
        let named = tables.chain([&manifest["raw"], &manifest["replaced"]]).flat_map(keys);
        let others = others.iter().chain(&["shop_raw/_manifests/c.json"]).map(ToString::to_string);
        assert_eq!(self.bucket.keys(""), sorted(named.chain(others)));
    }

    /// A record of about a megabyte that hardly compresses.
    fn large(&self, id: i64) -> String {
        self.stream.version(id, 1, &format!(r#","text":"{}""#, noise(1 << 20)))
    }
}

fn keys(files: &Value) -> Vec<String> {
    files.as_array().into_iter().flatten().map(|file| file["key"].as_str().unwrap().to_owned()).collect()
}

fn parquet() -> Value {
    json!({"format": {"format_type": "Parquet"}})
}

fn folders(keys: Vec<String>) -> Vec<String> {
    keys.iter().map(|key| key.rsplit_once('/').unwrap().0.to_owned()).collect()
}
