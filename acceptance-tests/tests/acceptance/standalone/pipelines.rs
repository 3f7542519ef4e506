//! Pipeline files, as `init` writes them and as people type them.

use serde_json::json;
use test_support::{Connector, shared};

use super::{Project, numbered};
use crate::warehouse::{DuckDb, Lake, Postgres, Warehouse};

#[test]
fn collections_are_chosen_by_pattern_and_by_file() {
    let warehouse = DuckDb::new();
    let mut project = Project::new(&warehouse);
    ["events", "orders", "tmp_1", "tmp_2"].iter().for_each(|name| project.database.insert(name, &numbered(0..2)));
    project.pipeline["collections"] = json!([{"name": "tmp_2"}, {"name": "tmp_*", "mode": "skip"}]);
    project.pipeline["collections_folder"] = "streams".into();
    project.save("streams/events.yml", "cursor: n\nsource:\n  exclude: [items]\n");
    project.save("streams/._events.yml", "\0\u{5}\u{16}\u{7}Mac OS X");
    assert_eq!(project.sync("sync"), [2, 2, 2]);

    // A cursor sees no deletes, so only a repair brings them.
    project.database.delete("events", &numbered(0..1));
    project.sync("sync");
    assert_eq!(project.json("verify --repair").1["streams"][0]["faults"], json!({"0": "extra"}));
    assert_eq!(project.count(&warehouse, "events"), 1);
    let tables =
        warehouse.select(&["table_name"], &format!("{}_raw.tables ORDER BY 1", project.database.name)).concat();
    assert_eq!(
        tables,
        ["events", "orders", "orders__items", "tmp_2", "tmp_2__items"].map(|name| Some(name.to_owned()))
    );
}

#[test]
fn init_writes_a_pipeline_that_runs_and_holds_no_secret() {
    let project = Project::new(&DuckDb::new());
    project.database.insert("or: \"ders\" [1]", &numbered(0..2));
    let uri = format!("{}{}?appName=hunter2", shared::mongodb().uri(), project.database.name);
    let text = Connector::destination().command("init").arg(&uri).run().succeeded().stdout;
    assert!(!text.contains("hunter2"));

    let sync = || Connector::destination().command("sync").arg(project.save("pipeline.yml", &text));
    assert!(
        sync()
            .run()
            .stderr
            .contains("line 5: `source.database_config.connection_string` needs the environment variable MONGODB_URI")
    );
    let outcome = sync().env("MONGODB_URI", uri).run().succeeded();
    assert!(outcome.stdout.contains("Records: 2 from 1 collection") && outcome.stderr.is_empty(), "{}", outcome.stderr);
}

