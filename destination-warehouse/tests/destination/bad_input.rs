//! Each mistake gives one message with its cause and cure.

use serde_json::{Value, json};
use test_support::Connector;

use crate::harness::{DuckDb, Warehouse, assert_fails, lines};

/// The message of a failed check.
#[track_caller]
pub fn refusal(config: &Value) -> String {
    let outcome = Connector::destination().command("check").config(config).run().succeeded();
    let status = outcome.payloads("connectionStatus").remove(0);
    assert_eq!(status["status"], "FAILED");
    assert!(!outcome.stdout.contains("hunter2") && !outcome.stderr.contains("hunter2"), "{}", outcome.stdout);
    status["message"].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn assert_check_passes(config: &Value) {
    let outcome = Connector::destination().command("check").config(config).run().succeeded();
    assert_eq!(outcome.payloads("connectionStatus"), [json!({"status": "SUCCEEDED"})]);
}

#[test]
fn the_checked_in_spec_is_current() {
    let spec = Connector::destination().command("spec").run().succeeded().payloads("spec").remove(0);
    test_support::assert_spec_is_current("destination-warehouse/spec.json", &format!("{spec:#}\n"));
    for unsupported in ["$ref", "anyOf", "allOf", r#""additionalProperties":false"#, r#""null""#] {
        assert!(!spec.to_string().contains(unsupported), "Airbyte's form cannot draw {unsupported}");
    }
}

#[test]
fn a_wrong_config_names_the_setting() {
    let postgres = |key: &str, value: Value| {
        let mut warehouse =
            json!({"type": "postgres", "host": "127.0.0.1", "database": "d", "username": "u", "password": "hunter2"});
        warehouse[key] = value;
        json!({"warehouse": warehouse})
    };
    for (config, phrase) in [
        (json!([]), "the file is not of type"),
        (json!({"warehouse": {"type": "oracle"}}), "`warehouse.type` must be one of"),
        (json!({"warehous": {"type": "duckdb"}}), "Did you mean `warehouse`?"),
        (json!({"host": "127.0.0.1"}), "`host` is in the wrong place. It belongs in `warehouse`"),
        (json!({"streams": [{"name": "c", "keep_arrays": true}]}), "`streams.0.keep_arrays` is not a setting"),
        (json!({"arrays": "columns"}), r#"`arrays` must be one of ["tables","json"]"#),
        (json!({"streams": [{"arrays": "json"}]}), "`streams.0.name` is missing"),
        (postgres("host", Value::Null), "`warehouse.host` is missing"),
        (postgres("port", json!("hunter2")), "`warehouse.port` is not of type"),
        (postgres("password", json!(["hunter2"])), "`warehouse.password` is not of type"),
        (postgres("host", json!("postgres://u:hunter2@127.0.0.1")), "`host` holds a URL"),
    ] {
        let message = refusal(&config);
        assert!(message.contains(phrase), "{message}");
    }
}

#[test]
fn files_work_as_editors_save_them() {
    let warehouse = Warehouse::new(DuckDb::new());
    let mut config = warehouse.config();
    config["warehouse"]["memory_limit_mb"] = "512.0".into();
    config["default_schema"] = Value::Null;
    let text = format!("\u{feff}{config:#}").replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        let outcome = Connector::destination().command("check").file("config", bytes).run();
        assert_eq!(outcome.payloads("connectionStatus")[0]["status"], "SUCCEEDED", "{}", outcome.stdout);
    }
}

#[test]
fn a_wrong_catalog_is_a_config_error() {
    let warehouse = Warehouse::new(DuckDb::new());
    let stream = warehouse.foreign("c", json!({}));
    let write = |catalog: String| {
        Connector::destination().command("write").config(&warehouse.config()).file("catalog", catalog).stdin("").run()
    };
    let catalog = |entries: &[&Value]| json!({"streams": entries}).to_string();
    for (catalog, phrase) in [
        ("{\"streams\": [".to_owned(), "not valid JSON"),
        (catalog(&[&stream.entry["stream"]]), "not a configured catalog"),
        (catalog(&[&stream.entry, &stream.entry]), "twice"),
        (catalog(&[&stream.clone().set("cursorField", json!(["at"])).entry]), "Did you mean `cursor_field`?"),
        (catalog(&[&stream.clone().set("primary_key", json!([])).entry]), "append_dedup needs a key"),
        (catalog(&[&stream.clone().generation(3, 2).entry]), "minimum_generation_id"),
    ] {
        assert_fails(&write(catalog), "config_error", phrase);
    }
}

#[test]
fn a_wrong_message_is_named_by_its_line() {
    let warehouse = Warehouse::new(DuckDb::new());
    let stream = warehouse.foreign("c", json!({}));
    let deep = format!(r#"{{"id":1,"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (line, failure_type, phrase) in [
        ("Traceback (most recent call last):".to_owned(), "system_error", "Line 1 of the input is not valid JSON"),
        (stream.record("[1]"), "system_error", "without a `data` object"),
        (stream.record("{}").replace("emitted_at", "sent_at"), "system_error", "lacks a field"),
        (warehouse.foreign("other", json!({})).record("{}"), "config_error", "which the catalog lacks"),
        (stream.record(&deep), "config_error", "nested over 256 levels"),
    ] {
        assert_fails(&warehouse.try_write(&stream, &[line]), failure_type, phrase);
    }
}

#[test]
fn records_from_pyairbytes_cache_are_understood() {
    let warehouse = Warehouse::new(DuckDb::new());
    let record = json!({"type": "RECORD", "state": null, "record": {"stream": "c", "namespace": null, "emitted_at": 1_704_164_645, "meta": null, "data": {"id": 1}}});
    warehouse.write(&warehouse.foreign("c", json!({})), &[format!("{record}\r"), String::new()]);
    assert_eq!(warehouse.rows("c", "id _airbyte_extracted_at"), ["1|2024-01-02 03:04:05+00"]);
}

#[test]
fn a_stream_that_cannot_be_kept_exact_is_refused_alone() {
    let warehouse = Warehouse::new(DuckDb::new());
    let (good, bad) = (warehouse.foreign("good", json!({})), warehouse.collection("bad", json!({"_id": "long"})));
    let mut unordered = bad.clone();
    unordered.entry["stream"]["json_schema"]["properties"].as_object_mut().unwrap().remove("_ab_cdc_cursor");
    let cases = [
        (bad.clone().set("primary_key", json!([])), "needs a key"),
        (bad.set("primary_key", json!([["email"]])), "holds only `_id`"),
        (unordered, "Select it"),
    ];
    for (id, (bad, phrase)) in cases.into_iter().enumerate() {
        let input = lines(&[bad.version(1, 1, ""), good.record(&format!(r#"{{"id":{id}}}"#))]);
        assert_fails(&warehouse.command(&[&bad, &good]).stdin(input).run(), "config_error", phrase);
        assert_eq!(warehouse.rows("good", "id").len(), id + 1);
    }
}
