//! Overwrites, sweeps, generations and Clear jobs: a table is replaced whole, or not at all.

use serde_json::json;

use crate::harness::{Stream, Warehouse, assert_fails, lines};

on_every_engine!(
    a_snapshot_of_a_range_sweeps_only_that_range in_a_warehouse,
    rows_that_are_gone_do_not_outlive_a_change_of_mode in_a_warehouse,
    a_wrong_source_of_the_same_size_cannot_sweep_the_table in_a_warehouse,
    an_overwrite_replaces_its_own_stream_only,
    a_source_that_dies_or_never_starts_leaves_the_old_table,
    a_resumed_snapshot_is_published_with_each_document_once,
    a_snapshot_that_was_abandoned_cannot_be_resumed,
    a_complete_snapshot_sweeps_the_rows_that_it_did_not_find in_a_warehouse,
    a_sweep_stamps_rows_where_deletes_are_soft in_a_warehouse,
    a_mass_sweep_waits_until_it_is_allowed in_a_warehouse,
    a_refresh_removes_older_generations_once_it_completes,
    an_empty_collection_gets_its_tables,
);
by_default_on_stand_ins!(a_refresh_removes_older_generations_once_it_completes);

fn collection(warehouse: &Warehouse) -> Stream {
    warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}))
}

#[track_caller]
fn assert_keys(warehouse: &Warehouse, keys: &[&str]) {
    assert_eq!(warehouse.rows("c", "_id"), keys);
    assert_eq!(warehouse.rows("c__tags", "value"), keys);
}

