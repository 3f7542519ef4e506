//! Small inputs of kinds that break replication tools, each with its right result.

mod limits;

use bson::{DateTime, Document, doc};
use serde_json::{Value, json};
use test_support::SyncMode;

use crate::database::Database;
use crate::scenario::{CURSOR, DEDUP, Scenario};
use crate::warehouse::Warehouse;

const OVERWRITE: SyncMode = SyncMode::FullRefreshOverwrite;

on_every_engine!(
    keys_that_differ_are_different_rows,
    odd_names_all_get_columns,
    unusual_values_are_kept_exactly,
    values_that_no_column_holds_are_flagged_and_stay_in_raw,
    a_field_that_discovery_missed_gets_a_column,
    names_past_the_column_limit_stay_json,
    a_new_document_arrives_in_cursor_mode,
    child_rows_follow_their_array,
    an_empty_collection_gets_an_empty_table,
    excluded_fields_reach_no_table,
);

/// Syncs each list of documents as a collection of its own, checks the copies, and then runs `check`.
fn copy_exactly(warehouse: &dyn Warehouse, collections: Value, check: impl FnOnce(&Scenario)) {
    let database = Database::new();
    let collections = collections.as_object().unwrap();
    collections.iter().for_each(|(name, documents)| database.insert_json(name, documents.clone()));
    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    scenario.sync();
    collections.keys().for_each(|name| scenario.assert_exact_copy(name));
    check(&scenario);
}

fn texts<const N: usize>(values: [&str; N]) -> [Option<String>; N] {
    values.map(|value| Some(value.to_owned()))
}

fn keys_that_differ_are_different_rows(warehouse: &dyn Warehouse) {
    let legacy_uuid = |base64| json!({"_id": {"$binary": {"base64": base64, "subType": "03"}}});
    let hex = "650000000000000000000001";
    let collections = json!({
        "numbers": [{"_id": 1}, {"_id": 2}, {"_id": 2.5}, {"_id": 3}, {"_id": 4}],
        "legacy": (["AAAAAAAAAAAAAAAAAAAAAQ==", "AAAAAAAAAAAAAAAAAAAAAg==", "AAAAAAAAAAAAAAAAAAAAAw=="].map(legacy_uuid)),
        "twins": [{"_id": 1}, {"_id": "1"}, {"_id": hex}, {"_id": {"$oid": hex}}, {"_id": {"a": 1}}, {"_id": "{\"a\":1}"}],
    });
    copy_exactly(warehouse, collections, |scenario| {
        assert_eq!(scenario.column("count(DISTINCT _id)", "twins"), texts(["6"]));
    });
}

fn odd_names_all_get_columns(warehouse: &dyn Warehouse) {
    let collections = json!({
        "unusual": [{"_id": 1, "": 2, "$p": 3, "a.b": 4, "a": {"b": 5}, "_airbyte_raw_id": 6, "_ab_extra": 7}],
        "alike": [{"_id": 1, "p!x": 1, "p%x": 2, "P_X": 3, "n".repeat(300): 4, "n".repeat(301): 5}],
        "camel": [{"_id": 1, "orderTotal": 5, "address": {"postCode": "00123"}}],
    });
    copy_exactly(warehouse, collections, |scenario| {
        assert_eq!(scenario.column("order_total", "camel"), texts(["5"]));
        assert_eq!(scenario.column("address__post_code", "camel"), texts(["00123"]));
    });
}

fn unusual_values_are_kept_exactly(warehouse: &dyn Warehouse) {
    let digits = "0.12345678901234567890123";
    let collections = json!({
        "infinite": [{"_id": 1, "x": {"$numberDouble": "-Infinity"}}],
        "long_text": [{"_id": 1, "s": "x".repeat(70_000)}],
        "precise": [{"_id": 1, "m": {"v": {"$numberDecimal": digits}}}],
        "drifting": [{"_id": 1, "state": "on"}, {"_id": 2, "state": {"c": 1}}],
    });
    copy_exactly(warehouse, collections, |scenario| assert_eq!(scenario.column("m__v", "precise"), texts([digits])));
}

fn values_that_no_column_holds_are_flagged_and_stay_in_raw(warehouse: &dyn Warehouse) {
    let database = Database::new();
    let year_zero = DateTime::from_millis(-62_167_219_200_000);
    database.insert("dates", &[doc! {"_id": 1, "born": year_zero}, doc! {"_id": 2, "born": DateTime::from_millis(0)}]);
    database.insert("nul", &[doc! {"_id": 1, "remark": "a\0b"}]);
    let mut bytes = doc! {"_id": 1, "remark": "??"}.to_vec().unwrap();
    let at = bytes.windows(2).position(|pair| pair == b"??").unwrap();
    bytes[at..at + 2].copy_from_slice(&[0xDC, 0xFF]);
    let file = tempfile::NamedTempFile::with_suffix(".bson").unwrap();
    std::fs::write(&file, bytes).unwrap();
    database.load("mongorestore", "not_utf8", file.path());

    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    scenario.sync();

    let flags = |table: &str| scenario.column("_airbyte_meta", &format!("{table} WHERE _id = 1")).remove(0).unwrap();
    assert_eq!(scenario.column("born", "dates WHERE _id = 1"), [None]);
    assert!(flags("dates").contains("born"), "{}", flags("dates"));
    assert!(scenario.raw("dates").contains("-62167219200000"));

    assert!(flags("not_utf8").contains("remark"), "{}", flags("not_utf8"));
    assert!(scenario.raw("not_utf8").contains("3P8="));

    let is_kept = scenario.column("remark", "nul") == texts(["a\0b"]);
    assert!(is_kept || flags("nul").contains("remark"), "{}", flags("nul"));
    assert!(scenario.raw("nul").contains(r"a\u0000b"));
}

