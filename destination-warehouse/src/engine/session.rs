//! What a stream's writer asks of one connection. The defaults are for an engine whose tables and books are all SQL.

use airbyte_protocol::Failure;
use jiff::Timestamp;
use warehouse_sql::dialect::{Dialect, TableName};
use warehouse_sql::plan::ledger::{Book, Entry, Ledger};
use warehouse_sql::plan::{Batch, Mode, Planner, Scale, Survey, TableDef};

use super::erasure::erase_with_sql;
use super::{
    Cost, Erasure, Landed, OriginalRecord, OriginalRecordHandler, RawLoad, RecordHandler, Row, RowHandler, texts,
};
use crate::stream::Target;

/// Bounds the memory that an engine needs to put raw records in order.
const LOADS_PER_SORT: i64 = 32;

/// One connection. Dropping it rolls back its transaction.
pub trait Session {
    fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure>;

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure>;

    /// As [`Self::query`], for a result that may not fit in memory.
    fn scan(&mut self, sql: &str, each: &mut RowHandler<'_>) -> Result<(), Failure> {
        self.query(sql)?.iter().try_for_each(|row| each(&row.iter().map(Option::as_deref).collect::<Vec<_>>()))
    }

    /// Bulk-loads a raw table, inside the open transaction.
    fn append(&mut self, table: &TableDef, load: &RawLoad<'_>) -> Result<(), Failure>;

    fn begin(&mut self) -> Result<(), Failure> {
        self.execute(&["BEGIN".into()])
    }

    fn commit(&mut self) -> Result<(), Failure> {
        self.execute(&["COMMIT".into()])
    }

    /// Begins a transaction that writes this entry in the books. It fails, by the time of its commit, if another run
    /// has written them since this one looked.
    fn begin_entry(&mut self, dialect: &dyn Dialect, entry: &Entry) -> Result<(), Failure> {
        self.begin()?;
        self.execute(&Ledger { dialect, raw_dataset: &entry.raw_dataset }.record(entry))
    }

    /// Whether an earlier try has committed this entry.
    fn is_committed(&mut self, dialect: &dyn Dialect, entry: &Entry) -> Result<bool, Failure> {
        is_entry_committed(self, dialect, entry)
    }

    fn has_rows(&mut self, dialect: &dyn Dialect, table: &TableName) -> Result<bool, Failure> {
        Ok(!self.query(&format!("SELECT 'found' FROM {} LIMIT 1", dialect.table(table)))?.is_empty())
    }

    /// Makes some of a stream's tables match these definitions, which the statements do. It can be repeated.
    fn define(&mut self, planner: &Planner<'_>, _tables: &[TableDef], statements: &[String]) -> Result<(), Failure> {
        if statements.is_empty() {
            return Ok(());
        }
        self.begin()?;
        self.execute(&[statements, planner.set_replica_identity().as_slice()].concat())?;
        self.commit()
    }

    /// Moves a batch into the final tables, `size` loads at a time. Like those below, it is part of a commit.
    fn merge(&mut self, planner: &Planner<'_>, target: &Target, whole: &Batch, size: i64) -> Result<(), Failure> {
        if whole.is_empty() {
            return Ok(());
        }
        let Some(mut survey) = self.survey(planner, target, whole)? else { return Ok(()) };
        let mut batch = whole.clone();
        // What a trigger has just done to the tables, such as turning on row security, would be lost.
        if let Some(spreading) = planner.dialect.spreading().filter(|_| batch.scale == Scale::FirstAndLarge)
            && !self.query(spreading.find_watchers)?.is_empty()
        {
            batch.scale = Scale::Large;
        }
        for after in (whole.after..whole.through).step_by(size as usize) {
            (batch.after, batch.through) = (after, whole.through.min(after + size));
            self.execute(&planner.merge(&batch, target.mode, survey))?;
            if batch.scale == Scale::FirstAndLarge {
                self.execute(planner.set_replica_identity().as_slice())?;
            }
            // A passing table holds its locks and its disk space until the commit.
            batch.scale = Scale::Small;
            survey.may_overlap |= survey.has_repeated_keys;
        }
        Ok(())
    }

    /// `None` if the batch has no records.
    fn survey(&mut self, planner: &Planner<'_>, target: &Target, batch: &Batch) -> Result<Option<Survey>, Failure> {
        survey(self, planner, target, batch, true)
    }

    /// Empties the final tables.
    fn clear(&mut self, planner: &Planner<'_>) -> Result<(), Failure> {
        self.execute(&planner.clear())
    }

    /// Removes the rows that the planner's part wrote.
    fn clear_part(&mut self, planner: &Planner<'_>) -> Result<(), Failure> {
        self.execute(&planner.clear_part())
    }

    /// Takes keys or a field out of the part's raw records.
    fn erase(&mut self, planner: &Planner<'_>, erasure: &Erasure, run: &str) -> Result<(), Failure> {
        erase_with_sql(self, planner, erasure, run)
    }

    /// Removes the loads above `after`, up to and including `through`, from raw.
    fn discard(&mut self, planner: &Planner<'_>, after: i64, through: i64) -> Result<(), Failure> {
        self.execute(&[planner.discard(after, through)])
    }

    /// Leaves only the newest record of each key in those loads.
    fn discard_repeats(&mut self, planner: &Planner<'_>, after: i64, through: i64, mode: Mode) -> Result<(), Failure> {
        self.execute(&[planner.discard_repeats(after, through, mode)])
    }

    /// How many records of those loads raw still holds. It is not part of a commit.
    fn count_raw(&mut self, planner: &Planner<'_>, after: i64, through: i64) -> Result<u64, Failure> {
        let [count] = texts(self.query(&planner.count_raw(after, through))?.concat());
        Ok(count.parse().unwrap_or(0))
    }

    /// The last load that landed before a time, or 0. It is not part of a commit.
    fn last_load_before(&mut self, planner: &Planner<'_>, time: Timestamp) -> Result<i64, Failure> {
        let [load] = texts(self.query(&planner.last_load_before(&format!("{time:.6}")))?.concat());
        Ok(load.parse().unwrap_or(0))
    }

    /// Hands over the records of those loads, in any order. It is not part of a commit.
    fn scan_raw(
        &mut self,
        planner: &Planner<'_>,
        after: i64,
        through: i64,
        each: &mut RecordHandler<'_>,
    ) -> Result<(), Failure> {
        self.scan(&planner.scan_raw(after, through), &mut |row| match *row {
            [Some(key), Some(position), is_deleted, Some(json)] => {
                each(Landed { key, position, is_deleted: is_deleted == Some("true"), json })
            }
            _ => Ok(()),
        })
    }

    /// Passes the records of the loads in `(after, through]` to `each`, in order. It is not part of a commit.
    fn scan_original_records(
        &mut self,
        planner: &Planner<'_>,
        (after, through): (i64, i64),
        each: &mut OriginalRecordHandler<'_>,
    ) -> Result<(), Failure> {
        for start in (after..through).step_by(LOADS_PER_SORT as usize) {
            self.scan(&planner.scan_original_records(start, through.min(start + LOADS_PER_SORT)), &mut |row| {
                let [data, meta, micros, generation] = std::array::from_fn(|index| row[index].unwrap_or_default());
                let [micros, generation] = [micros, generation].map(|number| number.parse().unwrap_or(0));
                each(OriginalRecord { data, meta, extracted_at_millis: micros / 1000, generation })
            })?;
        }
        Ok(())
    }

    /// Says whose work the coming statements are.
    fn serve(&mut self, _stream: &str) {}

    /// What the statements since the last call have cost, on an engine that charges for them.
    fn take_cost(&mut self) -> Option<Cost> {
        None
    }
}

/// Looks at a batch's keys, and at the table's if it may have rows. `None` if the batch has no records.
pub fn survey(
    session: &mut (impl Session + ?Sized),
    planner: &Planner<'_>,
    target: &Target,
    batch: &Batch,
    may_have_rows: bool,
) -> Result<Option<Survey>, Failure> {
    if !target.is_dedup() {
        return Ok(Some(Survey::ALL_NEW));
    }
    let [records, keys, deletes, lowest, highest] = texts(session.query(&planner.survey(batch))?.concat());
    if records == "0" {
        return Ok(None);
    }
    let mut finds = |query: String| session.query(&query).map(|rows| !rows.is_empty());
    // A long copy reads several ranges at once, so its batches lie between the table's keys and yet share none.
    let looks_closer = batch.scale >= Scale::Large && !planner.schema.has_deletes;
    let may_overlap = planner.schema.key.has_long_keys
        || (may_have_rows
            && finds(planner.overlap(&lowest, &highest))?
            && (!looks_closer || finds(planner.shared_key(batch))?));
    Ok(Some(Survey { has_repeated_keys: records != keys, has_deletes: deletes != "0", may_overlap }))
}

pub fn is_entry_committed(
    session: &mut (impl Session + ?Sized),
    dialect: &dyn Dialect,
    entry: &Entry,
) -> Result<bool, Failure> {
    let ledger = Ledger { dialect, raw_dataset: &entry.raw_dataset };
    let rows = session.query(&ledger.select(Book::Metatable, &["revision", "writer"], &entry.part_key()))?;
    let ours = [(entry.progress.revision + 1).to_string(), entry.writer.clone()];
    Ok(rows.into_iter().map(texts).any(|found| found == ours))
}
