//! What only DuckDB does.

use std::io::Write;
use std::path::PathBuf;

use serde_json::json;
use test_support::Connector;
use test_support::s3::LakeReader;

use crate::bad_input::{assert_check_passes, refusal};
use crate::harness::{DuckDb, Engine, Warehouse, assert_fails, lines};

#[test]
fn a_path_that_is_no_database_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let csv = folder.path().join("orders.csv");
    std::fs::write(&csv, "a,b\n1,2\n3,4\n5,6\n").unwrap();
    for path in [csv.as_path(), folder.path(), &csv.join("below.duckdb")] {
        assert!(
            refusal(&json!({"warehouse": {"type": "duckdb", "path": path}})).contains("Cannot open the DuckDB file")
        );
    }
    assert_eq!(std::fs::read_to_string(csv).unwrap(), "a,b\n1,2\n3,4\n5,6\n");
    assert_check_passes(&json!({}));
}

#[test]
fn in_a_container_a_file_that_would_vanish_is_refused() {
    let config = json!({"warehouse": {"type": "duckdb", "path": "/warehouse.duckdb"}});
    for sign in ["WORKER_JOB_ID", "AIRBYTE_ENTRYPOINT"] {
        let outcome = Connector::destination().command("check").config(&config).env(sign, "1").run();
        assert!(outcome.stdout.contains("not on a mounted volume"), "{}", outcome.stdout);
    }
}

