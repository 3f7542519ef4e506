//! Slow tests on deployments of their own. `cargo xtask test --full` runs them.

mod cluster;
mod oplog;
mod tunnel;

use std::process::{Child, Command, Stdio};

use bson::doc;
use serde_json::json;
use test_support::{MongoServer, shared};

use crate::fixture::*;

/// A server that `test_support` does not start. It is killed on drop.
struct Daemon(Child);

impl Daemon {
    fn start(command: &mut Command, port: u16) -> Self {
        let daemon = Self(command.stdout(Stdio::null()).spawn().unwrap());
        wait_until("the server listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn mongodb_5_works() {
    let server = MongoServer::builder(&shared::oldest_mongodb_tools()).replica_set().start().unwrap();
    let pipeline = json!([{"$unwind": "$tags"}, {"$project": {"_id": 0, "tags": 1}}]);
    let streams = json!([{"name": "links", "collection": "mixed", "pipeline": pipeline, "exclude": ["absent"]}]);
    let mut shop = Shop::on(&format!("{}?w=majority", server.address().uri()));
    assert_mentions(shop.run(doc! {"buildInfo": 1}).get_str("version").unwrap(), "5.0.");
    assert_follows_changes(&shop, "c");

    shop = shop.with(json!({"batch_size": 1, "checkpoint_records": 1, "streams": streams}));
    shop.insert("mixed", [doc! {"_id": 1, "n": 1, "tags": ["a"]}, doc! {"_id": "a", "n": 2}, doc! {"n": 3}]);
    assert_eq!(check_failure(&shop.check()), None);
    for cursor in [FULL_REFRESH, Some("n")] {
        assert_eq!(shop.connect(&["mixed"], cursor).sync_in_steps().len(), 3);
    }
    let mut connection = shop.connect(&["links", "mixed", "c"], CHANGES);
    connection.sync();
    shop.set("mixed", 1, doc! {"tags": ["b"]});
    assert!(documents(&connection.sync()).contains(&json!({"_id": 1, "rows": [{"tags": "b"}]})));
}
