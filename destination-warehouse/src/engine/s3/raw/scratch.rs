//! An embedded DuckDB in which the planner's SQL runs on the rows of raw files.

use std::path::PathBuf;
use std::sync::{LazyLock, MutexGuard};

use airbyte_protocol::Failure;
use airbyte_protocol::threads::lock;
use warehouse_sql::dialect::DuckDb;
use warehouse_sql::plan::{Planner, raw_dataset};

use super::{Line, RawStore};
use crate::engine::duckdb::{Client, Database};
use crate::engine::{RawLoad, RawRow, Session};
use crate::work_folder::WorkFolder;

static DIALECT: LazyLock<DuckDb> = LazyLock::new(|| DuckDb { catalog: "memory".into() });

pub struct Scratch<'a> {
    pub session: Client,
    database: Database,
    planner: Planner<'a>,
    folder: WorkFolder,
    _turn: MutexGuard<'a, ()>,
}

/// A connection that adds lines to the scratch database's raw table.
pub(super) struct Feeder {
    pub session: Client,
    /// How many loads it has added. Their numbers are its own.
    pub loads: i64,
}

impl<'a> Scratch<'a> {
    pub(super) fn open(store: &'a RawStore, planner: &Planner<'a>, memory_mb: u32) -> Result<Self, Failure> {
        let turn = lock(&store.turn);
        let folder = WorkFolder::new()?;
        let database = Database::in_memory(folder.path(), memory_mb)?;
        let mut session = database.client()?;
        let planner = Planner { part: planner.part, ..Planner::new(&*DIALECT, planner.dataset, planner.schema) };
        let datasets =
            [planner.dataset, &raw_dataset(planner.dataset)].map(|name| planner.dialect.create_dataset(name));
        session.execute(&[datasets.to_vec(), planner.create_raw_table()].concat())?;
        Ok(Self { session, database, planner, folder, _turn: turn })
    }

    pub fn to_read(store: &'a RawStore, planner: &Planner<'a>) -> Result<Self, Failure> {
        Self::open(store, planner, store.memory_mb)
    }

    /// Plans for this database.
    pub fn planner(&self) -> Planner<'a> {
        self.planner
    }

    /// A path on the local disk, which is cleared after each share.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("out").join(name)
    }

    pub(super) fn feeder(&self) -> Result<Feeder, Failure> {
        Ok(Feeder { session: self.database.client()?, loads: 0 })
    }
}

impl Feeder {
    pub fn add(
        &mut self,
        planner: &Planner<'_>,
        lines: &[Line<'_>],
        trim: impl Fn(&mut RawRow<'_>),
    ) -> Result<(), Failure> {
        for same in lines.chunk_by(|a, b| a.generation == b.generation) {
            let mut rows: Vec<_> = same.iter().map(Line::to_row).collect();
            rows.iter_mut().for_each(&trim);
            self.loads += 1;
            let (number, generation) = (self.loads, same[0].generation);
            let load = RawLoad { number, part: planner.part, generation, writer: "", offset: 0, rows };
            self.session.append(&planner.raw_table(), &load)?;
        }
        Ok(())
    }
}
