//! Streams whose catalog the Airbyte platform has rebuilt, and the upgrade of those written without their BSON types.

use serde_json::{Value, json};
use test_support::{Invocation, Outcome};

use crate::harness::{DuckDb, Postgres, Stream, Warehouse, assert_fails, assert_refused, lines};

on_every_engine! {
    the_first_state_restores_the_types,
    an_appended_stream_is_upgraded_with_every_record,
    an_overwritten_stream_is_upgraded_by_its_next_snapshot,
    an_upgrade_sweeps_what_the_last_snapshot_did_not_find in_a_warehouse,
    an_upgrade_restores_the_last_values_of_soft_deleted_rows in_a_warehouse,
    an_upgrade_keeps_a_copy_of_the_history_which_a_purge_names with_raw_in_sql,
    without_all_of_raw_only_a_snapshot_upgrades in_a_warehouse,
}
by_default_on_stand_ins!(an_appended_stream_is_upgraded_with_every_record);

const OWNER: &str = "650000000000000000000099";

fn format_id(number: i64) -> String {
    format!("65{number:022}")
}

/// A document as the platform relays it. Its `price` was `N.0`.
fn build_record(stream: &Stream, number: i64, position: i64) -> String {
    let extra = json!({"by": {"$oid": OWNER}, "links": [number]});
    let data = json!({"_id": format_id(number), "price": number, "tags": [number], "_ab_extra": extra, "_ab_cdc_cursor": position});
    stream.record(&data.to_string())
}

/// A snapshot as version 0.1.0 of the source sends it, with no `scalar_types`.
fn build_snapshot(stream: &Stream, id: &str, position: i64, numbers: &[i64]) -> Vec<String> {
    let records = numbers.iter().map(|number| build_record(stream, *number, position));
    [stream.within(id, 0)].into_iter().chain(records).chain([stream.complete(id, 1, position)]).collect()
}

/// Adds what the current source says in its first state.
fn announce_types(mut messages: Vec<String>) -> Vec<String> {
    let mut first: Value = serde_json::from_str(&messages[0]).unwrap();
    first["state"]["stream"]["stream_state"]["marks"]["scalar_types"] = json!({"_id": "objectId"});
    messages[0] = first.to_string();
    messages
}

/// The current source's messages when it resumes the lineage `a`, and sends one change.
fn build_change(stream: &Stream, number: i64) -> Vec<String> {
    let record = build_record(stream, number, 50);
    announce_types(vec![stream.marks("a", 1, true, Value::Null), record, stream.marks("a", 2, false, Value::Null)])
}

fn start_under_platform(warehouse: &Warehouse, stream: &Stream, messages: &[String]) -> Invocation {
    warehouse.command(&[stream]).env("WORKER_JOB_ID", "1").stdin(lines(messages))
}

#[track_caller]
fn assert_typed_rows(warehouse: &Warehouse, numbers: &[i64]) {
    assert_eq!(crate::harness::sorted(warehouse.fields("c")), ["_id", "by", "price"]);
    assert_eq!(warehouse.column_type("c", "_ab_key"), None);
    let expected: Vec<_> = numbers.iter().map(|number| format!("{}|{number}.0|{OWNER}", format_id(*number))).collect();
    assert_eq!(warehouse.rows("c", "_id price by"), expected);
    let expected: Vec<_> = numbers.iter().map(|number| format!("{}|{number}", format_id(*number))).collect();
    for table in ["c__tags", "c__links"] {
        assert_eq!(warehouse.rows(table, "_root_id value"), expected);
    }
    assert_eq!(warehouse.columns("c___ab_extra__links"), []);
}

fn the_first_state_restores_the_types(warehouse: Warehouse) {
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &announce_types(build_snapshot(&stream, "a", 10, &[1, 2])));
    assert_typed_rows(&warehouse, &[1, 2]);
}

