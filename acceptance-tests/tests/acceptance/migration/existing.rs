//! Tables that the application already has.

use serde_json::{Value, json};

use super::{Migration, oid};

fn users(definition: &str, documents: Value) -> Migration {
    let it = Migration::new(json!([{"name": "users", "into": "people"}]));
    it.execute(&format!("CREATE TABLE people ({definition})"));
    it.insert("users", documents);
    it
}

const PEOPLE: &str = "SELECT id, name FROM people ORDER BY id";

#[test]
fn the_few_refused_rows_among_many_are_found_and_can_be_retried() {
    let documents = (0..5_000).map(|key| json!({"_id": key, "name": if key % 1_000 == 7 { "bad" } else { "good" }}));
    let it = users(
        "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text CONSTRAINT polite CHECK (name <> 'bad')",
        documents.collect(),
    );
    assert_eq!(it.sync(), ["users 5000 4995 5 0"]);
    assert_eq!(it.rows("SELECT key, code FROM set_aside ORDER BY key LIMIT 2"), ["1007|23514", "2007|23514"]);

    it.execute("ALTER TABLE people DROP CONSTRAINT polite");
    assert_eq!(it.sync(), ["users 0 0 5 0"]);
    assert_eq!(it.report("sync --retry --json"), ["users 5 5 0 0"]);
    it.run("verify");
}

#[test]
fn the_applications_own_rows_are_never_touched() {
    let mut it =
        users("id serial PRIMARY KEY, name text UNIQUE", json!([{"_id": 1, "name": "a"}, {"_id": 2, "name": "admin"}]));
    it.pipeline["collections"] = json!([{"name": "users", "mode": "overwrite"}]);
    it.execute("INSERT INTO people VALUES (50, 'admin'); CREATE TABLE notes (person_id integer REFERENCES people ON DELETE CASCADE)");
    assert_eq!(it.sync(), ["users 2 1 1 0"]);
    assert_eq!(it.rows(PEOPLE), ["50|admin", "51|a"]);

    it.execute("INSERT INTO notes VALUES (51); INSERT INTO people VALUES (90, 'staff')");
    it.delete("users", &[json!(1), json!(2)]);
    it.sync();
    assert_eq!(it.rows("SELECT key, action, reason FROM set_aside"), ["1|delete|a row of notes still refers to it"]);
    assert_eq!(it.rows("SELECT * FROM notes"), ["51"]);

    it.execute("DELETE FROM notes");
    it.run("finish");
    it.execute("INSERT INTO people (name) VALUES ('next')");
    assert_eq!(it.rows(PEOPLE), ["50|admin", "90|staff", "91|next"]);
}

#[test]
fn a_table_that_is_made_again_or_restarted_is_loaded_afresh_around_its_seeds() {
    let definition = "id serial PRIMARY KEY, name text";
    let it = users(definition, json!([{"_id": 1, "name": "a"}, {"_id": 2, "name": "b"}]));
    it.sync();
    for reset in
        [format!("DROP TABLE people; CREATE TABLE people ({definition})"), "TRUNCATE people RESTART IDENTITY".into()]
    {
        it.execute(&format!("{reset}; INSERT INTO people (name) VALUES ('seed')"));
        it.sync_exactly();
        assert_eq!(it.rows(PEOPLE), ["1|seed", "2|a", "3|b"]);
    }
    it.execute("VACUUM FULL people");
    it.sync_exactly();
    assert_eq!(it.rows(PEOPLE), ["1|seed", "2|a", "3|b"]);
}

#[test]
fn unique_values_may_pass_between_documents_and_elements() {
    let it = Migration::example("existing-tables.yml");
    it.sync();
    it.execute("INSERT INTO companies_tags VALUES (4, 1)");
    let contacts = json!([{"name": "Rui", "email": "rui@example.com"}, {"name": "Ana", "email": "ana@example.com"}]);
    it.set("addresses", json!({"_id": oid('a', 1)}), json!({"contacts": contacts}));
    it.set("companies", json!({"_id": oid('c', 1)}), json!({"tagIds": [oid('7', 2)], "id": "BOLT-1"}));
    it.set("companies", json!({"_id": oid('c', 3)}), json!({"tagIds": [oid('7', 2)], "id": "BOLT-2"}));
    it.sync();
    assert_eq!(it.rows("SELECT id, name FROM contacts ORDER BY id"), ["1|Rui", "2|Ana", "3|Wanjiru"]);
    assert_eq!(it.rows("SELECT code FROM companies ORDER BY id"), ["HOUSE", "BOLT-1", "ACME-2", "BOLT-2"]);
    assert_eq!(it.rows("SELECT * FROM companies_tags ORDER BY 1, 2"), ["2|2", "3|2", "4|1", "4|2"]);

    it.delete("tags", &[oid('7', 2)]);
    it.sync();
    assert_eq!(it.rows("SELECT * FROM companies_tags"), ["4|1"]);
    assert_eq!(it.rows("SELECT label FROM tags"), ["customer"]);
}

#[test]
fn required_self_references_load_from_the_root_down() {
    let documents = json!([{"_id": 1, "boss": 2}, {"_id": 2, "boss": 3}, {"_id": 3, "boss": 3}]);
    let definition = "id uuid PRIMARY KEY DEFAULT gen_random_uuid(), _id integer, boss uuid NOT NULL REFERENCES people DEFERRABLE INITIALLY DEFERRED";
    let mut it = users(definition, documents);
    it.settings()["references"] = json!([{"field": "boss", "stream": "users"}]);
    assert_eq!(it.sync_exactly(), ["users 3 3 0 0"]);
    assert_eq!(
        it.rows("SELECT one._id, other._id FROM people one JOIN people other ON other.id = one.boss ORDER BY 1"),
        ["1|2", "2|3", "3|3"]
    );
    it.delete("users", &[json!(1), json!(2), json!(3)]);
    it.sync_exactly();
    assert_eq!(it.rows("SELECT count(*) FROM people"), ["0"]);
}

