//! Which raw rows a statement is about, and the statements on raw alone.

use super::ledger::{Book, Cells, Ledger};
use super::merge::ranked;
use super::{Deletes, Mode, Planner};
use crate::names::*;
use crate::schema::SqlType;

/// What a script that runs by itself has in place of literals.
pub mod variables {
    pub const AFTER: &str = "_ab_after";
    pub const THROUGH: &str = "_ab_through";
    pub const FLOOR: &str = "_ab_floor";
    pub const PARTITIONS: &str = "_ab_partitions";
}

/// The loads above `after`, up to and including `through`.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub after: i64,
    pub through: i64,
    /// Records before this position are left out: a complete snapshot has replaced them.
    pub floor: Option<String>,
    /// Loads of the stream's other parts, which a rebuild takes too.
    pub others: Vec<(String, Batch)>,
    /// Whether [`variables`] stand for all of the above.
    pub is_in_variables: bool,
    pub scale: Scale,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scale {
    #[default]
    Small,
    /// It is worth a few more statements that save work on each record.
    Large,
    /// It is large, and the final tables were made a moment ago, so they can be made again from its rows.
    FirstAndLarge,
}

impl Batch {
    pub fn of(after: i64, through: i64) -> Self {
        Self { after, through, ..Self::default() }
    }

    pub fn in_variables() -> Self {
        Self { is_in_variables: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.through <= self.after && self.others.is_empty()
    }

    /// The loads of each part on their own. `part` is the one whose batch this is.
    pub fn by_part<'b>(&'b self, part: &'b str) -> impl Iterator<Item = (&'b str, Batch)> {
        let others = self.others.iter().map(|(part, batch)| (part.as_str(), batch.clone()));
        others.chain([(part, Self { others: Vec::new(), ..self.clone() })])
    }

    pub(super) fn ends(&self) -> [String; 2] {
        match self.is_in_variables {
            true => [variables::AFTER, variables::THROUGH].map(String::from),
            false => [self.after, self.through].map(|load| load.to_string()),
        }
    }
}

