//! A collection for each way to sync, the writes to them, and what their tables must then hold.

use std::collections::{BTreeMap, BTreeSet};

use bson::{Bson, DateTime, Document, doc};
use fastrand::Rng;
use test_support::SyncMode;

use crate::checker::{Datum, assert_same};
use crate::database::Database;
use crate::invented;
use crate::scenario::{CHANGES, CURSOR, DEDUP};
use crate::warehouse::Warehouse;

const FIRST_KEYS: i32 = 25;

pub const OVERWRITTEN: SyncMode = SyncMode::FullRefreshOverwrite;

/// The lake can have only the first three.
pub const COLLECTIONS: [(&str, SyncMode); 5] = [
    ("overwritten", OVERWRITTEN),
    ("appended", SyncMode::IncrementalAppend(CURSOR)),
    ("logged", SyncMode::IncrementalAppend("_ab_cdc_cursor")),
    ("followed", CHANGES),
    ("queried", DEDUP),
];

pub struct Collection {
    pub name: &'static str,
    pub mode: SyncMode,
    documents: BTreeMap<i32, Datum>,
    /// Every version that was ever written.
    versions: BTreeSet<Datum>,
    writes: i32,
}

impl Collection {
    pub fn create(database: &Database, (name, mode): (&'static str, SyncMode), rng: &mut Rng) -> Self {
        let mut collection = Self { name, mode, documents: BTreeMap::new(), versions: BTreeSet::new(), writes: 0 };
        database.insert(name, &(0..FIRST_KEYS).map(|key| collection.invent(key, rng)).collect::<Vec<_>>());
        collection
    }

    fn invent(&mut self, key: i32, rng: &mut Rng) -> Document {
        self.writes += 1;
        let items: Vec<_> = (0..rng.u8(1..4)).map(|_| self.writes).collect();
        let at = DateTime::from_millis(i64::from(self.writes / 2) * 100_000);
        let document = doc! {"_id": key, "size": items.len() as i32, "items": items, "any": drifting(rng), CURSOR: at};
        self.documents.insert(key, Datum::of_document(&document));
        self.versions.insert(Datum::of_document(&document));
        document
    }

    /// Makes one write of a kind that the mode can see.
    pub fn write(&mut self, database: &Database, rng: &mut Rng, is_copied: bool) {
        let key = match self.mode {
            // An insert during the first load can be appended twice: by the copy, and by what follows it.
            SyncMode::IncrementalAppend(_) if !is_copied => return,
            SyncMode::IncrementalAppend(_) => self.writes,
            OVERWRITTEN => rng.i32(0..FIRST_KEYS),
            _ => rng.i32(0..FIRST_KEYS * 2),
        };
        if self.mode == CHANGES && rng.u8(..3) == 0 {
            self.documents.remove(&key);
            database.delete(self.name, &[doc! {"_id": key}]);
        } else {
            database.put(self.name, &self.invent(key, rng));
        }
    }

    pub fn assert_matches(&self, mut found: Vec<Datum>, may_repeat: bool) {
        if self.mode == OVERWRITTEN {
            // A resumed copy holds each document as it was at some time.
            assert_eq!(found.iter().find(|row| !self.versions.contains(row)), None);
            let keys: BTreeSet<_> = found.iter().map(Datum::key).collect();
            return assert_eq!([found.len(), keys.len()], [self.documents.len(); 2]);
        }
        if may_repeat && matches!(self.mode, SyncMode::IncrementalAppend(_)) {
            found = BTreeSet::from_iter(found).into_iter().collect();
        }
        assert_same(found, self.documents.values().cloned().collect(), self.name);
    }
}

/// Never one that would make its column JSON. The checker could not read that: `sync` keeps its catalogs to itself.
fn drifting(rng: &mut Rng) -> Bson {
    match invented::scalar(rng) {
        value @ (Bson::Boolean(_) | Bson::Int64(_) | Bson::Double(_) | Bson::String(_) | Bson::ObjectId(_)) => value,
        _ => rng.i32(..).into(),
    }
}

/// Checks in one statement that each row has just its own child rows, and that an overwrite is all there.
pub fn assert_whole(warehouse: &dyn Warehouse, database: &str, (name, mode): (&str, SyncMode)) {
    let (root, items) = (format!("{database}.{name}"), format!("{database}.{name}__items"));
    let counts = [
        format!("(SELECT count(*) FROM {root})"),
        format!("(SELECT coalesce(sum(size), 0) FROM {root})"),
        format!("(SELECT count(*) FROM {items})"),
        format!("(SELECT count(*) FROM {root} JOIN {items} USING (_airbyte_raw_id))"),
    ];
    let counts = warehouse.select(&counts.each_ref().map(String::as_str), "(SELECT 1) AS one").concat();
    assert!(counts[1] == counts[2] && counts[2] == counts[3], "{name} is half merged: {counts:?}");
    assert!(mode != OVERWRITTEN || counts[0] == Some(FIRST_KEYS.to_string()), "{name} is half replaced: {counts:?}");
}
