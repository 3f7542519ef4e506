//! Every release must go on from what earlier ones stored. Never change a sample: add one for each new format.
//!
//! In each, the document 1 is merged, and the document 2 has only landed.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use test_support::s3::{Bucket, LakeReader};

use crate::harness::{Postgres, Warehouse, assert_fails};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/format-1").join(name)
}

fn upload(bucket: &Bucket, path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| upload(bucket, &entry.unwrap().path())),
        Err(_) => bucket.put(path.strip_prefix(sample("lake")).unwrap().to_str().unwrap(), fs::read(path).unwrap()),
    }
}

fn lake() -> (Warehouse, Bucket) {
    let reader = LakeReader::create();
    let bucket = reader.bucket.clone();
    upload(&bucket, &sample("lake"));
    (Warehouse { namespace: "shop".into(), ..Warehouse::new(reader) }, bucket)
}

fn assert_goes_on(warehouse: &Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long", "tags": ["long"]}));
    let outcome = warehouse.write(&stream, &[stream.marks("a", 2, true, json!(null)), stream.version(3, 3, "")]);
    assert!(!outcome.stdout.contains("WARN"), "{}", outcome.logs());
    assert_eq!(warehouse.rows("c", "_id n n__as_string"), ["1|1|NULL", "2|NULL|two", "3|NULL|NULL"]);
    assert_eq!(warehouse.rows("c__tags", "_root_id value"), ["1|1", "2|2"]);
}

#[test]
fn the_books_and_raw_of_format_1_are_read() {
    let warehouse = Warehouse::new(Postgres::new());
    warehouse.engine.run(&fs::read_to_string(sample("postgres.sql")).unwrap().replace("sample", &warehouse.namespace));
    assert_goes_on(&warehouse);
}

#[test]
fn a_lake_of_format_1_is_read_and_what_its_note_names_is_removed() {
    let (warehouse, bucket) = lake();
    let note = bucket.json(&bucket.keys("shop_raw/_pending/")[0]);
    let left_behind = || bucket.keys(note["files"][0].as_str().unwrap()).len();
    assert_eq!(left_behind(), 1);
    assert_goes_on(&warehouse);
    assert_eq!(left_behind(), 0);
}

#[test]
fn a_newer_note_or_state_is_refused() {
    let (warehouse, bucket) = lake();
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let newer = stream.state(json!({"marks": {"format": 2, "lineage": "b", "number": 0}}));
    assert_fails(&warehouse.try_write(&stream, &[newer]), "config_error", "Upgrade");
    bucket.put("shop_raw/_pending/lake/c/newer.json", r#"{"format":2}"#);
    assert_fails(&warehouse.try_write(&stream, &[stream.version(3, 3, "")]), "config_error", "Upgrade");
}
