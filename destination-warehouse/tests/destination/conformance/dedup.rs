//! One row for each key: the newest.

use serde_json::json;

use crate::harness::{Stream, Warehouse, assert_fails};

on_every_engine!(
    a_delete_without_a_cursor_beats_what_came_before_it in_a_warehouse,
    records_without_a_key_are_refused_and_not_made_one_row in_a_warehouse,
    the_newest_wins_by_position_then_load_then_line in_a_warehouse,
    a_replay_cannot_bring_back_a_deleted_row in_a_warehouse,
    a_soft_delete_keeps_the_last_values in_a_warehouse,
    keys_that_differ_in_mongodb_differ_and_equal_keys_are_one in_a_warehouse,
    a_string_key_never_passes_for_another_type in_a_warehouse,
    another_source_is_deduplicated_by_composite_key_and_cursor in_a_warehouse,
    a_new_cursor_field_beats_the_old_one in_a_warehouse,
    an_appended_table_can_become_deduplicated in_a_warehouse,
    a_changed_key_is_refused_until_the_table_is_replaced in_a_warehouse,
);
by_default_on_stand_ins!(a_soft_delete_keeps_the_last_values);

fn collection(warehouse: &Warehouse) -> Stream {
    warehouse.collection("c", json!({"_id": "long", "v": "long", "a": ["long"]}))
}