fn a_field_that_discovery_missed_gets_a_column(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.insert("orders", &(1..20_000).map(|number| doc! {"_id": number}).collect::<Vec<_>>());
    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    database.insert("orders", &[doc! {"_id": 20_000, "coupon": "SPRING", "usedAt": DateTime::from_millis(1)}]);
    scenario.sync();
    scenario.assert_exact_copy("orders");
    assert_eq!(scenario.column("coupon", "orders WHERE used_at IS NOT NULL"), texts(["SPRING"]));
}

fn unique_names(count: i32) -> Database {
    let database = Database::new();
    let documents: Vec<Document> = (0..count).map(|number| doc! {"_id": number, format!("u{number}"): 1}).collect();
    database.insert("votes", &documents);
    database
}

fn names_past_the_column_limit_stay_json(warehouse: &dyn Warehouse) {
    let database = unique_names(2_000);
    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    scenario.sync();
    scenario.assert_exact_copy("votes");
    assert_ne!(scenario.column("count(_ab_overflow)", "votes"), texts(["0"]));
}

fn a_new_document_arrives_in_cursor_mode(warehouse: &dyn Warehouse) {
    let database = Database::new();
    let order = |key: i32, day: &str| json!([{"_id": key, CURSOR: {"$date": format!("{day}T00:00:00Z")}}]);
    database.insert_json("orders", order(1, "2024-01-01"));
    let mut scenario = Scenario::new(&database, warehouse, DEDUP);
    scenario.sync();
    // The second one ties with the bookmark, and has a lower key.
    for key in [2, 0] {
        database.insert_json("orders", order(key, "2024-02-02"));
        scenario.sync();
        scenario.assert_exact_copy("orders");
    }
}

fn child_rows_follow_their_array(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.insert("lists", &[doc! {"_id": 1, "a": [1, 2], CURSOR: DateTime::now()}]);
    let mut scenario = Scenario::new(&database, warehouse, DEDUP);
    for _ in 0..3 {
        // With no state, each sync replays the document.
        scenario.pipeline.state = None;
        scenario.sync();
        assert_eq!(scenario.column("value", "lists__a ORDER BY _index"), texts(["1", "2"]));
    }
    database.update("lists", doc! {}, doc! {"$set": {"a": []}, "$currentDate": {CURSOR: true}});
    scenario.sync();
    assert_eq!(scenario.column("value", "lists__a"), []);
}

fn an_empty_collection_gets_an_empty_table(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.command(doc! {"create": "empty"});
    let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
    scenario.sync();
    assert_eq!(scenario.column("count(*)", "empty"), texts(["0"]));
}

fn excluded_fields_reach_no_table(warehouse: &dyn Warehouse) {
    let database = Database::new();
    database.insert("users", &[doc! {"_id": 1, "login": {"name": "ada", "password": "hidden-1"}}]);
    let settings = json!({"streams": [{"name": "users", "exclude": ["login.password", "token"]}]});
    let mut scenario = Scenario::with_source_settings(&database, warehouse, OVERWRITE, settings);
    database.update("users", doc! {}, doc! {"$set": {"token": "hidden-2"}});
    scenario.sync();
    assert_eq!(scenario.column("login__name", "users"), texts(["ada"]));
    let raw = scenario.raw("users");
    assert!(raw.contains("ada") && !raw.contains("hidden"), "{raw}");
}

mod full {
    use super::*;

    on_every_engine!(a_hundred_thousand_unique_names);

    fn a_hundred_thousand_unique_names(warehouse: &dyn Warehouse) {
        let database = unique_names(100_000);
        let mut scenario = Scenario::new(&database, warehouse, OVERWRITE);
        scenario.sync();
        // The checker would read a hundred million cells, nearly all null.
        assert_eq!(scenario.column("count(*)", "votes"), texts(["100000"]));
        let in_overflow =
            scenario.column("_id", r#"votes WHERE CAST(_ab_overflow AS TEXT) LIKE '{"u' || _id || '":%1}'"#);
        assert!(in_overflow.len() >= 99_000, "only {} values are in _ab_overflow", in_overflow.len());
    }
}
