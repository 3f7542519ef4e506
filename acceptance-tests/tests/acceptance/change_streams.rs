//! Change streams, from MongoDB into the tables.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use bson::{Document, doc};
use fastrand::Rng;
use serde_json::json;

use crate::database::Database;
use crate::invented;
use crate::scenario::{CHANGES, Scenario};
use crate::warehouse::Warehouse;

const KEYS: i32 = 300;

on_every_engine!(
    random_writes_and_repeated_kills_end_in_an_exact_copy,
    a_replaced_collection_ends_exact,
    a_filter_decides_which_rows_stay,
    a_changed_document_replaces_its_pipeline_rows,
);

fn document(rng: &mut Rng, number: i32) -> Document {
    let mut document = invented::document(rng, number);
    document.insert("_id", number);
    document
}

/// Inserts, replaces, updates and deletes, until told to stop.
fn keep_writing(database: &Database, stop: &AtomicBool) {
    let mut rng = Rng::with_seed(2);
    while !stop.load(Ordering::Relaxed) {
        let number = rng.i32(0..KEYS);
        match rng.u8(0..4) {
            0 => database.delete("things", &[doc! {"_id": number}]),
            1 => database.update(
                "things",
                doc! {"_id": {"$gte": number, "$lt": number + 3}},
                doc! {"$inc": {"version": 1}},
            ),
            _ => database.put("things", &document(&mut rng, number)),
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// Passes on some of the source's lines, and kills the source, or both ends.
fn interrupted_sync(scenario: &mut Scenario, rng: &mut Rng) {
    let (mut source, mut destination) = (scenario.pipeline.read().spawn(), scenario.pipeline.write().spawn());
    for _ in 0..rng.usize(1..150) {
        let Some(line) = source.next_line() else { break };
        destination.stdin().write_all(line.as_bytes()).unwrap();
    }
    source.kill();
    scenario.pipeline.keep_state(&if rng.u8(0..3) == 0 { destination.kill() } else { destination.finish() });
}

fn random_writes_and_repeated_kills_end_in_an_exact_copy(warehouse: &dyn Warehouse) {
    let (database, mut rng, stop) = (Database::new(), Rng::with_seed(1), AtomicBool::new(false));
    database.insert("things", &(0..KEYS).map(|number| document(&mut rng, number)).collect::<Vec<_>>());
    let settings = json!({"batch_size": 10, "checkpoint_records": 25});
    let mut scenario = Scenario::with_source_settings(&database, warehouse, CHANGES, settings);
    std::thread::scope(|scope| {
        scope.spawn(|| keep_writing(&database, &stop));
        let syncs = std::panic::AssertUnwindSafe(|| (0..12).for_each(|_| interrupted_sync(&mut scenario, &mut rng)));
        let result = std::panic::catch_unwind(syncs);
        stop.store(true, Ordering::Relaxed);
        result.unwrap();
    });
    scenario.sync();
    scenario.assert_exact_copy("things");
}

fn a_replaced_collection_ends_exact(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.insert_json("orders", json!([{"_id": 1, "tags": ["a"]}, {"_id": 2, "tags": ["b", "c"]}]));
    let mut scenario = Scenario::new(&database, warehouse, CHANGES);
    scenario.sync();
    let pipeline = [doc! {"$match": {"_id": 2}}, doc! {"$set": {"tags": ["d"]}}, doc! {"$out": "orders"}];
    database.command(doc! {"aggregate": "orders", "pipeline": &pipeline[..], "cursor": {}});
    scenario.sync();
    scenario.assert_exact_copy("orders");
    assert_eq!(scenario.column("value", "orders__tags"), [Some("d".into())]);
}

fn a_filter_decides_which_rows_stay(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.insert_json("orders", json!([{"_id": 1, "open": true}, {"_id": 2, "open": false}]));
    let settings = json!({"streams": [{"name": "orders", "filter": {"open": true}}]});
    let mut scenario = Scenario::with_source_settings(&database, warehouse, CHANGES, settings);
    scenario.sync();
    database.update("orders", doc! {"_id": 1}, doc! {"$set": {"open": false}});
    database.update("orders", doc! {"_id": 2}, doc! {"$set": {"open": true}});
    scenario.sync();
    assert_eq!(scenario.column("_id", "orders"), [Some("2".into())]);
}

fn a_changed_document_replaces_its_pipeline_rows(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.insert_json("orders", json!([1, 2, 3].map(|id| json!({"_id": id, "items": ["a", "b"]}))));
    let pipeline = json!([{"$unwind": "$items"}, {"$project": {"_id": 0, "sku": "$items"}}]);
    let settings = json!({"streams": [{"name": "links", "collection": "orders", "pipeline": pipeline}]});
    let mut scenario = Scenario::with_source_settings(&database, warehouse, CHANGES, settings);
    scenario.sync();
    database.update("orders", doc! {"_id": 1}, doc! {"$set": {"items": ["c"]}});
    database.update("orders", doc! {"_id": 2}, doc! {"$set": {"items": []}});
    database.delete("orders", &[doc! {"_id": 3}]);
    scenario.sync();
    assert_eq!(scenario.column("_root_id || sku", "links__rows"), [Some("1c".into())]);
}
