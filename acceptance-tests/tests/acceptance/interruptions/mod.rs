//! Either end of the pipe dies, or the source never starts.

mod storm;

use std::io::Write;

use bson::{DateTime, Document, doc};
use serde_json::json;
use test_support::{Running, SyncMode, free_port, pipe, source_config};

use crate::checker::assert_same;
use crate::database::Database;
use crate::scenario::{CURSOR, DEDUP, Scenario};
use crate::warehouse::{BigQuery, Lake, Redshift, Warehouse};

const OVERWRITE: SyncMode = SyncMode::FullRefreshOverwrite;
const ORDERS: i32 = 1_000;

on_every_engine!(
    a_source_that_never_starts_leaves_the_table_whole,
    a_source_that_cannot_connect_leaves_the_table_whole,
    an_overwrite_keeps_the_old_table_until_a_killed_source_resumes,
    a_killed_source_resumes_across_key_types,
    a_killed_destination_loses_and_doubles_nothing,
);

#[test]
fn the_lake_keeps_the_old_files_until_a_killed_source_resumes() {
    an_overwrite_keeps_the_old_table_until_a_killed_source_resumes(&Lake::new());
}

#[test]
fn a_destination_killed_on_its_way_to_redshift_loses_and_doubles_nothing() {
    a_killed_destination_loses_and_doubles_nothing(&Redshift::new());
}

#[test]
fn a_destination_killed_on_its_way_to_bigquery_loses_and_doubles_nothing() {
    a_killed_destination_loses_and_doubles_nothing(&BigQuery::new());
}

fn orders() -> Database {
    let database = Database::new();
    let order = |number| doc! {"_id": number, "items": [{"sku": "a"}, {"sku": "b"}], CURSOR: DateTime::from_millis(0)};
    database.insert("orders", &(0..ORDERS).map(order).collect::<Vec<Document>>());
    database
}

fn with_checkpoints<'a>(
    database: &'a Database,
    warehouse: &'a dyn Warehouse,
    mode: SyncMode,
    every: i32,
) -> Scenario<'a> {
    Scenario::with_source_settings(database, warehouse, mode, json!({"checkpoint_records": every, "batch_size": every}))
}

/// Passes on the source's lines up to its first state after this many records, and kills it. The destination lives on.
fn kill_source_after(scenario: &Scenario, mut records: i32) -> Running {
    let (mut source, mut destination) = (scenario.pipeline.read().spawn(), scenario.pipeline.write().spawn());
    loop {
        let message = source.next_message().expect("the source prints a state in mid-stream");
        writeln!(destination.stdin(), "{message}").unwrap();
        records -= i32::from(message["type"] == "RECORD");
        if records <= 0 && message["type"] == "STATE" {
            source.kill();
            return destination;
        }
    }
}

fn a_source_that_never_starts_leaves_the_table_whole(warehouse: &dyn Warehouse) {
    let database = orders();
    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    scenario.sync();
    scenario.pipeline.write().stdin("").run();
    scenario.assert_exact_copy("orders");
}

fn a_source_that_cannot_connect_leaves_the_table_whole(warehouse: &dyn Warehouse) {
    let database = orders();
    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    scenario.sync();
    let closed_port = format!("mongodb://127.0.0.1:{}/?serverSelectionTimeoutMS=100", free_port().unwrap());
    for config in [json!({}), source_config(&closed_port, &database.name)] {
        let piped = pipe(scenario.pipeline.read_with(&config), scenario.pipeline.write());
        assert_eq!((piped.source.code, piped.destination.code), (Some(1), Some(1)), "{piped:?}");
        scenario.assert_exact_copy("orders");
    }
}

fn an_overwrite_keeps_the_old_table_until_a_killed_source_resumes(warehouse: &dyn Warehouse) {
    let database = orders();
    let mut scenario = with_checkpoints(&database, warehouse, OVERWRITE, 100);
    scenario.sync();
    let old = scenario.in_mongodb("orders");
    database.update("orders", doc! {}, doc! {"$pop": {"items": 1}});

    let written = kill_source_after(&scenario, ORDERS / 2).finish();
    assert_eq!(written.code, Some(1), "{written:?}");
    assert_same(scenario.in_warehouse("orders"), old, "after the kill");

    scenario.pipeline.keep_state(&written);
    let resumed = scenario.pipeline.read().run().succeeded();
    assert!(resumed.records().len() <= ORDERS as usize / 2, "the source started again from the beginning");
    scenario.pipeline.write().stdin(resumed.stdout).run().succeeded();
    scenario.assert_exact_copy("orders");
}

fn a_killed_source_resumes_across_key_types(warehouse: &dyn Warehouse) {
    for mode in [OVERWRITE, SyncMode::IncrementalAppend(CURSOR), DEDUP] {
        let database = Database::new();
        let keys = [json!("a"), json!("b"), json!({"$oid": "650000000000000000000001"})];
        database.insert_json("mixed", keys.map(|key| json!({"_id": key, CURSOR: 1})).into_iter().collect());
        let mut scenario = with_checkpoints(&database, warehouse, mode, 1);
        let written = kill_source_after(&scenario, 1).finish();
        scenario.pipeline.keep_state(&written);
        scenario.sync();
        scenario.assert_exact_copy("mixed");
    }
}

fn a_killed_destination_loses_and_doubles_nothing(warehouse: &dyn Warehouse) {
    for mode in [OVERWRITE, DEDUP] {
        let database = orders();
        let mut scenario = with_checkpoints(&database, warehouse, mode, 100);
        // A pipe holds far fewer records than these, so the destination is at work on them when it dies.
        for records in [ORDERS / 2, ORDERS / 4] {
            let written = kill_source_after(&scenario, records).kill();
            scenario.pipeline.keep_state(&written);
        }
        scenario.sync();
        scenario.assert_exact_copy("orders");
    }
}
