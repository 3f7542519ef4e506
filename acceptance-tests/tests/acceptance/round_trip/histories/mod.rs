//! The model test. Many random histories run at once, each as one stream of the same syncs.

mod history;
mod model;
mod subject;

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};
use test_support::{Connector, SyncMode, pipe, shared, torture};

use self::history::{ALL_MODES, APPENDING_MODES, History, SYNCS};
use self::subject::Subject;
use crate::database::Database;
use crate::warehouse::{BigQuery, DuckDb, Lake, Postgres, Redshift, Warehouse};

/// Plays histories out, and gives the place of the first that goes wrong, with how.
fn play(histories: &[History], warehouse: &dyn Warehouse) -> Option<(usize, String)> {
    let database = Database::new();
    let subject = |(place, history)| Subject::new(format!("h{place}"), history);
    let mut subjects: Vec<_> = histories.iter().enumerate().map(subject).collect();
    let (mut source, mut destination) = (shared::mongodb().source_config(&database.name), warehouse.config());
    for sync in 0..SYNCS {
        subjects.iter_mut().for_each(|subject| subject.prepare(sync, &database));
        source["streams"] = subjects.iter().map(Subject::source_settings).collect();
        destination["streams"] = subjects.iter().map(Subject::destination_settings).collect();
        let discovered = Connector::source().command("discover").config(&source).run().succeeded().payloads("catalog");
        subjects.iter_mut().filter(|subject| subject.wants_discovery).for_each(|subject| subject.adopt(&discovered[0]));

        let catalog = json!({"streams": subjects.iter().map(Subject::catalog_entry).collect::<Value>()});
        let states = subjects.iter().filter_map(|subject| subject.state.clone()).collect();
        let read = Connector::source().command("read").config(&source).catalog(&catalog).state(&states);
        let piped = pipe(read, Connector::destination().command("write").config(&destination).catalog(&catalog));
        for error in piped.destination.errors() {
            let is_named = |subject: &Subject| error["message"].to_string().contains(&format!(".{}:", subject.name));
            if let Some(place) = subjects.iter().position(is_named) {
                return Some((place, format!("sync {sync} failed: {error}")));
            }
        }

        let (states, mut failure) = (piped.succeeded().destination.states(), None);
        warehouse.keeping_open(&mut || {
            failure = subjects.iter_mut().enumerate().find_map(|(place, subject)| {
                let panic = catch_unwind(AssertUnwindSafe(|| subject.check(&states, warehouse))).err()?;
                Some((place, format!("after sync {sync}, {}", panic.downcast::<String>().unwrap_or_default())))
            });
        });
        if failure.is_some() {
            return failure;
        }
    }
    None
}

/// Plays `count` histories, `at_once` to a new warehouse. One that fails is shrunk until it needs each of its steps.
fn check<W: Warehouse>(new: fn() -> W, modes: &[SyncMode], first_seed: u64, count: usize, at_once: usize) {
    let holds_long_decimals = new().holds_long_decimals();
    let is_playable = |seed: &u64| holds_long_decimals || !History::invent(*seed, modes).has_long_decimal();
    let seeds: Vec<_> = ((torture::seed() << 16) + first_seed..).filter(is_playable).take(count).collect();
    for seeds in seeds.chunks(at_once) {
        let mut histories: Vec<_> = seeds.iter().map(|seed| History::invent(*seed, modes)).collect();
        let mut smallest = None;
        while !histories.is_empty()
            && let Some((place, fault)) = play(&histories, &new())
        {
            histories = smallest.insert((histories.swap_remove(place), fault)).0.shorter();
        }
        if let Some((History { seed, mode, steps }, fault)) = smallest {
            let steps: Vec<_> = steps.iter().map(|(sync, step)| format!("before sync {sync}: {step:?}")).collect();
            let repeat = format!("{}={}", torture::SEED, torture::seed());
            panic!("history {seed} of {repeat}: {fault}\nIt starts in {mode:?}, and shrinks to\n{}", steps.join("\n"));
        }
        let engine = std::any::type_name::<W>().rsplit("::").next().unwrap();
        seeds.iter().for_each(|_| torture::tally(&format!("histories on {engine}")));
    }
}

#[test]
fn duckdb_equals_the_model() {
    check(DuckDb::new, ALL_MODES, 0, 12, 12);
}

#[test]
fn postgres_equals_the_model() {
    check(Postgres::new, ALL_MODES, 100, 12, 12);
}

#[test]
fn the_lake_equals_the_model() {
    check(Lake::new, APPENDING_MODES, 200, 3, 3);
}

#[test]
fn redshift_equals_the_model() {
    check(Redshift::new, ALL_MODES, 300, 3, 3);
}

#[test]
fn bigquery_equals_the_model() {
    check(BigQuery::new, ALL_MODES, 400, 2, 2);
}

mod full {
    mod torture {
        use super::super::*;

        #[test]
        fn duckdb() {
            check(DuckDb::new, ALL_MODES, 10_000, 800, 20);
        }

        #[test]
        fn postgres() {
            check(Postgres::new, ALL_MODES, 20_000, 1_100, 25);
        }

        #[test]
        fn lake() {
            check(Lake::new, APPENDING_MODES, 30_000, 50, 5);
        }

        #[test]
        fn bigquery() {
            check(BigQuery::new, ALL_MODES, 50_000, 20, 5);
        }

        #[test]
        fn redshift() {
            check(Redshift::new, ALL_MODES, 40_000, 50, 10);
        }
    }
}
