//! Erasure requests.

use serde_json::json;

use crate::harness::{Warehouse, assert_refused};

on_every_engine!(
    a_key_and_a_field_leave_the_tables_and_raw,
    a_field_inside_json_goes_by_a_rebuild,
    the_history_and_expired_rows_are_purged_too with_raw_in_sql,
    a_history_is_purged_under_every_name_that_a_field_had with_raw_in_sql,
    a_field_that_waits_holds_up_no_purge,
);

fn a_key_and_a_field_leave_the_tables_and_raw(mut warehouse: Warehouse) {
    warehouse.set(json!({"copy_to_children": ["who.mail"]}));
    let stream = warehouse.collection(
        "c",
        json!({"_id": "long", "who": {"mail": "string", "age": "long"}, "items": [{"n": "long", "cards": ["string"]}]}),
    );
    let version = |id, mail: &str| {
        stream.version(id, 1, &format!(r#","who":{{"mail":{mail},"age":{id}}},"items":[{{"n":1,"cards":["secret"]}}]"#))
    };
    warehouse.write(&stream, &[version(1, r#""secret""#), version(2, "12345")]);
    warehouse.write(&stream, &[version(3, r#""secret""#)]);

    let outcome = warehouse.standalone("purge c --key 3 --key 02");
    assert!(outcome.stdout.contains("erased 1 key."), "{}", outcome.stdout);
    assert_refused(&outcome, "no raw record has the key 02.");
    warehouse.standalone("purge c --field who.mail").succeeded();
    warehouse.standalone("purge c --field items.cards").succeeded();
    let raw = warehouse.rows("raw._airbyte_raw_c", "_airbyte_data").join("\n");
    assert!(
        raw.contains(r#""who":{"age":2},"items":[{"n":1}]"#) && !raw.contains("secret") && !raw.contains("12345"),
        "{raw}"
    );
    for _ in 0..2 {
        assert_eq!(
            warehouse.rows("c", "_id who__age who__mail who__mail__as_long"),
            ["1|1|NULL|NULL", "2|2|NULL|NULL"]
        );
        assert_eq!(warehouse.rows("c__items", "_root_id _root_who__mail"), ["1|NULL", "2|NULL"]);
        warehouse.standalone("rebuild").succeeded();
    }
    assert_refused(&warehouse.standalone("purge c --field who.mial"), "No record of this stream has had the field");
    assert_refused(&warehouse.standalone("purge c --field _id"), "by their keys instead");
}

fn a_field_inside_json_goes_by_a_rebuild(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "o": "json"}));
    warehouse.write(&stream, &[stream.version(1, 1, r#","o":{"a":"secret","b":2}"#)]);
    warehouse.standalone("purge c --field o.a").succeeded();
    assert_eq!(warehouse.rows("c", "o"), [r#"{"b":2}"#]);
}

fn the_history_and_expired_rows_are_purged_too(mut warehouse: Warehouse) {
    let own = json!([{"name": "shouted", "type": "text", "sql": "UPPER(mail)"}]);
    warehouse.set(json!({"history": true, "raw_retention_days": 0, "columns": own}));
    let stream = warehouse.collection("c", json!({"_id": "long", "mail": "string", "tags": ["long"]}));
    for position in [1, 2] {
        warehouse.write(
            &stream,
            &[1, 2].map(|id| stream.version(id, position, &format!(r#","mail":"a{position}","tags":[{id}]"#))),
        );
    }
    warehouse.standalone("purge c --key 1").succeeded();
    warehouse.standalone("purge c --field mail").succeeded();

    assert_eq!(warehouse.rows("c", "_id mail shouted"), ["2|NULL|NULL"]);
    assert_eq!(warehouse.rows("c_history", "_id mail shouted"), ["2|NULL|NULL"; 2]);
    assert_eq!(warehouse.rows("c_history__tags", "value"), ["2"; 2]);
}

fn a_history_is_purged_under_every_name_that_a_field_had(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "pin": "long"})).overwrite();
    let mut copy = |id: &str, position, settings| {
        warehouse.set(settings);
        let record = stream.record(&format!(r#"{{"_id":1,"pin":1234,"_ab_cdc_cursor":{position}}}"#));
        warehouse.write(&stream, &[stream.within(id, 0), record, stream.complete(id, 1, position)]);
        warehouse.rows("c_history", "pin")
    };
    copy("a", 1, json!({"history": true}));
    assert_eq!(copy("b", 2, json!({"history": true, "columns": [{"field": "pin", "type": "text"}]})), ["1234"]);
    copy("c", 3, json!({"columns": [{"field": "pin", "name": "code"}]}));
    let merged_at = warehouse.rows("c", "_ab_merged_at");

    warehouse.standalone("purge c --field pin").succeeded();
    assert_eq!(warehouse.rows("c_history", "pin _ab_before_1_pin"), ["NULL|NULL"]);
    assert_ne!(warehouse.rows("c", "_ab_merged_at"), merged_at);
}

fn a_field_that_waits_holds_up_no_purge(mut warehouse: Warehouse) {
    warehouse.set(json!({"on_schema_change": "fail"}));
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, ""), stream.version(2, 1, "")]);
    assert_eq!(warehouse.try_write(&stream, &[stream.version(3, 1, r#","_ab_extra":{"late":1}"#)]).code, Some(1));
    warehouse.standalone("purge c --key 1").succeeded();

    warehouse.set(json!({}));
    warehouse.standalone("normalize").succeeded();
    assert_eq!(warehouse.rows("c", "_id late"), ["2|NULL", "3|1"]);
}