fn an_overwrite_replaces_its_own_stream_only(warehouse: Warehouse) {
    let (stream, other) = (collection(&warehouse).overwrite(), warehouse.foreign("other", json!({})));
    warehouse.load(&other, &[r#"{"id":9}"#]);
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    warehouse.write(&stream, &stream.snapshot("b", 2, [2, 3]));
    assert_keys(&warehouse, &["2", "3"]);
    assert_eq!(warehouse.rows("raw._airbyte_raw_c", "_ab_key"), ["2", "3"]);
    assert_eq!(
        warehouse.rows("raw.loads", "stream kind snapshot_id")[..4],
        ["c|publish|a", "c|publish|b", "c|records|a", "c|records|b"]
    );

    warehouse.write(&stream, &stream.snapshot("empty", 3, []));
    assert_keys(&warehouse, &[]);
    assert_eq!(warehouse.rows("other", "id"), ["9"]);
}

fn a_source_that_dies_or_never_starts_leaves_the_old_table(warehouse: Warehouse) {
    let stream = collection(&warehouse).overwrite();
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    let record = stream.version(3, 2, "");
    let error = json!({"type": "TRACE", "trace": {"type": "ERROR", "error": {"message": "no route", "failure_type": "transient_error"}}});
    let inputs = [
        (String::new(), "never started"),
        (lines(&[json!({"type": "LOG", "log": {"level": "INFO", "message": "hello"}}).to_string()]), "never started"),
        (lines(&[stream.within("b", 0)]), "stopped before it finished"),
        (lines(&[stream.within("c", 0), record.clone(), stream.within("c", 1)]), "stopped before it finished"),
        (lines(&[stream.status("STARTED"), record.clone()]), "stopped before it finished"),
        (lines(&[record.clone(), stream.status("INCOMPLETE")]), "stopped before it finished"),
        (lines(&[record.clone(), error.to_string()]), "no route"),
        (format!("{record}\n{}", &record[..40]), "cut off in line 2"),
    ];
    for (input, phrase) in inputs {
        assert_fails(&warehouse.command(&[&stream]).stdin(input).run(), "transient_error", phrase);
        assert_keys(&warehouse, &["1", "2"]);
    }
    warehouse.write(&stream, &stream.snapshot("d", 3, [4]));
    assert_keys(&warehouse, &["4"]);
}

fn a_resumed_snapshot_is_published_with_each_document_once(warehouse: Warehouse) {
    for (stream, id, expected) in [
        (collection(&warehouse).overwrite(), "a", &["1", "2", "3"][..]),
        (collection(&warehouse).full_refresh().append(), "b", &["1", "1", "2", "2", "3", "3"]),
    ] {
        let record = |key| stream.version(key, 1, &format!(r#","tags":[{key}]"#));
        let broken = warehouse.try_write(
            &stream,
            &[stream.within(id, 0), record(1), stream.within(id, 1), record(2), stream.within(id, 2)],
        );
        assert_eq!((broken.code, broken.states().len()), (Some(1), 3));
        // Only the first of the echoed checkpoints was saved.
        let rest = [stream.resume(id, 1), record(2), record(3), stream.complete(id, 2, 1)];
        warehouse.write(&stream, &rest);
        assert_keys(&warehouse, expected);
        // The echo of the last state was lost, so the end of the snapshot comes again.
        warehouse.write(&stream, &rest);
        assert_keys(&warehouse, expected);
    }
}

fn a_snapshot_that_was_abandoned_cannot_be_resumed(warehouse: Warehouse) {
    let stream = collection(&warehouse).overwrite();
    warehouse.try_write(&stream, &[stream.within("a", 0), stream.version(1, 1, ""), stream.within("a", 1)]);
    warehouse.write(&stream, &stream.snapshot("b", 2, [2]));
    let outcome = warehouse.try_write(&stream, &[stream.resume("a", 1), stream.complete("a", 2, 1)]);
    assert_fails(&outcome, "config_error", "ahead of this warehouse");
    assert_keys(&warehouse, &["2"]);
}

fn a_complete_snapshot_sweeps_the_rows_that_it_did_not_find(warehouse: Warehouse) {
    let stream = collection(&warehouse);
    let first = stream.snapshot("a", 10, [1, 2, 3]);
    warehouse.write(&stream, &first);
    let second = stream.snapshot("b", 20, [2, 4]);
    warehouse.try_write(&stream, &[&second[..3], &[stream.within("b", 1)]].concat());
    assert_keys(&warehouse, &["1", "2", "3", "4"]);

    let outcome = warehouse.write(&stream, &[stream.resume("b", 1), stream.complete("b", 2, 20)]);
    assert_keys(&warehouse, &["2", "4"]);
    assert!(outcome.logs().contains("Deleted 2 rows"), "{}", outcome.logs());
    assert!(warehouse.rows("raw.loads", "kind snapshot_id").contains(&"sweep|b".into()));

    // Neither a replay nor a rebuild brings them back.
    warehouse.write(&stream, &first);
    assert_keys(&warehouse, &["2", "4"]);
    warehouse.engine.run(&format!("DROP TABLE {}", warehouse.table("c")));
    warehouse.write(&stream, &[stream.marks("b", 2, true, json!(null))]);
    assert_keys(&warehouse, &["2", "4"]);
}

fn a_sweep_stamps_rows_where_deletes_are_soft(mut warehouse: Warehouse) {
    warehouse.settings["cdc_deletion_mode"] = "Soft delete".into();
    let stream = collection(&warehouse);
    warehouse.write(&stream, &stream.snapshot("a", 10, [1, 2]));
    warehouse.write(&stream, &stream.snapshot("b", 20, [2]));
    let rows = warehouse.rows("c", "_id _ab_cdc_deleted_at");
    assert!(rows[0].starts_with("1|2") && rows[1] == "2|NULL", "{rows:?}");
}

fn a_mass_sweep_waits_until_it_is_allowed(mut warehouse: Warehouse) {
    let stream = collection(&warehouse);
    warehouse.write(&stream, &stream.snapshot("a", 10, 0..1_000));
    assert_fails(
        &warehouse.try_write(&stream, &stream.snapshot("b", 20, 0..499)),
        "config_error",
        "did not find 501 of the table's 1000 rows",
    );
    let next_run = [stream.marks("b", 1, true, json!(null))];
    assert_fails(&warehouse.try_write(&stream, &next_run), "config_error", "allow_mass_delete");
    assert_eq!(warehouse.rows("c", "_id").len(), 1_000);

    warehouse.settings["streams"] = json!([{"name": "c", "allow_mass_delete": true}]);
    warehouse.write(&stream, &next_run);
    assert_eq!(warehouse.rows("c__tags", "value").len(), 499);
}

fn a_refresh_removes_older_generations_once_it_completes(warehouse: Warehouse) {
    let generation = |generation, minimum| warehouse.foreign("c", json!({})).append().generation(generation, minimum);
    let record = |id: i64| generation(1, 1).record(&format!(r#"{{"id":{id}}}"#));
    // PyAirbyte sends 1 and 1 every time.
    warehouse.write(&generation(1, 1), &[record(1)]);
    warehouse.write(&generation(1, 1), &[record(2)]);
    warehouse.write(&generation(2, 0), &[record(3)]);
    assert_eq!(warehouse.rows("c", "id _airbyte_generation_id"), ["1|1", "2|1", "3|2"]);

    let refresh = generation(3, 3);
    warehouse.try_write(&refresh, &[refresh.status("STARTED"), record(4), refresh.state(json!({"at": 4}))]);
    assert_eq!(warehouse.rows("c", "id"), ["1", "2", "3"]);
    warehouse.write(&refresh, &[record(5), refresh.status("COMPLETE")]);
    assert_eq!(warehouse.rows("c", "id _airbyte_generation_id"), ["4|3", "5|3"]);
}

/// Not on DuckDB, which under the platform needs a mounted volume.
#[test]
fn empty_input_under_the_platform_is_a_clear_job() {
    let warehouse = Warehouse::new(crate::harness::Postgres::new());
    let stream = collection(&warehouse);
    warehouse.write(&stream, &stream.snapshot("a", 1, [1]));
    warehouse.command(&[&stream.clone().overwrite()]).env("WORKER_JOB_ID", "1").stdin("").run().succeeded();

    assert_keys(&warehouse, &[]);
    assert!(warehouse.rows("raw.loads", "kind").contains(&"clear".into()));
    // Nothing proved that the source meant it, so the records can still be restored.
    assert_eq!(warehouse.rows("raw._airbyte_raw_c", "_ab_key"), ["1"]);
    assert_fails(&warehouse.try_write(&stream, &[stream.marks("a", 1, true, json!(null))]), "config_error", "ahead");
    warehouse.write(&stream, &stream.snapshot("b", 2, [2]));
    assert_keys(&warehouse, &["2"]);
}

fn an_empty_collection_gets_its_tables(warehouse: Warehouse) {
    let stream = collection(&warehouse);
    warehouse.write(&stream, &stream.snapshot("a", 1, []));
    assert_keys(&warehouse, &[]);
}

fn a_wrong_source_of_the_same_size_cannot_sweep_the_table(warehouse: Warehouse) {
    let stream = collection(&warehouse);
    warehouse.write(&stream, &stream.snapshot("a", 10, 0..1_000));
    for (id, position) in [("b", 20), ("c", 30)] {
        let outcome = warehouse.try_write(&stream, &stream.snapshot(id, position, 1_000..2_000));
        assert_fails(&outcome, "config_error", "did not find 1000 of the table's 1000 rows");
    }
}

fn rows_that_are_gone_do_not_outlive_a_change_of_mode(mut warehouse: Warehouse) {
    let (stream, appended) = (collection(&warehouse), collection(&warehouse).append());
    warehouse.write(&appended, &stream.snapshot("a", 10, [1, 2, 3]));
    warehouse.write(&appended, &stream.snapshot("b", 20, [2, 3]));
    warehouse.settings["cdc_deletion_mode"] = "Soft delete".into();
    warehouse.write(&stream, &[stream.delete(2, 30)]);
    warehouse.settings["cdc_deletion_mode"] = "Hard delete".into();
    assert_eq!(warehouse.rows("c", "_id _ab_cdc_deleted_at").iter().filter(|row| row.ends_with("NULL")).count(), 1);
    warehouse.write(&stream, &stream.snapshot("c", 30, [3]));
    assert_keys(&warehouse, &["3"]);
}

fn a_snapshot_of_a_range_sweeps_only_that_range(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"], "meta": {"at": "date"}}));
    let on_day = |day, position| {
        stream.version(day, position, &format!(r#","tags":[{day}],"meta":{{"at":"2024-01-0{day}T00:00:00.000Z"}}"#))
    };
    warehouse.write(&stream, &[1, 2, 3, 4].map(|day| on_day(day, 10)));
    let range = json!({"path": ["meta", "at"], "start": "2024-01-02T00:00:00Z", "end": "2024-01-04T00:00:00Z"});
    let mark = |number, complete| {
        stream.marks("a", number, false, json!({"id": "a", "complete": complete, "position": "20", "range": range}))
    };
    warehouse.write(&stream, &[mark(0, false), on_day(3, 20), mark(1, true), on_day(5, 10)]);
    assert_keys(&warehouse, &["1", "3", "4", "5"]);

    warehouse.engine.run(&format!("DROP TABLE {}", warehouse.table("c")));
    warehouse.write(&stream, &[stream.state(json!({"at": 1}))]);
    assert_keys(&warehouse, &["1", "3", "4", "5"]);
}
