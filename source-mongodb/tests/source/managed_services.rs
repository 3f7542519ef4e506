//! Managed services, through a proxy that gives their documented replies.

use std::time::Duration;

use bson::doc;
use serde_json::json;
use test_support::{ManagedMongoDb, ManagedService, shared};

use crate::fixture::*;

/// The tests write to the real server, and the source reads through the proxy.
fn start_service(service: ManagedService, options: &str) -> (Shop, ManagedMongoDb) {
    let (mut shop, proxy) = (Shop::new(), ManagedMongoDb::start(service, shared::mongodb()));
    shop.config["database_config"]["connection_string"] = format!("{}?{options}", proxy.address().uri()).into();
    (shop, proxy)
}

fn start_documentdb() -> (Shop, ManagedMongoDb) {
    start_service(ManagedService::AmazonDocumentDb, "readPreference=secondaryPreferred&retryWrites=false")
}

fn assert_reads_by_cursor(shop: &Shop) {
    shop.insert("by_cursor", [doc! {"_id": 1, "n": 1}, doc! {"_id": 2, "n": 2}]);
    shop.index("by_cursor", "n");
    assert_eq!(ids(&shop.connect(&["by_cursor"], FULL_REFRESH).sync()), [1, 2]);
    let mut connection = shop.connect(&["by_cursor"], Some("n"));
    let first = connection.sync().records().remove(0);
    shop.set("by_cursor", 1, doc! {"n": 3});
    let changed = connection.sync();
    assert_eq!(documents(&changed), [json!({"_id": 1, "n": 3})]);
    assert!(changed.records()[0]["_ab_cdc_cursor"].as_i64() >= first["_ab_cdc_cursor"].as_i64());
}

#[test]
fn documentdb_is_read_from_the_primary_by_cursor_and_by_change_streams() {
    let (shop, _proxy) = start_documentdb();
    assert_reads_by_cursor(&shop);
    shop.insert("enabled", numbered(0..2));
    assert_eq!(check_failure(&shop.check()), None);
    assert_eq!(shop.stream("enabled")["default_cursor_field"], json!(["_ab_cdc_cursor"]));
    let mut connection = shop.connect(&["enabled"], CHANGES);
    connection.sync();
    shop.set("enabled", 0, doc! {"n": 1});
    shop.delete("enabled", 1);
    let expected = [json!({"_id": 0, "_ab_extra": {"n": 1}}), json!({"_id": 1, "deleted": true})];
    assert_eq!(documents(&connection.sync()), expected);

    wait(shop.collection("enabled").drop()).unwrap();
    shop.insert("enabled", numbered(7..8));
    let outcome = connection.sync();
    assert!(completed_snapshot(&outcome).is_some());
    assert_eq!(ids(&outcome), [7]);
}

#[test]
fn documentdb_narrows_to_the_enabled_collections_and_names_the_command_for_another() {
    let (shop, _proxy) = start_documentdb();
    let names = ["disabled", "enabled_a", "enabled_b"];
    names.iter().for_each(|name| shop.insert(name, numbered(0..1)));
    let mut connection = shop.connect(&names, CHANGES);
    connection.keep(connection.read().run());
    names.iter().for_each(|name| shop.insert(name, numbered(1..2)));
    let outcome = connection.read().run();
    assert_mentions(&only_error(&outcome, "config_error"), r#"modifyChangeStreams: 1, database: "source_"#);
    assert_eq!(ids(&outcome), [1, 1]);
}

#[test]
fn a_quiet_documentdb_collection_outlasts_the_retention_unless_no_sync_runs() {
    let (shop, proxy) = start_documentdb();
    shop.insert("enabled", numbered(0..1));
    let mut connection = shop.connect(&["enabled"], CHANGES);
    for _ in 0..2 {
        connection.sync();
        proxy.advance_clock(Duration::from_hours(2));
    }
    shop.insert("enabled", numbered(1..2));
    assert_eq!(ids(&connection.sync()), [1]);
    proxy.advance_clock(Duration::from_hours(4));
    assert_mentions(&only_error(&connection.read().run(), "config_error"), "change_stream_log_retention_duration");
}

#[test]
fn azure_services_are_read_by_cursor_and_offer_no_change_streams() {
    for (service, reason) in [
        (ManagedService::AzureDocumentDb { has_change_streams: false }, "Azure DocumentDB"),
        (ManagedService::AzureDocumentDb { has_change_streams: true }, "Azure DocumentDB"),
        (ManagedService::AzureCosmos, "Cosmos DB omit deletes"),
    ] {
        let (shop, _proxy) = start_service(service, "retrywrites=false");
        assert_reads_by_cursor(&shop);
        assert_eq!(shop.stream("by_cursor").get("default_cursor_field"), None);
        let checked = shop.check();
        assert_eq!(check_failure(&checked), None);
        assert_mentions(&checked.logs(), reason);
        assert_mentions(&only_error(&shop.connect(&["by_cursor"], CHANGES).read().run(), "config_error"), reason);
    }
}

#[test]
fn atlas_free_serves_a_user_with_privileges_on_single_collections() {
    let (shop, _proxy) = start_service(ManagedService::AtlasFree, "retryWrites=true&w=majority");
    let shop = shop.with(json!({"streams": [{"name": "b", "exclude": ["secret"]}]}));
    shop.insert("b", [doc! {"_id": 1, "secret": 1}]);
    assert_follows_changes(&shop, "a");
    shop.insert("c", numbered(5..6));
    let mut connection = shop.connect(&["a", "b", "c"], CHANGES);
    assert_eq!(ids(&connection.sync()), [1, 1, 3, 5]);
}
