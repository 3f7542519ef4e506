//! Kills, rival runs and a bad network lose nothing and double nothing.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use serde_json::{Value, json};
use test_support::s3::{Fault, faulty};

use super::{Lake, parquet};
use crate::harness::{Stream, assert_fails, lines, noise, sorted};

/// A request's method, and which of S3's calls it is.
fn kind(request: &str) -> String {
    let call = request.split("x-id=").nth(1).unwrap_or_default().split(['&', ' ']).next().unwrap();
    let marks = ["_manifests/c", "_pending/", "uploadId"].map(|mark| request.contains(mark));
    format!("{} {call} {marks:?}", request.split(' ').next().unwrap())
}

#[test]
fn each_kind_of_request_survives_each_kind_of_fault() {
    for mut settings in [json!({}), parquet()] {
        let mut counts: HashMap<String, usize> = HashMap::new();
        let faults = [Fault::SlowDown, Fault::CutRequest, Fault::LoseReply, Fault::None, Fault::CutReply];
        let network = faulty(move |request| {
            let count = counts.entry(kind(request)).and_modify(|count| *count += 1).or_default();
            if request.contains("max-keys") { Fault::None } else { faults.get(*count).copied().unwrap_or(Fault::None) }
        });
        let is_typed = !settings["format"].is_null();
        (settings["s3_endpoint"], settings["file_age_seconds"]) = (network.url().into(), 600.into());
        let lake = Lake::new(settings);
        let count = if is_typed { 2 } else { 13 };
        let outcome = lake.warehouse.write(&lake.stream, &(0..count).map(|id| lake.large(id)).collect::<Vec<_>>());

        assert!(outcome.logs().contains("Trying the bucket again"));
        if is_typed {
            assert_eq!(lake.warehouse.rows("c", "_id"), ["0", "1"]);
        } else {
            assert!(lake.bucket.head(&lake.files("c")[0]).content_length > Some(6 << 20));
            assert_eq!(lake.ids(), Vec::from_iter(0..count));
        }
        lake.assert_tidy(&[]);
    }
}

#[test]
fn an_upload_that_a_kill_left_open_is_aborted() {
    let (parts, sent) = mpsc::channel();
    let network = faulty(move |request| {
        let _ = request.contains("partNumber=1").then(|| parts.send(()));
        Fault::None
    });
    let lake = Lake::new(json!({"s3_endpoint": network.url(), "file_age_seconds": 600}));
    let mut running = lake.warehouse.command(&[&lake.stream]).spawn();
    let records: Vec<_> = (0..18).map(|id| lake.large(id)).collect();
    running.stdin().write_all(lines(&records).as_bytes()).unwrap();
    sent.recv().unwrap();
    running.kill();
    let note = lake.bucket.json(&lake.bucket.keys("shop_raw/_pending/")[0]);
    let key = note["files"][0].as_str().unwrap();
    assert_eq!(lake.bucket.open_uploads(key), 1);

    lake.warehouse.write(&lake.stream, &records[..1]);
    assert_eq!((lake.bucket.open_uploads(key), lake.ids()), (0, vec![0]));
    lake.assert_tidy(&[]);
}

#[test]
fn local_files_are_private_and_those_that_a_kill_left_are_removed() {
    let temporary = tempfile::tempdir().unwrap();
    let entries = || sorted(fs::read_dir(&temporary).unwrap().map(|entry| entry.unwrap().path()));
    let start = |lake: &Lake| {
        let command = lake.warehouse.command(&[&lake.stream]).env("TMPDIR", temporary.path());
        let mut running = command.spawn();
        running.take_stdin().write_all(lines(&[lake.stream.version(1, 1, "")]).as_bytes()).unwrap();
        running
    };
    let (uploads, uploading) = mpsc::channel();
    let network = faulty(move |request| {
        let is_held = request.contains(".parquet") && uploads.send(()).is_ok();
        if is_held { Fault::SlowDown } else { Fault::None }
    });
    let held = Lake::new(json!({"format": parquet()["format"], "s3_endpoint": network.url()}));
    let running = start(&held);
    uploading.recv().unwrap();
    let in_use = entries().remove(0);
    assert_eq!(fs::metadata(&in_use).unwrap().permissions().mode() & 0o077, 0);

    let (other, someones) = (Lake::new(parquet()), temporary.path().join("destination-warehouse-backup"));
    fs::create_dir(&someones).unwrap();
    start(&other).finish().succeeded();
    assert_eq!(entries(), sorted([in_use, someones.clone()]));
    running.kill();
    start(&other).finish().succeeded();
    assert_eq!(entries(), [someones]);
}

