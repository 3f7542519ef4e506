//! What only Redshift does, on its stand-in.

use std::io::Write;

use serde_json::{Value, json};
use test_support::S3Address;
use test_support::s3::RedshiftStandIn;

use crate::bad_input::{assert_check_passes, refusal};
use crate::harness::{Redshift, Warehouse, assert_fails, lines, noise, sorted};

fn start() -> (RedshiftStandIn, Warehouse) {
    let stand_in = RedshiftStandIn::start();
    let warehouse = Warehouse::new(Redshift::on(&stand_in));
    (stand_in, warehouse)
}

fn width(warehouse: &Warehouse, table: &str, column: &str) -> String {
    let from = format!("information_schema.columns WHERE table_schema LIKE '{}%'", warehouse.namespace);
    let query =
        format!("SELECT character_maximum_length FROM {from} AND table_name = '{table}' AND column_name = '{column}'");
    warehouse.engine.run(&query)[0][0].clone().unwrap()
}

#[test]
fn one_transaction_loads_and_merges_and_only_raw_stays_in_the_bucket() {
    let (stand_in, warehouse) = start();
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}));
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));

    let statements = stand_in.statements();
    let merge =
        statements.split(|sql| sql == "COMMIT").find(|it| it.iter().any(|sql| sql.starts_with("COPY"))).unwrap();
    let count = |start: &str| merge.iter().filter(|sql| sql.starts_with(start)).count();
    let [root, child] = ["c", "c__tags"].map(|table| format!("INSERT INTO {}", warehouse.table(table)));
    let watermark = format!("UPDATE {}", warehouse.table("raw.metatable"));
    assert_eq!(["BEGIN", "COPY", &root, &child, &watermark].map(count), [1, 2, 1, 1, 1]);
    assert_eq!(stand_in.bucket.keys(""), warehouse.rows("raw.raw_files", "file_key"));
}