fn version(stream: &Stream, id: i64, position: i64, value: i64) -> String {
    stream.version(id, position, &format!(r#","v":{value},"a":[{value}]"#))
}

fn the_newest_wins_by_position_then_load_then_line(warehouse: Warehouse) {
    let stream = collection(&warehouse);
    let version = |id, position, value| version(&stream, id, position, value);
    warehouse
        .write(&stream, &[version(1, 10, 1), version(1, 9, 2), version(2, 5, 1), version(2, 5, 2), version(3, 5, 1)]);
    warehouse.write(&stream, &[version(1, 8, 3), version(3, 5, 3)]);

    assert_eq!(warehouse.rows("c", "_id v"), ["1|1", "2|2", "3|3"]);
    assert_eq!(warehouse.rows("c__a", "_root_id value"), ["1|1", "2|2", "3|3"]);
    assert_eq!(warehouse.rows("raw.metatable", "watermark highest_cursor records_merged"), ["2|10|7"]);
}

fn a_replay_cannot_bring_back_a_deleted_row(warehouse: Warehouse) {
    let stream = collection(&warehouse);
    let first = [version(&stream, 1, 1, 1), version(&stream, 2, 1, 2), version(&stream, 3, 1, 3)];
    warehouse.write(&stream, &first[..2]);
    warehouse.write(&stream, &[stream.delete(1, 2), stream.delete(3, 2)]);
    warehouse.write(&stream, &first);
    assert_eq!(warehouse.rows("c", "_id"), ["2"]);
    assert_eq!(warehouse.rows("c__a", "_root_id"), ["2"]);

    warehouse.write(&stream, &[version(&stream, 1, 3, 7), stream.delete(2, 3), version(&stream, 2, 3, 8)]);
    assert_eq!(warehouse.rows("c__a", "_root_id value"), ["1|7", "2|8"]);
}

fn a_soft_delete_keeps_the_last_values(mut warehouse: Warehouse) {
    warehouse.settings["cdc_deletion_mode"] = "Soft delete".into();
    let stream = collection(&warehouse);
    let version = |id, position, value| version(&stream, id, position, value);
    warehouse.write(&stream, &[version(1, 1, 1), version(2, 1, 1)]);
    let deletes = [
        stream.delete(1, 2),
        version(2, 2, 2),
        stream.delete(2, 3),
        stream.delete(3, 3),
        stream.delete(4, 3),
        version(4, 4, 4),
    ];
    warehouse.write(&stream, &deletes);
    warehouse.write(&stream, &[version(1, 1, 1), version(3, 1, 1)]);

    let at = "2024-05-06 07:08:09+00";
    assert_eq!(
        warehouse.rows("c", "_id v _ab_cdc_deleted_at"),
        [format!("1|1|{at}"), format!("2|2|{at}"), "4|4|NULL".into()]
    );
    assert_eq!(warehouse.rows("c__a", "_root_id value"), ["1|1", "2|2", "4|4"]);
}

fn keys_that_differ_in_mongodb_differ_and_equal_keys_are_one(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "v": "long", "a": ["long"]}));
    warehouse.load(&stream, &[r#"{"_id":1,"v":0,"a":[0]}"#]);
    assert_eq!(warehouse.column_type("c", "_id"), Some("integer"));

    let binary = |base64| format!(r#"{{"$binary":{{"base64":"{base64}","subType":"03"}}}}"#);
    let keys = [
        "1.0",
        r#"{"$numberDecimal":"1.00"}"#,
        r#""1""#,
        "2.5",
        r#"{"$numberDecimal":"2.50"}"#,
        "0.1",
        r#"{"$numberDecimal":"0.1"}"#,
        "null",
        r#"{"a":1,"b":2}"#,
        r#"{"a":1.0,"b":2}"#,
        r#"{"b":2,"a":1}"#,
        &binary("AQ=="),
        &binary("Ag=="),
    ];
    let records: Vec<_> =
        (1..).zip(keys).map(|(v, key)| stream.record(&format!(r#"{{"_id":{key},"v":{v},"a":[{v}]}}"#))).collect();
    warehouse.write(&stream, &records);

    let mut expected = [
        "1|2",
        r#""1"|3"#,
        r#"{"$numberDouble":"2.5"}|5"#,
        r#"{"$numberDouble":"0.1"}|6"#,
        r#"{"$numberDecimal":"0.1"}|7"#,
        "null|8",
        r#"{"a":1,"b":2}|10"#,
        r#"{"b":2,"a":1}|11"#,
        &format!("{}|12", binary("AQ==")),
        &format!("{}|13", binary("Ag==")),
    ]
    .map(String::from);
    expected.sort();
    assert_eq!(warehouse.rows("c", "_id v"), expected);
    assert_eq!(warehouse.rows("c__a", "_root_id value"), expected);
}

fn a_string_key_never_passes_for_another_type(warehouse: Warehouse) {
    let hex = "650000000000000000000001";
    let noise: String =
        (0..3_000_u32).map(|n| char::from_u32(0x4e00 + n.wrapping_mul(2_654_435_761) % 20_000).unwrap()).collect();
    let keys = [
        json!(hex),
        json!({"$oid": hex}),
        json!(format!(r#"{{"$oid":"{hex}"}}"#)),
        json!("1"),
        json!(1),
        json!("a\0"),
        json!("a\u{fffd}"),
        json!(noise),
        json!("{GUID}"),
        json!("{}"),
        json!({}),
    ];
    let stream = warehouse.collection("c", json!({"_id": "string"}));
    let records = keys.map(|key| stream.record(&json!({"_id": key}).to_string()));
    warehouse.write(&stream, &records[..3]);
    warehouse.write(&stream, &records);
    warehouse.write(&stream, &records);

    let mut ids = warehouse.rows("c", "_id");
    assert!(ids.contains(&hex.to_owned()) && ids.contains(&format!(r#"{{"$oid":"{hex}"}}"#)));
    assert!(ids.contains(&"{GUID}".to_owned()));
    assert_eq!(ids.len(), records.len());
    ids.dedup();
    assert_eq!(ids.len(), records.len());
}

fn another_source_is_deduplicated_by_composite_key_and_cursor(mut warehouse: Warehouse) {
    let properties = json!({"at": {"type": "string", "format": "date-time"}, "_ab_cdc_deleted_at": {"type": "string"}});
    let stream = warehouse
        .foreign("c", properties)
        .set("primary_key", json!([["id"], ["place", "code"]]))
        .set("cursor_field", json!(["at"]));
    let records = [
        r#"{"id":1,"place":{"code":"a"},"at":"2024-01-01T10:00:00Z","v":1,"a":[1]}"#,
        r#"{"id":1,"place":{"code":"a"},"at":"2024-01-01T11:00:00+02:00","v":2}"#,
        r#"{"id":1,"place":{"code":"a"},"at":null,"v":3}"#,
        r#"{"id":1,"place":{"code":"b"},"at":"2024-01-01T10:00:00Z","v":4}"#,
        r#"{"id":2,"place":{"code":"a"},"at":"2024-01-01T10:00:00Z","v":5}"#,
    ];
    warehouse.load(&stream, &records);
    warehouse
        .load(&stream, &[r#"{"id":2,"place":{"code":"a"},"at":"2024-01-02T00:00:00Z","_ab_cdc_deleted_at":"yes"}"#]);
    assert_eq!(warehouse.rows("c", "_ab_key v"), [r#"[1,"a"]|1"#, r#"[1,"b"]|4"#]);
    assert_eq!(warehouse.rows("c__a", "_root_id"), [r#"[1,"a"]"#]);

    warehouse.settings["cdc_deletion_mode"] = "Soft delete".into();
    warehouse.load(
        &stream,
        &[r#"{"id":1,"place":{"code":"b"},"at":"2024-01-02T00:00:00Z","v":6,"_ab_cdc_deleted_at":"yes"}"#],
    );
    assert_eq!(warehouse.rows("c", "v _ab_cdc_deleted_at"), ["1|NULL", "6|yes"]);
}

fn a_new_cursor_field_beats_the_old_one(warehouse: Warehouse) {
    let by = |field| warehouse.foreign("c", json!({})).set("cursor_field", json!([field]));
    warehouse.load(&by("big"), &[r#"{"id":1,"big":1000,"small":1}"#]);
    warehouse.load(&by("small"), &[r#"{"id":1,"big":1000,"small":2}"#]);
    assert_eq!(warehouse.rows("c", "small"), ["2"]);
}

fn an_appended_table_can_become_deduplicated(warehouse: Warehouse) {
    let stream = collection(&warehouse);
    warehouse.write(&stream.clone().append(), &[version(&stream, 1, 1, 1), version(&stream, 1, 2, 2)]);
    warehouse.write(&stream, &[version(&stream, 2, 3, 3)]);
    assert_eq!(warehouse.rows("c__a", "_root_id value"), ["1|2", "2|3"]);
    assert_eq!(warehouse.rows("c", "_id v"), ["1|2", "2|3"]);
}

fn a_changed_key_is_refused_until_the_table_is_replaced(warehouse: Warehouse) {
    let by_id = warehouse.foreign("c", json!({}));
    let by_code = by_id.clone().set("primary_key", json!([["code"]]));
    warehouse.load(&by_id, &[r#"{"id":1,"code":"a"}"#]);
    assert_fails(
        &warehouse.try_write(&by_code, &[by_code.record(r#"{"id":2,"code":"a"}"#)]),
        "config_error",
        "primary key has changed",
    );

    warehouse.load(&by_code.clone().overwrite(), &[r#"{"id":2,"code":"a"}"#]);
    warehouse.load(&by_code, &[r#"{"id":3,"code":"a"}"#]);
    assert_eq!(warehouse.rows("c", "id"), ["3"]);
}

fn records_without_a_key_are_refused_and_not_made_one_row(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({}));
    for keyless in [r#"{"Id":1}"#, r#"{"id":null}"#] {
        let outcome = warehouse.try_write(&stream, &[stream.record(keyless), stream.state(json!({"at": 1}))]);
        assert_fails(&outcome, "config_error", "no value for the primary key (id)");
        assert!(outcome.states().is_empty());
    }
}

fn a_delete_without_a_cursor_beats_what_came_before_it(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({})).set("cursor_field", json!(["at"]));
    warehouse.load(&stream, &[r#"{"id":1,"at":5}"#, r#"{"id":2,"at":6,"_ab_cdc_deleted_at":""}"#]);
    warehouse.load(&stream, &[r#"{"id":1,"_ab_cdc_deleted_at":"yes"}"#]);
    assert_eq!(warehouse.rows("c", "id"), ["2"]);
    warehouse.load(&stream, &[r#"{"id":1,"at":7}"#]);
    assert_eq!(warehouse.rows("c", "id"), ["1", "2"]);
}
