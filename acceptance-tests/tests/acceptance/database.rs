use std::path::Path;

use bson::{Bson, Document, doc};
use serde_json::Value;
use test_support::{shared, unique_name};

/// A database of its own on the shared MongoDB, dropped with this value.
pub struct Database {
    pub name: String,
}

impl Database {
    pub fn new() -> Self {
        Self { name: unique_name("acceptance") }
    }

    pub fn command(&self, command: Document) -> Document {
        shared::mongodb().command(&self.name, command).unwrap()
    }

    pub fn insert(&self, collection: &str, documents: &[Document]) {
        for batch in documents.chunks(5_000) {
            self.command(doc! {"insert": collection, "documents": batch});
        }
    }

    /// Inserts an array of Extended JSON documents.
    pub fn insert_json(&self, collection: &str, documents: Value) {
        let Ok(Bson::Array(documents)) = Bson::try_from(documents) else { panic!("not an Extended JSON array") };
        self.command(doc! {"insert": collection, "documents": documents});
    }

    /// Inserts the document, or replaces the one with its key.
    pub fn put(&self, collection: &str, document: &Document) {
        let upsert = doc! {"q": {"_id": document.get("_id")}, "u": document, "upsert": true};
        self.command(doc! {"update": collection, "updates": [upsert]});
    }

    pub fn update(&self, collection: &str, filter: Document, update: Document) {
        self.command(doc! {"update": collection, "updates": [{"q": filter, "u": update, "multi": true}]});
    }

    pub fn delete(&self, collection: &str, documents: &[Document]) {
        let keys: Vec<&Bson> = documents.iter().map(|document| document.get("_id").unwrap()).collect();
        self.command(doc! {"delete": collection, "deletes": [{"q": {"_id": {"$in": keys}}, "limit": 0}]});
    }

    /// Loads a file with `mongoimport` or `mongorestore`.
    pub fn load(&self, tool: &str, collection: &str, file: &Path) {
        let mut command = shared::tools().command(tool);
        command.args(["--host", &shared::mongodb().host(), "--db", &self.name, "--collection", collection]);
        let output = command.arg(file).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn documents(&self, collection: &str) -> Vec<Document> {
        let reply = self.command(doc! {"find": collection, "sort": {"_id": 1}, "batchSize": i32::MAX});
        let cursor = reply.get_document("cursor").unwrap();
        assert_eq!(cursor.get_i64("id").unwrap(), 0, "a test's collection must fit one reply of 16 MB");
        cursor.get_array("firstBatch").unwrap().iter().map(|found| found.as_document().unwrap().clone()).collect()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = shared::mongodb().command(&self.name, doc! {"dropDatabase": 1});
    }
}
