//! A three-node replica set and a two-shard cluster.

use bson::{Document, doc};
use serde_json::json;
use test_support::{MongoAddress, MongoServer, free_port, shared};

use super::Daemon;
use crate::fixture::*;

fn is_primary(server: &MongoServer) -> bool {
    server.address().command("admin", doc! {"isMaster": 1}).is_ok_and(|reply| reply.get_bool("ismaster").unwrap())
}

fn replica_set(name: &str, size: usize, role: &[&str]) -> Vec<MongoServer> {
    let arguments =
        ["--replSet", name, "--wiredTigerCacheSizeGB", "0.25", "--setParameter", "periodicNoopIntervalSecs=1"];
    let start = |_| MongoServer::builder(&shared::tools()).args(arguments).args(role).start().unwrap();
    let servers: Vec<_> = (0..size).map(start).collect();
    let members: Vec<Document> =
        servers.iter().zip(0..).map(|(server, id)| doc! {"_id": id, "host": server.address().host()}).collect();
    let settings = doc! {"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500};
    let config = doc! {"_id": name, "members": members, "configsvr": role == ["--configsvr"], "settings": settings};
    servers[0].address().command("admin", doc! {"replSetInitiate": config}).unwrap();
    wait_until("there is a primary", || servers.iter().any(is_primary));
    servers
}

#[test]
fn a_copy_and_a_change_stream_survive_losing_the_primary() {
    let mut servers = replica_set("three", 3, &[]);
    let hosts: Vec<_> = servers.iter().map(|server| server.address().host()).collect();
    let shop = Shop::on(&format!("mongodb://{}/?replicaSet=three", hosts.join(","))).with(json!({"batch_size": 50}));
    shop.insert("c", padded(0..3000));
    let mut connection = shop.connect(&["c"], CHANGES);

    let running = connection.stall();
    let primary = servers.iter().find(|server| is_primary(server)).unwrap().address();
    wait_until("the primary steps down", || primary.command("admin", doc! {"replSetStepDown": 15}).is_ok());
    assert_eq!(ids(&connection.keep(running.finish().succeeded())), (0..3000).collect::<Vec<_>>());

    shop.insert("c", padded(3000..6000));
    let running = connection.stall();
    servers.retain(|server| !is_primary(server));
    let outcome = connection.keep(running.finish().succeeded());
    assert_mentions(&outcome.logs(), "Trying again");
    assert_eq!(ids(&outcome), (3000..6000).collect::<Vec<_>>());

    let shop = shop.with(json!({"read_preference": "secondary"}));
    shop.insert("d", padded(0..3000));
    let running = shop.connect(&["d"], FULL_REFRESH).stall();
    let secondary = servers.iter().find(|server| !is_primary(server)).unwrap().address();
    let status = secondary.command("admin", doc! {"top": 1}).unwrap();
    let reads = status.get_document("totals").unwrap().get_document(format!("{}.d", shop.name)).unwrap();
    assert!(reads.get_document("queries").unwrap().get_i32("count").unwrap() > 0);
    assert_eq!(running.finish().succeeded().records().len(), 3000);
    assert_follows_changes(&shop, "e");
}

#[test]
fn no_cursor_stays_open_on_a_secondary() {
    let servers = replica_set("two", 2, &[]);
    let hosts: Vec<_> = servers.iter().map(|server| server.address().host()).collect();
    let shop = Shop::on(&format!("mongodb://{}/?replicaSet=two&readPreference=secondaryPreferred", hosts.join(",")));
    shop.insert("c", numbered(0..10));
    let mut connection = shop.connect(&["c"], CHANGES);
    assert_eq!((ids(&connection.sync()).len(), ids(&connection.sync()).len()), (10, 0));
    let own_cursors = doc! {"type": "idleCursor", "ns": {"$regex": &shop.name}};
    let pipeline = [doc! {"$currentOp": {"idleCursors": true, "allUsers": true}}, doc! {"$match": own_cursors}];
    for server in &servers {
        let read_preference = doc! {"mode": "nearest"};
        let command =
            doc! {"aggregate": 1, "pipeline": &pipeline[..], "cursor": {}, "$readPreference": read_preference};
        let reply = server.address().command("admin", command).unwrap();
        assert_eq!(reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap().len(), 0);
    }
}

#[test]
fn a_sharded_cluster_is_read_and_a_shared_id_is_refused() {
    let config_servers = replica_set("config", 1, &["--configsvr"]);
    let shards = ["a", "b"].map(|name| (name, replica_set(name, 1, &["--shardsvr"])));
    let router = MongoAddress { port: free_port().unwrap() };
    let mut mongos = shared::tools().command("mongos");
    mongos.args(["--bind_ip", "127.0.0.1", "--nounixsocket", "--port", &router.port.to_string(), "--configdb"]);
    let _mongos = Daemon::start(mongos.arg(format!("config/{}", config_servers[0].address().host())), router.port);
    let shop = Shop::on(&router.uri()).with(json!({"batch_size": 20}));
    for (name, servers) in &shards {
        shop.run_on("admin", doc! {"addShard": format!("{name}/{}", servers[0].address().host())});
    }
    shop.run_on("admin", doc! {"enableSharding": &shop.name, "primaryShard": "a"});
    let namespace = format!("{}.c", shop.name);
    shop.run_on("admin", doc! {"shardCollection": &namespace, "key": {"r": 1}});
    shop.run_on("admin", doc! {"split": &namespace, "middle": {"r": "m"}});
    shop.run_on("admin", doc! {"moveChunk": &namespace, "find": {"r": "us"}, "to": "b"});

    shop.insert("c", (0..1000).map(|id| doc! {"_id": id, "r": if id % 2 == 0 { "eu" } else { "us" }}));
    let mut connection = shop.connect(&["c"], CHANGES);
    let outcome = connection.sync();
    assert_eq!(ids(&outcome), (0..1000).collect::<Vec<_>>());
    assert_mentions(&outcome.logs(), "The oplog reaches back at least");

    let move_to = |id: i32, from: &str, to: &str| {
        wait(shop.collection("c").update_one(doc! {"_id": id, "r": from}, doc! {"$set": {"r": to}})).unwrap();
    };
    move_to(0, "eu", "us");
    move_to(1, "us", "eu");
    move_to(2, "eu", "asia");
    shop.delete("c", 3);
    let changes = documents(&connection.sync());
    let last = |id: i32| changes.iter().rfind(|record| record["_id"] == id).unwrap().clone();
    let expected = [
        json!({"_id": 0, "r": "us"}),
        json!({"_id": 1, "r": "eu"}),
        json!({"_id": 2, "r": "asia"}),
        json!({"_id": 3, "deleted": true}),
    ];
    assert_eq!([0, 1, 2, 3].map(last), expected);
    assert_follows_changes(&shop, "unsharded");
    let mut from_secondaries = shop.connect(&["c"], FULL_REFRESH);
    from_secondaries.config["read_preference"] = "secondary".into();
    assert_mentions(&only_error(&from_secondaries.read().run(), "transient_error"), "`read_preference`");

    shop.insert("c", [doc! {"_id": 500, "r": "us"}]);
    assert_mentions(&only_error(&connection.read().run(), "config_error"), "same _id");
    let mut copy = shop.connect(&["c"], FULL_REFRESH);
    copy.config["batch_size"] = 1.into();
    for _ in 0..2 {
        assert_mentions(&only_error(&copy.keep(copy.read().run()), "config_error"), "same _id");
    }
}
