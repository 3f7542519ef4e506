//! Large input is written, refused or held back in bounded memory.
#![cfg(target_os = "linux")]

use std::io::Write;

use serde_json::json;
use test_support::s3::LakeReader;

use crate::harness::{DuckDb, Warehouse, assert_fails};

#[test]
fn an_endless_line_is_refused() {
    let warehouse = Warehouse::new(DuckDb::new());
    let mut running = warehouse.command(&[&warehouse.foreign("c", json!({}))]).spawn();
    let megabyte = vec![b'x'; 1 << 20];
    (0..256).for_each(|_| running.stdin().write_all(&megabyte).unwrap());
    assert!(running.peak_megabytes() < 700, "{}", running.peak_megabytes());
    assert!((0..256).any(|_| running.stdin().write_all(&megabyte).is_err()));
    assert_fails(&running.finish(), "config_error", "over 256 MB");
}

#[test]
fn large_records_are_typed_within_the_least_memory_limit() {
    for (mut warehouse, count, bytes) in
        [(Warehouse::new(DuckDb::new()), 12, 3_000_000), (Warehouse::new(LakeReader::create()), 300, 200_000)]
    {
        warehouse.settings["warehouse"] = warehouse.engine.config();
        warehouse.settings["warehouse"]["memory_limit_mb"] = 256.into();
        let (stream, text) = (warehouse.foreign("c", json!({})), "x".repeat(bytes));
        let record = |id| stream.record(&format!(r#"{{"id":{id},"text":"{id}{text}"}}"#));
        warehouse.write(&stream, &(0..count).map(record).collect::<Vec<_>>());
        assert_eq!(warehouse.rows("c", "id").len(), count);
    }
}

mod full {
    use super::*;

    /// Each is a megabyte, and no file is due for ten minutes.
    #[test]
    fn large_states_do_not_pile_up() {
        let mut warehouse = Warehouse::new(LakeReader::create());
        warehouse.settings["warehouse"] = warehouse.engine.config();
        warehouse.settings["warehouse"]["file_age_seconds"] = 600.into();
        let stream = warehouse.foreign("c", json!({}));
        let mut running = warehouse.command(&[&stream]).spawn();
        let (mut input, state) = (running.take_stdin(), stream.state(json!({"seen": "x".repeat(1 << 20)})));
        let record = stream.record(r#"{"id":1}"#);
        std::thread::spawn(move || (0..200).try_for_each(|_| writeln!(input, "{record}\n{state}")));
        for _ in 0..120 {
            running.next_line().unwrap();
            assert!(running.peak_megabytes() < 350, "{}", running.peak_megabytes());
        }
    }
}
