//! Loads that are large enough to take the faster ways, which must give the same tables.

use std::ops::Range;

use serde_json::json;
use test_support::{PostgresServer, shared};

use crate::harness::{DuckDb, Postgres, Stream, Warehouse, sorted};

on_every_engine!(large_merges_give_the_tables_that_small_ones_give outside_redshift);

/// With a thousand records, a merge is large.
const PADDING: usize = 9_000;

fn collection(warehouse: &Warehouse, name: &str) -> Stream {
    let fields = json!({"_id": "string", "v": "long", "price": "decimal", "pad": "string", "a": [{"b": ["date"]}]});
    warehouse.collection(name, fields)
}

fn document(stream: &Stream, id: i64, version: i64, padding: usize) -> String {
    let a = json!([{"b": ["2024-01-02T03:04:05.678Z"], "of": version}, null]);
    let pad = "x".repeat(padding);
    let data =
        json!({"_id": format!("{id:05}"), "v": version, "price": "1.5", "pad": pad, "a": a, "_ab_cdc_cursor": version});
    stream.record(&data.to_string())
}

fn documents(stream: &Stream, ids: Range<i64>, padding: usize) -> Vec<String> {
    ids.map(|id| document(stream, id, 1, padding)).collect()
}

fn large_merges_give_the_tables_that_small_ones_give(warehouse: Warehouse) {
    // Keys between those of the table, and then one that it has.
    let batches = [(0, None), (1, None), (2, Some(999))];
    for (name, padding) in [("small", 0), ("large", PADDING)] {
        let stream = collection(&warehouse, name);
        for (offset, again) in batches {
            let new = (0..1000).map(|id| document(&stream, id * 3 + offset, 1, padding));
            warehouse.write(&stream, &new.chain(again.map(|id| document(&stream, id, 2, 0))).collect::<Vec<_>>());
        }
    }
    let tables = [("", "_id v price", 3000), ("__a", "_root_id _index of", 6000), ("__a__b", "_root_id value", 3000)];
    for (child, columns, rows) in tables {
        let [small, large] = ["small", "large"].map(|name| format!("{name}{child}"));
        assert_eq!(warehouse.columns(&large), warehouse.columns(&small));
        let found = warehouse.rows(&large, columns);
        assert!(found == warehouse.rows(&small, columns), "{large}");
        assert_eq!(found.len(), if warehouse.engine.deduplicates() { rows } else { rows + rows / 3000 });
    }
}

#[test]
fn postgres_defines_and_indexes_a_large_first_table_as_it_does_a_small_one() {
    let mut warehouse = Warehouse::new(Postgres::new());
    let settings = |name| json!({"name": name, "copy_to_children": ["price"], "columns": [{"name": "label", "type": "text", "sql": "_id"}]});
    warehouse.settings["streams"] = json!([settings("small"), settings("large")]);
    for (name, padding) in [("small", 0), ("large", PADDING)] {
        let stream = collection(&warehouse, name);
        warehouse.write(&stream, &documents(&stream, 0..1000, padding));
    }
    let [small, large] = ["small", "large"].map(|name| {
        sorted(warehouse.engine.run(&format!(
            "SELECT replace(relname, '{name}', ''), relpersistence, attnum, attname, atttypid, atttypmod, attcollation \
             FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid \
             WHERE relnamespace::regnamespace::text IN ('{0}', '{0}_raw') AND relname LIKE '%{name}%'",
            warehouse.namespace
        )))
    });
    assert!(small.len() > 30);
    assert_eq!(large, small);
}

#[test]
fn postgres_keeps_a_view_on_an_empty_table_through_a_large_load() {
    let warehouse = Warehouse::new(Postgres::new());
    let stream = collection(&warehouse, "c");
    warehouse.write(&stream, &[stream.state(json!({}))]);
    warehouse.engine.run(&format!("CREATE VIEW {} AS SELECT _id FROM {}", warehouse.table("v"), warehouse.table("c")));
    warehouse.write(&stream, &documents(&stream, 0..1000, PADDING));
    assert_eq!(warehouse.rows("v", "_id").len(), 1000);
}

