//! Deletes the rows that a complete snapshot did not find.

use airbyte_protocol::Failure;
use serde_json::json;
use warehouse_sql::observe::AFTER_ALL_POSITIONS;
use warehouse_sql::plan::ledger::Note;
use warehouse_sql::plan::{Batch, Deletes, Mode, Unfound};
use warehouse_sql::schema::History;

use super::StreamWriter;
use super::commit::Step;
use super::progress::{Progress, Sweep};
use crate::engine::{Connection, texts};

/// A sweep may take over half of a smaller table without asking.
const MASS_DELETE_ROWS: u64 = 1_000;

impl StreamWriter<'_> {
    /// `None` where no sweep runs now.
    fn deletes(&self) -> Option<Deletes> {
        match self.target.mode {
            Mode::Dedup(deletes) if !self.target.custom.is_raw_only => Some(deletes),
            _ => None,
        }
    }

    /// The count stands until a sweep succeeds, so that trying again cannot get round the guard.
    pub(super) fn count_rows_before_snapshot(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if let (Some(deletes), 1.., None) =
            (self.deletes(), self.progress.records(), self.progress.rows_before_snapshot)
        {
            self.merge(connection)?;
            let [_, live] = self.count(connection, &self.target.rows_before(AFTER_ALL_POSITIONS.into()), deletes)?;
            self.progress.rows_before_snapshot = Some(live);
        }
        Ok(())
    }

    /// Runs the sweeps that are due. Their snapshots' loads must be merged.
    pub(super) fn sweep(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let Some(deletes) = self.deletes().filter(|_| self.progress.held.is_none()) else { return Ok(()) };
        while !self.progress.sweeps.is_empty() {
            self.in_turn(connection, |writer, connection| writer.sweep_first(connection, deletes))?;
            self.notice_emptied(connection)?;
        }
        Ok(())
    }

    fn sweep_first(&mut self, connection: &mut Connection<'_>, deletes: Deletes) -> Result<(), Failure> {
        self.prepare_tables(connection)?;
        let mut progress = self.progress.clone();
        let sweep = progress.sweeps.remove(0);
        let [rows, unfound] = self.count(connection, &sweep.unfound, deletes)?;
        let rows = progress.rows_before_snapshot.unwrap_or(rows).max(unfound);
        if rows >= MASS_DELETE_ROWS && unfound * 2 > rows && !self.target.allow_mass_delete {
            return Err(Failure::config(format!(
                "A fresh snapshot did not find {unfound} of the table's {rows} rows, so they were kept. If they really \
                 are gone from the source, add {} to the destination's `streams` for one run. If the source was the \
                 wrong one, first correct it and clear the stream's state.",
                json!({"name": self.target.id.name, "allow_mass_delete": true})
            )));
        }
        let planner = self.planner();
        let mut statements = planner.sweep(&sweep.unfound, deletes);
        statements.extend(
            (self.schema.history != History::Off)
                .then(|| planner.close_versions(self.target.mode, Some(&sweep.unfound.position))),
        );
        let (statements, note) = (self.with_hooks(statements), self.log_sweep(sweep, &mut progress));
        let swept =
            self.commit(connection, Step::merge(progress, vec![note]), |_, session| session.execute(&statements));
        swept.map_err(|failure| self.target.custom.blame(failure))?;
        self.summary.swept += unfound;
        Ok(())
    }

    /// The user's statements run around every change to the tables.
    pub(super) fn with_hooks(&self, statements: Vec<String>) -> Vec<String> {
        let (planner, none) = (self.planner(), Batch::of(self.watermark(), self.watermark()));
        [planner.before_merge(&none), statements, planner.after_merge(&none)].concat()
    }

    pub(super) fn log_sweep(&self, Sweep { snapshot, unfound }: Sweep, progress: &mut Progress) -> Note {
        let facts = vec![("snapshot_id", snapshot.into()), ("detail", json!(unfound).to_string().into())];
        progress.rows_before_snapshot = None;
        progress.note_swept(unfound);
        self.log_load(progress.number_step(), "sweep", facts)
    }

    /// The rows that a snapshot answers for, and those that its sweep would take.
    fn count(&self, connection: &mut Connection<'_>, unfound: &Unfound, deletes: Deletes) -> Result<[u64; 2], Failure> {
        let counts = connection.query(&self.planner().count_sweep(unfound, deletes))?;
        Ok(texts(counts.concat()).map(|count| count.parse().unwrap_or(0)))
    }
}
