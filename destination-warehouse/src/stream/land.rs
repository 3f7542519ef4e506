//! Step one: a load's records go to the raw table, with what was learned from them.

use std::time::Instant;

use airbyte_protocol::Failure;
use serde_json::json;
use warehouse_sql::observe::Flags;
use warehouse_sql::plan::ledger::Note;

use super::StreamWriter;
use super::commit::Step;
use super::progress::Progress;
use crate::engine::{Connection, RawLoad, Spool, fail_point};
use crate::write::{Load, States};

/// States wait in memory, even where their records do not.
const MAX_STATE_BYTES: usize = 32 << 20;

/// Loads on their way to one commit.
#[derive(Default)]
pub(super) struct Landing {
    spool: Option<Box<dyn Spool>>,
    /// The progress from before the spool's loads.
    pub committed: Option<Progress>,
    records: u64,
    notes: Vec<Note>,
    /// The last state worth storing, and all those to echo.
    state: Option<String>,
    states: States,
}

impl Landing {
    pub fn due(&self) -> Option<Instant> {
        self.spool.as_ref().map(|spool| if self.states.bytes < MAX_STATE_BYTES { spool.due() } else { Instant::now() })
    }
}

impl StreamWriter<'_> {
    pub(super) fn land(&mut self, connection: &mut Connection<'_>, mut load: Load) -> Result<(), Failure> {
        fail_point::reach("received");
        self.follow_collection(&load)?;
        let job = load.original_job.unwrap_or(self.target.job);
        let plain_meta = self.meta(job, None, &Flags::new()).0;
        let mut foresight = load.foresight.take();
        let (rows, tally) = match self.is_repeating {
            true => Default::default(),
            false if self.is_shared() => self.in_turn(connection, |writer, connection| {
                // Another part must never meet a record that relies on a schema which it cannot read.
                let counted = writer.summary.oddities.clone();
                let observed = writer.observe(&load, job, foresight.take(), &plain_meta)?;
                writer.store_schema(connection).inspect_err(|_| writer.summary.oddities = counted)?;
                Ok(observed)
            })?,
            false => self.observe(&load, job, foresight.take(), &plain_meta)?,
        };
        fail_point::reach("observed");
        let mut progress = self.progress.clone();
        progress.last_load += i64::from(!rows.is_empty());
        let (records, bytes) = (tally.records, tally.bytes);
        let offset = progress.merged.bytes + progress.pending.bytes + self.unsealed.bytes;
        self.unsealed.add(tally);
        if !load.states.is_empty() {
            progress.checkpoint = progress.last_load;
            progress.pending.add(std::mem::take(&mut self.unsealed));
        }
        for marked in load.states.iter().filter_map(|state| state.marked.as_ref()) {
            self.follow_marks(&mut progress, &marked.marks);
        }
        let state = load.last_own_state();
        let is_news = state.is_some() || progress != self.progress;
        let number = progress.last_load;
        if records > 0 {
            // The loads that gather for one commit have one catalog, which the first of them records.
            let declared = (self.landing.records == 0).then(|| json!(self.target.contract.expected).to_string());
            let facts = vec![
                ("records", records.into()),
                ("bytes", bytes.into()),
                ("snapshot_id", load.snapshot.clone().into()),
                ("schema_revision", (self.schema_revision + i64::from(self.schema.is_dirty)).into()),
                ("declared", declared.into()),
                ("state", state.clone().into()),
            ];
            self.landing.notes.push(self.log_load(number, "records", facts));
        }
        self.landing.records += records;
        self.landing.state = state.or(self.landing.state.take());

        let (part, generation) = (self.target.part.as_str(), job.generation);
        let raw = RawLoad { number, part, generation, writer: self.run, offset, rows };
        if is_news && self.landing.spool.is_none() {
            self.landing.spool = connection.warehouse.spool(&self.planner());
            if self.landing.spool.is_some() && self.schema_revision == 0 {
                // Raw will exist before the commit of its rows, so the books must first say that it is ours.
                self.store(connection, self.progress.clone())?;
            }
            self.landing.committed = self.landing.spool.as_ref().map(|_| self.progress.clone());
        }
        self.progress = progress;
        match &mut self.landing.spool {
            Some(spool) => spool.push(&raw)?,
            None if is_news => self.commit_landing(connection, (records > 0).then_some(&raw))?,
            None => {}
        }
        self.landing.states.append(&mut load.states);
        if self.landing.spool.is_none() { self.landing.states.acknowledge() } else { Ok(()) }
    }

    /// Sends the spool's rows to raw, commits their loads, and echoes their states.
    pub(super) fn commit_gathered(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let Some(spool) = self.landing.spool.take() else { return Ok(()) };
        self.landing.committed = None;
        if self.landing.records > 0 {
            let (planner, create) = (self.planner(), self.create_raw_table());
            connection.retry(|session, _| session.define(&planner, &[planner.raw_table()], &create))?;
            spool.send(&self.planner().raw_table())?;
            fail_point::reach("sent");
        }
        self.commit_landing(connection, None)?;
        self.landing.states.acknowledge()
    }

    /// `raw` is the load whose rows land inside the transaction.
    fn commit_landing(&mut self, connection: &mut Connection<'_>, raw: Option<&RawLoad<'_>>) -> Result<(), Failure> {
        let table = self.planner().raw_table();
        if let Some(state) = &self.landing.state {
            self.progress.state = Some(state.clone());
        }
        let cells = Vec::from_iter(self.landing.state.take().map(|state| ("state", state.into())));
        let step = Step { cells, notes: std::mem::take(&mut self.landing.notes), ..Step::new(self.progress.clone()) };
        self.commit(connection, step, |writer, session| {
            let Some(raw) = raw else { return Ok(()) };
            let create = writer.create_raw_table();
            if !create.is_empty() {
                session.execute(&create)?;
            }
            session.append(&table, raw)
        })?;
        if self.landing.records > 0 {
            self.note_existing(&table);
            self.summary.records += std::mem::take(&mut self.landing.records);
        }
        Ok(())
    }

    fn create_raw_table(&self) -> Vec<String> {
        let planner = self.planner();
        if self.has_raw() {
            return Vec::new();
        }
        let statements = planner.create_raw_table().into_iter().chain(planner.set_replica_identity());
        self.one_at_a_time(statements.collect())
    }
}