/// Stops an overwrite at each of its writes in turn. As nothing more gets through, that is as good as a kill.
fn stop_at_every_write(settings: &Value, ids: impl Fn(&Lake) -> Vec<i64>) {
    for allowed in 0.. {
        let mut lake = Lake::new(settings.clone());
        let stream = lake.stream.clone().overwrite();
        lake.warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
        let (mut writes, mut stopping) = (0, settings.clone());
        let network = faulty(move |request| {
            writes += usize::from(!request.starts_with("GET"));
            if writes > allowed { Fault::Denied } else { Fault::None }
        });
        stopping["s3_endpoint"] = network.url().into();
        lake.configure(stopping);
        let stopped = lake.warehouse.try_write(&stream, &stream.snapshot("b", 2, [2, 3]));
        assert!([[1, 2], [2, 3]].map(Vec::from).contains(&ids(&lake)), "after {allowed} writes");
        if stopped.code == Some(0) {
            return assert!(allowed > 5);
        }

        lake.configure(settings.clone());
        let is_echoed = stopped.states().len() == 2;
        let again = if is_echoed {
            vec![stream.marks("b", 1, true, json!({"id": "b", "complete": true}))]
        } else {
            stream.snapshot("c", 3, [2, 3])
        };
        lake.warehouse.write(&stream, &again);
        assert_eq!(ids(&lake), [2, 3], "after {allowed} writes");
        lake.assert_tidy(&[]);
    }
}

#[test]
fn json_lines_can_stop_at_any_write() {
    stop_at_every_write(&json!({}), Lake::ids);
}

#[test]
fn a_newer_run_fences_the_older_one_out() {
    for is_conditional in [true, false] {
        let lake = Lake::new(json!({"conditional_writes": is_conditional}));
        let (stream, mut older) = (&lake.stream, lake.warehouse.command(&[&lake.stream]).spawn());
        older.stdin().write_all(lines(&[stream.version(1, 1, ""), stream.state(json!({"at": 1}))]).as_bytes()).unwrap();
        older.next_message().unwrap();
        lake.warehouse.write(stream, &[stream.version(2, 1, "")]);

        older.stdin().write_all(lines(&[stream.version(3, 1, ""), stream.state(json!({"at": 3}))]).as_bytes()).unwrap();
        assert_fails(&older.finish(), "system_error", "Another run has written this stream");
        assert_eq!(lake.ids(), [1, 2]);
        lake.assert_tidy(&[]);
    }
}

mod full {
    use super::*;

    #[test]
    fn parquet_can_stop_at_any_write() {
        let ids = |lake: &Lake| lake.warehouse.rows("c__tags", "value").iter().map(|id| id.parse().unwrap()).collect();
        stop_at_every_write(&parquet(), ids);
    }

