use serde_json::{Value, json};
use test_support::{Connector, Pipeline, SyncMode, shared};

use crate::checker::{Datum, assert_same, rebuild};
use crate::database::Database;
use crate::warehouse::{Row, Warehouse};

/// The cursor field of the incremental modes.
pub const CURSOR: &str = "updatedAt";
pub const DEDUP: SyncMode = SyncMode::IncrementalDedup(CURSOR);
pub const CHANGES: SyncMode = SyncMode::IncrementalDedup("_ab_cdc_cursor");

/// Every collection of a database, piped into a warehouse.
pub struct Scenario<'a> {
    pub pipeline: Pipeline,
    database: &'a Database,
    warehouse: &'a dyn Warehouse,
}

impl<'a> Scenario<'a> {
    pub fn new(database: &'a Database, warehouse: &'a dyn Warehouse, mode: SyncMode) -> Self {
        Self::with_source_settings(database, warehouse, mode, json!({}))
    }

    pub fn with_source_settings(
        database: &'a Database,
        warehouse: &'a dyn Warehouse,
        mode: SyncMode,
        mut settings: Value,
    ) -> Self {
        settings["database_config"] = shared::mongodb().source_config(&database.name)["database_config"].take();
        let destination = (Connector::destination(), warehouse.config());
        let pipeline = Pipeline::discover((Connector::source(), settings), destination, mode).unwrap();
        Self { pipeline, database, warehouse }
    }

    #[track_caller]
    pub fn sync(&mut self) {
        self.pipeline.sync().succeeded();
    }

    pub fn in_mongodb(&self, collection: &str) -> Vec<Datum> {
        self.database.documents(collection).iter().map(Datum::of_document).collect()
    }

    pub fn in_warehouse(&self, collection: &str) -> Vec<Datum> {
        let mut streams = self.pipeline.catalog["streams"].as_array().unwrap().iter().map(|entry| &entry["stream"]);
        rebuild(self.warehouse, streams.find(|stream| stream["name"] == collection).expect("a discovered stream"))
    }

    #[track_caller]
    pub fn assert_exact_copy(&self, collection: &str) {
        assert_same(self.in_warehouse(collection), self.in_mongodb(collection), collection);
    }

    /// One expression as text, for each row of `from`, which starts with the name of a final table.
    pub fn column(&self, expression: &str, from: &str) -> Row {
        self.warehouse.select(&[expression], &format!("{}.{from}", self.database.name)).concat()
    }

    /// The records of a collection as they were received, one a line.
    pub fn raw(&self, collection: &str) -> String {
        let table = format!("{}_raw._airbyte_raw_{collection}", self.database.name);
        let records: Vec<String> =
            self.warehouse.select(&["_airbyte_data"], &table).into_iter().flatten().flatten().collect();
        records.join("\n")
    }
}