#[test]
fn postgres_keeps_what_an_event_trigger_did_to_a_new_table() {
    // Such a trigger is for a whole database.
    let server = PostgresServer::builder(&shared::tools()).setting("fsync", "off").start().unwrap();
    let warehouse = Warehouse::new(Postgres::at(server.address()));
    warehouse.engine.run(
        "CREATE FUNCTION secure() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE (SELECT format(\
         'ALTER TABLE %s ENABLE ROW LEVEL SECURITY', object_identity) FROM pg_event_trigger_ddl_commands()); END $$;
         CREATE EVENT TRIGGER secure ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION secure()",
    );
    let stream = collection(&warehouse, "c");
    warehouse.write(&stream, &documents(&stream, 0..1000, PADDING));
    let is_secure = warehouse.engine.run("SELECT relrowsecurity FROM pg_class WHERE relname = 'c'");
    assert_eq!(is_secure, [[Some("t".to_owned())]]);
}

#[test]
fn postgres_gives_a_template_the_same_stage_for_a_large_load() {
    let mut warehouse = Warehouse::new(Postgres::new());
    let merge = "INSERT INTO {{table}} ({{columns}}) SELECT {{columns}} FROM pg_temp.{{stage}}";
    warehouse.set(json!({"merge_sql": merge}));
    let stream = collection(&warehouse, "c");
    warehouse.write(&stream, &documents(&stream, 0..1000, PADDING));
    assert_eq!(warehouse.rows("c", "_id").len(), 1000);
}

#[test]
fn postgres_takes_few_locks_to_rebuild_from_very_many_loads() {
    let mut warehouse = Warehouse::new(Postgres::new());
    let stream = collection(&warehouse, "c");
    warehouse.write(&stream, &documents(&stream, 0..1000, PADDING));
    let loads = json!({"watermark": 100_000, "checkpoint": 100_000, "last_load": 100_000});
    let (metatable, locks) = (warehouse.table("raw.metatable"), warehouse.table("locks"));
    warehouse.engine.run(&format!("UPDATE {metatable} SET progress = progress::jsonb || '{loads}'"));
    let count =
        format!("CREATE TABLE {locks} AS SELECT count(*) < 1000 AS few FROM pg_locks WHERE pid = pg_backend_pid()");
    warehouse.set(json!({"after_merge": [count]}));
    warehouse.standalone("rebuild").succeeded();
    assert_eq!((warehouse.rows("locks", "few"), warehouse.rows("c", "_id").len()), (vec!["true".to_owned()], 1000));
}

#[test]
fn what_a_late_load_teaches_is_not_missed_by_observing_it_ahead() {
    let warehouse = Warehouse::new(DuckDb::new());
    let stream = collection(&warehouse, "c");
    let mut messages = documents(&stream, 0..1300, PADDING * 5);
    for (at, rest) in [(850, r#""v":"text""#), (900, r#""late":[1]"#), (1250, r#""late":[2.5]"#)] {
        messages[at] = stream.record(&format!(r#"{{"_id":"{at}",{rest},"_ab_cdc_cursor":1}}"#));
    }
    warehouse.write(&stream, &messages);
    assert_eq!(warehouse.rows("c__late", "_root_id value"), ["1250|2.5", "900|1.0"]);
    assert_eq!((warehouse.rows("c", "_id").len(), warehouse.flagged("c")), (1300, vec!["v".to_owned()]));
}

#[test]
fn a_key_that_returns_in_a_later_step_of_one_merge_is_one_row() {
    let mut warehouse = Warehouse::new(DuckDb::new());
    // Two loads to a step.
    warehouse.settings["warehouse"] = warehouse.engine.config();
    warehouse.settings["warehouse"]["memory_limit_mb"] = 256.into();
    warehouse.set(json!({"raw_only": true}));
    let stream = collection(&warehouse, "c");
    for (id, version) in [(1, 1), (2, 1), (1, 2)] {
        warehouse.write(&stream, &[document(&stream, id, version, 0)]);
    }
    warehouse.standalone("normalize").succeeded();
    assert_eq!(warehouse.rows("c", "_id v"), ["00001|2", "00002|1"]);
}
