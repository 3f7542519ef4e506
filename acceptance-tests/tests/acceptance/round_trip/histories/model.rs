//! What a stream's tables must hold, worked out from the docs alone. It asks neither MongoDB nor the connectors.

use std::collections::{BTreeMap, BTreeSet};

use bson::{DateTime, Document};
use test_support::SyncMode;

use super::history::Step;
use crate::checker::{Datum, assert_same};
use crate::scenario::{CHANGES, CURSOR};

/// The field that `Step::ToggleExclude` hides.
pub const PRIVATE: &str = "private";

/// A change in any of these makes the source copy afresh.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Reading {
    cursor: Option<&'static str>,
    excludes: bool,
    recreations: usize,
}

pub struct Model {
    pub mode: SyncMode,
    pub excludes: bool,
    pub documents: BTreeMap<i32, Document>,
    writes: i64,
    recreations: usize,
    /// The keys that were written since the last sync.
    written: BTreeSet<i32>,
    last_reading: Option<Reading>,
    has_state: bool,
    /// The last version that a sync saw of each key, since the last fresh copy.
    newest: BTreeMap<i32, Datum>,
    rows: Vec<Datum>,
    /// An append repeats rows when it goes back to an older state.
    may_repeat: bool,
}

impl Model {
    pub fn new(mode: SyncMode) -> Self {
        Self {
            mode,
            excludes: false,
            documents: BTreeMap::new(),
            writes: 0,
            recreations: 0,
            written: BTreeSet::new(),
            last_reading: None,
            has_state: false,
            newest: BTreeMap::new(),
            rows: Vec::new(),
            may_repeat: false,
        }
    }

    pub fn apply(&mut self, step: &Step) {
        match step {
            Step::Put(number, document) => self.write(*number, document.clone()),
            Step::Update(number, value) => {
                if let Some(mut document) = self.documents.remove(number) {
                    document.insert("updated", value);
                    self.write(*number, document);
                }
            }
            Step::Delete(number) => _ = self.documents.remove(number),
            Step::Recreate => (self.documents, self.recreations) = (BTreeMap::new(), self.recreations + 1),
            Step::Replay(_) => (self.has_state, self.may_repeat) = (true, true),
            Step::ForgetState => self.has_state = false,
            Step::Choose(mode) => self.mode = *mode,
            Step::ToggleExclude => self.excludes ^= true,
            Step::ToggleArrays | Step::Rediscover => {}
        }
    }

    /// Writes tie in pairs on their cursor, and a few of them fall within the source's lookback.
    fn write(&mut self, number: i32, mut document: Document) {
        self.writes += 1;
        document.insert(CURSOR, DateTime::from_millis(self.writes / 2 * 200_000));
        document.insert("version", self.writes);
        document.insert(PRIVATE, "yes");
        self.documents.insert(number, document);
        self.written.insert(number);
    }

    /// True if the states from before this sync still fit the stream.
    pub fn sync(&mut self) -> bool {
        let reading = Reading { cursor: self.mode.cursor(), excludes: self.excludes, recreations: self.recreations };
        let is_unchanged = self.last_reading.replace(reading) == Some(reading) && reading.cursor.is_some();
        let is_copy = !(std::mem::replace(&mut self.has_state, true) && is_unchanged);
        let mut read = self.documents.clone();
        // A cursor sees no deletes.
        if is_copy || self.mode == CHANGES {
            self.newest.clear();
        } else {
            read.retain(|number, _| self.written.contains(number));
        }
        if self.excludes {
            read.values_mut().for_each(|document| _ = document.remove(PRIVATE));
        }
        self.newest.extend(read.iter().map(|(number, document)| (*number, Datum::of_document(document))));
        if matches!(self.mode, SyncMode::FullRefreshAppend | SyncMode::IncrementalAppend(_)) {
            self.rows.extend(read.values().map(Datum::of_document));
        } else {
            (self.rows, self.may_repeat) = (self.newest.values().cloned().collect(), false);
        }
        self.written.clear();
        is_unchanged
    }

    pub fn assert_matches(&self, mut found: Vec<Datum>) {
        let mut expected = self.rows.clone();
        if self.may_repeat {
            [found, expected] = [found, expected].map(|rows| BTreeSet::from_iter(rows).into_iter().collect());
        }
        assert_same(found, expected, &format!("in {:?}", self.mode));
    }
}
