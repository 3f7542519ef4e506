//! Turns raw files into typed rows, in shares that fit the memory limit.

use airbyte_protocol::Failure;
use airbyte_protocol::threads::{cores, in_parallel};
use warehouse_sql::names::DELETED;
use warehouse_sql::plan::{Batch, Mode, Planner, Survey};

use super::scratch::Feeder;
use super::{Line, RawFile, RawStore, Scratch};
use crate::engine::duckdb::memory::{VECTOR_ROWS, parsing_limit};
use crate::engine::{RawRow, Session};

/// What each of DuckDB's threads holds for each column of a table that it fills, unless the table has few rows.
const COLUMN_MB: usize = 3;
const FEW_ROWS: usize = 4_000;
/// Less of the compressed files is not worth another thread.
const FEEDER_BYTES: u64 = 1 << 20;
/// An export holds up to this many times the text of the vectors that it is working on.
const EXPORT_FACTOR: usize = 8;

/// The rows that are typed and exported together.
///
/// Each feeder adds its part in a transaction of its own, where no other sees it, and types it there.
struct Share<'a> {
    scratch: Scratch<'a>,
    feeders: Vec<Feeder>,
    threads: usize,
    memory_mb: usize,
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    rows: usize,
    bytes: usize,
    /// The mean size of a line in the page where that is highest.
    line_bytes: usize,
}

impl Size {
    fn with(self, lines: &[Line<'_>]) -> Self {
        let bytes: usize = lines.iter().map(|line| line.text.len()).sum();
        let line_bytes = self.line_bytes.max(bytes / lines.len());
        Self { rows: self.rows + lines.len(), bytes: self.bytes + bytes, line_bytes }
    }
}

impl<'a> Scratch<'a> {
    /// Fills the final tables with every version in a batch, a share at a time, and hands each share to `export`.
    /// By then, raw holds only the share's deletes.
    pub fn normalise(
        store: &'a RawStore,
        planner: &Planner<'a>,
        files: &[RawFile],
        batch: &Batch,
        mut export: impl FnMut(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (memory_mb, tables) = (store.memory_mb as usize, planner.merged_tables());
        let widths = || tables.iter().map(|table| table.columns.len());
        let threads = memory_mb / (widths().max().unwrap_or(1) * COLUMN_MB);
        // Typed files take about a quarter of their records' text. In memory, a NULL takes room too.
        let most_bytes = (memory_mb << 18).min(store.file_bytes as usize * 4);
        let most_rows = if threads == 0 { FEW_ROWS } else { (memory_mb << 14) / widths().sum::<usize>() + 1 };
        let (scratch, threads) = (Self::open(store, planner, store.memory_mb)?, threads.clamp(1, cores()));
        let worthwhile = files.iter().map(|file| file.bytes).sum::<u64>().div_ceil(FEEDER_BYTES) as usize;
        let feeders = (0..worthwhile.clamp(1, threads)).map(|_| scratch.feeder()).collect::<Result<_, _>>()?;
        let mut share = Share { scratch, feeders, threads, memory_mb, size: Size::default() };
        for file in files {
            file.read(&store.bucket, (batch.after, batch.through), |mut lines| {
                while !lines.is_empty() {
                    let (taken, rest) = lines.split_at(lines.len().min(most_rows - share.size.rows));
                    if !share.can_export(share.size.with(taken)) {
                        share.finish(&mut export)?;
                    }
                    share.add(taken)?;
                    if share.size.bytes >= most_bytes || share.size.rows == most_rows {
                        share.finish(&mut export)?;
                    }
                    lines = rest;
                }
                Ok(())
            })?;
        }
        share.finish(&mut export)
    }
}

impl<'a> Share<'a> {
    fn can_export(&self, Size { bytes, line_bytes, .. }: Size) -> bool {
        bytes.min(self.threads * VECTOR_ROWS * line_bytes) * EXPORT_FACTOR <= self.memory_mb << 20
    }

    fn add(&mut self, lines: &[Line<'_>]) -> Result<(), Failure> {
        let planner = self.scratch.planner();
        if self.size.rows == 0 {
            self.begin()?;
        }
        self.size = self.size.with(lines);
        // A line seems to have a key whenever it has an `_id`.
        let trim = |row: &mut RawRow<'_>| drop(row.key.take_if(|_| planner.schema.key.paths.is_empty()));
        let parts = lines.chunks(lines.len().div_ceil(self.feeders.len())).zip(&mut self.feeders);
        in_parallel(parts, self.threads, |(lines, feeder)| feeder.add(&planner, lines, trim)).map(drop)
    }

    fn begin(&mut self) -> Result<(), Failure> {
        let planner = self.scratch.planner();
        let create = planner.merged_tables().iter().map(|table| table.create(planner.dialect)).collect();
        // The feeders are the threads.
        self.scratch.session.execute(&[create, vec!["SET threads = 1".to_owned()]].concat())?;
        self.feeders.iter_mut().try_for_each(|feeder| feeder.session.begin())
    }

    fn finish(&mut self, export: &mut impl FnMut(&mut Scratch<'a>) -> Result<(), Failure>) -> Result<(), Failure> {
        let size = std::mem::take(&mut self.size);
        if size.rows == 0 {
            return Ok(());
        }
        self.type_rows(size)?;
        let (planner, scratch) = (self.scratch.planner(), &mut self.scratch);
        scratch.session.execute(&[format!("SET threads = {}", self.threads)])?;
        std::fs::create_dir(scratch.path("")).map_err(Failure::no_disk)?;
        export(scratch)?;
        std::fs::remove_dir_all(scratch.path("")).map_err(Failure::no_disk)?;
        let all = planner.merged_tables().into_iter().chain([planner.raw_table()]);
        let drop = all.map(|table| format!("DROP TABLE {}", planner.dialect.table(&table.name))).collect();
        scratch.session.execute(&[drop, planner.create_raw_table()].concat())
    }

    fn type_rows(&mut self, Size { line_bytes, .. }: Size) -> Result<(), Failure> {
        let planner = self.scratch.planner();
        let forget = format!("DELETE FROM {} WHERE NOT {DELETED}", planner.dialect.table(&planner.raw_table().name));
        // Large records go a load at a time, which is at most a page. For the very largest, feeders take turns.
        let limit = parsing_limit(self.memory_mb / self.feeders.len(), line_bytes);
        let threads = if limit.is_some_and(|limit| line_bytes > limit) { 1 } else { self.threads };
        in_parallel(&mut self.feeders, threads, |Feeder { session, loads }| {
            let loads = std::mem::take(loads);
            let step = if limit.is_some() { 1 } else { loads.max(1) };
            for after in (0..loads).step_by(step as usize) {
                session.execute(&planner.merge(&Batch::of(after, after + step), Mode::Append, Survey::ALL_NEW))?;
            }
            session.execute(std::slice::from_ref(&forget))
        })?;
        // Only now, since a feeder that got no rows sees what others commit before its first statement.
        self.feeders.iter_mut().try_for_each(|feeder| feeder.session.commit())
    }
}