#[test]
fn keys_can_become_the_ids() {
    let mut it = users(
        "id serial PRIMARY KEY, name text",
        json!([{"_id": 700, "name": "a"}, {"_id": 3, "name": "b"}, {"_id": "x"}]),
    );
    it.execute("INSERT INTO people VALUES (3, 'own')");
    it.settings()["fields"] = json!([{"field": "_id", "column": "id"}]);
    assert_eq!(it.sync(), ["users 3 1 2 0"]);
    it.execute("INSERT INTO people (name) VALUES ('next')");
    assert_eq!(it.rows(PEOPLE), ["3|own", "700|a", "701|next"]);
}

#[test]
fn defaults_and_triggers_do_their_work() {
    let definition = "id serial PRIMARY KEY, name text, role text NOT NULL DEFAULT 'member', \
        seen timestamptz NOT NULL DEFAULT clock_timestamp(), slug text NOT NULL";
    let seen = json!({"$date": "2024-01-02T00:00:00Z"});
    let it =
        users(definition, json!([{"_id": 1, "name": "A", "role": "admin"}, {"_id": 2, "name": "root", "seen": seen}]));
    it.execute(
        "CREATE FUNCTION slug() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF NEW.name = 'root' THEN RAISE 'reserved' USING ERRCODE = 'check_violation'; END IF; NEW.slug := lower(NEW.name); RETURN NEW; END $$;
         CREATE TRIGGER slug BEFORE INSERT ON people FOR EACH ROW EXECUTE FUNCTION slug()",
    );
    it.sync();
    assert_eq!(it.rows("SELECT key, reason, detail FROM set_aside"), ["2|a trigger refused the row|reserved"]);
    let first_seen = it.rows("SELECT seen FROM people");
    it.set("users", json!({"_id": 1}), json!({"role": null}));
    it.delete("users", &[json!(2)]);
    it.sync_exactly();
    assert_eq!(
        (it.rows("SELECT role, slug FROM people"), it.rows("SELECT seen FROM people")),
        (vec!["member|a".into()], first_seen)
    );
}

#[test]
fn a_mapping_that_does_not_fit_the_table_is_refused() {
    let mut it = users("id integer PRIMARY KEY, name text", json!([{"_id": 1, "name": "a"}]));
    it.refuses("sync", "has no default");
    it.execute("ALTER TABLE people ALTER id ADD GENERATED BY DEFAULT AS IDENTITY; CREATE TABLE others (name text)");
    it.settings()["fields"] = json!([{"field": "name", "column": "full_name"}]);
    it.refuses("sync", "has no column full_name to write name to");
    *it.settings() = json!({"name": "users", "into": "others"});
    it.refuses("sync", "needs a primary key");
    it.settings()["into"] = "public.people".into();
    it.sync_exactly();
    it.settings()["into"] = Value::Null;
    it.refuses("sync", "was loaded into public.people");
}

#[test]
fn seeds_that_took_every_id_of_ours_are_not_overwritten() {
    let it = users("id serial PRIMARY KEY, name text", json!([{"_id": 1, "name": "a"}]));
    it.sync();
    it.execute("TRUNCATE people RESTART IDENTITY; INSERT INTO people (name) VALUES ('seed')");
    let refusal = it.refuses("sync", "are not what the migration wrote").stderr;
    it.execute(refusal.split("run: ").nth(1).unwrap().split(". If").next().unwrap());
    it.sync_exactly();
    assert_eq!(it.rows(PEOPLE), ["1|seed", "2|a"]);
}

#[test]
fn elements_that_swap_places_keep_the_applications_columns() {
    let tables = json!([{"field": "mails", "into": "mails", "parent_column": "person_id"}]);
    let mut it = users("id serial PRIMARY KEY", json!([{"_id": 1, "mails": [{"mail": "a"}, {"mail": "b"}]}]));
    it.execute("CREATE TABLE mails (id serial PRIMARY KEY, person_id integer, mail text UNIQUE, note text)");
    it.settings()["array_tables"] = tables;
    it.sync();
    it.execute("UPDATE mails SET note = 'kept'");
    it.set("users", json!({"_id": 1}), json!({"mails": [{"mail": "b"}, {"mail": "a"}]}));
    assert_eq!(it.sync(), ["users 1 1 2 0"]);
    assert_eq!(it.rows("SELECT mail, note FROM mails ORDER BY id"), ["a|kept", "b|kept"]);
}

#[test]
fn a_purge_that_the_table_refuses_says_so() {
    let it =
        users("id serial PRIMARY KEY, name text NOT NULL", json!([{"_id": 1, "name": "a"}, {"_id": 2, "name": "b"}]));
    it.sync();
    it.execute("CREATE TABLE notes (person_id integer REFERENCES people); INSERT INTO notes VALUES (1)");
    it.refuses("purge users --key 1", "may still hold the data: 1.");
    it.refuses("purge users --field name", "may still hold the data: 1, 2.");
}

#[test]
fn a_collection_moves_to_an_existing_table_once_ours_is_dropped() {
    let mut it = users("id serial PRIMARY KEY, name text", json!([{"_id": 1, "name": "a"}]));
    *it.settings() = json!({"name": "users"});
    it.sync();
    it.settings()["into"] = "people".into();
    it.refuses("sync", "drop the first table");
    it.execute("DROP TABLE users");
    it.sync_exactly();
    assert_eq!(it.rows(PEOPLE), ["1|a"]);
}
