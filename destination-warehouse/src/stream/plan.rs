//! Decides what the next merge does: which loads it reads, and what comes before and after them.

use warehouse_sql::plan::{Batch, Mode, Scale};
use warehouse_sql::schema::History;

use super::StreamWriter;
use super::progress::{Completion, Progress};

/// A merge of fewer records leaves the engine's statistics as they are.
const ANALYZE_RECORDS: u64 = 5_000;
const LARGE_BYTES: u64 = 8 << 20;
/// Filling a new table costs so much less than adding to one that its merge waits for this many batches.
const FIRST_BATCHES: u64 = 4;

/// What one merge does, in this order.
pub(super) struct Merge {
    pub clears: Clears,
    pub first: Vec<String>,
    pub batch: Batch,
    /// The loads that the history takes in.
    pub versions: Option<Batch>,
    /// Each part's last load that an overwrite has replaced.
    pub discards: Vec<(String, i64)>,
    pub last: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clears {
    Nothing,
    Part,
    Everything,
}

impl StreamWriter<'_> {
    /// Whether a complete snapshot is to replace the part's rows.
    pub(super) fn is_replacing(&self) -> bool {
        self.progress.held.as_ref().is_some_and(|held| held.replaces)
    }

    fn clears(&self) -> Clears {
        let is_replaced = self.is_replacing() || self.watermark() < self.progress.replaced_at;
        match is_replaced {
            _ if self.progress.needs_rebuild => Clears::Everything,
            true if self.target.part.is_empty() => Clears::Everything,
            true => Clears::Part,
            false => Clears::Nothing,
        }
    }

    pub(super) fn has_work(&self) -> bool {
        let Progress { held, pending, needs_rebuild, watermark, .. } = &self.progress;
        let is_due = self.schema.must_recompute || self.schema.history == History::Starting;
        held.is_some() || pending.records > 0 || *needs_rebuild || self.watermark() < *watermark || is_due
    }

    /// Whether the rows of the stream's other parts, and of this part's earlier loads, are to stay.
    pub(super) fn keeps(&self) -> (bool, bool) {
        (!self.is_replacing() || !self.target.part.is_empty(), !self.is_replacing())
    }

    /// How many bytes of records are worth a merge before the end of the input.
    pub(super) fn batch_bytes(&self) -> u64 {
        let pace = self.warehouse.pace();
        pace.load_bytes as u64 * pace.batch_loads as u64 * if self.may_remake_tables() { FIRST_BATCHES } else { 1 }
    }

    /// Whether the merge itself creates all of the tables, so that nobody has had the time to build on them.
    fn may_remake_tables(&self) -> bool {
        let is_first = self.progress.built == 0 && self.is_sole_part();
        let is_plain = self.target.custom.templates.before.is_empty() && !self.schema.key.has_long_keys;
        let is_new = |table| !self.dataset.had(&self.planner().final_name(table));
        self.planner().can_spread() && is_first && is_plain && self.schema.table_ids().all(is_new)
    }

    /// The loads that the tables take in, and all those that they then hold.
    fn batches(&self, clears: Clears) -> (Batch, Batch) {
        let (progress, (keeps_others, keeps_own)) = (&self.progress, self.keeps());
        let others = self.others.iter().filter(|(_, other)| keeps_others && other.merged.records > 0);
        let through = |after, has_records| if has_records { progress.checkpoint } else { after };
        let base = if keeps_own { progress.base } else { progress.watermark };
        let has_pending = progress.pending.records > 0;
        let everything = Batch {
            others: others.map(|(name, other)| (name.clone(), Batch::of(other.base, other.watermark))).collect(),
            ..Batch::of(base, through(base, has_pending || (keeps_own && progress.merged.records > 0)))
        };
        let after = self.watermark().max(base);
        let floors = self.parts().filter_map(|(_, progress)| progress.floor.clone());
        let mut batch = match clears {
            Clears::Everything => everything.clone(),
            _ => Batch {
                floor: floors.max().filter(|_| self.target.is_dedup() && keeps_own),
                ..Batch::of(
                    after,
                    through(after, has_pending || (after < progress.watermark && progress.merged.records > 0)),
                )
            },
        };
        let rereads = if clears == Clears::Everything && keeps_own { progress.merged.bytes } else { 0 };
        let deferred = progress.merged.bytes / progress.merged.records.max(1) * self.deferred_records();
        if progress.pending.bytes + rereads + deferred >= LARGE_BYTES && self.has_raw() {
            batch.scale = if self.may_remake_tables() { Scale::FirstAndLarge } else { Scale::Large };
        }
        (batch, everything)
    }

    pub(super) fn plan_merge(&self) -> Merge {
        let (planner, progress, clears) = (self.planner(), &self.progress, self.clears());
        let ((batch, everything), (_, keeps_own)) = (self.batches(clears), self.keeps());
        let ([mut first, unspread], mut last) = (planner.spread(&batch), Vec::new());
        if self.schema.must_recompute && clears != Clears::Everything && self.warehouse.has_raw_table() {
            first.extend(planner.recompute());
        }
        if let (Clears::Everything, true, Mode::Dedup(deletes)) = (clears, keeps_own, self.target.mode) {
            let sweeps = self.parts().flat_map(|(_, progress)| progress.past_sweeps());
            last.extend(sweeps.flat_map(|unfound| planner.sweep(&unfound, deletes)));
        }
        let versions = match self.schema.history {
            History::Off => None,
            History::Starting => Some(everything),
            History::Kept => Some(batch.clone()),
        };
        if versions.is_some() && (clears != Clears::Nothing || self.schema.history == History::Starting) {
            let copied_at = progress.sweeps.last().map(|sweep| &sweep.unfound.position).or(progress.floor.as_ref());
            last.push(planner.close_versions(self.target.mode, copied_at.filter(|_| !keeps_own).map(String::as_str)));
        }
        // An appended table has many rows for a key.
        let has_new_columns = progress.needs_rebuild || progress.has_retyped_column || self.schema.must_recompute;
        if versions.is_some() && has_new_columns && (self.target.is_dedup() || self.target.is_overwrite) {
            last.extend(planner.refresh_versions());
        }
        if self.target.is_dedup() || self.schema.key.has_long_keys || versions.is_some() {
            let is_first = self.parts().all(|(_, it)| !it.has_rows) && !self.schema.key.has_long_keys;
            if is_first { &mut last } else { &mut first }.extend(planner.key_indexes());
            if progress.pending.records >= ANALYZE_RECORDS.max(progress.merged.records / 5) || progress.is_deferred {
                last.extend(planner.analyze_keys());
            }
        }
        last.extend(unspread);
        let versions = versions.filter(|batch| !batch.is_empty() && self.has_raw());
        Merge { clears, first, batch, versions, discards: self.replaced_loads(), last }
    }

    /// Without proof that the snapshot is complete, what it replaces stays in raw.
    pub(super) fn replaced_loads(&self) -> Vec<(String, i64)> {
        let is_proven = self.progress.held.as_ref().is_some_and(|it| it.completion == Some(Completion::Proven));
        if !self.is_replacing() || !is_proven || !self.has_raw() {
            return Vec::new();
        }
        let others = self.others.iter().filter(|_| self.target.part.is_empty());
        let others = others.map(|(name, other)| (name.clone(), other.last_load));
        others.chain([(self.target.part.clone(), self.progress.watermark)]).collect()
    }
}
