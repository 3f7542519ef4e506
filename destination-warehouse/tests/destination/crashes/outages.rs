//! A server restarts, a disk fills, or credentials expire, in the middle of a run.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use test_support::s3::{Fault, LakeReader, faulty};
use test_support::{MinioServer, Outcome, PostgresServer, shared, unique_name};

use crate::harness::{DuckDb, Engine, Postgres, Stream, Warehouse, assert_fails, lines};

fn batch(stream: &Stream, id: i64) -> [String; 2] {
    [stream.version(id, 1, ""), stream.state(json!({"at": id}))]
}

fn appended(warehouse: &Warehouse) -> Stream {
    warehouse.collection("c", json!({"_id": "long"})).append()
}

/// Sends a record, and a second one once the first is safe and the outage has begun.
fn write_through(warehouse: &Warehouse, outage: impl FnOnce()) -> Outcome {
    let stream = appended(warehouse);
    let mut running = warehouse.command(&[&stream]).spawn();
    running.stdin().write_all(lines(&batch(&stream, 1)).as_bytes()).unwrap();
    while running.next_message().unwrap()["type"] != "STATE" {}
    outage();
    running.stdin().write_all(lines(&batch(&stream, 2)).as_bytes()).unwrap();
    running.finish()
}

/// The second record's state was not echoed, and sending it again completes the table.
fn assert_resumes(warehouse: &Warehouse, stopped: &Outcome) {
    assert_eq!(stopped.states().len(), 1);
    warehouse.write(&appended(warehouse), &batch(&appended(warehouse), 2));
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
}

#[test]
fn postgres_crashes_and_comes_back() {
    let mut server = PostgresServer::builder(&shared::tools()).setting("synchronous_commit", "off").start().unwrap();
    let mut warehouse = Warehouse::new(Postgres::at(server.address()));
    write_through(&warehouse, || server.restart().unwrap()).succeeded();
    warehouse.engine = Box::new(Postgres::at(server.address()));
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
}

#[test]
fn a_postgres_password_expires() {
    let (mut warehouse, user) = (Warehouse::new(Postgres::new()), unique_name("loader"));
    warehouse.engine.run(&format!("CREATE USER {user} SUPERUSER PASSWORD 'p'"));
    let mut login = warehouse.engine.config();
    (login["username"], login["password"]) = (user.as_str().into(), "p".into());
    warehouse.settings["warehouse"] = login;
    let valid_until = |time: &str| warehouse.engine.run(&format!("ALTER USER {user} VALID UNTIL '{time}'"));
    let stopped = write_through(&warehouse, || {
        valid_until("2000-01-01");
        let sessions = format!("pg_stat_activity WHERE usename = '{user}'");
        warehouse.engine.run(&format!("SELECT pg_terminate_backend(pid, 60000) FROM {sessions}"));
    });
    assert_fails(&stopped, "config_error", "Check `username`, `password`");
    valid_until("infinity");
    assert_resumes(&warehouse, &stopped);
}

/// A trigger raises what Postgres does when it cannot extend a file.
#[test]
fn the_disk_of_postgres_fills() {
    let warehouse = Warehouse::new(Postgres::new());
    let (function, raw) = (warehouse.table("fail"), warehouse.table("raw._airbyte_raw_c"));
    let stopped = write_through(&warehouse, || {
        warehouse.engine.run(&format!(
            "CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
             CREATE TRIGGER fail BEFORE INSERT ON {raw} EXECUTE FUNCTION {function}()"
        ));
    });
    assert_fails(&stopped, "system_error", "Free some disk space");
    warehouse.engine.run(&format!("DROP TRIGGER fail ON {raw}"));
    assert_resumes(&warehouse, &stopped);
}

#[test]
fn a_bucket_fills_or_its_token_expires() {
    for (fault, failure_type, phrase) in [
        (Fault::StorageFull, "system_error", "Free some space"),
        (Fault::ExpiredToken, "config_error", "`session_token`"),
    ] {
        let (mut warehouse, is_failing) = (Warehouse::new(LakeReader::create()), Arc::new(AtomicBool::new(false)));
        let fails = Arc::clone(&is_failing);
        warehouse.settings["warehouse"] = warehouse.engine.config();
        warehouse.settings["warehouse"]["s3_endpoint"] =
            faulty(move |_| if fails.load(Ordering::Relaxed) { fault } else { Fault::None }).url().into();
        let stopped = write_through(&warehouse, || is_failing.store(true, Ordering::Relaxed));
        assert_fails(&stopped, failure_type, phrase);
        is_failing.store(false, Ordering::Relaxed);
        assert_resumes(&warehouse, &stopped);
    }
}

/// No file may grow past a megabyte: neither DuckDB's, nor the temporary ones of another engine.
fn fill_the_local_disk(engine: impl Engine + 'static) {
    let warehouse = Warehouse::new(engine);
    let stream = appended(&warehouse);
    warehouse.write(&stream, &batch(&stream, 1));
    let noise: String = (0..100_000).map(|_| uuid::Uuid::new_v4().to_string()).collect();
    let large = [stream.version(2, 1, &format!(r#","text":"{noise}""#)), stream.state(json!({"at": 2}))];
    let stopped = warehouse.command(&[&stream]).limit_files(1024).stdin(lines(&large)).run();
    assert_fails(&stopped, "system_error", "space");
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
    warehouse.write(&stream, &large[stopped.states().len()..]);
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
}

#[test]
fn the_disk_of_duckdb_fills() {
    fill_the_local_disk(DuckDb::new());
}

mod full {
    use test_support::s3::Bucket;

    use super::*;
    use crate::harness::BigQuery;

    #[test]
    fn the_disk_for_temporary_files_fills() {
        fill_the_local_disk(LakeReader::create());
        fill_the_local_disk(BigQuery::emulator());
    }

    #[test]
    fn minio_crashes_and_comes_back() {
        let mut server = MinioServer::start(&shared::tools()).unwrap();
        let (mut warehouse, mut settings) = (Warehouse::new(DuckDb::new()), server.address().settings("lake"));
        (settings["type"], settings["file_age_seconds"]) = ("s3".into(), 1.into());
        let bucket = Bucket::of(&settings).created();
        warehouse.settings["warehouse"] = settings;
        write_through(&warehouse, || server.restart().unwrap()).succeeded();
        let files = bucket.keys(&format!("{}/c/", warehouse.namespace));
        let keys = files.iter().flat_map(|key| bucket.lines(key)).map(|line| line["_ab_key"].clone());
        assert_eq!(crate::harness::sorted(keys), ["1", "2"]);
    }
}
