//! A state is echoed only when its records are safe, and never runs ahead of them.

use std::io::Write;

use serde_json::{Value, json};

use crate::harness::{Warehouse, assert_fails, lines};

on_every_engine!(
    states_come_back_whole_in_order_and_with_counts,
    a_global_state_covers_every_stream,
    what_was_echoed_survives_a_kill_and_appends_once,
    loads_that_no_state_covers_are_not_doubled,
    a_resume_point_past_the_data_is_refused,
    one_failed_stream_does_not_stop_the_others,
    records_before_a_corrupt_line_are_kept_up_to_their_state,
    a_sync_with_nothing_new_reads_no_raw_records with_raw_in_sql,
);
by_default_on_stand_ins!(what_was_echoed_survives_a_kill_and_appends_once);

fn states_come_back_whole_in_order_and_with_counts(warehouse: Warehouse) {
    let [a, b] = ["a", "b"].map(|name| warehouse.foreign(name, json!({})));
    let state = |id: i64| {
        let stream =
            format!(r#"{{"stream_descriptor":{},"stream_state":{{"at":1{id}000000000000000000001}}}}"#, a.descriptor());
        format!(
            r#"{{"type":"STREAM","id":{id},"stream":{stream},"global_":null,"global_":null,"sourceStats":{{"recordCount":9.0}}"#
        )
    };
    let message = |id| format!(r#"{{"type":"STATE","state":{}}}}}"#, state(id));
    let record = r#"{"id":1}"#;
    let input =
        [a.record(record), b.record(record), a.record(record), message(1), message(2), a.record(record), message(3)];
    let outcome = warehouse.command(&[&a, &b]).stdin(lines(&input)).run().succeeded();

    let echo = |(id, count)| {
        format!(r#"{{"type":"STATE","state":{},"destinationStats":{{"recordCount":{count}.0}}}}}}"#, state(id))
    };
    let echoed: Vec<_> = outcome.stdout.lines().filter(|line| line.starts_with(r#"{"type":"STATE""#)).collect();
    assert_eq!(echoed, [(1, 2), (2, 0), (3, 1)].map(echo));
}

fn a_global_state_covers_every_stream(warehouse: Warehouse) {
    let [a, b] = ["a", "b"].map(|name| warehouse.foreign(name, json!({})));
    let global = |at: i64| {
        json!({"type": "STATE", "state": {"type": "GLOBAL", "global": {"shared_state": {"at": at}}}}).to_string()
    };
    let input = [a.record(r#"{"id":1}"#), b.record(r#"{"id":2}"#), global(1), b.record(r#"{"id":3}"#), global(2)];
    let states = warehouse.command(&[&a, &b]).stdin(lines(&input)).run().succeeded().states();

    let summary =
        |state: &Value| json!([state["global"]["shared_state"]["at"], state["destinationStats"]["recordCount"]]);
    assert_eq!(states.iter().map(summary).collect::<Vec<_>>(), [json!([1, 2.0]), json!([2, 1.0])]);
    assert_eq!(warehouse.rows("b", "id"), ["2", "3"]);
}

fn what_was_echoed_survives_a_kill_and_appends_once(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"})).append();
    let mut running = warehouse.command(&[&stream]).spawn();
    let input = [
        stream.marks("a", 0, false, json!(null)),
        stream.version(1, 1, ""),
        stream.marks("a", 1, false, json!(null)),
        stream.version(2, 1, ""),
    ];
    running.stdin().write_all(lines(&input).as_bytes()).unwrap();
    while running.next_message().unwrap()["state"]["stream"]["stream_state"]["marks"]["number"] != 1 {}
    running.kill();

    warehouse.write(
        &stream,
        &[stream.marks("a", 1, true, json!(null)), stream.version(2, 1, ""), stream.marks("a", 2, false, json!(null))],
    );
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
}

fn loads_that_no_state_covers_are_not_doubled(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({})).append();
    let text = "x".repeat(1 << 20);
    let large: Vec<_> = (0..18).map(|id| stream.record(&format!(r#"{{"id":{id},"text":"{text}"}}"#))).collect();
    warehouse.try_write(&stream, &[&[stream.status("STARTED")], &large[..]].concat());
    assert!(warehouse.rows("c", "id").is_empty());

    warehouse.write(&stream, &large);
    assert_eq!(warehouse.rows("c", "id").len(), 18);
    assert_eq!(warehouse.rows("raw._airbyte_raw_c", "_ab_key").len(), 18);
}

fn a_resume_point_past_the_data_is_refused(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let resume = |number| {
        warehouse.try_write(&stream, &[stream.marks("a", number, true, json!(null)), stream.version(9, 9, "")])
    };
    assert_fails(&resume(1), "config_error", "ahead of this warehouse");
    warehouse.write(&stream, &stream.snapshot("a", 1, [1]));

    let refused = resume(2);
    assert_fails(&refused, "config_error", "leave out --state");
    assert!(refused.states().is_empty());
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
    resume(1).succeeded();
}

fn one_failed_stream_does_not_stop_the_others(warehouse: Warehouse) {
    let [bad, good] = ["bad", "good"].map(|name| warehouse.collection(name, json!({"_id": "long"})));
    let input =
        [vec![bad.marks("lost", 5, true, json!(null)), bad.version(1, 1, "")], good.snapshot("a", 1, [2])].concat();
    let outcome = warehouse.command(&[&bad, &good]).stdin(lines(&input)).run();

    assert_fails(&outcome, "config_error", "ahead");
    assert_eq!(outcome.errors()[0]["stream_descriptor"]["name"], "bad");
    assert_eq!(warehouse.rows("good", "_id"), ["2"]);
}

fn records_before_a_corrupt_line_are_kept_up_to_their_state(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({}));
    let input = [
        stream.record(r#"{"id":1}"#),
        stream.state(json!({"at": 1})),
        stream.record(r#"{"id":"hunter2",}"#),
        stream.state(json!({"at": 2})),
    ];
    let outcome = warehouse.try_write(&stream, &input);

    assert_fails(&outcome, "system_error", "Line 3 of the input is not valid JSON");
    assert!(!outcome.stdout.contains("hunter2") && !outcome.stderr.contains("hunter2"));
    assert_eq!(outcome.states().len(), 1);
    assert_eq!(warehouse.rows("c", "id"), ["1"]);
}

fn a_sync_with_nothing_new_reads_no_raw_records(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &stream.snapshot("a", 1, [1]));
    let before = warehouse.rows("c", "_ab_merged_at");
    warehouse
        .engine
        .run(&format!("UPDATE {} SET _airbyte_data = 'not JSON' WHERE TRUE", warehouse.table("raw._airbyte_raw_c")));

    warehouse.write(&stream, &[stream.marks("a", 1, true, json!(null)), stream.marks("a", 1, false, json!(null))]);
    assert_eq!(warehouse.rows("c", "_ab_merged_at"), before);
    warehouse.write(&stream, &[stream.version(2, 2, "")]);
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
}
