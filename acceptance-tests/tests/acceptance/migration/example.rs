//! The worked example of the docs.

use serde_json::json;
use test_support::{Connector, shared};

use super::{Migration, hex, oid};

const FOREIGN_KEYS: &str = "SELECT conrelid::regclass::text || '.' || attname || ' ' || confrelid::regclass::text \
    FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1] \
    WHERE contype = 'f' AND convalidated AND EXISTS (SELECT FROM pg_index WHERE indrelid = conrelid AND indkey[0] = attnum) \
    ORDER BY 1";

/// Everything about the application's tables but their rows.
const SHAPE: &str = "SELECT attrelid::regclass::text || attname || atttypid FROM pg_attribute JOIN pg_class ON oid = attrelid \
    WHERE relnamespace = 'public'::regnamespace UNION ALL SELECT conname FROM pg_constraint \
    WHERE connamespace = 'public'::regnamespace UNION ALL SELECT tgname FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid \
    WHERE relnamespace = 'public'::regnamespace ORDER BY 1";

impl Migration {
    fn add_the_missing_company(&self) {
        self.insert("companies", json!([{"_id": oid('c', 4), "id": "DYN-1", "name": "Dynamo"}]));
    }
}

#[test]
fn new_tables_get_ids_foreign_keys_and_the_chosen_columns() {
    let it = Migration::example("new-tables.yml");
    assert_eq!(it.sync_exactly(), ["addresses 4 4 0 1", "companies 3 3 0 0", "tags 2 2 0 0", "visits 4 4 0 0"]);

    assert_eq!(
        it.rows(
            "SELECT id, source_id, parent_id, head_office_id, aliases, settings -> 'seats' FROM companies ORDER BY id"
        ),
        [r#"1|ACME-1||1|["Acme Ltd","ACME"]|40"#, "2|ACME-2|1||[]|", "3|BOLT-1||3||"]
    );
    let columns = [
        "aliases text[]",
        "created_at timestamp with time zone",
        "head_office_id bigint",
        "id bigint",
        "mongo_id text",
        "name text",
        "parent_id bigint",
        "relation_ids jsonb",
        "settings hstore",
        "source_id text",
    ];
    assert_eq!(it.columns("companies"), columns);
    assert_eq!(
        it.rows("SELECT _parent_id, _index, tag_id FROM companies__tag_ids ORDER BY id"),
        ["1|0|1", "1|1|2", "2|0|2"]
    );
    assert_eq!(
        it.rows("SELECT _parent_id, name, agency_id FROM addresses__contacts ORDER BY id"),
        ["1|Ana|", "1|Rui|3", "3|Wanjiru|"]
    );
    assert_eq!(
        it.rows("SELECT address_id, payer_id, fee, visited_on FROM visits ORDER BY id LIMIT 3"),
        ["1|1|120.50|2024-05-02", "3|1|80.00|2024-05-03", "4||45.00|2024-05-06"]
    );
    let foreign_keys = [
        "addresses.company_id companies",
        "addresses__contacts._parent_id addresses",
        "addresses__contacts.agency_id companies",
        "companies.head_office_id addresses",
        "companies.parent_id companies",
        "companies__tag_ids._parent_id companies",
        "companies__tag_ids.tag_id tags",
        "visits.address_id addresses",
        "visits.payer_id companies",
    ];
    assert_eq!(it.rows(FOREIGN_KEYS), foreign_keys);

    let toronto = "SELECT id, company_id, relation_ids ->> 'company_id' FROM addresses WHERE city = 'Toronto'";
    assert_eq!(it.rows(toronto), [format!("4||{}", hex('c', 4))]);
    assert_eq!(
        it.rows("SELECT key, column_name, parent_key FROM dangling"),
        [format!("{}|company_id|{}", hex('a', 4), hex('c', 4))]
    );
    it.add_the_missing_company();
    assert_eq!(it.sync_exactly(), ["addresses 1 1 0 0", "companies 1 1 0 0", "tags 0 0 0 0", "visits 0 0 0 0"]);
    assert_eq!(it.rows(toronto), [format!("4|4|{}", hex('c', 4))]);
}

#[test]
fn existing_tables_keep_their_shape_and_set_refused_rows_aside() {
    let it = Migration::example("existing-tables.yml");
    let shape = it.rows(SHAPE);
    assert_eq!(it.sync(), ["addresses 4 3 1 1", "companies 3 3 0 0", "tags 2 2 0 0", "visits 4 2 2 1"]);
    assert_eq!(
        it.rows("SELECT table_name, right(key, 1), reason FROM set_aside ORDER BY 1, 2"),
        [
            "addresses|4|the column company_id needs a value",
            "visits|3|the column address_id needs a value",
            r#"visits|4|new row for relation "visits" violates check constraint "fee_is_positive""#
        ]
    );
    assert_eq!(
        it.rows("SELECT id, code, parent_id, head_office_id, aliases, settings ->> 'plan' FROM companies ORDER BY id"),
        ["1|HOUSE|||[]|", r#"2|ACME-1||1|["Acme Ltd","ACME"]|gold"#, "3|ACME-2|2||[]|free", "4|BOLT-1||3|[]|"]
    );
    assert_eq!(it.rows("SELECT * FROM companies_tags ORDER BY 1, 2"), ["2|1", "2|2", "3|2"]);
    assert_eq!(it.rows("SELECT address_id, position, agency_id FROM contacts ORDER BY id"), ["1|0|", "1|1|4", "3|0|"]);
    assert!(it.refuses("verify", "refused 3 rows").stdout.contains("fee_is_positive"));
    it.refuses("finish", "refused 3 rows");

    // The parent's arrival loads its child, and so its grandchild.
    it.add_the_missing_company();
    assert_eq!(it.sync(), ["addresses 1 1 0 0", "companies 1 1 0 0", "tags 0 0 0 0", "visits 1 1 1 0"]);
    it.set("visits", json!({"_id": oid('b', 4)}), json!({"fee": {"$numberDecimal": "5"}}));
    assert!(it.run("finish").stdout.contains("visits: 4 read, 4 loaded into public.visits, 0 set aside, 0 dangling."));
    assert_eq!(it.rows(SHAPE), shape);
    it.execute("INSERT INTO companies (name) VALUES ('The first after the cut-over')");
    assert_eq!(it.rows("SELECT max(id) FROM companies"), ["6"]);
}

#[test]
fn init_proposes_the_references_that_the_documents_have() {
    let mut it = Migration::example("new-tables.yml");
    let init = |options: &[&str]| {
        let command = Connector::destination().command("init").arg(shared::mongodb().uri() + &it.database.name);
        options.iter().fold(command, |command, option| command.arg(option)).run().succeeded().stdout
    };
    let (plain, relational) = (init(&[]), init(&["--relational"]));
    assert!(plain.contains(r#"#     - {field: "companyId", stream: "companies"}  # 3 of 4"#), "{plain}");
    assert_eq!(relational.matches("- {field:").count(), 7, "{relational}");

    let file = it.folder.path().join("proposed.yml");
    std::fs::write(&file, relational).unwrap();
    it.file = Some(file);
    it.sync_exactly();
    assert_eq!(it.rows("SELECT address, billing__company_id FROM visits ORDER BY id"), ["1|1", "3|1", "4|", "2|"]);
    assert_eq!(it.rows(FOREIGN_KEYS).len(), 10);
}

#[test]
fn a_publication_of_all_tables_does_not_stop_a_migration() {
    let migration = Migration::example("new-tables.yml");
    migration.execute("CREATE PUBLICATION everything FOR ALL TABLES");
    migration.sync_exactly();
    migration.database.delete("visits", &migration.database.documents("visits"));
    migration.sync_exactly();
    migration.run("finish");
}
