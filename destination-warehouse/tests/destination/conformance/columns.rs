//! Columns that the user names, types, adds or freezes.

use serde_json::json;

use crate::harness::{Warehouse, assert_fails};

on_every_engine!(
    a_chosen_type_converts_what_spells_it_and_flags_the_rest,
    a_column_is_renamed_with_its_rows,
    another_type_waits_for_a_fresh_copy,
    a_column_of_ones_own_follows_its_expression,
    a_freeze_keeps_new_fields_in_raw_until_it_ends,
    a_failing_policy_merges_nothing_and_loses_nothing,
);

fn a_chosen_type_converts_what_spells_it_and_flags_the_rest(mut warehouse: Warehouse) {
    warehouse.set(json!({"columns": [
        {"field": "at", "type": "timestamp"}, {"field": "n", "type": "integer", "name": "amount"},
        {"field": "zip", "type": "text"}, {"field": "o", "type": "json"}, {"field": "tags", "type": "boolean"},
        {"field": "price", "type": "decimal"}, {"field": "absent", "name": "other"},
    ]}));
    let stream = warehouse
        .collection("c", json!({"_id": "long", "at": "string", "n": "string", "amount": "long", "o": {"a": "long"}}));
    let records = [
        r#"{"_id":1,"at":"2024-01-02T05:00:00+02:00","n":" 12 ","o":{"a":1},"_ab_extra":{"zip":501,"tags":["true",0],"price":19.99}}"#,
        r#"{"_id":2,"at":"soon","n":1.5,"_ab_extra":{"zip":"00501","price":"0.10"}}"#,
    ];
    let outcome = warehouse.load(&stream, &records);

    let rows = warehouse.rows("c", "at at__as_string amount amount__as_double zip o price");
    assert_eq!(rows, [r#"2024-01-02 03:00:00+00|NULL|12|NULL|501|{"a":1}|19.99"#, "NULL|soon|NULL|1.5|00501|NULL|0.1"]);
    assert_eq!(warehouse.rows("c__tags", "value"), ["false", "true"]);
    assert_eq!(warehouse.flagged("c"), ["at", "n"]);
    assert!(outcome.logs().contains("`columns` names absent"), "{}", outcome.logs());
}

fn a_column_is_renamed_with_its_rows(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "a": "long", "b": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, r#","a":1"#)]);
    warehouse.set(json!({"columns": [{"field": "a", "name": "b"}]}));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(2, 1, "")]), "config_error", "another column has");

    warehouse.set(json!({"columns": [{"field": "a", "name": "first"}]}));
    warehouse.write(&stream, &[stream.version(2, 1, r#","a":2"#)]);
    assert_eq!(warehouse.rows("c", "_id first"), ["1|1", "2|2"]);
    assert_eq!(warehouse.column_type("c", "a"), None);
}

fn another_type_waits_for_a_fresh_copy(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "string"}));
    warehouse.write(&stream, &[stream.version(1, 1, r#","n":"one""#)]);
    warehouse.set(json!({"columns": [{"field": "n", "type": "integer"}]}));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(2, 1, "")]), "config_error", "takes a fresh copy");
    assert_eq!(warehouse.rows("c", "n"), ["one"]);

    let fresh = stream.clone().overwrite();
    warehouse.write(&fresh, &[fresh.within("a", 0), fresh.version(1, 2, r#","n":"1""#), fresh.complete("a", 1, 2)]);
    warehouse.write(&stream, &[stream.version(2, 3, r#","n":"2""#)]);
    assert_eq!(
        (warehouse.rows("c", "n"), warehouse.column_type("c", "n")),
        (vec!["1".into(), "2".into()], Some("integer"))
    );
}

fn a_column_of_ones_own_follows_its_expression(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long", "tags": ["long"]}));
    let own = |sql: &str, kind: &str| json!({"columns": [{"name": "twice", "type": kind, "sql": sql}]});
    warehouse.write(&stream, &[stream.version(1, 1, r#","n":1"#)]);
    warehouse.set(own("n * 2 -- doubled", "integer"));
    warehouse.write(&stream, &[stream.version(2, 1, r#","n":2,"_ab_extra":{"twice":"mine"}"#)]);
    assert_eq!(warehouse.rows("c", "twice"), ["2", "4"]);

    warehouse.set(own("missing + 1", "integer"));
    assert_fails(
        &warehouse.try_write(&stream, &[stream.version(3, 1, r#","n":3"#)]),
        "config_error",
        "the SQL in this stream",
    );
    warehouse.set(own("n * 3", "text"));
    warehouse.write(&stream, &[stream.version(4, 1, r#","n":4"#)]);
    assert_eq!(warehouse.rows("c", "twice"), ["12", "3", "6", "9"]);

    warehouse.set(json!({}));
    warehouse.write(&stream, &[stream.version(5, 1, "")]);
    assert_eq!((warehouse.column_type("c", "twice"), warehouse.rows("c", "_id").len()), (None, 5));
}

fn a_freeze_keeps_new_fields_in_raw_until_it_ends(mut warehouse: Warehouse) {
    warehouse.set(json!({"on_schema_change": "freeze"}));
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, r#","n":1,"_ab_extra":{"early":1}"#)]);
    let outcome = warehouse.write(&stream, &[stream.version(2, 1, r#","n":"two","_ab_extra":{"late":2,"list":[3]}"#)]);
    assert!(outcome.logs().contains("out of the tables: n as string, late, list."), "{}", outcome.logs());
    assert_eq!(
        (warehouse.fields("c"), warehouse.columns("c__list")),
        (vec!["_id".into(), "n".into(), "early".into()], vec![])
    );

    warehouse.set(json!({}));
    warehouse.write(&stream, &[stream.version(3, 1, "")]);
    assert_eq!(warehouse.rows("c", "_id n__as_string late"), ["1|NULL|NULL", "2|two|2", "3|NULL|NULL"]);
    assert_eq!(warehouse.rows("c__list", "value"), ["3"]);
}

fn a_failing_policy_merges_nothing_and_loses_nothing(mut warehouse: Warehouse) {
    warehouse.settings["on_schema_change"] = "fail".into();
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    let outcome = warehouse.try_write(&stream, &[stream.version(2, 1, r#","_ab_extra":{"late":2}"#)]);
    assert_fails(&outcome, "config_error", "there are new fields: late.");
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);

    warehouse.settings["on_schema_change"] = "evolve".into();
    warehouse.standalone("normalize").succeeded();
    assert_eq!(warehouse.rows("c", "_id late"), ["1|NULL", "2|2"]);
}