#[test]
fn a_mistake_in_a_pipeline_is_named_with_its_line() {
    let project = Project::new(&DuckDb::new());
    project.database.insert("orders", &numbered(0..1));
    let source = format!(
        "source:\n  database_config:\n    connection_string: {}\n    databases: [{}]\n",
        shared::mongodb().uri(),
        project.database.name
    );
    for (rest, phrases) in [
        ("destnation: {}\n", ["line 5:", "Did you mean `destination`?"]),
        ("  worker: 2\n", ["line 5:", "Did you mean `workers`?"]),
        ("destination:\n  warehouse:\n    type: duckdb\n    pth: hunter2\n", ["line 8:", "Did you mean `path`?"]),
        ("collections:\n  - name: a\n  - name: orders\n    mode: upsert\n", ["line 8:", "must be one of"]),
        ("collections:\n  - {name: order, mode: skip}\n", ["matches no collection", "Did you mean \"orders\"?"]),
        ("collections:\n  - name: a\n    destination:\n      histroy: true\n", ["line 8:", "`history`? `spec`"]),
        (
            "collections:\n  - name: a\n    destination:\n      columns: [{name: y, sql: f(a, hunter2)}]\n",
            ["line 8:", "comma"],
        ),
        ("---\ncollections: []\n", ["line", "Remove the `---`"]),
        ("source: hunter2\n", ["line 5", "duplicate"]),
        ("  hash_salt: \"hunter2\n", ["line", "not valid YAML"]),
    ] {
        let text = format!("\u{feff}{source}{rest}").replace('\n', "\r\n");
        let outcome = Connector::destination().command("sync").arg(project.save("pipeline.yml", &text)).run();
        assert!(outcome.code == Some(1) && !outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
        assert!(phrases.iter().all(|phrase| outcome.stderr.contains(phrase)), "{rest}{}", outcome.stderr);
    }
}

#[test]
fn the_checked_in_pipeline_schema_is_current() {
    let schema = Connector::destination().command("init").arg("--json-schema").run().succeeded().stdout;
    test_support::assert_spec_is_current("pipeline.schema.json", &schema);
}

#[test]
fn a_pipeline_works_as_people_type_it() {
    let (warehouse, server) = (Postgres::new(), shared::postgres());
    let project = Project::new(&warehouse);
    let days = ["2023-12-31", "2024-01-01", "2024-02-01"];
    project.database.insert_json("2024", days.map(|day| json!({"at": {"$date": format!("{day}T12:00:00Z")}})).into());
    let text = format!(
        "\u{feff}---
source:
  database_config: {{connection_string: '{}', databases: [{}]}}  # the shop
  whole_documents: False
destination:
  warehouse: {{type: postgres, host: 127.0.0.1, port: \"{}\", database: postgres, username: postgres, password: {}}}
collections:
- name: 2024
  cursor: at
  source:
    start: 2024-01-01
    end: 2024-02-01 10:30:00
",
        shared::mongodb().uri(),
        project.database.name,
        server.port,
        test_support::PostgresAddress::PASSWORD
    );
    Connector::destination()
        .command("sync")
        .positional_file("pipeline.yaml", text.replace('\n', "\r\n"))
        .run()
        .succeeded();
    assert_eq!(project.count(&warehouse, "_2024"), 1);
}

#[test]
fn scalars_are_read_as_they_were_typed_and_a_tilde_is_the_home_directory() {
    let project = Project::new(&DuckDb::new());
    project.database.insert_json("c", json!([{"_id": 1, "n": 1.5, "email": "a"}, {"_id": 2, "n": 9}]));
    let hash_with = |salt: &str| {
        let home = tempfile::tempdir().unwrap();
        let text = format!(
            "source:
  database_config: {{connection_string: '{}', databases: [{}]}}
  hash_salt: {salt}
  batch_size: 1_000
destination:
  warehouse: {{type: duckdb, path: ~/w.duckdb}}
collections:
- name: c
  source: {{hash: [email], filter: {{n: 1.50}}}}
  destination: {{history: yes}}
",
            shared::mongodb().uri(),
            project.database.name
        );
        let sync = Connector::destination().command("sync").positional_file("pipeline.yml", text);
        sync.env("HOME", home.path()).run().succeeded();
        let warehouse = duckdb::Connection::open(home.path().join("w.duckdb")).unwrap();
        let query = format!("SELECT string_agg(email) FROM {}", project.table("c_history"));
        warehouse.query_row(&query, [], |row| row.get::<_, String>(0)).unwrap()
    };
    for salt in ["0x1F", "007", "1.10", "True"] {
        assert_eq!(hash_with(salt), hash_with(&format!("'{salt}'")), "{salt}");
    }
}

#[test]
fn the_float_and_date_settings_of_a_database_do_not_change_what_verify_reads() {
    let name = test_support::unique_name("rounding");
    let warehouse = Postgres::in_new_database(&name);
    for setting in ["extra_float_digits = 0", "DateStyle = 'SQL, DMY'", "quote_all_identifiers = on"] {
        warehouse.execute(&format!("ALTER DATABASE {name} SET {setting}"));
    }
    let project = Project::new(&warehouse);
    project.database.insert_json("c", json!([{"x": 0.333_333_333_333_333_3, "at": {"$date": "2024-01-02T00:00:00Z"}}]));
    project.sync("sync");
    project.assert_verified(1);
}

#[test]
fn check_tests_the_source_and_each_schema_that_the_pipeline_writes() {
    let (warehouse, user) = (Postgres::new(), test_support::unique_name("loader"));
    let mut project = Project::new(&warehouse);
    project.database.insert("c", &numbered(0..1));
    let schema = project.database.name.clone();
    warehouse.run_script(&format!(
        "CREATE USER {user} PASSWORD 'hunter2'; CREATE SCHEMA {schema}; CREATE SCHEMA {schema}_raw AUTHORIZATION {user}"
    ));
    let settings = &mut project.pipeline["destination"]["warehouse"];
    (settings["username"], settings["password"]) = (user.as_str().into(), "hunter2".into());
    let refused = project.command("check").run();
    let expected = format!("for schema {schema}. Grant the user USAGE and CREATE on it.");
    assert!(refused.code == Some(1) && refused.stderr.contains(&expected), "{}", refused.stderr);

    warehouse.execute(&format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}"));
    project.command("check").run().succeeded();
    assert_eq!(project.sync("sync"), [1]);
    project.pipeline["source"]["database_config"]["databases"] = json!(["absent"]);
    assert_eq!(project.command("check").run().code, Some(1));
}

#[test]
fn check_refuses_the_streams_that_a_sync_would_refuse() {
    let warehouse = Lake::new();
    let mut project = Project::new(&warehouse);
    project.database.insert("c", &numbered(0..1));
    project.command("check").run().succeeded();
    project.pipeline["collections"] = json!([{"name": "c", "mode": "dedup"}]);
    let [check, sync] = ["check", "sync"].map(|command| project.command(command).run());
    assert_eq!((check.code, &check.stderr), (Some(1), &sync.stderr));
}