fn an_appended_stream_is_upgraded_with_every_record(warehouse: Warehouse) {
    let stream = warehouse.rebuilt_collection().append().generation(3, 0);
    let outcome = warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1, 2]));
    assert!(outcome.logs().contains("Upgrade the source"), "{}", outcome.logs());
    assert_eq!(warehouse.rows("c___ab_extra__links", "value"), ["1", "2"]);
    let extracted_at = warehouse.rows("c", "_airbyte_extracted_at").remove(0);

    let stream = stream.generation(4, 0).set("sync_id", 8.into());
    warehouse.write(&stream, &build_change(&stream, 2));
    assert_typed_rows(&warehouse, &[1, 2, 2]);
    let [old, new] =
        [(3, 7), (4, 8)].map(|(generation, id)| format!(r#"{generation}|{{"changes":[],"sync_id":{id}}}"#));
    assert_eq!(warehouse.rows("c", "_airbyte_generation_id _airbyte_meta"), [old.clone(), old, new]);
    assert_eq!(warehouse.rows("c", "_airbyte_extracted_at"), [extracted_at.as_str(); 3]);
    warehouse.standalone("rebuild").succeeded();
    assert_typed_rows(&warehouse, &[1, 2, 2]);
}

fn an_overwritten_stream_is_upgraded_by_its_next_snapshot(warehouse: Warehouse) {
    let stream = warehouse.rebuilt_collection().overwrite();
    warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1, 2]));
    warehouse.write(&stream, &announce_types(build_snapshot(&stream, "b", 20, &[2, 3])));
    assert_typed_rows(&warehouse, &[2, 3]);
}

fn an_upgrade_sweeps_what_the_last_snapshot_did_not_find(warehouse: Warehouse) {
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &build_snapshot(&stream, "first", 10, &[1, 2]));
    warehouse.write(&stream, &build_snapshot(&stream, "a", 20, &[2]));
    let last_snapshot = json!({"id": "a", "complete": true, "position": "20"});
    let marks = json!({"format": 1, "lineage": "a", "number": 1, "resumes": true, "last_snapshot": last_snapshot});
    let logs = warehouse.write(&stream, &announce_types(vec![stream.state(json!({"marks": marks}))])).logs();
    assert!(logs.contains("the source was upgraded first"), "{logs}");
    assert_typed_rows(&warehouse, &[2]);
}

fn an_upgrade_restores_the_last_values_of_soft_deleted_rows(mut warehouse: Warehouse) {
    warehouse.set(json!({"cdc_deletion_mode": "Soft delete"}));
    let stream = warehouse.rebuilt_collection();
    let delete = json!({"_id": format_id(1), "_ab_cdc_cursor": 11, "_ab_cdc_deleted_at": "2024-05-06T07:08:09.000Z"});
    let mut messages = build_snapshot(&stream, "a", 10, &[1, 2]);
    messages.extend([stream.record(&delete.to_string()), stream.marks("a", 2, false, Value::Null)]);
    warehouse.write(&stream, &messages);
    warehouse.write(&stream, &announce_types(build_snapshot(&stream, "b", 20, &[2])));
    assert_eq!(warehouse.rows("c", "price _ab_cdc_deleted_at"), ["1.0|2024-05-06 07:08:09+00", "2.0|NULL"]);
}

fn an_upgrade_keeps_a_copy_of_the_history_which_a_purge_names(mut warehouse: Warehouse) {
    warehouse.set(json!({"history": true}));
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1, 2]));
    let logs = warehouse.write(&stream, &build_change(&stream, 3)).logs();
    assert_typed_rows(&warehouse, &[1, 2, 3]);
    assert_eq!(warehouse.rows("c_history", "price"), ["1.0", "2.0", "3.0"]);
    let backup = logs.split([' ', ',', '.']).find(|word| word.starts_with("c_history_v")).expect(&logs);
    assert_eq!(warehouse.rows(backup, "price"), ["1", "2"]);

    assert_refused(&warehouse.standalone("purge c --field price"), backup);
    for name in logs.split([' ', ',', '.']).filter(|word| word.starts_with("c_history")) {
        warehouse.engine.run(&format!("DROP TABLE {}", warehouse.table(name)));
    }
    warehouse.standalone("purge c --field price").succeeded();
}

