//! Servers of their own: standalone, and a replica set that needs a log-in.

use std::os::unix::fs::PermissionsExt;

use bson::{Document, doc};
use serde_json::json;
use test_support::{MongoServer, shared};

use crate::fixture::*;

const PASSWORD: &str = "p@ss:w/rd?#%41 é";

#[test]
fn a_standalone_server_offers_cursors_and_explains_change_streams() {
    let server = MongoServer::builder(&shared::tools()).start().unwrap();
    let shop = Shop::on(&format!("{}?compressors=zstd", server.address().uri()));
    shop.insert("c", [doc! {"_id": 1, "n": 1}]);
    assert_eq!(shop.stream("c").get("default_cursor_field"), None);
    assert_mentions(&only_error(&shop.connect(&["c"], CHANGES).read().run(), "config_error"), "standalone");
    let mut connection = shop.connect(&["c"], Some("n"));
    let first = connection.sync().records().remove(0);
    shop.set("c", 1, doc! {"n": 2});
    assert!(connection.sync().records()[0]["_ab_cdc_cursor"].as_i64() > first["_ab_cdc_cursor"].as_i64());
    assert_mentions(&server.log(), "zstd");
}

fn log_in_as(shop: &mut Shop, user: &str, privileges: Vec<Document>, roles: &[&str]) {
    shop.run(doc! {"createRole": user, "privileges": privileges, "roles": roles});
    shop.run(doc! {"createUser": user, "pwd": PASSWORD, "roles": [user]});
    let login = json!({"username": user, "password": PASSWORD, "auth_source": shop.name});
    shop.config["database_config"].as_object_mut().unwrap().extend(login.as_object().unwrap().clone());
}

fn change_streams_opened(shop: &Shop) -> i64 {
    let status = shop.run_on("admin", doc! {"serverStatus": 1});
    let stages = status.get_document("metrics").unwrap().get_document("aggStageCounters").unwrap();
    stages.get_i64("$changeStream").unwrap()
}

#[test]
fn the_least_privileges_are_enough_and_missing_ones_are_named() {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key_file, "localtestkey").unwrap();
    std::fs::set_permissions(&key_file, std::fs::Permissions::from_mode(0o600)).unwrap();
    let builder = MongoServer::builder(&shared::tools()).replica_set();
    let server = builder.args(["--keyFile".as_ref(), key_file.path().as_os_str()]).start().unwrap();
    server.address().command("admin", doc! {"createUser": "root", "pwd": "root", "roles": ["root"]}).unwrap();
    let host = server.address().host();
    let mut shop = Shop::on(&format!("mongodb://root:root@{host}/"));

    let names: Vec<String> = (0..30).map(|n| format!("many{n}")).collect();
    names.iter().for_each(|name| shop.insert(name, numbered(0..1)));
    let other = Shop::on(&format!("mongodb://root:root@{host}/"));
    other.insert("elsewhere", numbered(0..1));
    shop.config["database_config"]["databases"] = json!([shop.name, other.name]);
    let mut connection =
        shop.connect(&names.iter().map(String::as_str).chain(["elsewhere"]).collect::<Vec<_>>(), CHANGES);
    connection.sync();
    shop.insert("many7", numbered(1..2));
    other.insert("elsewhere", numbered(2..3));
    let before = change_streams_opened(&shop);
    assert_eq!(ids(&connection.read().run().succeeded()), [1, 2]);
    assert_eq!(change_streams_opened(&shop) - before, 1);

    let roles = vec![doc! {"role": "read", "db": &shop.name}, doc! {"role": "read", "db": &other.name}];
    shop.run_on("admin", doc! {"createUser": "typed", "pwd": PASSWORD, "roles": roles});
    connection.config["database_config"]["connection_string"] =
        format!("mongodb://typed:{PASSWORD}@{host}/?appName=a@b").into();
    assert_eq!(ids(&connection.sync()), [1, 2]);

    shop.config["database_config"]["databases"] = json!([shop.name]);
    log_in_as(&mut shop, "reader", vec![], &["read"]);
    assert_follows_changes(&shop, "whole_database");

    let on = |name: &str, may: &[&str]| doc! {"resource": {"db": &shop.name, "collection": name}, "actions": may};
    let privileges = vec![on("a", &["find", "changeStream"]), on("b", &["find", "changeStream"]), on("c", &["find"])];
    log_in_as(&mut shop, "narrow", privileges, &[]);
    ["b", "c"].into_iter().for_each(|name| shop.insert(name, numbered(0..1)));
    assert_follows_changes(&shop, "a");
    assert_eq!(shop.discover().iter().map(|stream| &stream["name"]).collect::<Vec<_>>(), ["a", "b", "c"]);
    assert_mentions(&shop.check().logs(), &format!("lacks the `changeStream` privilege on {}.c", shop.name));
    let mut connection = shop.connect(&["a", "b", "c"], CHANGES);
    let outcome = connection.keep(connection.read().run());
    assert_mentions(&only_error(&outcome, "config_error"), "changeStream");
    assert_eq!(ids(&outcome), [0, 1, 3]);
    assert_mentions(&outcome.logs(), "The oplog reaches back at least");

    shop.config["database_config"]["password"] = "wrong".into();
    assert_mentions(&check_failure(&shop.check()).unwrap(), "refused the log-in");
    shop.config = server.address().source_config(&shop.name);
    assert_mentions(&check_failure(&shop.check()).unwrap(), "`username`");
}

#[test]
fn a_replica_set_with_no_secondary_names_the_read_preference() {
    let shop = Shop::on(&format!("{}?replicaSet=test&serverSelectionTimeoutMS=50", shared::mongodb().uri()));
    shop.insert("c", numbered(0..1));
    let mut connection = shop.connect(&["c"], FULL_REFRESH);
    connection.config["read_preference"] = "secondary".into();
    assert_mentions(&only_error(&connection.read().run(), "transient_error"), "`read_preference`");
}
