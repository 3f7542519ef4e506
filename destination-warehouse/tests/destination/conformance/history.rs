//! The tables of every version.

use serde_json::json;

use crate::harness::Warehouse;

on_every_engine!(
    each_version_is_valid_until_the_next with_raw_in_sql,
    a_copy_adds_only_what_changed_and_ends_what_it_did_not_find with_raw_in_sql,
    a_rebuild_fills_in_current_versions_and_adds_none with_raw_in_sql,
);

/// The position of a change at this second of 2024.
fn at(second: i64) -> i64 {
    (1_704_067_200 + second) * 1_000_000_000
}

/// Each version's key, value, and the seconds at which it starts and ends.
fn versions(warehouse: &Warehouse) -> Vec<String> {
    let rows = warehouse.rows("c_history", "_id n valid_from valid_to").into_iter();
    rows.map(|row| row.replace("2024-01-01 00:00:", "").replace("+00", "")).collect()
}

fn each_version_is_valid_until_the_next(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long", "tags": ["long"], "valid_to": "long"}));
    let version =
        |id, second, n: i64| stream.version(id, at(second), &format!(r#","n":{n},"tags":[{n}],"valid_to":7"#));
    let early = [version(1, 1, 1), version(1, 2, 2), version(2, 2, 3)];
    warehouse.write(&stream, &early);

    warehouse.set(json!({"history": true}));
    let late =
        [version(1, 10, 4), stream.delete(2, at(11)), version(2, 12, 3), version(3, 13, 5), stream.delete(3, at(14))];
    warehouse.write(&stream, &late[..2]);
    warehouse.write(&stream, &late[2..]);
    let expected = ["1|1|01|02", "1|2|02|10", "1|4|10|NULL", "2|3|02|11", "2|3|12|NULL", "3|5|13|14"];
    assert_eq!(versions(&warehouse), expected);

    warehouse.write(&stream, &[&early[..], &late].concat());
    assert_eq!(versions(&warehouse), expected);
    assert_eq!(warehouse.rows("c_history__tags", "_root_id value"), ["1|1", "1|2", "1|4", "2|3", "2|3", "3|5"]);
    assert_eq!(warehouse.rows("c_history", "_ab_field_valid_to"), ["7"; 6]);
}

fn a_copy_adds_only_what_changed_and_ends_what_it_did_not_find(mut warehouse: Warehouse) {
    warehouse.set(json!({"history": true}));
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long"}));
    let copy = |stream: &crate::harness::Stream, id: &str, second, values: &[i64]| {
        let record = |(key, n)| stream.record(&format!(r#"{{"_id":{key},"n":{n},"_ab_cdc_cursor":{}}}"#, at(second)));
        let records = values.iter().enumerate().map(record);
        let messages = [stream.within(id, 0)].into_iter().chain(records).chain([stream.complete(id, 1, at(second))]);
        warehouse.write(stream, &messages.collect::<Vec<_>>());
    };
    copy(&stream, "a", 1, &[0, 1, 2, 3]);
    copy(&stream, "b", 2, &[0, 9, 2]);
    copy(&stream.clone().overwrite(), "c", 3, &[0, 9]);

    let found = versions(&warehouse);
    assert_eq!(found, ["0|0|01|NULL", "1|1|01|02", "1|9|02|NULL", "2|2|01|03", "3|3|01|02"]);
}

fn a_rebuild_fills_in_current_versions_and_adds_none(mut warehouse: Warehouse) {
    warehouse.set(json!({"history": true, "on_schema_change": "freeze"}));
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long", "pin": "long"}));
    warehouse.write(&stream, &[stream.version(1, at(1), r#","n":1,"pin":1"#)]);
    warehouse.write(&stream, &[stream.version(1, at(2), r#","n":2,"pin":2,"_ab_extra":{"late":3,"tags":[4]}"#)]);
    warehouse.standalone("purge c --field pin").succeeded();

    warehouse.set(json!({"history": true}));
    warehouse.standalone("normalize").succeeded();
    assert_eq!(versions(&warehouse), ["1|1|01|02", "1|2|02|NULL"]);
    assert_eq!(warehouse.rows("c_history", "late"), ["3", "NULL"]);
    assert_eq!(warehouse.rows("c_history__tags", "value"), ["4"]);
}