#[test]
fn text_columns_grow_and_what_cannot_fit_is_flagged_and_whole_in_raw() {
    let (_, warehouse) = start();
    let stream = warehouse.collection("c", json!({"_id": "string", "s": "string", "m": "json", "a": ["string"]}));
    warehouse.load(&stream, &[r#"{"_id":"a","s":"a\u0000\\b"}"#]);
    assert_eq!((width(&warehouse, "c", "s"), warehouse.rows("c", "s")), ("256".into(), vec!["a\u{fffd}\\b".into()]));

    let (longest, too_long, long_key) = ("\n".repeat(65_535), "é".repeat(32_768), "k".repeat(70_000));
    let records = [
        json!({"_id": "a ", "s": longest, "a": ["é".repeat(200)]}),
        json!({"_id": format!("{long_key}1"), "s": too_long, "m": {"x": too_long}, "a": [too_long, "short"]}),
        json!({"_id": format!("{long_key}2"), "_ab_cdc_deleted_at": "2024-05-06T07:08:09.000Z"}),
    ];
    let records = records.map(|record| record.to_string());
    let outcome = warehouse.load(&stream, &records.each_ref().map(String::as_str));

    let widths = [("c", "s"), ("c__a", "value"), ("c__a", "_root_id"), ("_ab_deleted_c", "_ab_key")];
    assert_eq!(widths.map(|(table, column)| width(&warehouse, table, column)), ["65535", "512", "2048", "2048"]);
    assert_eq!(warehouse.rows("c", "s m"), [format!("{longest}|NULL"), "NULL|NULL".into(), "a\u{fffd}\\b|NULL".into()]);
    assert!(warehouse.rows("c", "_id").contains(&"\"a \"".into()));
    assert_eq!(warehouse.flagged("c"), ["a", "m", "s", "s"]);
    assert!(outcome.logs().contains("1 value of m too long"), "{}", outcome.logs());
    assert!(warehouse.rows("raw._airbyte_raw_c", "_airbyte_data").contains(&records[1]));
}

#[test]
fn deletes_count_on_whichever_core_they_are_typed() {
    let (_, warehouse) = start();
    let stream = warehouse.collection("c", json!({"_id": "long", "s": "string"}));
    warehouse.write(&stream, &[stream.version(-1, 1, ""), stream.version(-2, 1, "")]);
    let large = (0..40).map(|id| stream.version(id, 2, &format!(r#","s":"{}""#, noise(60_000))));
    warehouse.write(&stream, &[vec![stream.delete(-1, 2)], large.collect(), vec![stream.delete(-2, 2)]].concat());
    assert_eq!(warehouse.rows("c", "_id"), sorted((0..40).map(|id| id.to_string())));
}

#[test]
fn an_oversized_row_loads_and_a_large_schema_is_read_back() {
    let (_, warehouse) = start();
    let stream = warehouse.foreign("c", json!({}));
    let text = |field| "x".repeat(if field < 80 { 60_000 } else { 1 });
    let mut record: Value = (0..250).map(|field| (format!("{}{field}", "f".repeat(200)), text(field))).collect();
    (record["id"], record["oid"]) = (1.into(), 2.into());
    warehouse.load(&stream, &[&record.to_string()]);
    assert_eq!(warehouse.flagged("c").len(), 31);
    assert_eq!(warehouse.rows("raw.streams", "learned"), ["long_texts:c/learned"]);

    warehouse.load(&stream, &[r#"{"id":2,"oid":3}"#]);
    let oid = warehouse.fields("c").into_iter().find(|name| name.starts_with("oid_")).unwrap();
    assert_eq!(warehouse.rows("c", &format!("id {oid}")), ["1|2", "2|3"]);
}

/// With short values, since a row of the stand-in's must fit a page.
#[test]
fn fields_past_the_column_limit_stay_json() {
    let (_, warehouse) = start();
    let wide: Value = (0..1_000).map(|field| (format!("f{field}"), true)).collect();
    warehouse.load(&warehouse.foreign("c", json!({})).append(), &[&wide.to_string()]);
    let overflow: Value = serde_json::from_str(&warehouse.rows("c", "_ab_overflow")[0]).unwrap();
    assert_eq!((warehouse.fields("c").len(), overflow.as_object().unwrap().len()), (950, 50));
}

#[test]
fn a_bound_view_stops_a_column_from_widening_and_nothing_is_lost() {
    let (_, warehouse) = start();
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long", "s": "string"}));
    warehouse.load(&stream, &[r#"{"_id":1,"n":1}"#]);
    let view = warehouse.table("v");
    for (id, rest) in [(2, r#","n":2.5"#.to_owned()), (3, format!(r#","s":"{}""#, "x".repeat(300)))] {
        warehouse.engine.run(&format!("CREATE VIEW {view} AS SELECT n, s FROM {}", warehouse.table("c")));
        let outcome = warehouse.try_write(&stream, &[stream.version(id, 1, &rest)]);
        assert_fails(&outcome, "config_error", "WITH NO SCHEMA BINDING");
        warehouse.engine.run(&format!("DROP VIEW {view}"));
        warehouse.write(&stream, &[stream.state(json!({"at": id}))]);
    }
    assert_eq!(warehouse.rows("c", "_id n"), ["1|1.0", "2|2.5", "3|NULL"]);
}

#[test]
fn a_failed_copy_gives_redshifts_reason_without_keys_or_values() {
    let (stand_in, warehouse) = start();
    let stream = warehouse.foreign("c", json!({}));
    let leak = format!("syntax error at or near \"aws_secret_access_key={}\"", S3Address::SECRET_KEY);
    for (message, failure_type, phrase) in [
        (
            "Load into table failed. Check 'sys_load_error_detail'",
            "system_error",
            "the column n (int8): Invalid digit.",
        ),
        (leak.as_str(), "config_error", "aws_secret_access_key=***"),
    ] {
        stand_in.fail_copies(Some(message));
        let outcome = warehouse.try_write(&stream, &[stream.record(r#"{"id":1}"#)]);
        assert_fails(&outcome, failure_type, phrase);
        assert!(![S3Address::SECRET_KEY, "hunter2"].iter().any(|secret| outcome.stdout.contains(secret)));
    }
    assert!(refusal(&warehouse.config()).contains("could not load from S3"));

    stand_in.fail_copies(None);
    assert_check_passes(&warehouse.config());
    warehouse.write(&stream, &[stream.state(json!({"at": 1}))]);
    assert_eq!(warehouse.rows("c", "id"), ["1"]);
    assert_eq!(stand_in.bucket.keys(""), warehouse.rows("raw.raw_files", "file_key"));
}

#[test]
fn a_commit_whose_reply_was_lost_is_not_repeated() {
    let (stand_in, warehouse) = start();
    let stream = warehouse.foreign("c", json!({})).append();
    stand_in.lose_commit_replies(usize::MAX);
    warehouse.load(&stream, &[r#"{"id":1}"#]);
    stand_in.lose_commit_replies(0);
    warehouse.load(&stream, &[r#"{"id":2}"#]);
    assert_eq!(warehouse.rows("c", "id"), ["1", "2"]);
    assert_eq!(stand_in.bucket.keys(""), warehouse.rows("raw.raw_files", "file_key"));
}

#[test]
fn a_newer_run_fences_the_older_one_out() {
    let (_, warehouse) = start();
    let stream = warehouse.foreign("c", json!({})).append();
    let batch = |id: i64| [stream.record(&format!(r#"{{"id":{id}}}"#)), stream.state(json!({"at": id}))];
    let mut older = warehouse.command(&[&stream]).spawn();
    older.stdin().write_all(lines(&batch(1)).as_bytes()).unwrap();
    older.next_message().unwrap();
    warehouse.write(&stream, &batch(2));
    older.stdin().write_all(lines(&batch(3)).as_bytes()).unwrap();
    assert_fails(&older.finish(), "system_error", "Another run has written this stream");
    assert_eq!(warehouse.rows("c", "id"), ["1", "2"]);
}

#[test]
fn the_airbyte_layout_has_no_capitals() {
    let (_, mut warehouse) = start();
    warehouse.settings["layout"] = "airbyte".into();
    warehouse.load(&warehouse.foreign("lineItems", json!({})), &[r#"{"id":1,"orderTotal":5}"#]);
    assert_eq!(warehouse.rows("lineitems", "ordertotal"), ["5"]);
}

#[test]
fn times_and_early_years_load_and_the_sort_key_is_not_compressed() {
    let (stand_in, warehouse) = start();
    let clock = json!({"type": "string", "format": "time", "airbyte_type": "time_without_timezone"});
    let at = json!({"type": "string", "format": "date-time"});
    let stream = warehouse.foreign("c", json!({"at": at, "clock": clock, "alarms": {"type": "array", "items": clock}}));
    warehouse.load(&stream, &[r#"{"id":1,"at":"0001-01-01T00:00:00Z","clock":"03:04:05.5","alarms":["06:00:00"]}"#]);
    assert_eq!(warehouse.rows("c", "at clock"), ["0001-01-01 00:00:00+00|03:04:05.5"]);
    assert_eq!(warehouse.rows("c__alarms", "value"), ["06:00:00"]);
    assert!(stand_in.statements().concat().contains(r#""_ab_key" VARCHAR(256) ENCODE RAW"#));
}

#[test]
fn the_message_of_an_internal_error_is_shown() {
    let (_, mut warehouse) = start();
    let fail = warehouse.table("fail");
    warehouse.engine.run(&format!(
        "CREATE SCHEMA {}; CREATE FUNCTION {fail}() RETURNS int LANGUAGE plpgsql \
         AS $$ BEGIN RAISE 'Disk Full' USING ERRCODE = 'XX000'; END $$",
        warehouse.namespace
    ));
    warehouse.set(json!({"after_merge": format!("SELECT {fail}()")}));
    let stream = warehouse.foreign("c", json!({}));
    assert_fails(&warehouse.try_write(&stream, &[stream.record(r#"{"id":1}"#)]), "config_error", "Disk Full");
}
