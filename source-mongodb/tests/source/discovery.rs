//! The spec, the catalog, and which fields a catalog lets through.

use bson::{Bson, doc};
use serde_json::{Value, json};

use crate::fixture::*;

#[test]
fn the_checked_in_spec_is_current() {
    let spec = format!("{:#}\n", source("spec").run().succeeded().payloads("spec")[0]);
    test_support::assert_spec_is_current("source-mongodb/spec.json", &spec);
    for keyword in ["\"$ref\"", "\"anyOf\"", "\"allOf\""] {
        assert!(!spec.contains(keyword), "Airbyte's form cannot draw {keyword}");
    }
}

#[test]
fn official_configs_work_unchanged_and_raise_no_warning() {
    let mut shop = Shop::new().with(json!({
        "initial_waiting_seconds": 300, "queue_size": 10000, "discover_sample_size": 10000,
        "discover_timeout_seconds": 600, "invalid_cdc_cursor_position_behavior": "Fail sync",
        "update_capture_mode": "Lookup", "initial_load_timeout_hours": 8,
    }));
    shop.insert("c", numbered(0..1));
    let uri = format!("{}?socketTimeoutMS=1000&retryWrites=false", test_support::shared::mongodb().uri());
    shop.config["database_config"] = json!({
        "cluster_type": "ATLAS_REPLICA_SET", "connection_string": uri, "database": shop.name, "auth_source": "admin",
        "schema_enforced": true,
    });
    let outcome = shop.check();
    assert_eq!((check_failure(&outcome), outcome.logs()), (None, String::new()));
}

#[test]
fn nested_fields_are_typed_and_the_catalog_is_stable() {
    let shop = Shop::new();
    shop.run(doc! {"create": "empty"});
    shop.insert("c", (0..10_000).map(|id| doc! {
        "_id": {"n": id}, "end": if id == 7000 { date("2024-01-01T00:00:00Z").into() } else { Bson::Null },
        "price": if id == 3 { Bson::Double(1.5) } else { id.into() }, "nothing": null, "address": {"city": "Osaka"},
        "items": [{"tags": ["a"]}], "by_day": {format!("2024-01-{:02}", id % 28): 1},
    }));
    let streams = shop.discover();
    assert_eq!(streams, shop.discover());
    assert_eq!(streams.iter().map(|stream| &stream["name"]).collect::<Vec<_>>(), ["c", "empty"]);
    let bson_type = |path: &str| streams[0]["json_schema"]["properties"].pointer(path).unwrap()["bson_type"].clone();
    for (path, expected) in [
        ("/_id", "json"),
        ("/end", "date"),
        ("/price", "double"),
        ("/address/properties/city", "string"),
        ("/items/items/properties/tags/items", "string"),
        ("/by_day", "json"),
        ("/_ab_extra", "json"),
        ("/_ab_cdc_cursor", "long"),
        ("/_ab_cdc_deleted_at", "date"),
    ] {
        assert_eq!(bson_type(path), expected, "{path}");
    }
    assert_eq!(bson_type("/nothing"), Value::Null);
    assert_eq!(streams[1]["source_defined_primary_key"], json!([["_id"]]));
    assert_eq!(streams[1]["default_cursor_field"], json!(["_ab_cdc_cursor"]));
}

#[test]
fn names_that_are_data_do_not_become_columns() {
    let shop = Shop::new();
    shop.insert("c", (0..5000).map(|id| doc! {"_id": id, format!("u{}", 80_000 + id): 1, "kind": "a"}));
    let mut connection = shop.connect(&["c"], FULL_REFRESH);
    assert_eq!(connection.schema()["properties"].as_object().unwrap().len(), 6);
    assert!(documents(&connection.sync()).contains(&json!({"_id": 7, "kind": "a", "_ab_extra": {"u80007": 1}})));
}

#[test]
fn a_field_that_discovery_missed_arrives_unless_a_column_is_deselected() {
    let shop = Shop::new();
    shop.insert("c", [doc! {"_id": 1, "ssn": "private"}]);
    let mut connection = shop.connect(&["c"], CHANGES);
    connection.sync();
    shop.set("c", 1, doc! {"coupon": "a"});
    assert_eq!(documents(&connection.sync()), [json!({"_id": 1, "ssn": "private", "_ab_extra": {"coupon": "a"}})]);

    connection.schema()["properties"].as_object_mut().unwrap().remove("ssn");
    shop.set("c", 1, doc! {"coupon": "b"});
    let outcome = connection.sync();
    assert_eq!(documents(&outcome), [json!({"_id": 1})]);
    assert_mentions(&outcome.logs(), "left out: coupon.");

    // A later discovery whose sample lacks the column shows no deselection, but the state remembers.
    connection.schema()["mongodb"]["fields"] = json!(["_id", "_ab_extra"]);
    shop.set("c", 1, doc! {"coupon": "c"});
    assert_eq!(documents(&connection.sync()), [json!({"_id": 1})]);

    connection.schema()["properties"]["ssn"] = json!({"type": "string"});
    shop.set("c", 1, doc! {"coupon": "d"});
    assert_eq!(documents(&connection.sync()), [json!({"_id": 1, "ssn": "private", "_ab_extra": {"coupon": "d"}})]);
}

#[test]
fn unlisted_fields_stay_behind_without_the_record_of_discovery() {
    let shop = Shop::new();
    shop.insert("c", [doc! {"_id": 1, "ssn": "private"}]);
    let mut connection = shop.connect(&["c"], FULL_REFRESH);
    connection.schema()["properties"].as_object_mut().unwrap().remove("ssn");
    connection.schema().as_object_mut().unwrap().remove("mongodb");
    assert!(!connection.sync().stdout.contains("private"));
}

#[test]
fn a_column_that_is_selected_again_is_filled_or_reported() {
    for (mode, is_copied) in [("append_dedup", true), ("append", false)] {
        let shop = Shop::new();
        shop.insert("c", [doc! {"_id": 1, "ssn": "a"}]);
        let mut connection = shop.connect(&["c"], CHANGES);
        connection.catalog["streams"][0]["destination_sync_mode"] = mode.into();
        connection.schema()["properties"].as_object_mut().unwrap().remove("ssn");
        connection.sync();
        // Discovery never saw this one, so it is left out while a column is deselected.
        shop.insert("c", [doc! {"_id": 2, "coupon": "b"}]);
        connection.sync();
        for column in ["coupon", "ssn"] {
            connection.schema()["properties"][column] = json!({"type": "string"});
            shop.insert("advances_the_cluster_time", [doc! {}]);
            let outcome = connection.sync();
            assert_mentions(&outcome.logs(), &format!("earlier runs left out {column},"));
            assert_eq!(ids(&outcome), if is_copied { vec![1, 2] } else { vec![] });
            let next = connection.sync();
            assert!(next.records().is_empty() && !next.logs().contains("earlier runs"));
        }
    }
}

#[test]
fn deletes_that_were_left_out_are_made_up_for_once_their_column_is_selected() {
    let shop = Shop::new();
    shop.insert("c", numbered(1..3));
    let mut connection = shop.connect(&["c"], CHANGES);
    let column = connection.schema()["properties"].as_object_mut().unwrap().remove("_ab_cdc_deleted_at").unwrap();
    connection.sync();
    shop.delete("c", 1);
    assert!(connection.sync().records().is_empty());
    connection.schema()["properties"]["_ab_cdc_deleted_at"] = column;
    let outcome = connection.sync();
    assert_eq!(ids(&outcome), [2]);
    assert!(completed_snapshot(&outcome).is_some());
}
