//! Users' statements around and in place of ours, and the `sql` command that shows them.

use serde_json::json;

use crate::harness::{DuckDb, Postgres, Warehouse, assert_fails};

on_every_engine!(
    statements_run_in_the_merges_transaction in_a_warehouse,
    templates_replace_the_normalise_and_the_merge with_raw_in_sql,
);

fn statements_run_in_the_merges_transaction(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    let log = warehouse.table("log");
    warehouse.engine.run(&format!(
        "CREATE TABLE {log} AS SELECT _id AS mark, _id AS total FROM {} WHERE FALSE",
        warehouse.table("c")
    ));
    let note = |mark| format!("INSERT INTO {log} SELECT {{{{ {mark} }}}}, COUNT({{{{key}}}}) FROM {{{{table}}}};");

    warehouse.set(json!({"before_merge": [note("watermark")], "after_merge": ["SELECT missing FROM {{table}}"]}));
    assert_fails(
        &warehouse.try_write(&stream, &[stream.version(2, 1, "")]),
        "config_error",
        "The tables are unchanged",
    );
    warehouse.set(json!({"before_merge": [note("watermark")], "after_merge": [note("new_watermark")]}));
    warehouse.write(&stream, &[stream.version(3, 1, "")]);
    assert_eq!(warehouse.rows("log", "mark total"), ["1|1", "3|3"]);

    warehouse.set(json!({"after_merge": ["SELECT {{tabel}}"]}));
    assert_fails(&warehouse.try_write(&stream, &[]), "config_error", "`after_merge` has no variable {{tabel}}");
}

fn templates_replace_the_normalise_and_the_merge(mut warehouse: Warehouse) {
    warehouse.set(json!({
        "normalize_sql": "SELECT * FROM ({{default}}) AS typed WHERE n IS NULL OR n != 13",
        "merge_sql": "INSERT INTO {{table}} ({{columns}}) SELECT {{columns}} FROM {{stage}} AS staged WHERE NOT EXISTS (
            SELECT 1 FROM {{table}} AS stored WHERE stored.{{key}} = staged.{{key}} AND {{partitions}})",
    }));
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long"}));
    let version = |id, position, n: i64| stream.version(id, position, &format!(r#","n":{n}"#));
    warehouse.write(&stream, &[version(1, 1, 1), version(2, 1, 13), version(3, 1, 3)]);
    warehouse.write(&stream, &[version(1, 2, 100), version(4, 2, 4), stream.delete(3, 2)]);
    assert_eq!(warehouse.rows("c", "_id n"), ["1|1", "4|4"]);
}

/// What `sql` prints gives the same tables as the product's own merge.
fn the_printed_sql_is_the_merge(mut warehouse: Warehouse) {
    warehouse.set(json!({"history": true, "columns": [{"name": "twice", "type": "integer", "sql": "n * 2"}]}));
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long", "tags": ["long"]}));
    warehouse.write(&stream, &[stream.version(1, 1, r#","n":1,"tags":[1]"#), stream.version(2, 1, r#","n":2"#)]);
    let idle = warehouse.standalone("sql").succeeded().stdout;
    assert!(idle.contains("Merge the next load") && !idle.contains("Make the tables match"), "{idle}");

    warehouse.settings["raw_only"] = true.into();
    warehouse
        .write(&stream, &[stream.version(1, 2, r#","n":5,"tags":[2,3],"_ab_extra":{"new":1}"#), stream.delete(2, 2)]);
    let sql = warehouse.standalone("sql").succeeded().stdout;
    assert!(sql.contains("watermark from 1 to 2"), "{sql}");
    assert_eq!(warehouse.rows("c", "_id n"), ["1|1", "2|2"]);
    warehouse.engine.run(&format!("{sql}SELECT 'done'"));
    let tables = || {
        ["c _id twice new", "c__tags value", "c_history _id n"]
            .map(|it| it.split_once(' ').map(|(table, columns)| warehouse.rows(table, columns)).unwrap())
    };
    let expected = [vec!["1|10|1"], vec!["2", "3"], vec!["1|1", "1|5", "2|2"]];
    assert_eq!(tables(), expected);
    warehouse.standalone("rebuild").succeeded();
    assert_eq!(tables(), expected);
}

#[test]
fn the_printed_sql_is_the_merge_in_duckdb() {
    the_printed_sql_is_the_merge(Warehouse::new(DuckDb::new()));
}

#[test]
fn the_printed_sql_is_the_merge_in_postgres() {
    the_printed_sql_is_the_merge(Warehouse::new(Postgres::new()));
}
