//! Every release must go on from the states of earlier ones. Never change a sample: add one for each new format.

use serde_json::{Value, json};
use test_support::{free_port, source_config};

use crate::fixture::*;

/// A run's first states come before it connects, and show what it has made of the saved ones.
#[test]
fn each_methods_state_of_format_1_is_resumed() {
    let uri = format!("mongodb://127.0.0.1:{}/?serverSelectionTimeoutMS=100", free_port().unwrap());
    let mut config = source_config(&uri, "format_sample");
    config["streams"] = json!([{"name": "followed", "exclude": ["private"], "filter": {"_id": {"$gt": 0}}}]);
    let read = source("read").config(&config).file("catalog", include_str!("../samples/format-1/catalog.json"));
    let saved: Vec<Value> = serde_json::from_str(include_str!("../samples/format-1/states.json")).unwrap();
    let announced = read.state(&json!(saved)).run().states();

    for (place, mut expected) in saved.into_iter().enumerate() {
        let marks = expected["stream"]["stream_state"]["marks"].as_object_mut().unwrap();
        marks.retain(|_, value| value["complete"] != true);
        marks.insert("resumes".into(), true.into());
        assert_eq!(announced[place]["stream"], expected["stream"]);
    }
}
