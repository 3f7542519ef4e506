//! What the source does for the Airbyte platform's limits and defaults.

use bson::{doc, rawdoc};
use serde_json::json;
use test_support::Outcome;

use crate::fixture::*;

fn sync_under_platform(connection: &mut Connection) -> Outcome {
    connection.keep(connection.read().env("WORKER_JOB_ID", "1").run()).succeeded()
}

#[test]
fn the_cursor_is_source_defined_where_incremental_should_be_the_default() {
    let lookup = json!([{"$lookup": {"from": "c", "localField": "_id", "foreignField": "_id", "as": "found"}}]);
    let shop = Shop::new().with(json!({"streams": [{"name": "joined", "collection": "c", "pipeline": lookup}]}));
    shop.insert("c", numbered(0..1));
    shop.run(doc! {"create": "view", "viewOn": "c"});
    let defined: Vec<_> = shop.discover().iter().map(|stream| stream["source_defined_cursor"].clone()).collect();
    assert_eq!(defined, [true, false, false]);
}

#[test]
fn a_configured_cursor_stays_in_the_schema_when_the_sample_lacks_it() {
    let shop = Shop::new().with(json!({"streams": [{"name": "c", "cursor_field": "meta.at"}]}));
    shop.insert("c", numbered(0..1));
    assert!(shop.stream("c")["json_schema"]["properties"]["meta"]["properties"]["at"].is_object());
    let mut connection = shop.connect(&["c"], Some("meta.at"));
    assert_mentions(&only_error(&connection.read().run(), "config_error"), "No document has the cursor field");
    shop.insert("c", [doc! {"_id": 1, "meta": {"at": 1}}]);
    assert_eq!(ids(&connection.sync()), [0, 1]);
}

#[test]
fn a_cursor_state_keeps_to_its_share_of_the_request_limit_and_repeats_nothing() {
    const STREAM_COUNT: usize = 200;
    const REQUEST_BYTES: usize = 10_000_000;
    let shop = Shop::new();
    shop.insert("c", (0..5000).map(|id| doc! {"_id": id, "at": date("2024-01-01T00:00:00Z")}));
    let mut connection = shop.connect(&["c"], Some("at"));
    for number in 1..STREAM_COUNT {
        let mut entry = connection.catalog["streams"][0].clone();
        entry["stream"]["name"] = format!("absent_{number}").into();
        connection.catalog["streams"].as_array_mut().unwrap().push(entry);
    }
    let mut read = || connection.keep(connection.read().env("WORKER_JOB_ID", "1").run());
    let largest_state_bytes = read().states().iter().map(|state| state.to_string().len()).max().unwrap();
    assert!((10_000..REQUEST_BYTES / STREAM_COUNT).contains(&largest_state_bytes), "{largest_state_bytes}");
    shop.insert("c", [doc! {"_id": 5000, "at": date("2024-01-01T00:00:01Z")}]);
    assert_eq!(ids(&read()), [5000]);
}

#[test]
fn the_first_of_two_fields_with_one_name_is_sent_and_the_other_is_flagged() {
    let shop = Shop::new();
    shop.insert_raw("c", rawdoc! {"_id": 1, "items": [{"n": 1, "n": 2}]});
    let outcome = sync_under_platform(&mut shop.connect(&["c"], FULL_REFRESH));
    assert_eq!(documents(&outcome), [json!({"_id": 1, "items": [{"n": 1}]})]);
    assert_eq!(outcome.payloads("record")[0]["meta"]["changes"][0]["field"], "items.0.n");
}

#[test]
fn a_deduplicated_stream_of_the_first_release_gets_one_snapshot_under_the_platform() {
    let shop = Shop::new();
    shop.insert("c", numbered(0..2));
    let mut connection = shop.connect(&["c"], CHANGES);
    connection.sync();
    connection.sync();
    let marks = &mut connection.states.last_mut().unwrap()["stream"]["stream_state"]["marks"];
    marks.as_object_mut().unwrap().remove("last_snapshot");
    assert!(connection.read().run().succeeded().records().is_empty());
    assert_eq!(ids(&sync_under_platform(&mut connection)), [0, 1]);
    assert!(sync_under_platform(&mut connection).records().is_empty());
}

#[test]
fn a_cursor_stream_of_the_first_release_gets_no_snapshot_whose_sweep_would_remove_rows() {
    let shop = Shop::new();
    shop.insert("c", numbered(0..2));
    let mut connection = shop.connect(&["c"], Some("_id"));
    connection.sync();
    connection.sync();
    let marks = &mut connection.states.last_mut().unwrap()["stream"]["stream_state"]["marks"];
    marks.as_object_mut().unwrap().remove("last_snapshot");
    assert!(sync_under_platform(&mut connection).records().is_empty());
}