fn without_all_of_raw_only_a_snapshot_upgrades(mut warehouse: Warehouse) {
    warehouse.set(json!({"raw_retention_days": 0}));
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1, 2]));
    assert_fails(&warehouse.try_write(&stream, &build_change(&stream, 3)), "config_error", "Nothing was changed");
    assert_eq!(warehouse.rows("c", "price"), ["1", "2"]);
    warehouse.write(&stream, &announce_types(build_snapshot(&stream, "b", 20, &[2, 3])));
    assert_typed_rows(&warehouse, &[2, 3]);
}

#[test]
fn an_upgrade_that_is_killed_at_any_commit_is_completed_by_the_next_run() {
    for (fail_point, count) in ["in_commit", "after_commit"].into_iter().flat_map(|it| (1..=4).map(move |n| (it, n))) {
        let warehouse = Warehouse::new(Postgres::new());
        let stream = warehouse.rebuilt_collection().append();
        warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1, 2]));
        let resume = &build_change(&stream, 3)[..1];
        let killed =
            start_under_platform(&warehouse, &stream, resume).env("FAIL_POINT", format!("{fail_point}:{count}"));
        assert_eq!(killed.run().code, None, "{fail_point}:{count}");
        assert_eq!(warehouse.rows("c__tags", "_root_id value"), [1, 2].map(|it| format!("{}|{it}", format_id(it))));
        warehouse.write(&stream, &build_change(&stream, 3));
        assert_typed_rows(&warehouse, &[1, 2, 3]);
    }
}

#[test]
fn an_upgrade_whose_merge_fails_leaves_the_tables_as_they_were() {
    for mut warehouse in [Warehouse::new(Postgres::new()), Warehouse::new(DuckDb::new())] {
        let stream = warehouse.rebuilt_collection();
        warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1]));
        warehouse.set(json!({"after_merge": "SELECT _ab_key FROM {{table}}"}));
        assert_fails(&warehouse.try_write(&stream, &build_change(&stream, 2)), "config_error", "_ab_key");
        assert_eq!(warehouse.rows("c", "_ab_key price _ab_extra__by__oid"), [format!("{}|1|{OWNER}", format_id(1))]);
        assert_eq!(warehouse.standalone("status --json").succeeded().messages()[0]["streams"][0]["rows"], 1);

        warehouse.set(json!({}));
        warehouse.write(&stream, &build_change(&stream, 2));
        assert_typed_rows(&warehouse, &[1, 2]);
    }
}

#[test]
fn a_view_that_blocks_an_upgrade_is_named() {
    for expression in ["_ab_key", "round(price, 2)"] {
        let warehouse = Warehouse::new(Postgres::new());
        let stream = warehouse.rebuilt_collection();
        warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1]));
        let [table, view] = ["c", "report"].map(|name| warehouse.table(name));
        warehouse.engine.run(&format!("CREATE VIEW {view} AS SELECT {expression} FROM {table}"));
        let name = format!("{}.report", warehouse.namespace);
        assert_fails(&warehouse.try_write(&stream, &build_change(&stream, 2)), "config_error", &name);
    }
}

#[test]
fn an_upgrade_gives_no_column_to_a_frozen_field() {
    let build_late_change = |stream: &Stream, number: u64| {
        let record = build_record(stream, 2, 50).replace(r#""by""#, r#""secret":1,"by""#);
        vec![stream.marks("a", 1, true, Value::Null), record, stream.marks("a", number, false, Value::Null)]
    };
    let create_frozen_stream = || {
        let mut warehouse = Warehouse::new(Postgres::new());
        warehouse.set(json!({"on_schema_change": "freeze"}));
        let stream = warehouse.rebuilt_collection();
        warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1]));
        (warehouse, stream)
    };
    let (warehouse, stream) = create_frozen_stream();
    warehouse.write(&stream, &announce_types(build_late_change(&stream, 2)));
    assert_typed_rows(&warehouse, &[1, 2]);

    let (warehouse, stream) = create_frozen_stream();
    warehouse.write(&stream, &build_late_change(&stream, 2));
    assert_fails(&warehouse.try_write(&stream, &build_change(&stream, 3)), "config_error", "secret");
}