impl Planner<'_> {
    /// The records of the batch's loads, without those that a dead or stale run landed under the same numbers.
    pub(super) fn raw_rows(&self, batch: &Batch) -> String {
        let rows = self.landed_rows(batch);
        if !self.dialect.lands_apart() {
            return rows;
        }
        let lowest = batch.others.iter().map(|(_, other)| other.after.min(batch.after)).min();
        let [after, _] = batch.ends();
        format!(
            "{rows}\n    AND EXISTS (SELECT 1 FROM {} WHERE table_name = {} AND load_number > {} \
             AND part = {PART} AND load_number = {LOAD} AND writer = {WRITER})",
            self.on_books(|ledger| ledger.table(Book::Loads)),
            self.dialect.literal(self.schema.name()),
            lowest.map_or(after, |lowest| lowest.to_string()),
        )
    }

    pub(super) fn landed_rows(&self, batch: &Batch) -> String {
        let span = |(part, batch): (&str, Batch)| {
            let [after, through] = batch.ends();
            format!("{LOAD} > {after} AND {LOAD} <= {through} AND {PART} = {}", self.dialect.literal(part))
        };
        let spans = batch.by_part(self.part).map(span).collect::<Vec<_>>().join("\n    OR ");
        let floor = batch.floor.as_ref().map(|floor| self.dialect.literal(floor));
        let floor = floor.or(batch.is_in_variables.then(|| variables::FLOOR.to_owned()));
        format!(
            "FROM {}\n  WHERE {}{}",
            self.dialect.table(&self.raw_table().name),
            if batch.others.is_empty() { spans } else { format!("({spans})") },
            floor.map(|floor| format!(" AND {POSITION} >= {floor}")).unwrap_or_default()
        )
    }

    /// Gives the number of records that raw holds of these loads.
    pub fn count_raw(&self, after: i64, through: i64) -> String {
        format!("SELECT {} {}", self.as_texts(&["COUNT(*)".into()]), self.raw_rows(&Batch::of(after, through)))
    }

    /// Removes loads from raw.
    pub fn discard(&self, after: i64, through: i64) -> String {
        format!("DELETE {}", self.landed_rows(&Batch::of(after, through)))
    }

    /// Leaves the newest record of each key in these loads. A marked row also needs its values from before the delete.
    pub fn discard_repeats(&self, after: i64, through: i64, mode: Mode) -> String {
        let group = if mode == Mode::Dedup(Deletes::Mark) { format!("{KEY}, {DELETED}") } else { KEY.to_owned() };
        let batch = Batch::of(after, through);
        let (rows, ranked) = (self.landed_rows(&batch), ranked(RAW_ID, &group, &self.raw_rows(&batch)));
        format!("DELETE {rows} AND {RAW_ID} IN (SELECT {RAW_ID} FROM {ranked} WHERE age > 1)")
    }

    /// Gives the last of the part's loads that was committed before a time, which is in RFC 3339.
    pub fn last_load_before(&self, time: &str) -> String {
        let (book, ours) = self.on_books(|ledger| (ledger.table(Book::Loads), ledger.all_of(&self.loads_of_part())));
        format!(
            "SELECT {} FROM {book} WHERE {ours} AND committed_at <= {}",
            self.as_texts(&["MAX(load_number)".into()]),
            self.dialect.cast(&self.dialect.literal(time), SqlType::Timestamp)
        )
    }

    /// Gives these loads' rows in order, each with its load, id, generation, time, whether it is a delete, key,
    /// position, meta, data and cleaned copy.
    pub fn read_raw(&self, after: i64, through: i64) -> String {
        let numbers = self.as_texts(&[LOAD, RAW_ID, GENERATION_ID].map(String::from));
        format!(
            "SELECT {numbers}, {}, {}, {KEY}, {POSITION}, {META}, {DATA}, {CLEANED}\n\
             FROM (SELECT *, {LOAD} AS _ab_order {}) AS landed ORDER BY _ab_order, {LINE}",
            self.dialect.as_text(EXTRACTED_AT, SqlType::Timestamp),
            self.dialect.as_text(DELETED, SqlType::Bool),
            self.raw_rows(&Batch::of(after, through)),
        )
    }

    /// Gives the number and the bytes of each of the part's loads that has records.
    pub fn list_loads(&self) -> String {
        let matching = [self.loads_of_part(), vec![("kind", "records".into())]].concat();
        self.on_books(|ledger| ledger.select(Book::Loads, &["load_number", "bytes"], &matching))
    }

    /// Where rows land apart: makes a run's copies of these loads count, and removes every row that does not.
    pub fn adopt_loads(&self, loads: &[i64], writer: &str) -> Vec<String> {
        let (book, ours) = self.on_books(|ledger| (ledger.table(Book::Loads), ledger.all_of(&self.loads_of_part())));
        let numbers = loads.iter().map(i64::to_string).collect::<Vec<_>>().join(", ");
        let adopt = format!(
            "UPDATE {book} SET writer = {} WHERE {ours} AND load_number IN ({numbers})",
            self.dialect.literal(writer)
        );
        let tidy = format!(
            "{} AND NOT EXISTS (SELECT 1 FROM {book} WHERE {ours} AND load_number = {LOAD} AND writer = {WRITER})",
            self.discard(0, i64::MAX)
        );
        (!loads.is_empty()).then_some(adopt).into_iter().chain([tidy]).collect()
    }

    fn loads_of_part(&self) -> Cells {
        vec![("table_name", self.schema.name().into()), ("part", self.part.into())]
    }

    fn on_books<T>(&self, plan: impl FnOnce(Ledger<'_>) -> T) -> T {
        plan(Ledger { dialect: self.dialect, raw_dataset: &super::raw_dataset(self.dataset) })
    }
}
