//! Where a run resumes, and which loads are held back until their snapshot is complete.

use airbyte_protocol::{Failure, output};
use record_format::marks::{Marks, Snapshot};
use warehouse_sql::observe;
use warehouse_sql::plan::ledger::Note;

use super::StreamWriter;
use super::commit::Step;
use super::progress::{Completion, Held, Progress, Sweep, Tally};
use crate::config::SchemaChange;
use crate::engine::Connection;
use crate::write::Marked;

impl StreamWriter<'_> {
    /// Runs before the stream's first load, and whenever the source opens a snapshot.
    pub(super) fn begin(&mut self, connection: &mut Connection<'_>, opening: Option<&Marked>) -> Result<(), Failure> {
        if !self.has_begun {
            self.check_books(connection)?;
            self.notice_lost_raw(connection)?;
        }
        if let Some(opening) = opening {
            self.check_resume(&opening.marks)?;
            self.check_resumed_collection(opening)?;
        }
        let marks = opening.map(|opening| &opening.marks);
        self.choose_upgrade_input(connection, marks)?;
        self.check_retyped(self.hold_for(marks)?.is_some_and(|held| held.replaces))?;
        if self.is_shared() {
            self.in_turn(connection, Self::store_schema)?;
        }
        let is_recovering = !std::mem::replace(&mut self.has_begun, true);
        if is_recovering && self.progress.last_load > self.progress.checkpoint {
            self.discard_unsealed(connection)?;
        }
        let needed_replay = self.needs_replay();
        if self.progress.held.as_ref().is_some_and(|held| held.completion.is_some()) {
            self.merge(connection)?;
        }
        self.replay_raw(connection, marks)?;
        if needed_replay && !self.needs_replay() {
            self.schema.freeze(self.target.custom.on_change != SchemaChange::Evolve && self.has_records());
        }

        let wanted = self.hold_for(marks)?;
        if self.progress.has_mixed_keys && self.target.is_dedup() && !wanted.as_ref().is_some_and(|held| held.replaces)
        {
            return Err(Failure::config(
                "The primary key has changed, so the rows already here cannot be matched. Put the old key back, or \
                 clear the stream, or run it once in overwrite mode.",
            ));
        }
        self.is_repeating = wanted.as_ref().is_some_and(|wanted| self.progress.published.as_ref() == Some(&wanted.id));
        let starts_over = marks.is_some_and(|marks| !marks.resumes);
        match (&mut self.progress.held, &wanted) {
            (Some(held), Some(wanted)) if held.id == wanted.id && !starts_over => {
                held.is_resumed = marks.is_some();
                return Ok(());
            }
            _ if self.is_repeating => {
                output::warn(format!(
                    "{}: the source is resuming a read that is already in the table, so its records are left out. For \
                     a new read, run again from the latest state.",
                    self.target.id
                ));
                return Ok(());
            }
            (_, Some(_)) if marks.is_some_and(|marks| marks.resumes) => return Err(state_is_ahead()),
            (Some(_), _) => self.abandon(connection)?,
            (None, Some(wanted)) if wanted.replaces && self.progress.needs_copy => self.abandon(connection)?,
            (None, Some(_)) if self.progress.pending.records > 0 => self.merge(connection)?,
            (None, _) => {}
        }
        if wanted.is_none() && marks.is_some_and(|marks| marks.snapshot.is_some() && !marks.resumes) {
            self.count_rows_before_snapshot(connection)?;
            let (after, records) = (self.progress.last_load, self.progress.records());
            self.progress.thinning.copy_start =
                (records > 0 && self.target.part.is_empty()).then_some((after, records));
        }
        self.progress.held = wanted;
        if marks.is_some_and(|marks| marks.snapshot.is_some()) { self.refuse_overlap() } else { Ok(()) }
    }

    /// Raw's records were prepared for a column's old type, so only a copy that replaces them all can change it.
    pub(super) fn check_retyped(&self, replaces: bool) -> Result<(), Failure> {
        if !self.progress.has_retyped_column || (replaces && self.target.part.is_empty()) {
            return Ok(());
        }
        Err(Failure::config(
            "`columns` gives a column another type, which takes a fresh copy of the whole stream. Clear or refresh \
             the stream, or run it once in overwrite mode. Or put the old type back.",
        ))
    }

    /// Notes a state that is about to become durable.
    pub(super) fn follow_marks(&self, progress: &mut Progress, marks: &Marks) {
        if marks.number > 0 {
            progress.note_state(&marks.lineage, marks.number);
        }
        let Some(snapshot) = marks.snapshot.as_ref().filter(|snapshot| snapshot.complete) else { return };
        if let Some(held) = progress.held.as_mut().filter(|held| held.id == snapshot.id) {
            held.completion = Some(Completion::Proven);
        }
        self.schedule_sweep(progress, snapshot);
    }

    /// Notes that the rows from before a complete `snapshot` are to be deleted.
    pub(super) fn schedule_sweep(&self, progress: &mut Progress, snapshot: &Snapshot) {
        let position = snapshot.position.filter(|_| self.target.contract.has_positions());
        let Some(position) = position.map(|position| observe::stored_position(&self.schema, position)) else { return };
        let mut unfound = self.target.rows_before(position);
        unfound.range = unfound.range.or(snapshot.range.clone());
        match &progress.floor {
            Some(floor) if *floor >= unfound.position => progress.rows_before_snapshot = None,
            _ if self.target.is_dedup() => {
                progress.sweeps.retain(|older| !unfound.covers(&older.unfound));
                progress.sweeps.push(Sweep { snapshot: snapshot.id.clone(), unfound });
            }
            // An appended table keeps its history, but loses these rows if it is ever deduplicated.
            _ => progress.note_swept(unfound),
        }
    }

    /// The input ended well: records after the last state count too, and a held snapshot is complete.
    pub(super) fn complete(&mut self, connection: &mut Connection<'_>, completion: Completion) -> Result<(), Failure> {
        let mut progress = self.progress.clone();
        progress.checkpoint = progress.last_load;
        progress.pending.add(std::mem::take(&mut self.unsealed));
        if let Some(held) = progress.held.as_mut().filter(|_| !self.is_repeating) {
            held.completion.get_or_insert(completion);
        }
        self.store_changed(connection, progress)
    }

    /// The snapshot that this run's loads must wait for, if they must.
    pub(super) fn hold_for(&self, marks: Option<&Marks>) -> Result<Option<Held>, Failure> {
        let target = self.target;
        let generations = [&self.progress.merged, &self.progress.pending].map(|tally| tally.lowest_generation);
        let is_refresh = generations.into_iter().flatten().any(|lowest| lowest < target.minimum_generation);
        let is_beyond_repair = target.is_dedup() && (self.progress.needs_copy || self.progress.has_mixed_keys);
        let replaces = target.is_overwrite || is_refresh || is_beyond_repair;
        let id = match marks.map(|marks| &marks.snapshot) {
            Some(Some(snapshot)) if replaces || (target.is_full_refresh && !target.is_dedup()) => snapshot.id.clone(),
            Some(None) if target.is_overwrite => {
                return Err(Failure::config(
                    "The source sends only changes, so overwriting would drop the other rows. Choose full_refresh, or \
                     append_dedup.",
                ));
            }
            None if target.is_overwrite => self.run.to_owned(),
            // Attempts of one generation add up.
            None if is_refresh => format!("generation-{}", target.job.generation),
            _ => return Ok(None),
        };
        Ok(Some(Held {
            id,
            lineage: marks.map(|marks| marks.lineage.clone()),
            replaces,
            is_resumed: false,
            completion: None,
        }))
    }

    fn check_resume(&self, marks: &Marks) -> Result<(), Failure> {
        if marks.format > record_format::VERSION {
            return Err(Failure::config("A newer source wrote these states. Upgrade destination-warehouse."));
        }
        if marks.resumes && !self.progress.holds_state(&marks.lineage, marks.number) {
            Err(state_is_ahead())
        } else {
            Ok(())
        }
    }

    /// Drops the loads that no state covers. The source will send their records again.
    fn discard_unsealed(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let progress = Progress { checkpoint: self.progress.last_load, ..self.progress.clone() };
        self.discard_after(connection, self.progress.checkpoint, progress)
    }

    /// Drops a held snapshot that will never complete, and forgets the states that promised its records.
    pub(super) fn abandon(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let mut progress = Progress { pending: Tally::default(), ..self.progress.clone() };
        let lineage = progress.held.take().and_then(|held| held.lineage);
        progress.lineages.retain(|(known, _)| Some(known) != lineage.as_ref());
        (progress.watermark, progress.checkpoint) = (progress.last_load, progress.last_load);
        self.unsealed = Tally::default();
        self.discard_after(connection, self.progress.watermark, progress)
    }

    fn discard_after(
        &mut self,
        connection: &mut Connection<'_>,
        after: i64,
        progress: Progress,
    ) -> Result<(), Failure> {
        let (through, mut step) = (progress.last_load, Step::new(progress));
        step.notes.extend((after < through).then_some(Note::ForgetLoads { after }));
        self.commit(connection, step, |writer, session| {
            if after < through { session.discard(&writer.planner(), after, through) } else { Ok(()) }
        })
    }
}

fn state_is_ahead() -> Failure {
    Failure::config(
        "The source resumes from a state that is ahead of this warehouse, as after a restored backup, a deleted file \
         or a change of destination. Going on would leave a gap. Clear the stream's state (in a pipe, leave out \
         --state) to copy it afresh.",
    )
}
