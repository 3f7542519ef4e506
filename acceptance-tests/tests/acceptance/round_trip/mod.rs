//! Whole collections in each sync mode, rebuilt from the tables before and after a round of changes.

mod histories;

use bson::oid::ObjectId;
use bson::{DateTime, Document, doc};
use fastrand::Rng;
use test_support::{SyncMode, public_data};

use crate::checker::assert_same;
use crate::database::Database;
use crate::invented;
use crate::scenario::{CURSOR, DEDUP, Scenario};
use crate::warehouse::{Lake, Redshift, Warehouse};

const SEED: u64 = 1;
const SAMPLES: [&str; 3] = ["accounts", "customers", "theaters"];
const APPEND: SyncMode = SyncMode::IncrementalAppend(CURSOR);
const MODES: [SyncMode; 4] = [SyncMode::FullRefreshOverwrite, SyncMode::FullRefreshAppend, APPEND, DEDUP];

on_every_engine!(
    invented_documents_in_full_refresh_overwrite,
    invented_documents_in_full_refresh_append,
    invented_documents_in_incremental_append,
    invented_documents_in_incremental_dedup,
    public_samples_in_every_mode,
);

#[test]
fn invented_documents_in_the_lake() {
    for (mode, seed) in MODES.into_iter().zip(SEED..).filter(|(mode, _)| *mode != DEDUP) {
        invented_documents(&Lake::new(), mode, seed);
    }
}

#[test]
fn invented_documents_in_redshift() {
    invented_documents(&Redshift::new(), DEDUP, SEED);
}

fn invented_documents_in_full_refresh_overwrite(warehouse: &dyn Warehouse) {
    invented_documents(warehouse, SyncMode::FullRefreshOverwrite, SEED);
}

fn invented_documents_in_full_refresh_append(warehouse: &dyn Warehouse) {
    invented_documents(warehouse, SyncMode::FullRefreshAppend, SEED + 1);
}

fn invented_documents_in_incremental_append(warehouse: &dyn Warehouse) {
    invented_documents(warehouse, APPEND, SEED + 2);
}

fn invented_documents_in_incremental_dedup(warehouse: &dyn Warehouse) {
    invented_documents(warehouse, DEDUP, SEED + 3);
}

fn invented_documents(warehouse: &dyn Warehouse, mode: SyncMode, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let database = Database::new();
    database.insert("awkward", &(0..200).map(|number| invented::document(&mut rng, number)).collect::<Vec<_>>());
    round_trip(&database, &["awkward"], warehouse, mode, &mut rng);
}

fn public_samples_in_every_mode(warehouse: &dyn Warehouse) {
    let Some(folder) = public_data("samples") else { return };
    for mode in MODES {
        let database = Database::new();
        for collection in SAMPLES {
            database.load("mongoimport", collection, &folder.join(format!("{collection}.json")));
        }
        round_trip(&database, &SAMPLES, warehouse, mode, &mut Rng::with_seed(SEED));
    }
}

fn round_trip(database: &Database, collections: &[&str], warehouse: &dyn Warehouse, mode: SyncMode, rng: &mut Rng) {
    for collection in collections {
        // The first document is left without the cursor field, and must arrive all the same.
        let first = database.documents(collection)[0].remove("_id").unwrap();
        database.update(collection, doc! {"_id": {"$ne": first}}, doc! {"$set": {CURSOR: DateTime::from_millis(0)}});
    }
    let mut scenario = Scenario::new(database, warehouse, mode);
    scenario.sync();
    let before: Vec<_> = collections.iter().map(|collection| scenario.in_mongodb(collection)).collect();
    for (collection, before) in collections.iter().zip(&before) {
        assert!(before.len() >= 200, "{collection} was not loaded");
        assert_same(scenario.in_warehouse(collection), before.clone(), &format!("{collection} in {mode:?}, at first"));
    }

    // A cursor query cannot see a delete.
    let sees_deletes = matches!(mode, SyncMode::FullRefreshOverwrite | SyncMode::FullRefreshAppend);
    collections.iter().for_each(|collection| change_some(database, collection, sees_deletes, rng));
    scenario.sync();
    for (collection, before) in collections.iter().zip(before) {
        let (mut found, mut expected) = (scenario.in_warehouse(collection), scenario.in_mongodb(collection));
        if matches!(mode, SyncMode::FullRefreshAppend | SyncMode::IncrementalAppend(_)) {
            expected.extend(before);
        }
        if mode == APPEND {
            // Every version must be there, but the look-back for late writes may bring one twice.
            for versions in [&mut found, &mut expected] {
                versions.sort();
                versions.dedup();
            }
        }
        assert_same(found, expected, &format!("{collection} in {mode:?}, after changes"));
    }
}

/// Rewrites about a fifth of the documents, adds ten, and deletes ten if asked to.
fn change_some(database: &Database, collection: &str, deletes: bool, rng: &mut Rng) {
    let mut changed: Vec<Document> = database.documents(collection).into_iter().filter(|_| rng.u8(..5) == 0).collect();
    database.delete(collection, &changed);
    if deletes {
        changed.drain(..10);
    }
    changed.extend_from_within(..10);
    for document in &mut changed.iter_mut().rev().take(10) {
        document.insert("_id", ObjectId::new());
    }
    for document in &mut changed {
        invented::change(rng, document);
        document.insert(CURSOR, DateTime::now());
    }
    database.insert(collection, &changed);
}

mod full {
    use test_support::{PostgresServer, shared};

    use super::*;
    use crate::warehouse::Postgres;

    on_every_engine!(many_more_invented_documents);

    #[test]
    fn invented_documents_in_the_oldest_postgres() {
        let server = PostgresServer::builder(&shared::oldest_postgres_tools()).start().unwrap();
        MODES.into_iter().for_each(|mode| invented_documents(&Postgres::at(server.address()), mode, SEED));
    }

    fn many_more_invented_documents(warehouse: &dyn Warehouse) {
        (100..110).for_each(|seed| invented_documents(warehouse, DEDUP, seed));
    }
}
