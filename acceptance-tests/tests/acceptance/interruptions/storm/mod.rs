//! Sync after sync is killed or loses a connection while MongoDB takes writes. One calm sync must then make all exact.

mod blows;
mod shop;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use test_support::{SyncMode, configure, torture};

use self::blows::{Blow, Target};
use self::shop::{COLLECTIONS, Collection, OVERWRITTEN, assert_whole};
use crate::database::Database;
use crate::scenario::Scenario;
use crate::warehouse::{BigQuery, DuckDb, Lake, Postgres, Redshift, Warehouse};

const BLOWS_PER_ROUND: usize = 10;

struct Storm {
    collections: &'static [(&'static str, SyncMode)],
    /// Whether the tables are in the shared Postgres, which can be read during a sync.
    has_reader: bool,
    rng: Rng,
    /// About as long as a sync takes. Kills fall anywhere within it.
    span: Duration,
}

/// Repeats `work` until the channel closes, as it also does when the test panics.
fn repeat(until: Receiver<()>, pause: Duration, mut work: impl FnMut()) {
    while until.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
        work();
    }
}

impl Storm {
    fn blow_through<W: Warehouse>(new: fn() -> W, rounds: usize) {
        let (config, rng) = (new().config(), Rng::with_seed(torture::seed() + rounds as u64));
        let engine = &config["warehouse"]["type"];
        let collections = if engine == "s3" { &COLLECTIONS[..3] } else { &COLLECTIONS };
        let has_reader = engine == "postgres" || engine == "redshift";
        let mut storm = Self { collections, has_reader, rng, span: Duration::from_millis(800) };
        for round in 0..rounds {
            let landed = storm.round(&new(), round % 3 == 1);
            landed.iter().for_each(|blow| torture::tally(&format!("kills and faults under writes: {blow:?}")));
        }
    }

    fn round(&mut self, warehouse: &dyn Warehouse, is_standalone: bool) -> Vec<Blow> {
        let (database, kinds, mut rng) = (Database::new(), self.collections, self.rng.fork());
        let mut collections: Vec<_> = kinds.iter().map(|kind| Collection::create(&database, *kind, &mut rng)).collect();
        let settings = json!({"batch_size": 10, "checkpoint_records": 10});
        let mut scenario = Scenario::with_source_settings(&database, warehouse, OVERWRITTEN, settings);
        for entry in scenario.pipeline.catalog["streams"].as_array_mut().unwrap() {
            let collection = collections.iter().find(|collection| entry["stream"]["name"] == collection.name);
            *entry = configure(&entry["stream"], collection.unwrap().mode);
        }
        let mut target = Target::new(&mut scenario.pipeline, kinds, is_standalone);

        let is_copied = AtomicBool::new(false);
        let look = |warehouse: &dyn Warehouse| {
            if is_copied.load(Ordering::Relaxed) {
                warehouse
                    .keeping_open(&mut || kinds.iter().for_each(|it| assert_whole(warehouse, &database.name, *it)));
            }
        };
        let write = || {
            let place = rng.usize(..collections.len());
            collections[place].write(&database, &mut rng, is_copied.load(Ordering::Relaxed));
        };
        let mut landed = Vec::new();
        std::thread::scope(|scope| {
            let [(_writing, writes), (_reading, reads)] = [mpsc::channel(), mpsc::channel()];
            scope.spawn(|| repeat(writes, Duration::from_millis(30), write));
            if self.has_reader {
                scope.spawn(|| {
                    let reader = Postgres::new();
                    repeat(reads, Duration::from_millis(50), || look(&reader));
                });
            }
            while landed.len() < BLOWS_PER_ROUND {
                let blow = self.rng.choice(target.blows()).unwrap();
                let (outcome, has_landed) = target.sync(Some(blow), self.span.mul_f64(self.rng.f64()), &mut self.rng);
                if blow == Blow::DestinationKill {
                    self.span = self.span.mul_f64(if has_landed { 1.05 } else { 0.7 });
                }
                landed.extend(has_landed.then_some(blow));
                is_copied.fetch_or(outcome.code == Some(0), Ordering::Relaxed);
                look(warehouse);
            }
        });

        target.sync(None, Duration::ZERO, &mut self.rng);
        let may_repeat = target.may_repeat;
        warehouse.keeping_open(&mut || {
            collections.iter().for_each(|it| it.assert_matches(scenario.in_warehouse(it.name), may_repeat));
        });
        landed
    }
}

#[test]
fn duckdb_ends_exact() {
    Storm::blow_through(DuckDb::new, 1);
}

#[test]
fn postgres_ends_exact_and_its_readers_see_whole_merges() {
    Storm::blow_through(Postgres::new, 2);
}

mod full {
    mod torture {
        use super::super::*;

        #[test]
        fn duckdb() {
            Storm::blow_through(DuckDb::new, 25);
        }

        #[test]
        fn postgres() {
            Storm::blow_through(Postgres::new, 35);
        }

        #[test]
        fn lake() {
            Storm::blow_through(Lake::new, 6);
        }

        #[test]
        fn bigquery() {
            Storm::blow_through(BigQuery::new, 3);
        }

        #[test]
        fn redshift() {
            Storm::blow_through(Redshift::new, 5);
        }
    }
}
