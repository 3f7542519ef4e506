//! A bad network or a restart costs a read some time, and no document.

use bson::doc;
use serde_json::json;
use test_support::torture::PATIENCE_SECONDS;
use test_support::{Mishap, MongoServer, Network, shared};

use crate::fixture::*;

/// Strikes a first load, and then a read of changes.
fn strike(mishap: Mishap, request: &'static [&str]) {
    let (shop, network) = (Shop::new().with(json!({"batch_size": 2})), Network::before(shared::mongodb().port));
    shop.insert("c", numbered(0..5));
    let mut connection = shop.connect(&["c"], CHANGES);
    let uri = format!("mongodb://{}/?directConnection=true", network.host());
    connection.config["database_config"]["connection_string"] = uri.into();
    let patience = if mishap == Mishap::Stall { "4" } else { "60" };
    let mut sync = || connection.keep(connection.read().env(PATIENCE_SECONDS, patience).run()).succeeded();
    network.strike_at(mishap, request);
    assert_eq!(ids(&sync()), [0, 1, 2, 3, 4]);
    let has_struck = network.calm();

    shop.insert("c", numbered(5..9));
    network.strike_at(mishap, request);
    assert_eq!(ids(&sync()), [5, 6, 7, 8]);
    assert!(has_struck && network.calm(), "{request:?} was not sent");
}

#[test]
fn a_lost_request_or_reply_is_made_up_for() {
    for request in [&["listCollections"], &["$changeStream"], &["getMore"]] {
        [Mishap::Cut, Mishap::LoseReply].into_iter().for_each(|mishap| strike(mishap, request));
    }
}

#[test]
fn a_silent_cursor_is_given_up() {
    strike(Mishap::Stall, &["getMore"]);
}

#[test]
fn a_silent_command_is_given_up() {
    strike(Mishap::Stall, &["listCollections", "isMaster"]);
}

#[test]
fn an_applications_short_timeout_does_not_end_a_slow_query() {
    let slow = json!({"streams": [{"name": "c", "filter": r#"{"$where": "sleep(50) || true"}"#}]});
    let mut shop = Shop::new().with(slow);
    let uri = format!("{}?socketTimeoutMS=10", shared::mongodb().uri());
    shop.config["database_config"]["connection_string"] = uri.into();
    shop.insert("c", numbered(0..2));
    assert_eq!(ids(&shop.connect(&["c"], None).sync()), [0, 1]);
}

mod full {
    use super::*;

    #[test]
    fn a_copy_outlasts_a_crash_of_the_server() {
        let mut server = MongoServer::builder(&shared::tools()).replica_set().start().unwrap();
        let shop = Shop::on(&format!("{}?w=majority", server.address().uri())).with(json!({"batch_size": 50}));
        shop.insert("c", padded(0..3_000));
        let running = shop.connect(&["c"], CHANGES).stall();
        server.restart().unwrap();
        let outcome = running.finish().succeeded();
        assert_mentions(&outcome.logs(), "Trying again");
        assert_eq!(ids(&outcome), Vec::from_iter(0..3_000));
    }

    /// By the drivers' specification, the label decides, whatever the code.
    #[test]
    fn a_change_stream_resumes_after_any_error_that_is_labelled_resumable() {
        let server = MongoServer::builder(&shared::tools()).replica_set().start().unwrap();
        let shop = Shop::on(&server.address().uri()).with(json!({"batch_size": 1}));
        shop.insert("c", numbered(0..1));
        let mut connection = shop.connect(&["c"], CHANGES);
        connection.sync();
        shop.insert("c", numbered(1..4));
        let fault = doc! {"failCommands": ["getMore"], "errorCode": 50, "errorLabels": ["ResumableChangeStreamError"]};
        shop.run_on("admin", doc! {"configureFailPoint": "failCommand", "mode": {"times": 1}, "data": fault});
        assert_eq!(ids(&connection.sync()), [1, 2, 3]);
    }
}
