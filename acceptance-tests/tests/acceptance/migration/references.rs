//! Ids and references, in tables of ours.

use serde_json::json;
use test_support::{Connector, Pipeline, SyncMode};

use super::{Migration, hex, oid};

fn family() -> Migration {
    Migration::new(json!([{"name": "children", "references": [{"field": "parent", "stream": "parents"}]}]))
}

const CHILDREN: &str = "SELECT id, _id, parent FROM children ORDER BY id";

#[test]
fn ids_outlast_updates_overwrites_fresh_copies_and_deletes() {
    let mut it = family();
    it.pipeline["collections"] = json!([{"name": "parents", "mode": "overwrite"}]);
    it.insert("parents", json!([{"_id": "m", "tags": ["x"]}, {"_id": "n", "tags": ["y", "z"]}]));
    it.insert("children", json!([{"_id": 5, "parent": "n"}, {"_id": 6, "parent": "m"}]));
    it.sync_exactly();

    it.insert("parents", json!([{"_id": "a"}]));
    it.set("parents", json!({"_id": "n"}), json!({"tags": ["w"]}));
    it.insert("children", json!([{"_id": 1, "parent": "a"}]));
    it.set("children", json!({"_id": 6}), json!({"parent": "n"}));
    it.delete("children", &[json!(5)]);
    it.sync_exactly();
    assert_eq!(it.rows(CHILDREN), ["2|6|2", "3|1|3"]);

    it.insert("children", json!([{"_id": 5, "parent": "m"}]));
    it.run("sync --fresh children");
    it.run("rebuild");
    assert_eq!(it.rows(CHILDREN), ["1|5|1", "2|6|2", "3|1|3"]);
    assert_eq!(it.rows("SELECT id, _parent_id, value FROM parents__tags ORDER BY id"), ["1|1|x", "2|2|w"]);
}

#[test]
fn a_parent_may_come_in_a_later_sync_go_and_come_back() {
    let it = family();
    it.insert("children", json!([{"_id": 1, "parent": oid('a', 1)}, {"_id": 2, "parent": null}]));
    assert!(it.run("sync").stderr.contains("no parent for 1 reference"));

    it.insert("parents", json!([{"_id": oid('a', 0)}, {"_id": oid('a', 1)}]));
    it.sync_exactly();
    assert_eq!(it.rows(CHILDREN), ["1|1|2", "2|2|"]);
    assert_eq!(it.rows("SELECT conname FROM pg_constraint WHERE contype = 'f'"), ["children_parent_fkey"]);

    it.delete("parents", &[oid('a', 1)]);
    assert_eq!(it.sync_exactly(), ["children 1 1 0 1", "parents 0 0 0 0"]);
    assert_eq!(
        it.rows("SELECT parent, relation_ids ->> 'parent' FROM children WHERE id = 1"),
        [format!("|{}", hex('a', 1))]
    );
    assert_eq!(it.rows("SELECT id FROM parents"), ["1"]);

    it.insert("parents", json!([{"_id": oid('a', 1)}]));
    assert_eq!(it.sync_exactly(), ["children 1 1 0 0", "parents 1 1 0 0"]);
    assert_eq!(it.rows(CHILDREN), ["1|1|2", "2|2|"]);
}

#[test]
fn cycles_are_linked_and_deleted_whole() {
    let it = Migration::new(json!([
        {"name": "teams", "references": [{"field": "lead", "stream": "people"}]},
        {"name": "people", "references": [
            {"field": "team", "stream": "teams"}, {"field": "buddy", "stream": "people"},
            {"field": "trips.stops.host", "stream": "people"},
        ]},
    ]));
    it.insert("teams", json!([{"_id": 10, "lead": 2}]));
    let trips = json!([{"stops": []}, {"stops": [{"host": 3}, {"host": 2}]}]);
    it.insert("people", json!([{"_id": 1, "team": 10, "buddy": 2, "trips": trips}, {"_id": 2, "team": 10, "buddy": 1}, {"_id": 3, "buddy": 3}]));
    assert_eq!(it.sync_exactly(), ["people 3 3 0 0", "teams 1 1 0 0"]);
    assert_eq!(it.rows("SELECT id, team, buddy FROM people ORDER BY id"), ["1|1|2", "2|1|1", "3||3"]);
    assert_eq!(it.rows("SELECT lead FROM teams"), ["2"]);
    assert_eq!(it.rows("SELECT _parent_id, _index, host FROM people__trips__stops ORDER BY id"), ["2|0|3", "2|1|2"]);

    it.delete("people", &[json!(1), json!(2), json!(3)]);
    it.delete("teams", &[json!(10)]);
    assert_eq!(it.sync_exactly(), ["people 0 0 0 0", "teams 0 0 0 0"]);
    assert_eq!(
        it.rows("SELECT id FROM people UNION ALL SELECT id FROM teams UNION ALL SELECT id FROM people__trips"),
        [""; 0]
    );
}

