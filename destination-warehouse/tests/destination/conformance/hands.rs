//! What people do to the tables is healed, or refused with the cure.

use serde_json::json;
use test_support::torture::FAIL_POINT;

use crate::harness::{DuckDb, Postgres, Warehouse, assert_fails, lines};

on_every_engine!(
    pruned_raw_never_shrinks_a_table_and_a_fresh_copy_heals_it with_raw_in_sql,
    a_dropped_or_emptied_table_is_rebuilt_from_raw in_a_warehouse,
    a_rebuild_is_refused_where_raw_is_gone with_raw_in_sql,
    a_table_that_we_did_not_make_is_never_written in_a_warehouse,
    a_newer_stored_format_is_refused in_a_warehouse,
    a_column_of_another_type_is_refused_until_it_is_dropped in_a_warehouse,
    records_that_left_raw_before_their_merge_are_noticed with_raw_in_sql,
    deferred_records_that_left_raw_are_noticed with_raw_in_sql,
    normalize_notices_lost_records_in_a_compacted_raw with_raw_in_sql,
    a_stream_whose_books_were_emptied_is_refused with_raw_in_sql,
    a_table_put_in_the_place_of_ours_is_never_written in_a_warehouse,
);

fn a_dropped_or_emptied_table_is_rebuilt_from_raw(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "v": "long", "a": ["long"]}));
    warehouse
        .write(&stream, &[stream.version(1, 1, r#","v":1,"a":[1]"#), stream.version(2, 1, ""), stream.delete(2, 2)]);
    let [root, child] = ["c", "c__a"].map(|table| warehouse.table(table));
    for damage in [
        format!("DROP TABLE {child}"),
        format!("DELETE FROM {root} WHERE TRUE"),
        format!("ALTER TABLE {root} DROP COLUMN v"),
    ] {
        warehouse.engine.run(&damage);
        let outcome = warehouse.write(&stream, &[stream.state(json!({"at": 1}))]);
        assert!(outcome.logs().contains("rebuilding the tables from raw"), "{damage}");
        assert_eq!([warehouse.rows("c", "_id v"), warehouse.rows("c__a", "_root_id value")], [["1|1"], ["1|1"]]);
    }
}

fn a_rebuild_is_refused_where_raw_is_gone(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    warehouse.engine.run(&format!("DROP TABLE {}", warehouse.table("raw._airbyte_raw_c")));
    warehouse.write(&stream, &[stream.version(2, 1, "")]);
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);

    warehouse.engine.run(&format!("DROP TABLE {}", warehouse.table("c")));
    assert_fails(
        &warehouse.try_write(&stream, &[stream.version(3, 1, "")]),
        "config_error",
        "raw no longer holds every record",
    );
}

fn a_table_that_we_did_not_make_is_never_written(warehouse: Warehouse) {
    warehouse.load(&warehouse.foreign("other", json!({})), &[r#"{"id":1}"#]);
    warehouse.engine.run(&format!("CREATE TABLE {} AS SELECT 'mine' AS id", warehouse.table("c")));
    let stream = warehouse.foreign("c", json!({})).overwrite();
    assert_fails(
        &warehouse.try_write(&stream, &[stream.record(r#"{"id":1}"#)]),
        "config_error",
        "no record of making it",
    );
    assert_eq!(warehouse.rows("c", "id"), ["mine"]);
}

fn a_newer_stored_format_is_refused(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({}));
    warehouse.load(&stream, &[r#"{"id":1}"#]);
    for (table, column) in [("metatable", "progress"), ("streams", "learned")] {
        let table = warehouse.engine.book(&format!("{}_raw", warehouse.namespace), table, "c");
        let set_format = |from, to| {
            let replaced = format!(r#"REPLACE({column}, '{{"format":{from}', '{{"format":{to}')"#);
            warehouse.engine.run(&format!("UPDATE {table} SET {column} = {replaced} WHERE TRUE"));
        };
        set_format(1, 2);
        assert_fails(&warehouse.try_write(&stream, &[stream.record(r#"{"id":2}"#)]), "config_error", "Upgrade");
        set_format(2, 1);
    }
}

fn pruned_raw_never_shrinks_a_table_and_a_fresh_copy_heals_it(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "v": "long", "tags": ["long"]}));
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    warehouse.engine.run(&format!("DELETE FROM {} WHERE _ab_key = '1'", warehouse.table("raw._airbyte_raw_c")));
    warehouse.engine.run(&format!("ALTER TABLE {} DROP COLUMN v", warehouse.table("c")));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(3, 2, "")]), "config_error", "copy it afresh");
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);

    warehouse.write(&stream, &stream.snapshot("b", 3, [1, 3]));
    assert_eq!(warehouse.rows("c", "_id v"), ["1|NULL", "3|NULL"]);
}

fn a_column_of_another_type_is_refused_until_it_is_dropped(warehouse: Warehouse) {
    let (stream, table) = (warehouse.collection("c", json!({"_id": "long", "v": "long"})), warehouse.table("c"));
    let drop_column = || warehouse.engine.run(&format!("ALTER TABLE {table} DROP COLUMN v"));
    warehouse.write(&stream, &[stream.version(1, 1, r#","v":1"#)]);
    drop_column();
    warehouse.engine.run(&format!("ALTER TABLE {table} ADD COLUMN v DATE"));
    let second = [stream.version(2, 2, r#","v":2"#)];
    assert_fails(&warehouse.try_write(&stream, &second), "config_error", "Drop the column");
    drop_column();
    warehouse.write(&stream, &second);
    assert_eq!(warehouse.rows("c", "_id v"), ["1|1", "2|2"]);
}

fn records_that_left_raw_before_their_merge_are_noticed(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let killed = warehouse.command(&[&stream]).env(FAIL_POINT, "echoed:1");
    assert_eq!(killed.stdin(lines(&stream.snapshot("a", 1, [1]))).run().states().len(), 2);
    empty_raw(&warehouse);

    let resumed = warehouse.try_write(&stream, &[stream.marks("a", 1, true, json!(null)), stream.version(2, 2, "")]);
    assert_fails(&resumed, "config_error", "copy it afresh");
    assert!(resumed.logs().contains("raw has lost 1 record"), "{}", resumed.logs());
    warehouse.write(&stream, &stream.snapshot("b", 3, [1, 2]));
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
}

fn empty_raw(warehouse: &Warehouse) {
    warehouse.engine.run(&format!("DELETE FROM {} WHERE TRUE", warehouse.table("raw._airbyte_raw_c")));
}

fn deferred_records_that_left_raw_are_noticed(mut warehouse: Warehouse) {
    warehouse.set(json!({"raw_only": true}));
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let [resume, last] = [true, false].map(|resumes| stream.marks("a", 1, resumes, json!(null)));
    let change = |id| warehouse.try_write(&stream, &[resume.clone(), stream.version(id, id, ""), last.clone()]);
    warehouse.write(&stream, &stream.snapshot("a", 1, [1]));
    warehouse.standalone("normalize").succeeded();
    empty_raw(&warehouse);
    change(2).succeeded();
    change(3).succeeded();

    empty_raw(&warehouse);
    let resumed = change(4);
    assert_fails(&resumed, "config_error", "copy it afresh");
    assert!(resumed.logs().contains("raw has lost 2 records"), "{}", resumed.logs());
}

fn normalize_notices_lost_records_in_a_compacted_raw(mut warehouse: Warehouse) {
    warehouse.set(json!({"compact_raw": true}));
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, ""), stream.version(1, 2, ""), stream.version(1, 3, "")]);
    let killed = warehouse.command(&[&stream]).env(FAIL_POINT, "echoed:1");
    assert_eq!(killed.stdin(lines(&stream.snapshot("a", 4, [2]))).run().states().len(), 2);
    empty_raw(&warehouse);

    let normalized = warehouse.standalone("normalize").succeeded();
    assert!(normalized.stderr.contains("raw has lost 1 record"), "{}", normalized.stderr);
    let resumed = warehouse.try_write(&stream, &[stream.marks("a", 1, true, json!(null))]);
    assert_fails(&resumed, "config_error", "copy it afresh");
}

fn a_table_put_in_the_place_of_ours_is_never_written(warehouse: Warehouse) {
    let (stream, table) = (warehouse.collection("c", json!({"_id": "long"})), warehouse.table("c"));
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    warehouse.engine.run(&format!("DROP TABLE {table}"));
    warehouse.engine.run(&format!("CREATE TABLE {table} AS SELECT 'mine' AS note"));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(2, 2, "")]), "config_error", "no record of making it");
    assert_eq!(warehouse.rows("c", "note"), ["mine"]);
}

fn a_stream_whose_books_were_emptied_is_refused(mut warehouse: Warehouse) {
    for (book, days) in [("metatable", 9), ("streams", 9), ("metatable", 0)] {
        warehouse.settings["raw_retention_days"] = days.into();
        let (name, raw) = (format!("{book}_lost_{days}"), format!("{}_raw", warehouse.namespace));
        let stream = warehouse.foreign(&name, json!({})).append();
        warehouse.load(&stream, &[r#"{"id":1}"#]);
        warehouse.engine.run(&format!("DELETE FROM {} WHERE TRUE", warehouse.engine.book(&raw, book, &name)));
        assert_fails(&warehouse.try_write(&stream, &[stream.record(r#"{"id":2}"#)]), "config_error", "namespace");
        assert_eq!(warehouse.rows(&name, "id"), ["1"]);
    }
}

#[test]
fn a_table_that_a_sweep_emptied_is_never_taken_for_one_emptied_by_hand() {
    for rebuilds in [false, true] {
        let warehouse = Warehouse::new(DuckDb::new());
        let stream = warehouse.collection("c", json!({"_id": "long"}));
        warehouse.write(&stream, &stream.snapshot("a", 1, [1]));
        warehouse.write(&stream, &stream.snapshot("b", 2, []));
        if rebuilds {
            warehouse.standalone("rebuild").succeeded();
        }
        let appended = stream.full_refresh().append();
        warehouse.write(&appended, &appended.snapshot("c", 3, []));
        assert!(warehouse.rows("c", "_id").is_empty());
    }
}

#[test]
fn an_emptied_child_table_is_rebuilt_unless_the_source_emptied_it() {
    for warehouse in [Warehouse::new(DuckDb::new()), Warehouse::new(Postgres::new())] {
        let stream = warehouse.collection("c", json!({"_id": "long", "a": ["long"]}));
        let rebuilds = |messages: &[String]| warehouse.write(&stream, messages).logs().contains("c__a was emptied");
        assert!(!rebuilds(&[stream.version(1, 1, r#","a":[7]"#)]));
        for command in ["normalize", "rebuild"] {
            warehouse.standalone(command).succeeded();
            warehouse.engine.run(&format!("TRUNCATE {}", warehouse.table("c__a")));
            let sql = warehouse.standalone("sql").succeeded().stdout;
            assert!(sql.contains("Merge the loads that wait in raw") && sql.contains("_ab_load > 0 "), "{sql}");
            assert!(rebuilds(&[stream.state(json!({"after": command}))]));
            assert_eq!(warehouse.rows("c__a", "_root_id value"), ["1|7"]);
        }

        assert!(!rebuilds(&[stream.version(1, 2, r#","a":[]"#)]));
        assert!(!rebuilds(&[stream.state(json!({"at": 2}))]));
    }
}
