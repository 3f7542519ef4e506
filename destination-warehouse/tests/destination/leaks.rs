//! Every secret and every value here holds one mark, which no output may repeat, whatever goes wrong.

use serde_json::{Value, json};
use test_support::s3::{LakeReader, RedshiftStandIn};
use test_support::{Connector, Outcome, bigquery_settings, free_port};

use crate::bad_input::refusal;
use crate::harness::{DuckDb, Engine, Postgres, Warehouse};

const MARK: &str = "hunter2";

#[track_caller]
fn assert_fails_discreetly(outcome: &Outcome) {
    assert!(outcome.code == Some(1) && !format!("{outcome:?}").contains(MARK), "{outcome:?}");
}

#[test]
fn no_wrong_secret_is_repeated() {
    let (postgres, lake, redshift) =
        (Postgres::new().config(), LakeReader::create().config(), RedshiftStandIn::start());
    let mut bigquery = bigquery_settings(free_port().unwrap());
    (bigquery["retry_timeout_seconds"], bigquery["access_token"]) = (1.into(), Value::Null);
    let tunnel = |method: &str, secret: &str| {
        let port = free_port().unwrap();
        json!({"tunnel_method": method, "tunnel_host": "127.0.0.1", "tunnel_port": port, "tunnel_user": "u", secret: MARK})
    };
    let pem = |kind: &str| format!("-----BEGIN {kind}-----\n{MARK}\n-----END {kind}-----\n");
    let identity =
        json!({"mode": "verify-full", "client_certificate": pem("CERTIFICATE"), "client_key": pem("PRIVATE KEY")});
    let mut staging = redshift.bucket.settings();
    staging["secret_access_key"] = MARK.into();
    for (settings, name, value) in [
        (&postgres, "pasword", json!(MARK)),
        (&postgres, "ssl_mode", identity),
        (&postgres, "ssl_mode", json!(MARK)),
        (&postgres, "tunnel_method", tunnel("SSH_KEY_AUTH", "ssh_key")),
        (&postgres, "tunnel_method", tunnel("SSH_PASSWORD_AUTH", "tunnel_user_password")),
        (&lake, "access_key_id", json!(MARK)),
        (&lake, "session_token", json!(MARK)),
        (&lake, "session_token", json!(format!("{MARK}\n{MARK}"))),
        (&lake, "s3_endpoint", json!(format!("http://key:{MARK}@127.0.0.1:{}", free_port().unwrap()))),
        (&redshift.config(), "password", json!(MARK)),
        (&redshift.config(), "uploading_method", staging),
        (&bigquery, "access_token", json!(MARK)),
        (&bigquery, "access_token", json!(format!("{MARK}\n{MARK}"))),
        (&bigquery, "credentials_json", json!(MARK)),
        (&bigquery, "credentials_json", json!(json!(MARK).to_string())),
        (&bigquery, "credentials_json", json!(json!({"type": "service_account", "private_key": [MARK]}).to_string())),
    ] {
        let mut settings = settings.clone();
        settings[name] = value;
        refusal(&json!({"warehouse": settings}));
    }
}

#[test]
fn a_config_that_is_broken_or_in_the_wrong_place_is_not_repeated() {
    let config = json!({"warehouse": {"type": "postgres", "password": MARK}, "streams": [{"name": "c"}]}).to_string();
    let write = || Connector::destination().command("write");
    for text in [&config[..config.len() - 30], &config.replace('"', "'"), &format!("password: {MARK}"), &config] {
        assert_fails_discreetly(&write().file("config", text).catalog(&json!({"streams": []})).run());
        assert_fails_discreetly(&write().config(&json!({})).file("catalog", text).run());
    }
}

/// Each statement makes the engine refuse the second of two records, with a message that quotes it.
fn assert_refusals_are_discreet<E: Engine + 'static>(engine: fn() -> E, obstacles: &[&str]) {
    for obstacle in obstacles {
        let warehouse = Warehouse::new(engine());
        let stream = warehouse.collection("c", json!({"_id": "string", "text": "string", "n": "long"}));
        let record = |id| stream.record(&json!({"_id": format!("{MARK}{id}"), "text": MARK, "n": MARK}).to_string());
        let first = warehouse.write(&stream, &[record(1)]);
        assert!(first.logs().contains("sibling") && !first.stdout.contains(MARK), "{}", first.stdout);
        warehouse.engine.run(&obstacle.replace("shop", &warehouse.namespace));
        assert_fails_discreetly(&warehouse.try_write(&stream, &[record(2)]));
    }
}

#[test]
fn no_refusal_by_duckdb_repeats_a_value() {
    let obstacles = [
        "CREATE UNIQUE INDEX mine ON shop.c (text)",
        "CREATE UNIQUE INDEX mine ON shop.c (CAST(replace(_id, 'hunter' || 21, '1') AS INT))",
        "CREATE UNIQUE INDEX mine ON shop_raw._airbyte_raw_c (substr(_ab_key, 1, 7))",
    ];
    assert_refusals_are_discreet(DuckDb::new, &obstacles);
}

#[test]
fn no_refusal_by_postgres_repeats_a_value() {
    let trigger = |body: &str| {
        format!(
            "CREATE FUNCTION shop.f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
             CREATE TRIGGER mine BEFORE INSERT ON shop.c FOR EACH ROW EXECUTE FUNCTION shop.f()"
        )
    };
    let obstacles = [
        "CREATE UNIQUE INDEX mine ON shop.c (text)",
        "ALTER TABLE shop.c ADD CHECK (text::int > 0) NOT VALID",
        "ALTER TABLE shop_raw._airbyte_raw_c ADD CHECK (FALSE) NOT VALID",
        &trigger("RAISE 'no %', NEW.text"),
        &trigger("PERFORM NEW.text::regclass"),
    ];
    assert_refusals_are_discreet(Postgres::new, &obstacles);
}