#[test]
fn a_file_named_like_the_namespace_works() {
    let mut warehouse = Warehouse::new(DuckDb::new());
    warehouse.namespace = "warehouse".into();
    warehouse.load(&warehouse.foreign("c", json!({})), &[r#"{"id":1}"#]);
    assert_eq!(warehouse.engine.run("SELECT CAST(id AS TEXT) FROM warehouse.warehouse.c"), [[Some("1".into())]]);
}

#[test]
fn a_file_that_another_process_holds_is_a_passing_fault() {
    let warehouse = Warehouse::new(DuckDb::new());
    let stream = warehouse.foreign("c", json!({}));
    let mut first = warehouse.command(&[&stream]).spawn();
    first.stdin().write_all(lines(&[stream.state(json!({"at": 1}))]).as_bytes()).unwrap();
    first.next_message().unwrap();
    assert_fails(&warehouse.try_write(&stream, &[]), "transient_error", "Another process has the DuckDB file");
    first.finish().succeeded();
}

#[test]
fn a_metadata_block_that_a_kill_tore_is_repaired_and_other_damage_is_refused() {
    const PAGE_BYTES: usize = 4096;
    const BLOCK_BYTES: usize = 256 << 10;
    let warehouse = Warehouse::new(DuckDb::new());
    let path = PathBuf::from(warehouse.engine.config()["path"].as_str().unwrap());
    let (log_path, stream) = (path.with_added_extension("wal"), warehouse.foreign("c", json!({})));
    // The metadata of this many columns takes several blocks, and some are read only by a query.
    let fields: String = (0..800).map(|number| format!(r#","f{number}":{number}"#)).collect();
    (1..=3).for_each(|id| drop(warehouse.load(&stream, &[&format!(r#"{{"id":{id}{fields}}}"#)])));
    let mut killed = warehouse.command(&[&stream]).spawn();
    killed.stdin().write_all(lines(&[stream.record(r#"{"id":4}"#), stream.state(json!({}))]).as_bytes()).unwrap();
    killed.next_message().unwrap();
    killed.kill();
    let [before, log] = [&path, &log_path].map(|path| std::fs::read(path).unwrap());
    warehouse.load(&stream, &[]);
    let after = std::fs::read(&path).unwrap();

    let mut repair_count = 0;
    for offset in (3 * PAGE_BYTES..before.len().min(after.len())).step_by(BLOCK_BYTES) {
        let (mut torn, first_page) = (before.clone(), offset..offset + PAGE_BYTES);
        torn[first_page.clone()].copy_from_slice(&after[first_page]);
        if torn == before {
            continue;
        }
        std::fs::write(&path, &torn).and_then(|()| std::fs::write(&log_path, &log)).unwrap();
        let is_repaired = warehouse.load(&stream, &[r#"{"id":5}"#]).logs().contains("Repaired");
        assert_eq!(warehouse.rows("c", "id f799"), ["1|799", "2|799", "3|799", "4|NULL", "5|NULL"]);
        if is_repaired {
            repair_count += 1;
            // With no write-ahead log, no checkpoint was under way.
            std::fs::write(&path, &torn).unwrap();
            assert_eq!(warehouse.try_write(&stream, &[stream.record(r#"{"id":5}"#)]).code, Some(1));
        }
    }
    assert!(repair_count > 0);
}

#[test]
fn an_index_that_blocks_a_wider_column_is_named() {
    let warehouse = Warehouse::new(DuckDb::new());
    let stream = warehouse.foreign("c", json!({}));
    warehouse.load(&stream, &[r#"{"id":1,"n":1}"#]);
    warehouse.engine.run(&format!("CREATE INDEX mine ON {} (id)", warehouse.table("c")));
    assert_fails(&warehouse.try_write(&stream, &[stream.record(r#"{"id":2,"n":0.5}"#)]), "config_error", "index");
}

#[test]
fn a_table_of_someone_elses_in_another_case_is_never_written() {
    let warehouse = Warehouse::new(DuckDb::new());
    warehouse
        .engine
        .run(&format!("CREATE SCHEMA {0}; CREATE TABLE {0}.ORDERS (id INT)", warehouse.namespace.to_uppercase()));
    let stream = warehouse.foreign("orders", json!({}));
    assert_fails(
        &warehouse.try_write(&stream, &[stream.record(r#"{"id":1}"#)]),
        "config_error",
        "no record of making it",
    );
}

#[test]
fn a_restored_backup_is_refused_and_a_fresh_copy_heals_it() {
    let warehouse = Warehouse::new(DuckDb::new());
    let (stream, path) =
        (warehouse.collection("c", json!({"_id": "long"})), warehouse.config()["warehouse"]["path"].take());
    let go_on = |from: u64, record: String| {
        let [before, after] =
            [(from, true), (from + 1, false)].map(|(at, resumes)| stream.marks("a", at, resumes, json!(null)));
        warehouse.try_write(&stream, &[before, record, after])
    };
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    let backup = std::fs::read(path.as_str().unwrap()).unwrap();
    go_on(1, stream.delete(1, 2)).succeeded();
    std::fs::write(path.as_str().unwrap(), backup).unwrap();

    assert_fails(&go_on(2, stream.version(3, 3, "")), "config_error", "restored backup");
    warehouse.write(&stream, &stream.snapshot("b", 4, [2, 3]));
    assert_eq!(warehouse.rows("c", "_id"), ["2", "3"]);
}

#[test]
fn the_linked_library_is_the_version_that_the_crate_bundles() {
    // The crate's minor version encodes DuckDB's: 1.20001 is 2.0.1.
    let (_, package) = include_str!("../../../Cargo.lock").split_once("name = \"duckdb\"\nversion = \"1.").unwrap();
    let encoded: u32 = package.split('.').next().unwrap().parse().unwrap();
    let expected = format!("v{}.{}.{}", encoded / 10_000, encoded / 100 % 100, encoded % 100);
    assert_eq!(DuckDb::new().run("SELECT library_version FROM pragma_version()"), [[Some(expected)]]);
}

#[test]
fn date_functions_use_utc_and_the_gregorian_calendar_on_any_machine() {
    for mut warehouse in [Warehouse::new(DuckDb::new()), Warehouse::new(LakeReader::create())] {
        warehouse.set(json!({"columns": [
            {"name": "utc_year", "type": "integer", "sql": "year(placed)"},
            {"name": "utc_day", "type": "date", "sql": "CAST(CAST(placed AS TIMESTAMP) AS DATE)"},
            {"name": "tokyo_hour", "type": "integer", "sql": "hour(placed AT TIME ZONE 'Asia/Tokyo')"},
        ]}));
        let stream = warehouse.collection("c", json!({"_id": "long", "placed": "date"}));
        let input = lines(&[stream.version(1, 1, r#","placed":"2023-12-31T23:00:00.000Z""#)]);
        warehouse.command(&[&stream]).env("TZ", "Asia/Bangkok").env("LC_ALL", "th_TH").stdin(input).run().succeeded();
        assert_eq!(warehouse.rows("c", "utc_year utc_day tokyo_hour"), ["2023|2023-12-31|8"]);
    }
}
