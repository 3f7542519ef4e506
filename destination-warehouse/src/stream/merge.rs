//! Steps two and three: landed loads are normalised and merged, and the watermark advances with them.

use airbyte_protocol::Failure;
use serde_json::json;
use warehouse_sql::plan::ledger::Note;
use warehouse_sql::plan::{Mode, Planner};
use warehouse_sql::schema::{History, Schema};

use super::StreamWriter;
use super::commit::Step;
use super::plan::{Clears, Merge};
use super::progress::{Completion, Deferred, Held, Progress, Tally, Thinning};
use super::pruned::Pruned;
use super::upgrade::describe_unfinished_upgrade;
use crate::engine::{Connection, Session};

impl StreamWriter<'_> {
    /// Merges every load up to the checkpoint. A held snapshot must be complete, and is published.
    pub(super) fn merge(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if self.progress.held.as_ref().is_some_and(|held| held.completion.is_none()) {
            return Ok(());
        }
        self.check_retyped(self.is_replacing())?;
        if self.needs_replay() && !(self.is_replacing() && self.target.part.is_empty()) {
            return Err(describe_unfinished_upgrade());
        }
        if self.progress.held.as_ref().is_some_and(|held| held.is_resumed) {
            self.discard_repeats(connection)?;
        }
        if self.target.custom.is_raw_only {
            return self.in_turn(connection, Self::defer);
        }
        let (merged, dropped) = (self.in_turn(connection, Self::try_merge), self.drop_stage(connection));
        let may_be_swept = merged?;
        dropped?;
        if may_be_swept || self.schema.has_deletes { self.notice_emptied(connection) } else { Ok(()) }
    }

    /// True if an earlier sweep may have left the table with no rows, though it has merged records.
    fn try_merge(&mut self, connection: &mut Connection<'_>) -> Result<bool, Failure> {
        if self.progress.held.is_some() {
            self.refuse_overlap()?;
        }
        self.prepare_tables(connection)?;
        if !self.has_work() {
            let progress = Progress { built: self.schema.next_serial, ..self.progress.clone() };
            return self.store_changed(connection, progress).map(|()| false);
        }
        let may_be_swept = self.progress.merged.records > 0 && (self.progress.needs_rebuild || !self.progress.has_rows);
        let (merge, (mut progress, notes)) = (self.plan_merge(), self.advance());
        let is_empty = merge.clears == Clears::Everything || self.parts().all(|(_, it)| it.merged.records == 0);
        let pruned =
            self.stage_pruned(connection, &merge.batch, is_empty).map_err(|it| self.target.custom.blame(it))?;

        progress.built = self.schema.next_serial;
        progress.is_deduplicated = self.target.is_dedup();
        (progress.needs_rebuild, progress.needs_copy, progress.is_deferred) = (false, false, false);
        progress.deferred = None;
        progress.has_rows = progress.merged.records > 0;
        let retires_parts = self.is_replacing() && self.target.part.is_empty() && !self.others.is_empty();
        let reshape = self.plan_reshape_in_merge();
        self.note_merged(retires_parts);
        progress.era = self.schema.era;
        let step = Step::merge(progress, notes);
        let committed = self.commit(connection, step, |writer, session| {
            session.execute(&reshape.statements)?;
            writer.apply(&merge, pruned.as_ref(), session)
        });
        committed.map_err(|failure| self.target.custom.blame(failure))?;
        self.note_reshaped(&reshape);
        self.others.retain(|_, _| !retires_parts);
        Ok(may_be_swept)
    }

    /// What the schema says once the merge has committed.
    fn note_merged(&mut self, retires_parts: bool) {
        let Schema { must_recompute, history, era, cuts, outdated_tables, is_dirty, .. } = &mut self.schema;
        *is_dirty |= !std::mem::take(outdated_tables).is_empty();
        *is_dirty |= std::mem::take(must_recompute) || *history == History::Starting || retires_parts;
        if *history == History::Starting {
            *history = History::Kept;
        }
        if retires_parts {
            *era += 1;
            cuts.clear();
        }
    }

    /// Does all of a merge's bookkeeping, and leaves the tables to `normalize` or a script.
    fn defer(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if self.others.values().any(|other| other.records() > 0) {
            return Err(Failure::config("A stream with shards or windows cannot be `raw_only`. Turn that off."));
        }
        self.shape_schema(connection)?;
        if self.progress.held.is_none() && self.progress.pending.records == 0 {
            return self.store_schema(connection);
        }
        let (discards, (mut progress, notes)) = (self.replaced_loads(), self.advance());
        let waiting = if self.is_replacing() { 0 } else { self.deferred_records() };
        (progress.is_deferred, progress.filled_children) = (true, None);
        progress.deferred =
            Some(Deferred { after: self.watermark(), records: waiting + self.progress.pending.records });
        progress.needs_copy &= !self.is_replacing();
        self.commit(connection, Step { notes, ..Step::new(progress) }, |writer, session| {
            writer.discard(&discards, session)
        })
    }

    /// The work of a merge's transaction.
    pub(super) fn apply(
        &self,
        merge: &Merge,
        pruned: Option<&Pruned>,
        session: &mut dyn Session,
    ) -> Result<(), Failure> {
        let planner = self.planner();
        session.execute(&planner.before_merge(&merge.batch))?;
        match merge.clears {
            Clears::Nothing => {}
            Clears::Part => session.clear_part(&planner)?,
            Clears::Everything => session.clear(&planner)?,
        }
        session.execute(&merge.first)?;
        match pruned {
            Some(pruned) => session.execute(&pruned.apply)?,
            None => merge.batch.by_part(planner.part).try_for_each(|(part, batch)| {
                let size = self.warehouse.step_loads(batch.through - batch.after, self.record_bytes());
                session.merge(&Planner { part, ..planner }, self.target, &batch, size)
            })?,
        }
        session.execute(&merge.versions.iter().flat_map(|batch| planner.add_versions(batch)).collect::<Vec<_>>())?;
        self.discard(&merge.discards, session)?;
        session.execute(&[merge.last.clone(), planner.after_merge(&merge.batch)].concat())
    }

    fn record_bytes(&self) -> usize {
        self.parts().map(|(_, it)| it.merged.record_bytes.max(it.pending.record_bytes)).max().unwrap_or(0)
    }

    fn discard(&self, loads: &[(String, i64)], session: &mut dyn Session) -> Result<(), Failure> {
        loads.iter().try_for_each(|(part, through)| session.discard(&Planner { part, ..self.planner() }, 0, *through))
    }

    /// The progress once every load up to the checkpoint is merged, and the steps to log.
    fn advance(&self) -> (Progress, Vec<Note>) {
        let (mut progress, mut notes) = (self.progress.clone(), Vec::new());
        progress.watermark = progress.checkpoint;
        notes.extend(self.progress.held.as_ref().map(|held| self.publish(held, &mut progress)));
        progress.merged.add(std::mem::take(&mut progress.pending));
        // A first load has nothing older to sweep, and need not look.
        let is_alone = self.others.values().all(|other| other.records() == 0);
        let lowest = progress.merged.lowest_position.clone();
        let idle = progress.sweeps.extract_if(.., |sweep| {
            (is_alone || sweep.unfound.part.is_some()) && lowest.as_ref().is_none_or(|it| *it >= sweep.unfound.position)
        });
        for sweep in idle.collect::<Vec<_>>() {
            notes.push(self.log_sweep(sweep, &mut progress));
        }
        (progress, notes)
    }

    /// A snapshot that resumed has read some documents twice, and only a deduplicating merge would notice.
    fn discard_repeats(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if !self.has_raw() || self.target.is_dedup() || self.schema.key.paths.is_empty() {
            return Ok(());
        }
        let Progress { watermark, checkpoint, .. } = self.progress;
        self.commit(connection, Step::new(self.progress.clone()), |writer, session| {
            session.discard_repeats(&writer.planner(), watermark, checkpoint, Mode::Append)
        })?;
        self.progress.pending.records = self.count_raw(connection, &self.target.part, watermark, checkpoint)?;
        Ok(())
    }

    /// Notes that a complete snapshot is merged.
    fn publish(&self, held: &Held, progress: &mut Progress) -> Note {
        let before = &self.progress;
        let is_proven = held.completion == Some(Completion::Proven);
        let number = progress.number_step();
        if held.replaces {
            (progress.base, progress.replaced_at) = (before.watermark, number.min(progress.watermark));
            (progress.merged, progress.thinning) = (Tally::default(), Thinning::default());
            progress.needs_replay = false;
            // A replay keeps every record, so the source's states and the sweeps still apply.
            if held.id != Held::REPLAY_ID {
                progress.lineages.retain(|(lineage, _)| Some(lineage) == held.lineage.as_ref());
                (progress.sweeps, progress.floor, progress.swept_ranges) = (Vec::new(), None, Vec::new());
            }
            (progress.has_mixed_keys, progress.has_retyped_column, progress.rows_before_snapshot) =
                (false, false, None);
        }
        (progress.held, progress.published) = (None, Some(held.id.clone()));
        let is_clear = held.replaces && !is_proven && before.pending.records == 0;
        let detail = json!({"after_load": before.watermark, "replaces": held.replaces, "proven": is_proven});
        let facts = vec![("snapshot_id", held.id.as_str().into()), ("detail", detail.to_string().into())];
        self.log_load(number, if is_clear { "clear" } else { "publish" }, facts)
    }
}
