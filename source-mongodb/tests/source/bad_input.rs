//! Each mistake gets one clear message, the right failure type, and no secret.

use bson::doc;
use serde_json::{Value, json};

use crate::fixture::*;

fn shop() -> Shop {
    let shop = Shop::new();
    shop.insert("orders", [doc! {"_id": 1, "note": "private value"}]);
    shop
}

fn statuses(outcome: &test_support::Outcome, name: &str) -> Vec<Value> {
    let all = outcome.payloads("trace").into_iter().map(|trace| trace["stream_status"].clone());
    all.filter(|status| status["stream_descriptor"]["name"] == name).map(|status| status["status"].clone()).collect()
}

#[test]
fn wrong_stream_settings_fail_check_and_read() {
    let mut shop = shop();
    let mut connection = shop.connect(&["orders"], FULL_REFRESH);
    for (mut entry, phrase) in [
        (json!({"name": "order", "exclude": ["note"]}), "Did you mean \"orders\""),
        (json!({"exlude": ["note"]}), "Did you mean `exclude`"),
        (json!({"exclude": ["_id"]}), "needs _id"),
        (json!({"include": ["a..b"]}), "not a field path"),
        (json!({"hash": ["note"]}), "hash_salt"),
        (json!({"filter": "{status: 1}"}), "not valid Extended JSON"),
        (json!({"filter": [1]}), "must be a JSON object"),
        (json!({"filter": {"a": {"$nope": 1}}}), "$nope"),
        (json!({"pipeline": [{"$out": "copy"}]}), "$out"),
        (json!({"pipeline": [{"$lookup": {"pipeline": [{"$merge": "copy"}]}}]}), "$merge"),
        (json!({"pipeline": {"$unwind": "$a"}}), "array of stages"),
        (json!({"start": "2024-01-01"}), "date_field"),
        (json!({"date_field": "at", "start": "yesterday"}), "`start` is not a time"),
        (json!({"date_field": "at", "start": "2024-02-01", "end": "2024-01-01"}), "not before"),
        (json!({"date_field": "at", "start": "2024-01-01", "window": "often"}), "`window`"),
    ] {
        entry.as_object_mut().unwrap().entry("name").or_insert("orders".into());
        shop.config["streams"] = json!([entry]);
        connection.config = shop.config.clone();
        assert_mentions(&check_failure(&shop.check()).unwrap(), phrase);
        let outcome = connection.read().run();
        assert_mentions(&only_error(&outcome, "config_error"), phrase);
        assert!(outcome.records().is_empty());
    }
}

#[test]
fn a_server_error_never_quotes_a_document() {
    let shop = shop();
    let mut connection = shop.connect(&["orders"], FULL_REFRESH);
    connection.config["streams"] = json!([{"name": "orders", "pipeline": [{"$project": {"n": {"$toInt": "$note"}}}]}]);
    let outcome = connection.read().run();
    assert_mentions(&only_error(&outcome, "config_error"), "ConversionFailure");
    assert!(!outcome.stdout.contains("private") && !outcome.stderr.contains("private"));
}

#[test]
fn wrong_connection_settings_fail_check_and_keep_secrets() {
    let mut shop = shop();
    let (valid, host) = (shop.config["database_config"].clone(), test_support::shared::mongodb().host());
    for (name, value, phrase) in [
        ("connection_string", json!("postgres://u:hunter2@127.0.0.1"), "must start with"),
        ("connection_string", json!("mongodb://u:hunter2"), "malformed"),
        ("connection_string", json!(format!("mongodb://u:hunter2@{host}/?tlsNonsense=1")), "`tlsNonsense`"),
        ("connection_string", json!(format!("mongodb://u:1/hunter2@{host}/")), "refused the log-in"),
        ("connection_string", json!(7.5), "connection_string"),
        ("databases", json!([]), "databases"),
        ("databases", json!(["a.b"]), "not a database name"),
        ("databases", json!(["no_such_database"]), "has no collection"),
        ("tls_ca_certificate", json!("/etc/hunter2.pem"), "PEM text"),
    ] {
        shop.config["database_config"] = valid.clone();
        shop.config["database_config"][name] = value;
        let outcome = shop.check();
        assert_mentions(&check_failure(&outcome).unwrap(), phrase);
        assert!(!outcome.stdout.contains("hunter2") && !outcome.stderr.contains("hunter2"), "{}", outcome.stdout);
    }
}

#[test]
fn snapshots_are_opened_even_if_the_source_cannot_start() {
    let shop = shop();
    let connection = shop.connect(&["orders"], FULL_REFRESH);
    let mut unreachable = connection.config.clone();
    let uri = format!("mongodb://127.0.0.1:{}/?serverSelectionTimeoutMS=200", test_support::free_port().unwrap());
    unreachable["database_config"]["connection_string"] = uri.into();
    let read = || source("read").catalog(&connection.catalog);
    for (run, failure_type, phrase) in [
        (read().config(&unreachable), "transient_error", "Cannot reach MongoDB"),
        (read().file("config", "{"), "config_error", "not valid JSON"),
        (read().config(&connection.config).file("state", "[{"), "config_error", "not valid JSON"),
    ] {
        let outcome = run.run();
        assert_mentions(&only_error(&outcome, failure_type), phrase);
        assert_eq!(marks(&outcome.messages()[0]["state"])["snapshot"]["complete"], false);
        assert_eq!(statuses(&outcome, "orders"), ["STARTED", "INCOMPLETE"]);
    }
}

