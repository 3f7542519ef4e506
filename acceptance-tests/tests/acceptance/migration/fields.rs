//! The columns of fields, in tables of ours.

use serde_json::json;

use super::{Migration, hex, oid};

#[test]
fn arrays_hstores_and_json_hold_awkward_values() {
    let it = Migration::new(json!([{"name": "things", "fields": [
        {"field": "ids", "type": "text[]"},
        {"field": "times", "type": "timestamptz[]"},
        {"field": "pairs", "type": "hstore", "column": "it's \"odd\"; $$"},
        {"field": "parts.spec", "type": "jsonb"},
        {"field": "blob", "type": "bytea"},
        {"field": "secret", "omit": true},
    ]}]));
    it.insert(
        "things",
        json!([{
            "_id": 1,
            "ids": [oid('a', 1), "b,\"c", null, 5],
            "times": [{"$date": "2024-01-02T03:04:05.678Z"}],
            "pairs": {"a\"=>b": "back\\slash", "none": null, "n": 1.5},
            "parts": [{"spec": {"sizes": [1, 2]}}],
            "blob": {"$binary": {"base64": "AQI=", "subType": "00"}},
            "secret": {"pins": [1234]},
        }]),
    );
    it.sync_exactly();
    let ids = format!(r#"["{}","b,\"c",null,"5"]"#, hex('a', 1));
    assert_eq!(
        it.rows("SELECT ids, times, blob FROM things"),
        [format!(r#"{ids}|["2024-01-02T03:04:05.678+00:00"]|\x0102"#)]
    );
    let pairs = r#"SELECT key, value FROM things, each("it's ""odd""; $$") ORDER BY key"#;
    assert_eq!(it.rows(pairs), [r#"a"=>b|back\slash"#, "n|1.5", "none|"]);
    assert_eq!(it.rows("SELECT spec FROM things__parts"), [r#"{"sizes": [1, 2]}"#]);
    assert_eq!(it.rows("SELECT to_regclass('things__secret__pins') IS NULL"), ["true"]);
}

#[test]
fn a_value_that_its_type_would_change_is_set_aside_and_stays_out_of_the_log() {
    let types = [
        ("count", "integer"),
        ("price", "numeric(5,2)"),
        ("code", "varchar(3)"),
        ("day", "date"),
        ("list", "int[]"),
        ("ratio", "real"),
        ("clock", "time"),
        ("fee", "money"),
    ];
    let it = Migration::new(
        json!([{"name": "things", "fields": types.map(|(field, to)| json!({"field": field, "type": to}))}]),
    );
    let day = |time| json!({"$date": format!("2024-01-02T{time}:00:00Z")});
    it.insert(
        "things",
        json!([
            {"_id": 0, "count": 2.0, "price": 1.5, "code": "abc", "day": day("00"), "list": [1], "ratio": 0.1},
            {"_id": 1, "count": "12", "list": [], "clock": "10:30", "fee": 1.5},
            {"_id": 2, "count": 2.5},
            {"_id": 3, "count": "confidential"},
            {"_id": 4, "price": 1.005},
            {"_id": 5, "code": "abcd"},
            {"_id": 6, "day": day("10")},
            {"_id": 7, "list": "{1}"},
            {"_id": 8, "ratio": 0.123456789012},
            {"_id": "a", "clock": day("10")},
            {"_id": "b", "fee": 1.005},
            {"_id": "c", "day": "01/02/03"},
            {"_id": "d", "day": "today"},
        ]),
    );
    let synced = it.run("sync");
    assert_eq!(
        it.rows("SELECT count, price, code, day, list, ratio FROM things ORDER BY id"),
        ["2|1.50|abc|2024-01-02|[1]|0.1", "12||||[]|"]
    );
    assert_eq!(it.rows("SELECT string_agg(key, '' ORDER BY key) FROM set_aside"), [r#""a""b""c""d"2345678"#]);
    assert_eq!(
        it.rows("SELECT reason FROM set_aside WHERE key = '5'"),
        ["the column code of the type character varying(3) would change the value"]
    );
    let verified = it.refuses("verify", "refused 11 rows");
    assert!(![synced.stdout, synced.stderr, verified.stdout, verified.stderr].concat().contains("confidential"));
}

#[test]
fn columns_follow_the_documents_and_the_settings() {
    let mut it = Migration::new(json!([{"name": "things"}]));
    it.insert("things", json!([{"_id": 1, "id": "own", "size": 1, "a": "1", "b": "2", "list": [1]}]));
    it.sync();
    it.execute("CREATE VIEW sizes AS SELECT size FROM things");
    it.insert("things", json!([{"_id": 2, "size": 1.5, "source_id": "later", "a": true}]));
    it.sync_exactly();
    assert_eq!(it.rows("SELECT * FROM sizes ORDER BY 1"), ["1", "1.5"]);
    assert_eq!(
        it.rows("SELECT source_id, source_source_id, a__as_bool FROM things ORDER BY id"),
        ["own||", "|later|true"]
    );

    it.settings()["fields"] = json!([
        {"field": "_id", "column": "mongo_id"}, {"field": "a", "column": "b"}, {"field": "b", "column": "a", "type": "smallint"},
        {"field": "list", "omit": true}, {"field": "id", "omit": true}, {"field": "source_id", "omit": true},
    ]);
    it.settings()["columns"] = json!([{"name": "twice", "type": "double", "sql": "size * 2"}]);
    it.sync_exactly();
    assert_eq!(
        it.rows("SELECT id, mongo_id, a, b, b__as_bool, twice FROM things ORDER BY id"),
        ["1|1|2|1||2", "2|2|||true|3"]
    );
    assert_eq!(it.columns("things").len(), 7);
    assert_eq!(it.rows("SELECT to_regclass('things__list') IS NULL"), ["true"]);
}

#[test]
fn soft_deletes_keep_the_row_and_purges_reach_it() {
    let fields = json!([{"field": "_ab_cdc_deleted_at", "column": "deleted_at"}]);
    let it = Migration::new(json!([{"name": "things", "cdc_deletion_mode": "Soft delete", "fields": fields}]));
    it.insert("things", json!([{"_id": 1, "parts": [{"n": 1, "pin": 7}]}, {"_id": 2}, {"_id": 3}]));
    it.sync();
    it.delete("things", &[json!(2)]);
    it.sync_exactly();
    it.run("purge things --key 3");
    it.run("purge things --field parts.pin");
    assert_eq!(it.rows("SELECT _id, deleted_at IS NULL FROM things ORDER BY id"), ["1|true", "2|false"]);
    assert_eq!(it.rows("SELECT n, pin FROM things__parts"), ["1|"]);
}
