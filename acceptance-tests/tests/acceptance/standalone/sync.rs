//! `sync`: its state, following changes, and stopping.

use bson::doc;
use serde_json::{Value, json};
use test_support::{Connector, MongoServer, shared};

use super::{Project, numbered, terminate};
use crate::warehouse::{DuckDb, Postgres, Warehouse};

on_every_engine!(a_sync_keeps_its_state_in_the_warehouse, follow_applies_changes_until_it_is_stopped);

fn a_sync_keeps_its_state_in_the_warehouse(warehouse: &dyn Warehouse) {
    let project = Project::new(warehouse);
    project.database.insert("orders", &numbered(0..3));
    assert_eq!(project.sync("sync"), [3]);

    project.database.delete("orders", &numbered(0..1));
    project.database.insert("users", &numbered(0..2));
    assert_eq!(project.sync("sync"), [1, 2]);
    assert_eq!(project.sync("sync"), [0, 0]);
    assert_eq!(project.sync("sync --fresh orders"), [2, 0]);
    assert_eq!(["orders", "orders__items", "users"].map(|table| project.count(warehouse, table)), [2, 4, 2]);
}

#[test]
fn two_collections_cannot_take_turns_in_one_table() {
    let warehouse = Postgres::new();
    let mut project = Project::new(&warehouse);
    project.pipeline["collections"] = json!([{"name": "aside*", "mode": "skip"}]);
    let rename = |from: &str, to: &str| {
        let command = doc! {"renameCollection": project.table(from), "to": project.table(to)};
        shared::mongodb().command("admin", command).unwrap();
    };
    project.database.insert("orders", &numbered(0..3));
    project.sync("sync");
    rename("orders", "aside_first");
    project.database.insert("orders", &numbered(1..5));
    project.sync("sync");

    rename("orders", "aside_second");
    rename("aside_first", "orders");
    assert!(project.command("sync").run().stderr.contains("written from another collection"));
    assert_eq!(project.count(&warehouse, "orders"), 4);
    project.sync("sync --fresh orders");
    project.assert_verified(3);
}

fn follow_applies_changes_until_it_is_stopped(warehouse: &dyn Warehouse) {
    let project = Project::new(warehouse);
    project.database.insert("orders", &numbered(0..1));
    let mut running = project.command("sync --follow --json").spawn();
    assert_eq!(running.next_message().unwrap()["streams"][0]["records"], 1);
    project.database.insert("orders", &numbered(1..2));
    assert_eq!(running.next_message().unwrap()["streams"][0]["records"], 1);

    terminate(running).succeeded();
    assert_eq!(project.count(warehouse, "orders"), 2);
}

#[test]
fn a_stopped_sync_appends_each_document_once() {
    let warehouse = Postgres::new();
    let mut project = Project::new(&warehouse);
    project.pipeline["collections"] = json!([{"name": "*", "mode": "append"}]);
    project.database.insert("orders", &numbered(0..2_000));
    (project.pipeline["source"]["max_documents_per_second"], project.pipeline["source"]["checkpoint_records"]) =
        (100.into(), 150.into());
    let running = project.command("sync").spawn();
    let has_raw = format!("SELECT to_regclass('{}_raw._airbyte_raw_orders')::text", project.database.name);
    while warehouse.query(&has_raw) == [[None]] {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let stopped = terminate(running);
    assert!(
        stopped.code == Some(1) && stopped.stderr.contains("The next sync goes on from here"),
        "{}",
        stopped.stderr
    );
    let landed = project.count(&warehouse, "orders") as u64;

    project.pipeline["source"]["max_documents_per_second"] = Value::Null;
    assert_eq!(project.sync("sync"), [2_000 - landed]);
    assert!(landed >= 150);
    assert_eq!(project.count(&warehouse, "orders"), 2_000);
}

#[test]
fn a_connection_string_is_enough_and_a_standalone_server_is_overwritten() {
    let server = MongoServer::builder(&shared::tools()).start().unwrap();
    server.address().command("shop", doc! {"insert": "orders", "documents": numbered(0..2)}).unwrap();
    let outcome =
        Connector::destination().command("sync").arg(format!("{}shop", server.address().uri())).run().succeeded();
    assert!(outcome.stdout.contains("shop.orders: 2 records into shop.orders."), "{}", outcome.stdout);
    assert!(outcome.stderr.contains("each sync overwrites it in full"), "{}", outcome.stderr);
}

#[test]
fn another_type_for_a_column_makes_sync_copy_afresh() {
    let warehouse = DuckDb::new();
    let mut project = Project::new(&warehouse);
    project.database.insert("orders", &[doc! {"_id": 1, "at": "2024-01-02"}]);
    project.sync("sync");
    let columns = json!([{"field": "at", "type": "date"}]);
    project.pipeline["collections"] = json!([{"name": "orders", "destination": {"columns": columns}}]);
    assert_eq!((project.sync("sync"), project.sync("sync")), (vec![1], vec![0]));
    assert_eq!(warehouse.select(&["typeof(\"at\")"], &project.table("orders")), [[Some("DATE".to_owned())]]);
    project.assert_verified(1);
}
