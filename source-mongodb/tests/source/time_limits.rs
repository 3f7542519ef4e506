//! The cluster parameter `defaultMaxTimeMS`, and the deadline of a discovery.

use std::os::unix::fs::PermissionsExt;

use bson::doc;
use serde_json::json;
use test_support::torture::PATIENCE_SECONDS;
use test_support::{MongoServer, shared};

use crate::fixture::*;

/// Starts a server of its own. The config logs in as a reader, since `defaultMaxTimeMS` does not apply to root.
fn start_with_reader() -> (MongoServer, Shop) {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key_file, "localtestkey").unwrap();
    std::fs::set_permissions(&key_file, std::fs::Permissions::from_mode(0o600)).unwrap();
    let builder = MongoServer::builder(&shared::tools()).replica_set();
    let server = builder.args(["--keyFile".as_ref(), key_file.path().as_os_str()]).start().unwrap();
    server.address().command("admin", doc! {"createUser": "root", "pwd": "root", "roles": ["root"]}).unwrap();
    let mut shop = Shop::on(&format!("mongodb://root:root@{}/", server.address().host()));
    shop.run_on("admin", doc! {"createUser": "reader", "pwd": "reader", "roles": [{"role": "read", "db": &shop.name}]});
    shop.config["database_config"]["username"] = "reader".into();
    shop.config["database_config"]["password"] = "reader".into();
    (server, shop)
}

#[test]
fn a_read_resumes_after_the_default_time_limit_or_names_it() {
    let (_server, shop) = start_with_reader();
    shop.insert("c", numbered(0..40));
    let (mut copy, mut changes) = (shop.connect(&["c"], FULL_REFRESH), shop.connect(&["c"], CHANGES));
    let slow_down = |connection: &mut Connection, millis: u32| {
        let filter = json!({"$where": format!("sleep({millis}) || true")});
        connection.config["streams"] = json!([{"name": "c", "filter": filter}]);
    };
    slow_down(&mut changes, 50);
    changes.sync();
    shop.run_on("admin", doc! {"setClusterParameter": {"defaultMaxTimeMS": {"readOperations": 1000}}});

    slow_down(&mut copy, 50);
    assert_eq!(ids(&copy.sync()), Vec::from_iter(0..40));
    shop.insert("c", numbered(40..80));
    assert_eq!(ids(&changes.sync()), Vec::from_iter(40..80));
    slow_down(&mut copy, 1500);
    copy.config["batch_size"] = 2.into();
    assert_mentions(&only_error(&copy.read().run(), "transient_error"), "`defaultMaxTimeMS`");
}

#[test]
fn a_read_that_cannot_pass_equal_cursor_values_within_the_time_limit_fails() {
    const LISTED_HASHES: i32 = 5000;
    let (_server, shop) = start_with_reader();
    shop.insert("c", [doc! {"_id": -1, "at": 0}]);
    shop.run(doc! {"createIndexes": "c", "indexes": [{"key": {"at": 1}, "name": "at"}]});
    let mut connection = shop.connect(&["c"], Some("at"));
    let function = json!({"body": "function(isSlow) { return isSlow && sleep(3000) || true }", "args": ["$is_slow"], "lang": "js"});
    let filter = json!({"$expr": {"$function": function}});
    connection.config["streams"] = json!([{"name": "c", "filter": filter, "lookback_documents": 1}]);
    connection.config["batch_size"] = 500.into();
    connection.sync();
    // The last document has a higher value, so that a query for the highest one is fast.
    let documents = (0..LISTED_HASHES + 1200).map(|id| doc! {"_id": id, "at": 1, "is_slow": id > LISTED_HASHES + 1100});
    shop.insert("c", documents.chain([doc! {"_id": -2, "at": 2}]));
    shop.run_on("admin", doc! {"setClusterParameter": {"defaultMaxTimeMS": {"readOperations": 2000}}});
    let outcome = connection.read().run();
    assert_mentions(&only_error(&outcome, "transient_error"), "`defaultMaxTimeMS`");
    assert!((5001..12_000).contains(&outcome.records().len()), "{}", outcome.records().len());
}

#[test]
fn slow_collections_share_one_deadline_and_the_others_are_still_sampled() {
    let names = ["a", "b", "c"];
    let streams = names.map(|name| json!({"name": name, "filter": {"$where": "sleep(1000) || true"}}));
    let shop = Shop::new().with(json!({"workers": 1, "streams": streams}));
    names.iter().for_each(|name| shop.insert(name, numbered(0..10)));
    shop.insert("fast", [doc! {"_id": 1, "n": 1}]);
    let outcome = source("discover").config(&shop.config).env(PATIENCE_SECONDS, "8").run().succeeded();
    assert_eq!(outcome.logs().matches("sampling timed out").count(), names.len());
    assert_eq!(outcome.payloads("catalog")[0]["streams"][3]["json_schema"]["properties"]["n"]["bson_type"], "long");
}
