//! The destination dies at each of its steps, or loses its connection at each of its requests.

mod drill;
mod outages;

use std::collections::BTreeSet;

use serde_json::json;
use test_support::s3::{LakeReader, RedshiftStandIn};
use test_support::torture::{self, FAIL_POINT, FAIL_POINTS, PATIENCE_SECONDS};
use test_support::{Mishap, Network};

use self::drill::Drill;
use crate::harness::{BigQuery, DuckDb, Engine, Postgres, Redshift, Warehouse, lines};

/// A first connection is tried only once, so that a wrong address is reported at once.
const LOG_IN_REQUESTS: usize = 6;
const COMMIT_OF_LOAD: &[&str] = &["FROM STDIN", "COMMIT\0"];

/// Dies at each fail point, at every `stride`th time that a sync reaches it. Gives the points that were reached.
fn die_at_every_step(engine: impl Engine + 'static, stride: usize) -> BTreeSet<&'static str> {
    let (warehouse, mut reached) = (Warehouse::new(engine), BTreeSet::new());
    for mut drill in Drill::all(&warehouse) {
        for point in FAIL_POINTS {
            for time in (1..).step_by(stride) {
                let outcome = drill.sync(|run| run.env(FAIL_POINT, format!("{point}:{time}")));
                if outcome.code.is_some() {
                    outcome.succeeded();
                    break;
                }
                reached.insert(point);
                torture::tally("kills at a fail point");
            }
        }
    }
    reached
}

fn all_points_but(unreached: &[&str]) -> BTreeSet<&'static str> {
    FAIL_POINTS.into_iter().filter(|point| !unreached.contains(point)).collect()
}

fn behind_network(engine: impl Engine + 'static) -> (Warehouse, Network) {
    let (mut settings, mut warehouse) = (engine.config(), Warehouse::new(engine));
    let network = Network::before_warehouse(&mut settings).unwrap();
    warehouse.settings["warehouse"] = settings;
    (warehouse, network)
}

/// Strikes every `stride`th request of a sync, with each mishap in turn. The same run must go on and succeed.
fn strike_every_request(engine: impl Engine + 'static, mishaps: &[Mishap], stride: usize) {
    let (warehouse, network) = behind_network(engine);
    for mut drill in Drill::all(&warehouse) {
        for (request, mishap) in (0..).step_by(stride).zip(mishaps.iter().cycle()) {
            network.strike_after(*mishap, request);
            let outcome = drill.sync(|run| if *mishap == Mishap::Stall { run.env(PATIENCE_SECONDS, "3") } else { run });
            if request < LOG_IN_REQUESTS && outcome.code != Some(0) {
                assert_eq!(outcome.errors()[0]["failure_type"], "transient_error", "{outcome:?}");
            } else {
                outcome.succeeded();
            }
            if !network.calm() {
                assert!(request > LOG_IN_REQUESTS);
                break;
            }
            torture::tally(&format!("faults at a request: {mishap:?}"));
        }
    }
}

/// A sync of one record, which would show if it were written twice.
fn append_once(engine: impl Engine + 'static, mishap: Mishap, request: &'static [&str], patience_seconds: &str) {
    let (warehouse, network) = behind_network(engine);
    let stream = warehouse.collection("c", json!({"_id": "long"})).append();
    network.strike_at(mishap, request);
    let input = lines(&[stream.version(1, 1, ""), stream.state(json!({"at": 1}))]);
    warehouse.command(&[&stream]).env(PATIENCE_SECONDS, patience_seconds).stdin(input).run().succeeded();
    assert!(network.calm());
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
}

#[test]
fn postgres_can_die_at_any_step() {
    assert_eq!(die_at_every_step(Postgres::new(), 3), all_points_but(&["sent"]));
}

#[test]
fn postgres_outlasts_a_lost_request_or_reply() {
    strike_every_request(Postgres::new(), &[Mishap::Cut, Mishap::LoseReply], 9);
}

#[test]
fn a_commit_that_arrives_after_its_connection_broke_counts_once() {
    append_once(Postgres::new(), Mishap::Delay, COMMIT_OF_LOAD, "600");
}

#[test]
fn a_transaction_whose_client_vanished_does_not_block_the_stream() {
    append_once(Postgres::new(), Mishap::Strand, COMMIT_OF_LOAD, "3");
}

#[test]
fn a_silent_connection_is_given_up() {
    append_once(Postgres::new(), Mishap::Stall, COMMIT_OF_LOAD, "3");
    append_once(LakeReader::create(), Mishap::Stall, &["/_manifests/c.json"], "3");
}

mod full {
    mod torture {
        use super::super::*;

        /// Stalls are rarer, since each takes seconds.
        const MISHAPS: [Mishap; 7] = [
            Mishap::Cut,
            Mishap::LoseReply,
            Mishap::Stall,
            Mishap::LoseReply,
            Mishap::Cut,
            Mishap::LoseReply,
            Mishap::Cut,
        ];

        fn redshift() -> Redshift {
            Redshift::on(&RedshiftStandIn::start())
        }

        #[test]
        fn duckdb_dies() {
            assert_eq!(die_at_every_step(DuckDb::new(), 1), all_points_but(&["sent"]));
        }

        #[test]
        fn postgres_dies() {
            assert_eq!(die_at_every_step(Postgres::new(), 1), all_points_but(&["sent"]));
        }

        #[test]
        fn the_lake_dies() {
            assert_eq!(die_at_every_step(LakeReader::create(), 1), all_points_but(&[]));
        }

        #[test]
        fn redshift_dies() {
            assert_eq!(die_at_every_step(redshift(), 1), all_points_but(&[]));
        }

        #[test]
        fn bigquery_dies() {
            assert_eq!(die_at_every_step(BigQuery::emulator(), 3), all_points_but(&[]));
        }

        #[test]
        fn postgres_is_cut_off() {
            strike_every_request(Postgres::new(), &MISHAPS, 1);
        }

        #[test]
        fn the_lake_is_cut_off() {
            strike_every_request(LakeReader::create(), &MISHAPS, 2);
        }

        #[test]
        fn redshift_is_cut_off() {
            strike_every_request(redshift(), &MISHAPS, 5);
        }

        #[test]
        fn bigquery_is_cut_off() {
            strike_every_request(BigQuery::emulator(), &MISHAPS, 9);
        }
    }
}
