//! A transaction's statements wait for its commit, so that no lock is held while files are made. The fence then
//! proves that nothing has changed meanwhile.

use std::sync::Arc;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::Dialect;
use warehouse_sql::plan::ledger::Entry;
use warehouse_sql::plan::{Batch, Mode, Planner, Survey, TableDef};

use super::staging::Staged;
use super::wire::{Statement, Wire};
use super::{Shared, books};
use crate::engine::s3::raw::{RawFile, Work, planned_stream, stream_key};
use crate::engine::{
    Erasure, OriginalRecordHandler, RawLoad, RecordHandler, Row, RowHandler, Session, is_entry_committed, texts,
};
use crate::stream::Target;

pub struct Client {
    shared: Arc<Shared>,
    wire: Wire,
    waiting: Vec<Statement>,
    /// The files of the open transaction, if it writes a stream.
    work: Option<Work>,
    staged_keys: Vec<String>,
}

impl Client {
    pub fn connect(shared: &Arc<Shared>) -> Result<Self, Failure> {
        let wire = Wire::connect(shared)?;
        Ok(Self { shared: Arc::clone(shared), wire, waiting: Vec::new(), work: None, staged_keys: Vec::new() })
    }

    fn raw_files(&mut self, after: i64, through: i64) -> Result<(&mut Work, Vec<RawFile>), Failure> {
        let work = self.work.as_mut().ok_or_else(|| Failure::system("No transaction is open. Please report it."))?;
        let rows = self.wire.query(&books::select_files(&self.shared.dialect, &work.stream, after, through))?;
        Ok((work, books::parse_files(rows)?))
    }

    fn counted_files(&mut self, planner: &Planner<'_>, after: i64, through: i64) -> Result<Vec<RawFile>, Failure> {
        books::parse_files(self.query(&books::select_files(
            planner.dialect,
            &planned_stream(planner),
            after,
            through,
        ))?)
    }

    /// Makes room in the final tables for the longest staged values.
    fn widen(&mut self, planner: &Planner<'_>, staged: &Staged) -> Result<(), Failure> {
        let dialect = &self.shared.dialect;
        for (table, needs) in staged.needs(planner) {
            if needs.values().all(|bytes| *bytes <= 32) {
                continue;
            }
            for [column, width] in self.wire.query(&dialect.list_widths(&table))?.into_iter().map(texts) {
                if let Some(bytes) =
                    needs.get(&column).filter(|bytes| width.parse().is_ok_and(|width: usize| width < **bytes))
                {
                    self.wire.run(&Statement::Plain(dialect.widen(&table, &column, *bytes)))?;
                }
            }
        }
        Ok(())
    }
}

impl Session for Client {
    fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        self.wire.query(sql)
    }

    fn scan(&mut self, sql: &str, each: &mut RowHandler<'_>) -> Result<(), Failure> {
        self.wire.scan(sql, each)
    }

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure> {
        self.waiting.extend(statements.iter().cloned().map(Statement::Plain));
        Ok(())
    }

    fn append(&mut self, _: &TableDef, _: &RawLoad<'_>) -> Result<(), Failure> {
        Err(Failure::system("Redshift's raw records land only through files. Please report it."))
    }

    fn begin_entry(&mut self, dialect: &dyn Dialect, entry: &Entry) -> Result<(), Failure> {
        self.work = Some(Work::begin(&self.shared.raw, stream_key(entry), &entry.part));
        self.begin()?;
        self.execute(&books::record(dialect, entry))
    }

    fn commit(&mut self) -> Result<(), Failure> {
        let work = self.work.take();
        let files = work.iter().flat_map(|work| books::record_files(&self.shared.dialect, work));
        let last = files.chain(["COMMIT".to_owned()]).map(Statement::Plain);
        self.waiting.drain(..).chain(last).try_for_each(|statement| self.wire.run(&statement))?;
        let staged = std::mem::take(&mut self.staged_keys);
        work.map_or(Ok(()), |work| work.settle(|key| !self.shared.purges && staged.iter().any(|kept| kept == key)))
    }

    /// What that try left in the bucket is cleaned up by the next run.
    fn is_committed(&mut self, dialect: &dyn Dialect, entry: &Entry) -> Result<bool, Failure> {
        let is_committed = is_entry_committed(self, dialect, entry)?;
        if is_committed {
            self.shared.raw.forget_sent(&stream_key(entry));
        }
        Ok(is_committed)
    }

    fn merge(&mut self, planner: &Planner<'_>, target: &Target, batch: &Batch, _: i64) -> Result<(), Failure> {
        let shared = Arc::clone(&self.shared);
        let (work, files) = self.raw_files(batch.after, batch.through)?;
        if files.is_empty() {
            return Ok(());
        }
        let staged = Staged::make(&shared.dialect, work, planner, &files, batch)?;
        self.widen(planner, &staged)?;
        let mut drops = Vec::new();
        for table in &staged.tables {
            let width = |column: &str| table.widths.get(column).copied().unwrap_or_default();
            self.execute(&[shared.dialect.create_typed(&table.typed, width)])?;
            if !table.files.is_empty() {
                self.waiting.push(shared.copy(&table.typed, &table.manifest, &table.files)?);
                self.staged_keys.extend(table.files.iter().chain([&table.manifest]).cloned());
            }
            drops.push(format!("DROP TABLE {}", table.typed.name.name));
        }
        self.execute(&[planner.merge(batch, target.mode, Survey::anything(planner.schema)), drops].concat())
    }

    fn discard(&mut self, _: &Planner<'_>, after: i64, through: i64) -> Result<(), Failure> {
        let (work, files) = self.raw_files(after, through)?;
        work.discard(&files, after, through)
    }

    fn count_raw(&mut self, planner: &Planner<'_>, after: i64, through: i64) -> Result<u64, Failure> {
        let files = self.counted_files(planner, after, through)?;
        self.shared.raw.count(planner, &files, after, through)
    }

    fn scan_raw(
        &mut self,
        planner: &Planner<'_>,
        after: i64,
        through: i64,
        each: &mut RecordHandler<'_>,
    ) -> Result<(), Failure> {
        let files = self.counted_files(planner, after, through)?;
        files.iter().try_for_each(|file| file.scan(&self.shared.raw.bucket, (after, through), each).map(drop))
    }

    fn scan_original_records(
        &mut self,
        planner: &Planner<'_>,
        loads: (i64, i64),
        each: &mut OriginalRecordHandler<'_>,
    ) -> Result<(), Failure> {
        let mut files = self.counted_files(planner, loads.0, loads.1)?;
        files.sort_by_key(|file| file.after);
        files.iter().try_for_each(|file| file.scan_original_records(&self.shared.raw.bucket, loads, each))
    }

    fn erase(&mut self, planner: &Planner<'_>, erasure: &Erasure, _: &str) -> Result<(), Failure> {
        let (work, files) = self.raw_files(0, i64::MAX)?;
        work.erase(planner, &files, erasure)
    }

    fn discard_repeats(&mut self, planner: &Planner<'_>, after: i64, through: i64, mode: Mode) -> Result<(), Failure> {
        let (work, files) = self.raw_files(after, through)?;
        work.discard_repeats(planner, &files, (after, through), mode)
    }
}
