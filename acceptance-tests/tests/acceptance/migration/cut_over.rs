//! `verify` and `finish`.

use serde_json::json;

use super::{Migration, hex, oid};

#[test]
fn verify_finds_and_repairs_what_was_changed_in_our_tables() {
    let it = Migration::example("new-tables.yml");
    it.sync();
    it.execute(
        "UPDATE addresses SET company_id = 1 WHERE id = 2; DELETE FROM addresses__contacts WHERE name = 'Ana';
         DELETE FROM visits WHERE id = 1; INSERT INTO visits (_id) VALUES ('stray'), (NULL)",
    );
    let result = it.refuses("verify --json", "wrong in 4 keys").messages().remove(0);
    let faults = |stream: &str| {
        result["relational"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["table"].as_str().unwrap().ends_with(stream))
            .unwrap()["faults"]
            .clone()
    };
    assert_eq!(faults("addresses"), json!({hex('a', 1): "different", hex('a', 2): "different"}));
    assert_eq!(faults("visits"), json!({hex('b', 1): "missing", "stray": "extra"}));

    it.run("verify --repair");
    it.run("verify");
    assert_eq!(it.rows("SELECT count(*), count(_id) FROM visits"), ["5|4"]);
}

#[test]
fn verify_finds_and_repairs_what_was_changed_in_the_applications_tables() {
    let it = Migration::example("existing-tables.yml");
    it.delete("addresses", &[oid('a', 4)]);
    it.delete("visits", &[oid('b', 3), oid('b', 4)]);
    it.sync_exactly();
    it.execute("DELETE FROM companies_tags WHERE tag_id = 1; UPDATE visits SET fee = 1 WHERE id = 1; DELETE FROM visits WHERE id = 2");
    it.refuses("finish", "wrong in 3 keys");
    it.run("verify --repair");
    assert_eq!(it.rows("SELECT id, fee FROM visits ORDER BY id"), ["1|120.50", "2|80.00"]);
    assert_eq!(it.rows("SELECT count(*) FROM companies_tags"), ["3"]);
}

#[test]
fn finish_drains_the_last_changes_ends_a_follower_and_refuses_later_syncs() {
    let it = Migration::example("new-tables.yml");
    let mut follower = it.command("sync --follow --json").spawn();
    follower.next_message().unwrap();
    it.insert("companies", json!([{"_id": oid('c', 4), "name": "Dynamo"}]));
    it.wait_for("SELECT company_id FROM addresses WHERE city = 'Toronto'", &["4"]);

    it.set("tags", json!({"_id": oid('7', 1)}), json!({"label": "client"}));
    assert_eq!(it.run("finish --json").messages()[0]["finished"], true);
    assert!(follower.finish().stderr.contains("was finished at"));
    assert_eq!(it.rows("SELECT label FROM tags WHERE id = 1"), ["client"]);

    it.execute("UPDATE tags SET label = 'the application''s' WHERE id = 1");
    it.set("tags", json!({"_id": oid('7', 1)}), json!({"label": "stale"}));
    for words in ["sync", "sync --fresh tags", "verify --repair", "rebuild", "finish"] {
        it.refuses(words, "was finished at");
    }
    assert_eq!(it.rows("SELECT label FROM tags WHERE id = 1"), ["the application's"]);
}

#[test]
fn finish_leaves_nothing_behind_unless_told_to() {
    let it = Migration::new(json!([{"name": "users", "into": "users"}]));
    it.execute("CREATE TABLE users (id serial PRIMARY KEY, name text NOT NULL)");
    it.insert("users", json!([{"_id": 1, "name": "a", "nickName": "b"}, {"_id": 2}]));
    assert!(it.run("sync").stderr.contains("public.users has no column for nickName"));
    assert!(it.refuses("finish", "refused 1 row").stderr.contains("no column for 1 field"));
    it.run("sync");
    it.run("finish --accept-losses");
    it.refuses("sync", "was finished at");
}

#[test]
fn finish_refuses_while_mongodb_is_written() {
    let it = Migration::new(json!([{"name": "users", "into": "users"}]));
    it.execute("CREATE TABLE users (id serial PRIMARY KEY)");
    it.execute("BEGIN; LOCK TABLE users IN SHARE MODE");
    it.insert("users", json!([{"_id": 1}]));
    let finishing = it.command("finish").spawn();
    it.wait_for_a_blocked_load("users");
    it.refuses("sync", "`finish` is making the cut-over");
    it.insert("users", json!([{"_id": 2}]));
    it.execute("COMMIT");
    assert!(finishing.finish().stderr.contains("MongoDB is still being written"));
    it.run("finish");
    assert_eq!(it.rows("SELECT count(*) FROM users"), ["2"]);
}

#[test]
fn finish_refuses_a_table_that_is_no_longer_synced() {
    let mut it = Migration::new(json!([]));
    ["old", "users"].into_iter().for_each(|name| it.insert(name, json!([{"_id": 1}])));
    it.sync();
    it.pipeline["collections"] = json!([{"name": "old", "mode": "skip"}]);
    it.refuses("finish", ".old may be stale");
    it.run("finish --accept-losses");
}
