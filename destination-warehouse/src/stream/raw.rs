//! Keeps the raw table within bounds, and knows whether the tables can still be rebuilt from it.

use airbyte_protocol::Failure;
use jiff::{SignedDuration, Timestamp};
use warehouse_sql::plan::{Deletes, Mode, Planner};

use super::StreamWriter;
use super::commit::Step;
use super::progress::{Progress, Thinning};
use crate::engine::{Connection, Session};

/// A compaction reads every key in raw. Past this many records, it waits until a tenth of them are new.
const SMALL_RAW_RECORDS: u64 = 100_000;

impl StreamWriter<'_> {
    /// Applies the retention and the compaction to the loads that are in the tables.
    pub(super) fn tidy_raw(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let (custom, watermark) = (&self.target.custom, self.watermark());
        if !self.has_raw() {
            return Ok(());
        }
        self.forgive_losses(connection)?;
        let expired = self.progress.expired_through;
        if let Some(days) = custom.retention_days.filter(|_| expired < watermark) {
            let time = Timestamp::now() - SignedDuration::from_hours(i64::from(days) * 24);
            let through = match days {
                0 => watermark,
                _ => connection.retry(|session, _| session.last_load_before(&self.planner(), time))?.min(watermark),
            };
            if through > expired {
                let step = Step::new(Progress { expired_through: through, ..self.progress.clone() });
                self.commit(connection, step, |writer, session| session.discard(&writer.planner(), expired, through))?;
            }
        }
        let Progress { base, ref merged, ref thinning, .. } = self.progress;
        let (held, new) =
            (merged.records.saturating_sub(thinning.removed), merged.records.saturating_sub(thinning.compacted_at));
        if custom.compacts && self.target.is_dedup() && new > 0 && (held <= SMALL_RAW_RECORDS || new * 10 >= held) {
            self.progress.thinning.compacted_at = merged.records;
            self.thin_raw(connection, |writer, session| {
                session.discard_repeats(&writer.planner(), base, watermark, writer.target.mode)
            })?;
        }
        Ok(())
    }

    /// Once a whole copy has swept the table, a rebuild needs no record from before it, unless deleted rows are kept.
    fn forgive_losses(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let (mut progress, part) = (self.progress.clone(), &self.target.part);
        let is_swept = !progress.is_copying() && progress.sweeps.is_empty() && progress.swept_ranges.is_empty();
        let Some((after, before)) = progress.thinning.copy_start.take_if(|_| is_swept) else { return Ok(()) };
        if self.target.mode == Mode::Dedup(Deletes::Hard) && progress.floor.is_some() {
            let lost = self.count_lost(connection, part, &progress)?;
            let copied = progress.records().saturating_sub(before);
            if lost > 0 && self.count_raw(connection, part, after, progress.checkpoint)? >= copied {
                (progress.thinning.removed, progress.thinning.lost) = (progress.thinning.removed + lost, None);
            }
        }
        self.store(connection, progress)
    }

    /// Removes records that a rebuild does not need, and counts them so that they are not taken for lost.
    pub(super) fn thin_raw(
        &mut self,
        connection: &mut Connection<'_>,
        work: impl FnMut(&Self, &mut dyn Session) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (mut progress, part) = (self.progress.clone(), &self.target.part);
        let lost = self.count_lost(connection, part, &progress)?;
        progress.thinning.lost = Some(lost);
        self.commit(connection, Step::new(progress.clone()), work)?;
        let (pending, deferred) = self.count_unmerged(connection)?;
        progress.pending.records = pending;
        progress.deferred.iter_mut().for_each(|it| it.records = deferred);
        let held = self.count_raw(connection, part, progress.base, progress.checkpoint)?;
        let removed = progress.records().saturating_sub(held + lost);
        progress.thinning = Thinning { removed, lost: None, ..progress.thinning };
        self.store(connection, progress)
    }

    pub(super) fn has_whole_raw(&self, connection: &mut Connection<'_>) -> Result<bool, Failure> {
        for (part, progress) in self.parts().filter(|(_, progress)| progress.merged.records > 0) {
            if self.count_lost(connection, part, progress)? > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn require_whole_raw(&self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let fault = if !self.rules.limits.has_columns() {
            "These files are the records themselves, so there is nothing to remake them from. Overwrite the stream."
        } else if self.progress.held.as_ref().is_some_and(|held| held.completion.is_none()) {
            "A copy of the stream is under way. Let a sync complete it first."
        } else if !self.has_whole_raw(connection)? {
            "Raw no longer holds every record, so the tables cannot be remade from it and are unchanged. Copy the \
             stream afresh with `sync --fresh`, or overwrite it once if it is appended or keeps deleted rows."
        } else {
            return Ok(());
        };
        Err(Failure::config(fault))
    }

    /// How many of a part's records raw lacks, though a rebuild would need them.
    fn count_lost(&self, connection: &mut Connection<'_>, part: &str, progress: &Progress) -> Result<u64, Failure> {
        if let Some(lost) = progress.thinning.lost.filter(|lost| *lost > 0 || progress.expired_through <= progress.base)
        {
            return Ok(lost);
        }
        let held = self.count_raw(connection, part, progress.base, progress.checkpoint)?;
        Ok(progress.records().saturating_sub(progress.thinning.removed + held))
    }

    /// How many pending records raw holds, and how many deferred ones. It looks only where there should be some.
    pub(super) fn count_unmerged(&self, connection: &mut Connection<'_>) -> Result<(u64, u64), Failure> {
        let Progress { watermark, checkpoint, ref pending, .. } = self.progress;
        let mut count = |expected, after, through| match expected {
            0 => Ok(0),
            _ => self.count_raw(connection, &self.target.part, after, through),
        };
        Ok((
            count(pending.records, watermark, checkpoint)?,
            count(self.deferred_records(), self.watermark(), watermark)?,
        ))
    }

    pub(super) fn count_raw(
        &self,
        connection: &mut Connection<'_>,
        part: &str,
        after: i64,
        through: i64,
    ) -> Result<u64, Failure> {
        if !self.has_raw() {
            return Ok(0);
        }
        connection.retry(|session, _| session.count_raw(&Planner { part, ..self.planner() }, after, through))
    }
}