#[test]
fn a_reference_finds_the_key_of_its_own_type() {
    let it = family();
    let keys = json!([oid('a', 1), oid('a', 2), oid('a', 3), oid('a', 4), 7, "7"]);
    it.insert(
        "parents",
        keys.as_array().unwrap().iter().enumerate().map(|(n, key)| json!({"_id": key, "n": n})).collect(),
    );
    let db_ref = |collection, number| json!({"$ref": collection, "$id": oid('a', number)});
    let long = "x".repeat(9_000);
    let values = json!([
        oid('a', 1),
        hex('a', 2),
        db_ref("parents", 3),
        7,
        7.0,
        "7",
        db_ref("others", 4),
        true,
        long,
        oid('a', 4)
    ]);
    it.insert(
        "children",
        values.as_array().unwrap().iter().enumerate().map(|(n, to)| json!({"_id": n, "parent": to})).collect(),
    );
    assert_eq!(it.sync_exactly()[0], "children 10 10 0 3");
    let found = it.rows("SELECT n FROM children LEFT JOIN parents ON parents.id = parent ORDER BY children.id");
    assert_eq!(found, ["0", "1", "2", "4", "4", "5", "", "", "", "3"]);
}

#[test]
fn db_refs_to_several_collections_get_a_column_each() {
    let to = |stream, column| json!({"field": "about", "stream": stream, "column": column});
    let it = Migration::new(json!([{"name": "notes", "references": [to("cats", "cat_id"), to("dogs", "dog_id")]}]));
    it.insert("cats", json!([{"_id": 1}]));
    it.insert("dogs", json!([{"_id": 0}, {"_id": 1}]));
    let about =
        json!([{"$ref": "dogs", "$id": 1}, {"$ref": "cats", "$id": 1}, {"$ref": "cats", "$id": 1, "$db": "other"}]);
    it.insert("notes", json!([{"_id": 1, "about": about}]));
    assert_eq!(it.sync_exactly()[2], "notes 1 1 0 1");
    assert_eq!(it.rows("SELECT cat_id, dog_id FROM notes__about ORDER BY _index"), ["|2", "1|", "|"]);
}

#[test]
fn a_reference_can_be_added_after_the_first_sync() {
    let mut it = Migration::new(json!([{"name": "children"}]));
    it.insert("parents", json!([{"_id": "a"}, {"_id": "b"}]));
    it.insert("children", json!([{"_id": 1, "parent": "b"}]));
    it.sync();
    assert_eq!(it.rows(CHILDREN), ["1|1|b"]);
    it.settings()["references"] = json!([{"field": "parent", "stream": "parents"}]);
    it.refuses("verify", "Run `sync` first");
    it.sync_exactly();
    assert_eq!(it.rows(CHILDREN), ["1|1|2"]);
}

#[test]
fn a_small_change_reads_only_a_few_rows() {
    let it = family();
    it.insert("parents", (0..5_000).map(|key| json!({"_id": oid('a', key)})).collect());
    it.insert(
        "children",
        (0..20_000).map(|key| json!({"_id": key, "parent": oid('a', key / 4), "tags": ["a"]})).collect(),
    );
    it.sync();
    let rows_read = || {
        // A session reports its figures when it ends.
        it.wait_for("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'", &["1"]);
        it.rows("SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables")[0]
            .parse::<u64>()
            .unwrap()
    };
    let before = rows_read();
    it.delete("parents", &[oid('a', 7)]);
    it.set("children", json!({"_id": 900}), json!({"parent": oid('a', 1), "new_field": true}));
    assert_eq!(it.sync(), ["children 5 5 0 4", "parents 0 0 0 0"]);
    let read = rows_read() - before;
    assert!(read < 2_000, "{read}");
}