    #[test]
    fn many_sparse_rows_of_a_wide_table_fit_the_default_memory() {
        for (columns, rows) in [(330, 50_000), (950, 13_000)] {
            let lake = Lake::new(parquet());
            let wide: Value = (0..columns).map(|field| (format!("f{field}"), "text")).collect();
            let extra = |id| if id == 0 { format!(r#","_ab_extra":{wide}"#) } else { r#","tags":[1]"#.to_owned() };
            let records: Vec<_> = (0..rows).map(|id| lake.stream.version(id, 1, &extra(id))).collect();
            lake.warehouse.write(&lake.stream, &records);
            assert_eq!(lake.warehouse.rows("c", "_id").len(), records.len());
        }
    }

    #[test]
    fn a_parquet_file_is_whole_though_its_parts_arrive_out_of_order() {
        let mut is_first = true;
        let network = faulty(move |request| {
            let is_late = request.contains(".parquet") && request.contains("partNumber=1&");
            if is_late && std::mem::take(&mut is_first) { Fault::CutRequest } else { Fault::None }
        });
        let mut settings = parquet();
        (settings["s3_endpoint"], settings["file_age_seconds"]) = (network.url().into(), 600.into());
        let lake = Lake::new(settings);
        let records: Vec<_> = (0..32).map(|id| lake.large(id)).collect();
        assert!(lake.warehouse.write(&lake.stream, &records).logs().contains("Trying the bucket again"));

        assert!(lake.bucket.head(&lake.files("c")[0]).content_length > Some(24 << 20));
        let text = |record: &String| {
            let data = &serde_json::from_str::<Value>(record).unwrap()["record"]["data"];
            format!("{}|{}", data["_id"], data["text"].as_str().unwrap())
        };
        assert!(lake.warehouse.rows("c", "_id text") == sorted(records.iter().map(text)));
    }

    #[test]
    fn a_part_that_is_refused_stops_its_file_at_once() {
        let (parts, refused) = mpsc::channel();
        let network = faulty(move |request| {
            let is_refused = request.contains("partNumber=") && parts.send(()).is_ok();
            if is_refused { Fault::Denied } else { Fault::None }
        });
        let lake = Lake::new(json!({"s3_endpoint": network.url(), "file_age_seconds": 600}));
        let outcome = lake.warehouse.try_write(&lake.stream, &(0..64).map(|id| lake.large(id)).collect::<Vec<_>>());
        assert_fails(&outcome, "config_error", "The credentials need");
        assert!(refused.try_iter().count() <= 2);
    }

    #[test]
    fn four_streams_at_once_each_fill_one_file() {
        let lake = Lake::new(json!({"file_age_seconds": 600}));
        let streams = ["a", "b", "c", "d"].map(|name| lake.warehouse.foreign(name, json!({})).append());
        let record = |stream: &Stream| stream.record(&json!({"text": noise(1 << 20)}).to_string());
        let records: Vec<_> = (0..30).flat_map(|_| streams.iter().map(record)).collect();
        lake.warehouse.command(&streams.each_ref()).stdin(lines(&records)).run().succeeded();
        let rows: Vec<_> = lake.bucket.keys("shop/").iter().map(|key| lake.bucket.lines(key).len()).collect();
        assert_eq!(rows, [30; 4]);
    }

    #[test]
    fn scattered_dates_make_one_file_for_each_small_partition() {
        let mut lake = Lake::new(json!({"file_age_seconds": 600}));
        lake.warehouse.set(json!({"partition_by": "at", "partition_granularity": "year"}));
        let rest = |id| format!(r#","at":"{}-01-01T00:00:00.000Z","text":"{}""#, 2000 + id % 1000, "x".repeat(4000));
        let records: Vec<_> = (0..4000).map(|id| lake.stream.version(id, 1, &rest(id))).collect();
        lake.warehouse.write(&lake.stream, &records);
        assert_eq!(lake.files("c").len(), 1000);
    }

    /// Together the open files would hold 400 MB.
    #[cfg(target_os = "linux")]
    #[test]
    fn memory_stays_bounded_however_many_streams_are_open() {
        let lake = Lake::new(json!({"file_age_seconds": 600}));
        let streams: Vec<_> =
            (0..200).map(|number| lake.warehouse.foreign(&format!("s{number}"), json!({})).append()).collect();
        let mut running = lake.warehouse.command(&streams.iter().collect::<Vec<_>>()).spawn();
        let record = lake.large(1);
        for number in (0..4).flat_map(|_| 0..streams.len()) {
            writeln!(running.stdin(), "{}", record.replacen("\"c\"", &format!("\"s{number}\""), 1)).unwrap();
        }
        assert!(running.peak_megabytes() < 256, "{}", running.peak_megabytes());
        running.finish().succeeded();
    }
}
