//! What a merge needs before its transaction, on an engine with partitions: a layout, staged rows, and their bounds.

use airbyte_protocol::Failure;
use warehouse_sql::plan::{Batch, Reach, Staged};
use warehouse_sql::schema::Wish;

use super::StreamWriter;
use crate::engine::Connection;

/// The statements for a merge's transaction, and for after it.
#[derive(Clone, Default)]
pub(super) struct Pruned {
    pub apply: Vec<String>,
    pub tidy: Vec<String>,
}

/// A stage that waits for its commit. When only other shards commit first, it is used again, since filling it is billed.
pub(super) struct CachedStage {
    /// The query for its rows, which changes with the schema and the batch.
    query: String,
    /// The value of [`StreamWriter::overlapping_revision`] when it was filled.
    overlapping_revision: i64,
    pruned: Pruned,
}

impl StreamWriter<'_> {
    /// Chooses the final tables' partitions and clustering, which cannot change while they have rows.
    pub(super) fn settle_layout(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if self.choose_layout()? {
            for table in self.planner().merged_tables() {
                let drop = format!("DROP TABLE IF EXISTS {}", self.dialect.table(&table.name));
                connection.transact(&[drop, table.create(self.dialect)])?;
                self.note_existing(&table);
            }
        }
        Ok(())
    }

    /// True if the tables, which are empty, must be made again for it.
    pub(super) fn choose_layout(&mut self) -> Result<bool, Failure> {
        if self.dialect.partitioner().is_none() {
            return Ok(false);
        }
        let is_unfilled = self.parts().all(|(_, progress)| progress.merged.records == 0);
        let mut layout = self.schema.layout_for(&self.target.layout);
        if is_unfilled && self.progress.pending.records == 0 {
            // An empty collection has no columns to name yet.
            layout = layout.or_else(|_| self.schema.layout_for(&Wish::default()));
        }
        let layout = layout.map_err(|reason| {
            Failure::config(format!("{reason} Correct the stream's entry in `streams`. The records are safe in raw."))
        })?;
        if self.schema.layout.as_ref() == Some(&layout) {
            return Ok(false);
        }
        let tables = self.schema.table_ids().map(|table| self.planner().final_name(table));
        let existing: Vec<_> = tables.filter(|table| self.existing(table).is_some()).map(|table| table.name).collect();
        let must_replace = self.schema.layout.is_some() && !existing.is_empty();
        if must_replace && !is_unfilled {
            return Err(Failure::config(format!(
                "The stream's partition or cluster settings differ from those of its tables. Put the old settings \
                 back, or drop {} from {} and the next sync will rebuild from raw.",
                existing.join(", "),
                self.dataset.name
            )));
        }
        self.schema.adopt_layout(layout);
        Ok(must_replace)
    }

    /// `None` on an engine without partitions. The commit's fence proves that nothing has changed since.
    pub(super) fn stage_pruned(
        &mut self,
        connection: &mut Connection<'_>,
        batch: &Batch,
        is_empty: bool,
    ) -> Result<Option<Pruned>, Failure> {
        let Some(merge) = self.planner().pruned_merge(batch, self.target.mode, self.run) else { return Ok(None) };
        if batch.is_empty() {
            return Ok(Some(Pruned::default()));
        }
        if let Some(insert) = merge.direct() {
            return Ok(Some(Pruned { apply: vec![insert], tidy: Vec::new() }));
        }
        let (query, overlapping_revision) = (merge.stage(&Reach::Anywhere), self.overlapping_revision);
        let is_current =
            |stage: &&CachedStage| stage.query == query && stage.overlapping_revision == overlapping_revision;
        if let Some(stage) = self.cached_stage.as_ref().filter(is_current) {
            return Ok(Some(stage.pruned.clone()));
        }
        let reach = match merge.survey_keys() {
            _ if is_empty || !self.target.is_dedup() => Reach::Nowhere,
            Some(survey) => merge.reach(connection.query(&survey)?),
            None => Reach::Anywhere,
        };
        connection.transact(&[merge.stage(&reach)])?;
        let rows = merge.survey_stage(&reach).map(|survey| connection.query(&survey)).transpose()?;
        let staged = rows.map(Staged::read).unwrap_or_default();
        let pruned = Pruned { apply: merge.apply(&staged), tidy: vec![merge.drop_stage()] };
        self.cached_stage = Some(CachedStage { query, overlapping_revision, pruned: pruned.clone() });
        Ok(Some(pruned))
    }

    pub(super) fn drop_stage(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        self.cached_stage.take().map_or(Ok(()), |stage| connection.transact(&stage.pruned.tidy))
    }
}
