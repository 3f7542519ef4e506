//! Notices what people and other connections have done to a stream since its last run.

use airbyte_protocol::{Failure, output};
use warehouse_sql::observe;
use warehouse_sql::schema::ROOT_TABLE;

use super::StreamWriter;
use super::progress::{Collection, Progress, Tally};
use super::summary::count;
use crate::engine::Connection;
use crate::write::{Load, Marked};

impl StreamWriter<'_> {
    /// A chain of states cannot go on once another chain has written the stream from another collection.
    pub(super) fn check_resumed_collection(&self, ours: &Marked) -> Result<(), Failure> {
        match self.progress.collection.as_ref().zip(ours.collection_uuid.as_ref()) {
            Some((last, uuid)) if ours.marks.resumes && last.uuid != *uuid && last.lineage != ours.marks.lineage => {
                Err(would_mix())
            }
            _ => Ok(()),
        }
    }

    /// Notes the collection that a load is from. A copy names it only in its later states, but no merge comes before those.
    pub(super) fn follow_collection(&mut self, load: &Load) -> Result<(), Failure> {
        let last_state = load.states.last().filter(|_| load.opening.is_none() || load.states.len() > 1);
        let Some(Marked { marks, collection_uuid: Some(uuid) }) = last_state.and_then(|it| it.marked.clone()) else {
            return Ok(());
        };
        if let Some(last) = self.progress.collection.as_ref().filter(|last| last.uuid != uuid) {
            // Under `sync`, two pipelines go on from each other's states, and so share one chain.
            let is_same_chain = last.lineage == marks.lineage;
            match &marks.snapshot {
                None if is_same_chain => return Ok(()),
                Some(_) if is_same_chain && self.progress.former_collections.contains(&uuid) => return Err(would_mix()),
                Some(snapshot) => snapshot.position.map_or(Ok(()), |position| self.check_clock(position))?,
                None => {}
            }
        }
        self.progress.note_collection(Collection { uuid, lineage: marks.lineage });
        Ok(())
    }

    /// Rows from another server would outlast a copy whose position is not past theirs.
    fn check_clock(&self, position: i64) -> Result<(), Failure> {
        let position = observe::stored_position(&self.schema, position);
        let is_behind = self.progress.floor.as_ref().is_some_and(|floor| position <= *floor);
        if !is_behind || !self.target.is_dedup() || !self.target.contract.has_positions() || !self.keeps_rows() {
            return Ok(());
        }
        Err(Failure::config(
            "The table was copied from another collection, at a time that this server had not reached. If two \
             connections share the table, send one to another namespace. Otherwise check the servers' clocks, or run \
             the stream once in overwrite mode.",
        ))
    }

    /// Without its row in the metatable, a part would load everything again, under numbers that are taken.
    pub(super) fn check_books(&self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if self.revision > 0 || self.schema_revision == 0 {
            return Ok(());
        }
        let has_table = self.existing(&self.planner().final_name(ROOT_TABLE)).is_some();
        if self.count_raw(connection, &self.target.part, 0, i64::MAX)? > 0
            || (self.is_sole_part() && has_table && self.has_rows(connection, ROOT_TABLE)?)
        {
            return Err(Failure::config(
                "This stream's row in the raw schema's `metatable` is gone. Restore it from a backup, or send the \
                 stream to a new namespace.",
            ));
        }
        Ok(())
    }

    /// If someone dropped or emptied the raw table, loads that were not merged are gone, and no state can be trusted.
    pub fn notice_lost_raw(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if std::mem::replace(&mut self.has_checked_raw, true) {
            return Ok(());
        }
        let (lost_pending, lost_deferred) = self.count_lost_unmerged(connection)?;
        let (lost, deferred) = (lost_pending + lost_deferred, self.deferred_records() - lost_deferred);
        if !self.has_raw() {
            let is_behind = self.watermark() < self.progress.watermark;
            let progress = &mut self.progress;
            progress.needs_copy |= is_behind && progress.merged.records > 0;
            progress.held.take_if(|_| lost > 0);
            progress.pending = Tally::default();
            (progress.watermark, progress.checkpoint) = (progress.last_load, progress.last_load);
        }
        if lost == 0 {
            return Ok(());
        }
        let (id, records) = (&self.target.id, count(lost, "record"));
        output::warn(format!("{id}: raw has lost {records} that no merge had read. Only a fresh copy has them."));
        let progress = &mut self.progress;
        progress.pending.records = progress.pending.records.saturating_sub(lost_pending);
        progress.deferred.iter_mut().for_each(|it| it.records = deferred);
        (progress.lineages, progress.sweeps) = Default::default();
        match progress.held {
            Some(_) => self.abandon(connection),
            None => self.store(connection, self.progress.clone()),
        }
    }

    /// How many of the pending records raw lacks, and how many of the deferred ones.
    fn count_lost_unmerged(&self, connection: &mut Connection<'_>) -> Result<(u64, u64), Failure> {
        let Progress { pending, held, thinning, .. } = &self.progress;
        let (pending_left, deferred_left) = self.count_unmerged(connection)?;
        // We remove some ourselves, and count them just afterwards.
        let may_lack_repeats =
            pending_left > 0 && held.as_ref().is_some_and(|it| it.is_resumed && it.completion.is_some());
        if self.has_raw() && (may_lack_repeats || thinning.lost.is_some()) {
            return Ok((0, 0));
        }
        Ok((pending.records.saturating_sub(pending_left), self.deferred_records().saturating_sub(deferred_left)))
    }
}

fn would_mix() -> Failure {
    Failure::config(
        "Since this collection's last sync, the table was written from another collection, and going on would mix the \
         two. If two connections share the table, send one to another namespace. Then copy this stream afresh: clear \
         it, or use `sync --fresh`.",
    )
}
