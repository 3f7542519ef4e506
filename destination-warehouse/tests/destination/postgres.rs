//! What only Postgres does: log-in, TLS, grants, and more than one writer.

use std::io::Write;

use serde_json::{Value, json};
use test_support::{Certificates, PostgresServer, Running, free_port, shared, unique_name};

use crate::bad_input::{assert_check_passes, refusal};
use crate::harness::{Engine, Postgres, Stream, Warehouse, assert_fails, lines};

fn with(mut config: Value, settings: Value) -> Value {
    config["warehouse"].as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    config
}

/// Sends a record and waits until it is durable.
fn send(running: &mut Running, stream: &Stream, id: i64) {
    let messages = [stream.record(&format!(r#"{{"id":{id}}}"#)), stream.state(json!({"at": id}))];
    running.stdin().write_all(lines(&messages).as_bytes()).unwrap();
    while running
        .next_message()
        .is_some_and(|message| message["type"] == "LOG" && !message.to_string().contains("has failed"))
    {}
}

#[test]
fn check_names_what_the_server_refused() {
    let warehouse = Warehouse::new(Postgres::new());
    let user = unique_name("reader");
    warehouse.engine.run(&format!("CREATE USER {user} PASSWORD 'hunter2'"));
    assert_check_passes(&with(warehouse.config(), json!({"ssl_mode": "disable"})));
    for (settings, phrase) in [
        (json!({"password": "hunter2"}), "Check `username`, `password`"),
        (json!({"database": "absent"}), "correct `database`"),
        (json!({"port": free_port().unwrap()}), "Cannot reach Postgres"),
        (json!({"ssl_mode": {"mode": "require"}}), "Cannot secure the connection"),
        (json!({"username": user, "password": "hunter2"}), "to create the schema \"public_raw\""),
    ] {
        let message = refusal(&with(warehouse.config(), settings));
        assert!(message.contains(phrase), "{message}");
    }
}

/// Starts a server that presents the certificate `server`, and asks for a client certificate from `certified`.
fn start_tls_server(certificates: &Certificates) -> PostgresServer {
    let builder = PostgresServer::builder(&shared::tools()).setting("ssl", "on").setting("ssl_ca_file", "root.crt");
    let rules = "hostssl all certified all cert\nhost all all all scram-sha-256\n";
    let builder = builder.file("root.crt", certificates.read("authority.crt")).file("pg_hba.conf", rules);
    let builder = builder.file("server.crt", certificates.read("server.crt"));
    builder.file("server.key", certificates.read("server.key")).start().unwrap()
}

fn build_tls_config(server: &PostgresServer, host: &str, mode: &str, authority: Option<&str>) -> Value {
    let settings = json!({"host": host, "ssl_mode": {"mode": mode, "ca_certificate": authority}});
    with(server.address().destination_config(), settings)
}

#[test]
fn certificates_are_verified_as_the_mode_says() {
    let certificates = Certificates::create();
    certificates.issue("server", "/CN=server", &[Certificates::SIGNED, Certificates::LOCALHOST]);
    certificates.issue("unrelated", "/CN=unrelated", &[]);
    let server = start_tls_server(&certificates);
    let [authority, unrelated] = ["authority.crt", "unrelated.crt"].map(|name| certificates.read(name));

    assert_check_passes(&build_tls_config(&server, "localhost", "verify-full", Some(&authority)));
    assert_check_passes(&build_tls_config(&server, "127.0.0.1", "verify-ca", Some(&authority)));
    assert_check_passes(&build_tls_config(&server, "127.0.0.1", "require", None));
    for (host, mode, authority, expected) in [
        ("127.0.0.1", "verify-full", Some(&*authority), "subjectAltName"),
        ("localhost", "verify-ca", Some(&unrelated), "`ssl_mode.ca_certificate`"),
        ("localhost", "verify-full", None, "`ssl_mode.ca_certificate`"),
    ] {
        let message = refusal(&build_tls_config(&server, host, mode, authority));
        assert!(message.contains("Cannot secure the connection") && message.contains(expected), "{message}");
    }
}

#[test]
fn version_1_certificates_with_only_a_common_name_work_on_both_sides() {
    let certificates = Certificates::create();
    certificates.issue("server", "/CN=localhost", &[Certificates::SIGNED, Certificates::VERSION_1]);
    certificates.issue("client", "/CN=certified", &[Certificates::SIGNED, Certificates::VERSION_1]);
    let server = start_tls_server(&certificates);
    assert_check_passes(&build_tls_config(&server, "127.0.0.1", "require", None));

    Postgres::at(server.address()).run("CREATE USER certified SUPERUSER");
    let mut config = build_tls_config(&server, "localhost", "verify-full", Some(&certificates.read("authority.crt")));
    config["warehouse"]["username"] = "certified".into();
    config["warehouse"]["ssl_mode"]["client_certificate"] = certificates.read("client.crt").into();
    config["warehouse"]["ssl_mode"]["client_key"] = certificates.read("client.key").into();
    assert_check_passes(&config);
}

#[test]
fn a_self_signed_certificate_is_trusted_as_its_own_authority() {
    let certificates = Certificates::create();
    certificates.issue("server", "/CN=localhost", &[]);
    let pinned = certificates.read("server.crt");
    assert_check_passes(&build_tls_config(&start_tls_server(&certificates), "localhost", "verify-full", Some(&pinned)));
}

#[test]
fn grants_and_views_survive_an_overwrite_and_a_widening() {
    let warehouse = Warehouse::new(Postgres::new());
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long"})).overwrite();
    warehouse.load(&stream, &[r#"{"_id":1,"n":1}"#]);
    let (user, [table, view, stored]) = (unique_name("analyst"), ["c", "v", "m"].map(|name| warehouse.table(name)));
    warehouse.engine.run(&format!(
        "CREATE USER {user}; CREATE VIEW {view} WITH (security_barrier) AS SELECT * FROM {table};
         CREATE MATERIALIZED VIEW {stored} AS SELECT n FROM {view}; CREATE INDEX by_n ON {stored} (n);
         COMMENT ON VIEW {view} IS 'it''s mine'; GRANT SELECT ON {table}, {view} TO {user}; ALTER MATERIALIZED VIEW {stored} OWNER TO {user}"
    ));
    let describe = || {
        warehouse.engine.run(&format!(
            "SELECT relname::text, relowner::regrole::text, relacl::text, reloptions::text, obj_description(oid, 'pg_class') \
             FROM pg_class WHERE relnamespace = '{}'::regnamespace ORDER BY 1",
            warehouse.namespace
        ))
    };
    let before = describe();

    warehouse.load(&stream, &[r#"{"_id":"text","n":1.5,"_ab_extra":{"new":1}}"#]);
    assert_eq!(describe(), before);
    assert_eq!(warehouse.rows("v", "_id n"), [r#""text"|1.5"#]);
}

#[test]
fn a_stale_run_cannot_commit_once_a_newer_one_has_started() {
    let warehouse = Warehouse::new(Postgres::new());
    let stream = warehouse.foreign("c", json!({})).append();
    let mut stale = warehouse.command(&[&stream]).spawn();
    send(&mut stale, &stream, 1);
    warehouse.load(&stream, &[r#"{"id":2}"#]);
    send(&mut stale, &stream, 3);

    let stale = stale.finish();
    assert_fails(&stale, "system_error", "Another run has written this stream");
    assert_eq!(stale.states().len(), 1);
    assert_eq!(warehouse.rows("c", "id"), ["1", "2"]);
}

#[test]
fn a_lost_connection_is_opened_again() {
    let server = PostgresServer::builder(&shared::tools()).start().unwrap();
    let warehouse = Warehouse::new(Postgres::at(server.address()));
    let stream = warehouse.foreign("c", json!({})).append();
    let mut running = warehouse.command(&[&stream]).spawn();
    send(&mut running, &stream, 1);
    warehouse.engine.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'destination-warehouse'",
    );
    send(&mut running, &stream, 2);

    assert!(running.finish().succeeded().logs().contains("Trying again"));
    assert_eq!(warehouse.rows("c", "id"), ["1", "2"]);
}

mod full {
    use super::*;

    #[test]
    fn the_oldest_supported_version_merges_and_widens() {
        let server = PostgresServer::builder(&shared::oldest_postgres_tools()).start().unwrap();
        let warehouse = Warehouse::new(Postgres::at(server.address()));
        let stream = warehouse.collection("c", json!({"_id": "long", "a": ["long"]}));
        warehouse.write(&stream, &[stream.version(1, 1, r#","a":[1]"#), stream.version(2, 1, r#","a":[2]"#)]);
        warehouse.engine.run(&format!(
            "CREATE VIEW {} AS SELECT * FROM {}",
            warehouse.table("v"),
            warehouse.table("c__a")
        ));
        warehouse.write(&stream, &[stream.version(1, 2, r#","a":[1.5]"#), stream.delete(2, 2)]);
        assert_eq!(warehouse.rows("v", "_root_id value"), ["1|1.5"]);
    }
}

#[test]
fn a_publication_of_all_tables_allows_every_update_whether_it_came_before_or_after_them() {
    for is_first in [true, false] {
        let server = PostgresServer::builder(&shared::tools()).setting("wal_level", "logical").start().unwrap();
        let warehouse = Warehouse::new(Postgres::at(server.address()));
        let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}));
        if !is_first {
            warehouse.write(&stream, &stream.snapshot("a", 1, 1..3));
        }
        warehouse.engine.run("CREATE PUBLICATION everything FOR ALL TABLES; CREATE TABLE public.unrelated (n integer)");
        // A first merge this large creates its tables again, and the sweep then deletes from them.
        let large = stream.version(9, 1, &format!(r#","_ab_extra":{{"text":"{}"}}"#, "x".repeat(9 << 20)));
        warehouse.write(&stream, &[vec![large], stream.snapshot("b", 2, 1..3)].concat());
        for position in [3, 4] {
            let version = stream.version(1, position, &format!(r#","_ab_extra":{{"links":[{position}]}}"#));
            warehouse.write(&stream, &[version, stream.delete(2, position)]);
        }
        assert_eq!(warehouse.rows("c", "_id"), ["1"]);
        assert_eq!(warehouse.rows("c__links", "value"), ["4"]);
        let identity = warehouse.engine.run("SELECT relreplident FROM pg_class WHERE relname = 'unrelated'");
        assert_eq!(identity, [[Some("d".into())]]);
    }
}

#[test]
fn the_timeouts_and_the_time_zone_of_a_role_change_nothing() {
    let mut warehouse = Warehouse::new(Postgres::new());
    let user = unique_name("limited");
    let settings = ["statement_timeout = 300", "transaction_timeout = 300", "TimeZone = 'Asia/Tokyo'"];
    let settings = settings.map(|setting| format!("ALTER ROLE {user} SET {setting}")).join(";");
    warehouse.engine.run(&format!("CREATE USER {user} SUPERUSER PASSWORD 'hunter2'; {settings}"));
    warehouse.settings = with(warehouse.config(), json!({"username": user, "password": "hunter2"}));
    let day = json!({"name": "day", "type": "date", "sql": "CAST(at AS date)"});
    warehouse.set(json!({"before_merge": "SELECT 1, 2; SELECT pg_sleep(0.5);", "columns": [day]}));
    let stream = warehouse.collection("c", json!({"_id": "long", "at": "date"}));
    warehouse.write(&stream, &[stream.version(1, 1, r#","at":"2024-01-01T23:00:00.000Z""#)]);
    assert_eq!(warehouse.rows("c", "day"), ["2024-01-01"]);
}

#[test]
fn computed_and_retyped_columns_count_toward_the_width_of_a_row() {
    let mut warehouse = Warehouse::new(Postgres::new());
    let build_record = |count, value: Value| {
        Value::Object((0..count).map(|index| (format!("f{index}"), value.clone())).collect()).to_string()
    };
    let computed = (0..29).map(|index| json!({"name": format!("c{index}"), "type": "text", "sql": "f0"}));
    warehouse.set(json!({"columns": computed.collect::<Vec<_>>()}));
    let stream = warehouse.foreign("c", json!({})).append();
    warehouse.load(&stream, &[&build_record(400, "x".repeat(23).into())]);
    assert_eq!(warehouse.rows("c", "c28"), ["x".repeat(23)]);

    let mut warehouse = Warehouse::new(Postgres::new());
    let (stream, record) = (warehouse.foreign("c", json!({})).overwrite(), build_record(1000, i64::MAX.into()));
    warehouse.load(&stream, &[&record]);
    let retyped = (0..80).map(|index| json!({"field": format!("f{index}"), "type": "text"}));
    warehouse.set(json!({"columns": retyped.collect::<Vec<_>>()}));
    assert_fails(&warehouse.try_write(&stream, &[stream.record(&record)]), "config_error", "retype fewer columns");
}