#[test]
fn a_clear_job_without_a_recognizable_column_causes_no_upgrade() {
    for deselected in [&["_ab_extra", "tags"][..], &["_ab_extra", "tags", "_ab_cdc_cursor"]] {
        let mut warehouse = Warehouse::new(Postgres::new());
        warehouse.set(json!({"history": true}));
        let mut stream = warehouse.rebuilt_collection().overwrite();
        let properties = stream.entry["stream"]["json_schema"]["properties"].as_object_mut().unwrap();
        properties.retain(|name, _| !deselected.contains(&name.as_str()));
        let sync = |id: &str, position: i64| {
            let record = stream.record(&json!({"_id": format_id(1), "price": position}).to_string());
            let messages = vec![stream.within(id, 0), record, stream.complete(id, 1, position)];
            warehouse.write(&stream, &announce_types(messages));
        };
        sync("a", 10);
        start_under_platform(&warehouse, &stream, &[stream.state(Value::Null)]).run().succeeded();
        sync("b", 20);
        assert_eq!(warehouse.rows("c_history", "price"), ["10.0", "20.0"]);
    }
}

#[test]
fn an_upgrade_keeps_the_ids_indexes_constraints_and_views_of_relational_tables() {
    let mut warehouse = Warehouse::new(Postgres::new());
    warehouse.settings["surrogate_keys"] = true.into();
    let mut stream = warehouse.rebuilt_collection();
    stream.entry["stream"]["json_schema"]["properties"]["_id"]["type"] = "integer".into();
    let build_version = |id: i64| stream.version(id, 10, &format!(r#","price":{id},"tags":[{id}]"#));
    warehouse.write(&stream, &[stream.within("a", 0), build_version(2), stream.complete("a", 1, 10)]);
    let [table, view] = ["c", "v"].map(|name| warehouse.table(name));
    warehouse.engine.run(&format!(
        "CREATE INDEX user_price ON {table} (price); CREATE UNIQUE INDEX user_id ON {table} (_id);
         ALTER TABLE {table} ADD CONSTRAINT user_check CHECK (price > 0), ALTER price SET NOT NULL;
         CREATE VIEW {view} AS SELECT id, _id, price FROM {table}"
    ));

    let states = [(1, true), (2, false)].map(|(number, resumes)| stream.marks("a", number, resumes, Value::Null));
    let mut messages = announce_types(states.into());
    messages.insert(1, build_version(1));
    warehouse.write(&stream, &messages);
    assert_eq!(warehouse.rows("v", "id _id price"), ["1|2|2.0", "2|1|1.0"]);
    assert_eq!(warehouse.rows("c__tags", "_parent_id value"), ["1|2", "2|1"]);
    let names = warehouse.engine.run(&format!(
        "SELECT name FROM (SELECT indexrelid::regclass::text AS name FROM pg_index WHERE indrelid = '{table}'::regclass
         UNION ALL SELECT conname FROM pg_constraint WHERE conrelid = '{table}'::regclass) AS listed
         WHERE name LIKE '%user%'"
    ));
    assert_eq!(names.len(), 3, "{names:?}");
}

#[test]
fn an_upgrade_keeps_grants_views_and_the_users_own_columns() {
    let warehouse = Warehouse::new(Postgres::new());
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1]));
    let [table, view] = ["c", "v"].map(|name| warehouse.table(name));
    warehouse.engine.run(&format!(
        "GRANT SELECT ON {table} TO PUBLIC; ALTER TABLE {table} ADD _ab_note text;
         CREATE VIEW {view} AS SELECT _id, price, _ab_note FROM {table}"
    ));
    warehouse.write(&stream, &build_change(&stream, 2));
    assert_eq!(warehouse.rows("v", "price _ab_note"), ["1.0|NULL", "2.0|NULL"]);
    let is_granted = warehouse.engine.run(&format!("SELECT has_table_privilege('public', '{table}', 'SELECT')"));
    assert_eq!(is_granted, [[Some("t".into())]]);
}