#[test]
fn shards_that_run_at_once_load_every_row_once() {
    let it = family();
    it.insert("parents", (0..100).map(|key| json!({"_id": oid('a', key)})).collect());
    it.insert("children", (0..2_000).map(|key| json!({"_id": oid('b', key), "parent": oid('a', key % 100)})).collect());
    let shards = [1, 2, 3].map(|shard| it.command(&format!("sync --shard {shard}/3")).spawn());
    shards.into_iter().for_each(|shard| _ = shard.finish().succeeded());
    assert_eq!(it.rows("SELECT count(*), count(parent), count(DISTINCT parent) FROM children"), ["2000|2000|100"]);
    it.run("verify");
}

#[test]
fn a_mirror_that_has_lost_its_rows_deletes_nothing() {
    let it = family();
    it.insert("parents", json!([{"_id": 1}]));
    it.sync();
    it.execute(&format!("TRUNCATE {}_mirror.parents, _airbyte_raw_parents", it.database.name));
    it.refuses("sync", "the relational tables stay as they are");
    assert_eq!(it.rows("SELECT id FROM parents"), ["1"]);
    it.sync_exactly();
    assert_eq!(it.rows("SELECT id FROM parents"), ["1"]);
}

#[test]
fn the_settings_work_under_airbyte() {
    let it = family();
    it.insert("parents", json!([{"_id": "a"}, {"_id": "b"}]));
    it.insert("children", json!([{"_id": 1, "parent": "b"}, {"_id": 2, "parent": "c"}]));
    let [source, destination] = ["source", "destination"].map(|side| it.pipeline[side].clone());
    let mode = SyncMode::IncrementalDedup("_ab_cdc_cursor");
    let mut pipeline =
        Pipeline::discover((Connector::source(), source), (Connector::destination(), destination), mode).unwrap();
    assert!(pipeline.sync().succeeded().destination.logs().contains("0 set aside, 1 dangling."));
    it.insert("parents", json!([{"_id": "c"}]));
    pipeline.sync().succeeded();
    assert_eq!(it.rows(CHILDREN), ["1|1|2", "2|2|3"]);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mut it = family();
    it.insert("parents", json!([{"_id": 1}]));
    it.insert("children", json!([{"_id": 1, "parent": 1, "name": "a", "place": {"city": "Oslo"}}]));
    let good = it.pipeline.clone();
    let cases = [
        ("/destination/surrogate_keys", json!(false), "Set `surrogate_keys` to true"),
        ("/destination/warehouse", json!({"type": "duckdb"}), "only on Postgres"),
        ("/destination/streams/0/references/0/stream", json!("parent"), "Did you mean parents?"),
        ("/destination/streams/0", json!({"name": "children", "into": "kids"}), "public.kids, which is not a table"),
    ];
    for (place, value, cause) in cases {
        it.pipeline = good.clone();
        *it.pipeline.pointer_mut(place).unwrap() = value;
        it.refuses("sync", cause);
    }
    it.pipeline = good;
    for (field, cause) in [
        (json!({"field": "name", "type": "txet"}), "which this database lacks"),
        (json!({"field": "name", "type": "text, extra int"}), "which this database lacks"),
        (json!({"field": "name", "column": "id"}), "given to two things"),
        (json!({"field": "parent", "omit": true}), "is a reference"),
        (json!({"field": "_id", "omit": true}), "can only rename it"),
        (json!({"field": "place", "column": "city"}), "the mirror has unfolded it"),
    ] {
        it.settings()["fields"] = json!([field]);
        it.refuses("sync", cause);
    }
    it.settings()["fields"] = json!([]);
    it.execute(&format!("CREATE SCHEMA {0}; CREATE TABLE {0}.parents (mine text)", it.database.name));
    it.refuses("sync", "has no record of making it");
    it.pipeline["collections"] = json!([{"name": "parents", "mode": "append"}]);
    it.refuses("sync", "one row for each key");
}
