//! The files, their paths, and what an overwrite does to them.

use serde_json::json;

use super::{Lake, folders, keys, parquet};
use crate::harness::{assert_fails, lines, noise, sorted};

#[test]
fn json_lines_are_the_records_as_received_in_the_official_envelope() {
    let lake = Lake::new(json!({}));
    let data = r#"{"_id":1, "at":{"$string":"soon"},"a":1,"a":1.50}"#;
    lake.warehouse.load(&lake.stream.clone().generation(3, 0), &[data]);

    let [key] = &lake.files("c")[..] else { panic!("one file") };
    assert!(key.starts_with("shop/c/partition_date=2024-01-02/20240102T030405678Z_") && key.ends_with(".jsonl.gz"));
    let line = lake.bucket.lines(key).remove(0);
    let fields = ["_airbyte_data", "_airbyte_extracted_at", "_airbyte_generation_id", "_airbyte_meta"];
    assert_eq!(fields.map(|field| &line[field]), [data, "1704164645678", "3", r#"{"changes":[],"sync_id":7}"#]);
    assert_eq!(line["_airbyte_raw_id"].parse::<uuid::Uuid>().unwrap().get_version_num(), 8);
    assert_eq!(lake.manifest()["raw"], json!([]));
    lake.assert_tidy(&[]);
}

#[test]
fn dedup_is_refused_and_the_documented_query_finds_each_newest_version() {
    let lake = Lake::new(json!({}));
    let (warehouse, stream) = (&lake.warehouse, &lake.stream);
    let dedup = stream.clone().set("destination_sync_mode", "append_dedup".into());
    assert_fails(&warehouse.try_write(&dedup, &[]), "config_error", "Choose append");

    let version = |id, position, value| stream.version(id, position, &format!(r#","v":{value}"#));
    warehouse.write(stream, &stream.snapshot("gone", 0, [4]));
    warehouse.write(stream, &stream.snapshot("fresh", 1, []));
    warehouse
        .write(stream, &[version(1, 10, 1), version(1, 9, 2), version(2, 5, 1), version(2, 5, 2), version(3, 1, 1)]);
    warehouse.write(stream, &[version(2, 5, 3), stream.delete(3, 1)]);
    let folder = lake.files("c").iter().map(|key| lake.reader.download(key)).max().unwrap();
    let page = include_str!("../../../../docs/s3.md");
    let query = page.split("```sql\n").nth(1).unwrap().split(";\n```").next().unwrap();
    let query = query.replace("s3://acme/mongodb/shop/orders/", folder.split_inclusive("/shop/c/").next().unwrap());
    let manifest = lake.reader.download("shop_raw/_manifests/c.json");
    let query = query.replace("s3://acme/mongodb/shop_raw/_manifests/orders.json", &manifest);
    let rows = lake.reader.query(&format!("SELECT id || ':' || (_airbyte_data ->> 'v') FROM ({query}) ORDER BY 1"));
    assert_eq!(rows.concat(), [Some("1:1".into()), Some("2:3".into())]);
}

#[test]
fn folders_follow_the_time_of_extraction_or_a_date_field() {
    for (mut settings, child) in [(json!({}), None), (parquet(), Some("c__tags"))] {
        settings["partition_granularity"] = "hour".into();
        let mut lake = Lake::new(settings);
        let record = |id: i64, at: &str| lake.stream.version(id, 1, &format!(r#","at":{at},"tags":[1]"#));
        let records =
            [record(1, r#""1969-12-31T23:59:59.999Z""#), record(2, r#""9999-12-31T23:00:00.000Z""#), record(3, "null")];
        lake.warehouse.write(&lake.stream, &[records[0].clone(), records[1].replace("1704164645678", "1704168000000")]);
        let hour = |day: &str, hour: &str| format!("shop/c/partition_date={day}/partition_hour={hour}");
        assert_eq!(folders(lake.files("c")), [hour("2024-01-02", "03"), hour("2024-01-02", "04")]);

        lake.warehouse.settings["streams"] = json!([{"name": "c", "partition_by": "at"}]);
        lake.warehouse.write(&lake.stream.clone().overwrite(), &records);
        let none = "__HIVE_DEFAULT_PARTITION__";
        let expected = [hour("1969-12-31", "23"), hour("9999-12-31", "23"), hour(none, none)];
        assert_eq!(folders(lake.files("c")), expected);
        if let Some(child) = child {
            assert_eq!(folders(lake.files(child)), expected.map(|folder| folder.replace("/c/", "/c__tags/")));
        }
        lake.assert_tidy(&[]);
    }
}

#[test]
fn a_stream_can_have_its_own_partition_size() {
    for (settings, size, dated, undated) in [
        (json!({}), "hour", "date=2023-11-05/partition_hour=06", "date=NONE/partition_hour=NONE"),
        (json!({"partition_granularity": "hour"}), "year", "year=2023", "year=NONE"),
        (parquet(), "month", "month=2023-11", "month=NONE"),
    ] {
        let mut lake = Lake::new(settings);
        lake.warehouse.set(json!({"partition_by": "at", "partition_granularity": size}));
        lake.warehouse.load(&lake.stream, &[r#"{"_id":1,"at":"2023-11-05T06:07:08.000Z"}"#, r#"{"_id":2}"#]);
        let folder = |name: &str| format!("shop/c/partition_{}", name.replace("NONE", "__HIVE_DEFAULT_PARTITION__"));
        assert_eq!(folders(lake.files("c")), [folder(dated), folder(undated)]);
        lake.warehouse.load(&lake.stream, &[r#"{"_id":3,"at":"9999-12-31T23:59:59.999Z"}"#]);
        assert!(lake.files("c")[1].contains("=9999"));

        lake.warehouse.set(json!({"partition_granularity": "day"}));
        assert_fails(&lake.warehouse.try_write(&lake.stream, &[]), "config_error", "under other paths");
        lake.configure(json!({"s3_path_format": "${STREAM_NAME}/${YEAR}/"}));
        assert_fails(&lake.warehouse.try_write(&lake.stream, &[]), "config_error", "disagree");
    }
}

#[test]
fn the_official_path_variables_work() {
    let format = "a b/${NAMESPACE}/${STREAM_NAME}/${SYNC_ID}/${YEAR}_${MONTH}_${DAY}_${HOUR}${MINUTE}${SECOND}${MILLISECOND}_${EPOCH}_${UUID}_";
    let lake = Lake::new(json!({"s3_bucket_path": "/lake/é+1/", "s3_path_format": format}));
    lake.warehouse.load(&lake.stream.clone().generation(1, 0), &[r#"{"_id":1}"#]);
    let keys = lake.bucket.keys("");
    assert!(keys[0].starts_with("lake/é+1/a b/shop/c/7/2024_01_02_030405678_1704164645678_"), "{keys:?}");
    assert_eq!(keys[1..], ["lake/é+1/shop_raw/_manifests/c.json"]);
}

#[test]
fn a_parquet_folder_is_one_table_after_a_new_column_and_a_wider_type() {
    let lake = Lake::new(parquet());
    for data in [
        r#"{"_id":1,"_ab_extra":{"n":1}}"#,
        r#"{"_id":"b","_ab_extra":{"n":2.5}}"#,
        r#"{"_id":3,"_ab_extra":{"partition_date":"x"}}"#,
    ] {
        lake.warehouse.load(&lake.stream, &[data]);
    }
    lake.assert_tidy(&[]);
    let folder = folders(lake.bucket.keys("shop/c/").iter().map(|key| lake.reader.download(key)).collect()).remove(0);
    let from = format!("read_parquet('{folder}/*.parquet', union_by_name = true, hive_partitioning = true)");
    let select = "concat_ws(' ', _id, n, partition_date, COLUMNS('partition_date_.*'), typeof(_airbyte_raw_id))";
    let rows = lake.reader.query(&format!("SELECT {select} FROM {from} ORDER BY 1")).concat();
    let expected = [r#""b" 2.5 2024-01-02 VARCHAR"#, "1 1.0 2024-01-02 VARCHAR", "3 2024-01-02 x VARCHAR"];
    assert_eq!(rows, expected.map(|row| Some(row.to_owned())));
}

#[test]
fn rows_that_several_cores_type_are_each_there_once() {
    // A share closes at 4 MB, and so leaves the last record alone in one of its own.
    let mut settings = parquet();
    settings["file_size_mb"] = 1.into();
    let lake = Lake::new(settings);
    let record = |id: i64| lake.stream.version(id, 1, &format!(r#","tags":[{id},-1],"text":"{}""#, noise(1 << 19)));
    lake.warehouse.write(&lake.stream, &(0..9).map(record).collect::<Vec<_>>());

    let rows = sorted(lake.manifest()["tables"]["c"]["files"].as_array().unwrap().iter().map(|it| it["rows"].as_u64()));
    assert_eq!(rows, [Some(1), Some(8)]);
    assert_eq!(lake.warehouse.rows("c", "_id"), (0..9).map(|id| id.to_string()).collect::<Vec<_>>());
    let tags = (0..9).flat_map(|id| [format!("{id}|0|{id}"), format!("{id}|1|-1")]);
    assert_eq!(lake.warehouse.rows("c__tags", "_root_id _index value"), tags.collect::<Vec<_>>());
}

#[test]
fn tables_are_not_rebuilt_from_raw_that_has_expired() {
    let lake = Lake::new(parquet());
    lake.warehouse.load(&lake.stream, &[r#"{"_id":1,"_ab_extra":{"n":1}}"#]);
    keys(&lake.manifest()["raw"]).iter().for_each(|key| lake.bucket.delete(key));
    let widening = [lake.stream.version(2, 2, r#","_ab_extra":{"n":2.5}"#)];
    assert_fails(
        &lake.warehouse.try_write(&lake.stream, &widening),
        "config_error",
        "raw no longer holds every record",
    );
    assert_eq!(lake.warehouse.rows("c", "_id n"), ["1|1"]);
    lake.warehouse.write(&lake.stream.clone().overwrite(), &widening);
    assert_eq!(lake.warehouse.rows("c", "_id n"), ["2|2.5"]);
}

#[test]
fn a_raw_file_that_was_cut_short_or_changed_is_named_with_the_cure() {
    let lake = Lake::new(parquet());
    lake.warehouse.load(&lake.stream, &[r#"{"_id":1}"#]);
    let key = keys(&lake.manifest()["raw"]).remove(0);
    let (whole, published) = (lake.bucket.get(&key), lake.files("c"));
    let wrong_checksum = [&whole[..whole.len() - 8], &[0; 8]].concat();
    for damaged in [Vec::new(), whole[..whole.len() / 2].to_vec(), wrong_checksum] {
        lake.bucket.put(&key, damaged);
        let rebuilt = lake.warehouse.standalone("rebuild");
        assert!(rebuilt.stderr.contains(&key) && rebuilt.stderr.contains("Restore it"), "{}", rebuilt.stderr);
        assert_eq!((lake.files("c"), lake.bucket.keys("shop/c/")), (published.clone(), published.clone()));
    }
}

#[test]
fn an_overwrite_waits_outside_the_folder_and_removes_only_our_files() {
    let lake = Lake::new(json!({}));
    let (warehouse, stream) = (&lake.warehouse, lake.stream.clone().overwrite());
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    let old = lake.files("c");
    let copy = old[0].replace("/c/", "/c/backup/");
    lake.bucket.put(&copy, lake.bucket.get(&old[0]));

    let record = |id| stream.version(id, 2, "");
    warehouse.try_write(&stream, &[stream.within("b", 0), record(3), record(4), stream.within("b", 1)]);
    assert_eq!(lake.bucket.keys("shop/c/partition"), old);
    warehouse.write(&stream, &[stream.resume("b", 1), record(4), record(5), stream.complete("b", 2, 2)]);
    assert_eq!(lake.ids(), [3, 4, 5]);
    lake.assert_tidy(&[&copy]);
}

#[test]
fn a_resumed_snapshot_tells_keys_apart_as_mongodb_does() {
    let lake = Lake::new(json!({}));
    let stream = lake.stream.clone().overwrite();
    let records =
        |ids: &[&str]| ids.iter().map(|id| stream.record(&format!(r#"{{"_id":{id},"_ab_cdc_cursor":1}}"#))).collect();
    let ids = ["1", r#""1""#, "2.5", "null", r#""null""#, r#"{"a":1}"#];
    lake.warehouse
        .try_write(&stream, &[vec![stream.within("a", 0)], records(&ids), vec![stream.within("a", 1)]].concat());
    let again = records(&["1.0", "2.5", "null"]);
    lake.warehouse.write(&stream, &[vec![stream.resume("a", 1)], again, vec![stream.complete("a", 2, 1)]].concat());

    let keys =
        sorted(lake.files("c").iter().flat_map(|key| lake.bucket.lines(key)).map(|line| line["_ab_key"].clone()));
    assert_eq!(keys, [r#""1""#, r#""null""#, "1", "null", r#"{"$numberDouble":"2.5"}"#, r#"{"a":1}"#]);
}

#[test]
fn a_clear_job_sets_the_only_copy_aside_until_a_proven_overwrite() {
    let lake = Lake::new(json!({}));
    let stream = lake.stream.clone().overwrite();
    lake.warehouse.write(&stream, &stream.snapshot("a", 1, [1]));
    lake.warehouse.command(&[&stream]).env("WORKER_JOB_ID", "1").stdin("").run().succeeded();
    assert!(lake.bucket.keys("shop/").is_empty());
    assert_eq!(lake.bucket.lines(&keys(&lake.manifest()["replaced"])[0])[0]["_ab_key"], "1");

    lake.warehouse.write(&stream, &stream.snapshot("b", 2, [2]));
    assert_eq!(lake.manifest()["replaced"], json!([]));
    lake.assert_tidy(&[]);
}

#[test]
fn files_close_at_their_size_and_loads_past_the_last_state_stay_out() {
    let mut lake = Lake::new(json!({"file_age_seconds": 600}));
    let (stream, large) = (lake.stream.clone(), (0..18).map(|id| lake.large(id)).collect::<Vec<_>>());
    // One file holds loads from both sides of the state.
    let input = [&[stream.status("STARTED")], &large[..1], &[stream.state(json!({"at": 0}))], &large[1..]].concat();
    lake.warehouse.command(&[&stream]).stdin(lines(&input)).run();
    assert_eq!(lake.ids(), [0]);

    lake.configure(json!({"file_age_seconds": 600, "file_size_mb": 2}));
    lake.warehouse.write(&stream, &large[1..]);
    assert_eq!(lake.ids(), Vec::from_iter(0..18));
    assert_eq!(lake.files("c").len(), 6);
    lake.assert_tidy(&[]);
}

#[test]
fn a_manifest_of_another_format_or_a_newer_version_is_refused() {
    let mut lake = Lake::new(json!({}));
    lake.warehouse.load(&lake.stream, &[r#"{"_id":1}"#]);
    lake.configure(parquet());
    assert_fails(&lake.warehouse.try_write(&lake.stream, &[]), "config_error", "is here as JSONL");
    lake.bucket.put("shop_raw/_manifests/c.json", r#"{"format":2}"#);
    assert_fails(&lake.warehouse.try_write(&lake.stream, &[]), "config_error", "Upgrade");
}

#[test]
fn a_copy_of_a_manifest_is_ignored_and_other_paths_are_refused() {
    let mut lake = Lake::new(json!({}));
    lake.warehouse.load(&lake.stream, &[r#"{"_id":1}"#]);
    let (key, copy) = ("shop_raw/_manifests/c_backup.json", lake.manifest().to_string());
    lake.bucket.put(key, copy.clone());
    assert!(lake.warehouse.load(&lake.stream, &[r#"{"_id":2}"#]).logs().contains("is a copy of a manifest"));
    assert_eq!((lake.ids(), lake.bucket.get(key)), (vec![1, 2], copy.into_bytes()));

    lake.configure(json!({"partition_granularity": "hour"}));
    assert_fails(&lake.warehouse.try_write(&lake.stream, &[]), "config_error", "under other paths");
}

#[test]
fn parquet_rows_wait_in_the_default_partition_for_a_field_that_has_not_come() {
    let mut lake = Lake::new(parquet());
    lake.warehouse.settings["streams"] = json!([{"name": "c", "partition_by": "paidAt"}]);
    lake.warehouse.load(&lake.stream, &[r#"{"_id":1}"#]);
    assert_eq!(folders(lake.files("c")), ["shop/c/partition_date=__HIVE_DEFAULT_PARTITION__"]);
}

#[test]
fn a_lone_surrogate_is_replaced_in_json_lines_and_kept_in_the_meta() {
    let lake = Lake::new(json!({}));
    lake.warehouse
        .load(&lake.warehouse.foreign("c", json!({})).append(), &[r#"{"id":1,"a":{"s":"x\ud800 \ud83d\ude00"}}"#]);
    let path = lake.reader.download(&lake.files("c")[0]);
    let columns = "_airbyte_data.a.s, _airbyte_meta.changes[1].field, _airbyte_meta.changes[1].original";
    let row = lake.reader.query(&format!("SELECT {columns} FROM read_json('{path}')")).concat();
    assert_eq!(row, ["x\u{fffd} 😀", "a.s", r#""x\ud800 \ud83d\ude00""#].map(|text| Some(text.to_owned())));
}
