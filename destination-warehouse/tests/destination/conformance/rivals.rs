//! Two connections that meet in one table by accident.

use std::io::Write;

use serde_json::json;

use crate::harness::{Stream, Warehouse, assert_fails, lines};

on_every_engine!(
    a_connection_cannot_resume_into_another_collections_copy,
    two_collections_cannot_take_turns_in_one_chain_of_states,
    a_copy_that_another_collections_rows_would_outlast_is_refused in_a_warehouse,
    two_new_streams_never_take_one_name,
);

/// A state of the connection `lineage`, which reads the collection with this UUID.
fn state(stream: &Stream, lineage: &str, collection: &str, resumes: bool) -> String {
    let marks = json!({"format": 1, "lineage": lineage, "number": 1, "resumes": resumes});
    stream.state(json!({"marks": marks, "collection_uuid": collection}))
}

fn a_connection_cannot_resume_into_another_collections_copy(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let start = |lineage, collection, id| {
        let opening = stream.marks(lineage, 0, false, json!(null));
        warehouse.write(&stream, &[opening, stream.version(id, id, ""), state(&stream, lineage, collection, false)])
    };
    let resume = |id| warehouse.try_write(&stream, &[state(&stream, "a", "ours", true), stream.version(id, id, "")]);
    start("a", "ours", 1);
    start("b", "ours", 2);
    resume(3).succeeded();

    start("c", "theirs", 4);
    assert_fails(&resume(5), "config_error", "another collection");
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2", "3", "4"]);
}

/// A whole copy of the collection with this UUID, which holds one document, at this position.
fn copy(stream: &Stream, lineage: &str, collection: &str, position: i64) -> [String; 3] {
    let state = |number, complete: bool| {
        let snapshot =
            json!({"id": format!("{collection}{position}"), "complete": complete, "position": position.to_string()});
        let marks = json!({"format": 1, "lineage": lineage, "number": number, "resumes": false, "snapshot": snapshot});
        stream.state(json!({"marks": marks, "collection_uuid": complete.then_some(collection)}))
    };
    [state(0, false), stream.version(position, position, ""), state(1, true)]
}

fn two_collections_cannot_take_turns_in_one_chain_of_states(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &copy(&stream, "a", "ours", 1));
    warehouse.write(&stream, &copy(&stream, "a", "theirs", 2));
    assert_fails(&warehouse.try_write(&stream, &copy(&stream, "a", "ours", 3)), "config_error", "another collection");
    warehouse.write(&stream, &copy(&stream, "fresh", "ours", 4));
    let theirs = warehouse.try_write(&stream, &copy(&stream, "fresh", "theirs", 5));
    assert_fails(&theirs, "config_error", "another collection");
}

fn a_copy_that_another_collections_rows_would_outlast_is_refused(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &copy(&stream, "a", "ours", 2));
    assert_fails(&warehouse.try_write(&stream, &copy(&stream, "b", "theirs", 1)), "config_error", "clocks");
    assert_eq!(warehouse.rows("c", "_id"), ["2"]);
}

fn two_new_streams_never_take_one_name(warehouse: Warehouse) {
    let [other, late, early] = ["other", "Orders", "orders"].map(|name| warehouse.foreign(name, json!({})).append());
    let mut running = warehouse.command(&[&other, &late]).spawn();
    running.stdin().write_all(lines(&[other.state(json!({"at": 1}))]).as_bytes()).unwrap();
    running.next_message().unwrap();
    let rival = warehouse.try_write(&early, &[early.record(r#"{"id":1}"#)]);
    running.stdin().write_all(lines(&[late.record(r#"{"id":2}"#)]).as_bytes()).unwrap();

    // In DuckDB the second process cannot open the file.
    let codes = [rival.code, running.finish().code];
    assert!(codes.contains(&Some(0)) && codes.contains(&Some(1)), "{codes:?}");
    assert_eq!(warehouse.rows("orders", "id"), [if rival.code == Some(0) { "1" } else { "2" }]);
}