#[test]
fn the_tables_that_version_0_1_0_wrote_are_upgraded() {
    let warehouse = Warehouse::new(Postgres::new());
    let dump = include_str!("../../samples/format-1/postgres-rebuilt-catalog.sql");
    warehouse.engine.run(&dump.replace("sample", &warehouse.namespace));
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &build_change(&stream, 3));
    assert_typed_rows(&warehouse, &[1, 2, 3]);
    assert_eq!(warehouse.rows("raw.tables", "table_name"), ["c", "c__links", "c__tags"]);
}

#[test]
fn the_keys_of_json_lines_stay_the_same_across_the_upgrade() {
    let reader = test_support::s3::LakeReader::create();
    let mut settings = reader.config();
    settings["format"] = json!({"format_type": "JSONL"});
    let (bucket, mut warehouse) = (reader.bucket.clone(), Warehouse::new(reader));
    warehouse.settings["warehouse"] = settings;
    let stream = warehouse.rebuilt_collection();
    warehouse.write(&stream, &build_snapshot(&stream, "a", 10, &[1]));
    warehouse.write(&stream, &build_change(&stream, 1));
    let keys = bucket.keys(&format!("{}/c/", warehouse.namespace));
    let lines: Vec<_> = keys.iter().flat_map(|key| bucket.lines(key)).collect();
    assert_eq!(lines.iter().map(|line| &line["_ab_key"]).collect::<Vec<_>>(), [&format_id(1); 2]);
}

#[test]
fn a_source_that_sends_nothing_changes_nothing_but_a_clear_job_empties_the_stream() {
    let warehouse = Warehouse::new(Postgres::new());
    let stream = warehouse.rebuilt_collection();
    let run =
        |stream: &Stream, messages: &[String]| -> Outcome { start_under_platform(&warehouse, stream, messages).run() };
    run(&stream, &announce_types(build_snapshot(&stream, "a", 10, &[1]))).succeeded();
    run(&stream, &[]).succeeded();
    assert_typed_rows(&warehouse, &[1]);
    run(&stream.clone().overwrite(), &[stream.state(Value::Null)]).succeeded();
    assert_typed_rows(&warehouse, &[]);
}

#[test]
fn numbers_are_loaded_as_the_source_wrote_them() {
    let warehouse = Warehouse::new(DuckDb::new());
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let record = stream.version(1, 1, r#","_ab_extra":{"whole":5,"zero":0}"#);
    warehouse.write(&stream, &[record.replace(r#""data""#, r#""number_formats":{"_ab_extra":"1,-1"},"data""#)]);
    assert_eq!(warehouse.rows("c", "whole zero"), ["5.0|-0.0"]);
}

#[test]
fn an_archive_is_written_and_cleared() {
    let reader = test_support::s3::LakeReader::create();
    let mut settings = reader.config();
    settings["format"] = json!({"format_type": "Archive"});
    let (bucket, mut warehouse) = (reader.bucket.clone(), Warehouse::new(reader));
    warehouse.settings["warehouse"] = settings;
    let properties = json!({"_id": {"type": "string"}, "_ab_document": {"type": "string"}});
    let (stream, document) = (warehouse.foreign("c", properties), r#"{"_id":{"$numberInt":"1"}}"#);
    let record = stream.record(&json!({"_id": 1, "_ab_document": document}).to_string());
    warehouse.write(&stream, &announce_types(vec![stream.within("a", 0), record, stream.complete("a", 1, 10)]));
    let list_files = || bucket.keys(&format!("{}/c/", warehouse.namespace));
    assert_eq!(bucket.text(&list_files()[0]).trim_end(), document);
    start_under_platform(&warehouse, &stream.overwrite(), &[]).run().succeeded();
    assert!(list_files().is_empty());
}