#[test]
fn a_bad_state_is_refused_and_not_overwritten() {
    let shop = shop();
    let mut connection = shop.connect(&["orders"], CHANGES);
    let saved = connection.sync().states().pop().unwrap();
    let changed = |path: &str, value: Value| {
        let mut state = saved.clone();
        *state.pointer_mut(&format!("/stream/stream_state{path}")).unwrap() = value;
        state
    };
    for (state, phrase) in [
        (json!({"type": "GLOBAL", "global": {"shared_state": {}}}), "another connector"),
        (changed("", json!({"id": "650000000000000000000001"})), "damaged"),
        (changed("/marks/format", json!(99)), "newer version"),
    ] {
        connection.states = vec![state];
        let outcome = connection.read().run();
        assert_mentions(&only_error(&outcome, "config_error"), phrase);
        assert!(outcome.states().is_empty());
    }
    connection.states = vec![changed("/latest/seconds", json!(u32::MAX))];
    assert_mentions(&only_error(&connection.read().run(), "config_error"), "ahead of the server");
}

#[test]
fn a_bad_config_leaves_an_incremental_state_as_it_was() {
    let shop = shop();
    let mut connection = shop.connect(&["orders"], CHANGES);
    connection.sync();
    let config = std::mem::replace(&mut connection.config, json!({}));
    only_error(&connection.keep(connection.read().run()), "config_error");
    connection.config = config;
    assert!(connection.sync().records().is_empty());
}

#[test]
fn a_missing_collection_fails_alone() {
    let shop = shop();
    shop.insert("gone", numbered(5..6));
    for cursor in [FULL_REFRESH, CHANGES] {
        shop.run(doc! {"create": "gone"});
        let connection = shop.connect(&["gone", "orders"], cursor);
        shop.run(doc! {"drop": "gone"});
        let outcome = connection.read().run();
        assert_mentions(&only_error(&outcome, "config_error"), "does not exist");
        assert_eq!(outcome.errors()[0]["stream_descriptor"]["name"], "gone");
        assert_eq!(statuses(&outcome, "gone"), ["STARTED", "INCOMPLETE"]);
        assert_eq!(statuses(&outcome, "orders"), ["STARTED", "RUNNING", "COMPLETE"]);
        assert_eq!(ids(&outcome), [1]);
    }
}

#[test]
fn a_closed_output_ends_the_run_with_one_message() {
    let shop = Shop::new();
    ["a", "b"].into_iter().for_each(|name| shop.insert(name, padded(0..1000)));
    let piped = test_support::pipe(shop.connect(&["a", "b"], FULL_REFRESH).read(), source("spec"));
    assert_eq!((piped.source.code, piped.source.stderr.lines().count()), (Some(1), 1), "{}", piped.source.stderr);
    assert_mentions(&piped.source.stderr, "Cannot write to standard output");
}

#[test]
fn no_wrong_secret_is_repeated() {
    let shop = shop();
    let (connection, port) = (shop.connect(&["orders"], FULL_REFRESH), test_support::free_port().unwrap());
    let uri = |rest: &str| ("/database_config/connection_string", json!(format!("mongodb://127.0.0.1:{port}/{rest}")));
    let tunnel = |method: &str, secret: &str| {
        let host = "127.0.0.1";
        let tunnel = json!({"tunnel_method": method, "tunnel_host": host, "tunnel_port": port, "tunnel_user": "u", secret: "hunter2"});
        ("/tunnel_method", tunnel)
    };
    let pem = "-----BEGIN CERTIFICATE-----\nhunter2\n-----END CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\nhunter2";
    for (path, value) in [
        // Here the user is named like a host, and all up to the `@` is a password that looks like options.
        uri(&format!("a?hunter2=b@127.0.0.1:{port}/")),
        uri("?authMechanismProperties=hunter2"),
        uri("?proxyPassword=hunter2&proxyPassword=hunter2"),
        uri("?password:hunter2"),
        tunnel("SSH_KEY_AUTH", "ssh_key"),
        tunnel("SSH_PASSWORD_AUTH", "tunnel_user_password"),
        ("/database_config/tls_client_certificate", json!(pem)),
        ("/hash_salt", json!(["hunter2"])),
    ] {
        let (mut config, (parent, name)) = (shop.config.clone(), path.rsplit_once('/').unwrap());
        config.pointer_mut(parent).unwrap()[name] = value;
        let read = || source("read").config(&connection.config);
        let runs = [
            source("read").config(&config).catalog(&connection.catalog),
            read().catalog(&config),
            read().catalog(&connection.catalog).state(&config),
        ];
        for outcome in runs.map(test_support::Invocation::run) {
            assert!(outcome.code == Some(1) && !format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
        }
    }
}

#[test]
fn files_work_as_editors_save_them() {
    let shop = shop().with(json!({"batch_size": "10", "workers": 2.0, "whole_documents": "false"}));
    let mut connection = shop.connect(&["orders"], CHANGES);
    let lines = connection.sync().stdout;
    shop.insert("orders", numbered(2..3));
    let windows = |text: &str| format!("\u{feff}{text}\n\n").replace('\n', "\r\n");
    let encodings: [fn(String) -> Vec<u8>; 2] =
        [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for (encode, state) in
        encodings.into_iter().flat_map(|it| [(it, lines.clone()), (it, format!("{:#}", json!(connection.states)))])
    {
        let files = [
            ("config", format!("{:#}", connection.config)),
            ("catalog", format!("{:#}", connection.catalog)),
            ("state", state),
        ];
        let read = files.iter().fold(source("read"), |read, (option, text)| read.file(option, encode(windows(text))));
        assert_eq!(ids(&read.run().succeeded()), [2]);
    }
}
