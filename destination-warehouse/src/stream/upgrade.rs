//! Upgrades a stream that was written behind Airbyte's rebuilt catalog, where records were read as another source's.
//!
//! The schema is reset, and raw's records land again as a snapshot that replaces the tables. The old records stay in
//! raw until that snapshot's merge commits, so an interrupted upgrade starts over with nothing lost.

use airbyte_protocol::{Failure, output};
use record_format::EXTRA;
use record_format::declared::Discovery;
use record_format::marks::Marks;
use serde_json::Value;
use warehouse_sql::dialect::Dialect;
use warehouse_sql::plan::{Deletes, Mode, Planner};
use warehouse_sql::schema::ROOT_TABLE;

use super::progress::{Completion, Held, Progress, Sweep, Tally};
use super::summary::list;
use super::{Stored, StreamWriter, Target};
use crate::config::SchemaChange;
use crate::dataset::Dataset;
use crate::engine::{Connection, OriginalRecord};
use crate::write::{Job, Load, Record};

impl Stored {
    /// Resets the schema if the stream needs the upgrade. Nothing is stored until the writer's first commit.
    pub(super) fn prepare_upgrade(
        &mut self,
        target: &Target,
        dataset: &Dataset,
        dialect: &dyn Dialect,
        has_columns: bool,
    ) -> Result<(), Failure> {
        let Some(progress) = self.parts.get_mut("").map(|part| &mut part.progress) else { return Ok(()) };
        let was_unrecognized = Discovery::of(&progress.stream["stream"]["json_schema"]).is_none();
        // Only `source-mongodb` sends lineages. Another source's records are left as they are.
        let has_other_records = progress.records() > 0 && progress.lineages.is_empty();
        // A Clear job has no source, so its catalog may go unrecognized although the tables have the right shape.
        let has_extra_columns = self.schema.nodes_of(ROOT_TABLE).any(|(_, node)| node.name.as_deref() == Some(EXTRA));
        let was_only_cleared = progress.records() == 0 && self.schema.key.is_id && !has_extra_columns;
        let is_outdated = was_unrecognized && !has_other_records && !was_only_cleared;
        if !target.contract.is_mongodb || !target.part.is_empty() || !is_outdated {
            return Ok(());
        }
        if let Some(fields) = list(self.schema.frozen_fields())
            && target.custom.on_change != SchemaChange::Evolve
        {
            return Err(Failure::config(format!(
                "This stream's tables were written without its BSON types and must be rebuilt, which gives columns \
                 to the fields that `on_schema_change` has left out: {fields}. Nothing was changed. Run once with \
                 evolve, or send the stream to a new namespace."
            )));
        }
        let planner = Planner::new(dialect, &dataset.name, &self.schema);
        let outdated_tables = has_columns.then(|| planner.list_outdated_tables(|table| dataset.had(table)));
        let schema = self.schema.reset(outdated_tables.unwrap_or_default());
        dataset.table_names.exchange(self.schema.table_names(), schema.table_names());
        self.schema = schema;
        if has_columns {
            progress.require_replay();
        }
        Ok(())
    }
}

impl Progress {
    /// Moves the watermark past every load that must be replayed, so that no merge reads one as it is.
    fn require_replay(&mut self) {
        match self.held.take() {
            Some(Held { completion: None, lineage, .. }) => {
                self.lineages.retain(|(known, _)| Some(known) != lineage.as_ref());
                (self.checkpoint, self.pending) = (self.watermark, Tally::default());
            }
            Some(Held { replaces: true, .. }) => {
                (self.base, self.merged, self.thinning) = (self.watermark, Tally::default(), Default::default());
            }
            _ => {}
        }
        self.merged.add(std::mem::take(&mut self.pending));
        (self.watermark, self.built, self.filled_children) = (self.checkpoint, 0, None);
        (self.has_mixed_keys, self.has_retyped_column) = (false, false);
        (self.needs_replay, self.needs_rebuild) = (true, true);
    }
}

impl StreamWriter<'_> {
    /// Chooses where the upgrade's rows come from: raw, or else a snapshot that `marks` opens. Fails, before anything
    /// is changed, if neither has all of them.
    pub(super) fn choose_upgrade_input(
        &mut self,
        connection: &mut Connection<'_>,
        marks: Option<&Marks>,
    ) -> Result<(), Failure> {
        if !self.must_replay(marks)? || self.has_whole_raw(connection)? {
            return Ok(());
        }
        let opened = marks.filter(|marks| !marks.resumes).and_then(|marks| marks.snapshot.as_ref());
        if opened.is_some_and(|snapshot| snapshot.range.is_none()) && self.target.mode == Mode::Dedup(Deletes::Hard) {
            self.progress.needs_copy = true;
            return Ok(());
        }
        Err(Failure::config(
            "This stream's tables were written without its BSON types and must be rebuilt, but raw no longer holds \
             every record. Nothing was changed. Copy any rows that the source no longer has to another table, then \
             clear the stream. Or send the stream to a new namespace.",
        ))
    }

    /// Whether raw must be replayed. A snapshot that replaces the tables makes that unnecessary.
    fn must_replay(&self, marks: Option<&Marks>) -> Result<bool, Failure> {
        Ok(self.progress.needs_replay && !self.hold_for(marks)?.is_some_and(|held| held.replaces))
    }

    /// Lands raw's records again and replaces the tables with them, if the upgrade needs it.
    pub(super) fn replay_raw(&mut self, connection: &mut Connection<'_>, marks: Option<&Marks>) -> Result<(), Failure> {
        if !self.must_replay(marks)? {
            return Ok(());
        }
        output::info(format!("{}: rebuilding the tables from raw, with their BSON types.", self.target.id));
        if self.progress.pending.records > 0 {
            self.abandon(connection)?;
        }
        let repeated_sweeps = self.parts().flat_map(|(_, progress)| progress.past_sweeps());
        let repeated_sweeps = repeated_sweeps.filter(|unfound| unfound.part.is_none() && self.target.is_dedup());
        let mut progress = self.progress.clone();
        progress.sweeps.extend(repeated_sweeps.map(|unfound| Sweep { snapshot: Held::REPLAY_ID.into(), unfound }));
        (progress.floor, progress.swept_ranges) = Default::default();
        if let Some(snapshot) = marks.and_then(|marks| marks.last_snapshot.as_ref()) {
            self.schedule_sweep(&mut progress, snapshot);
            if self.target.is_dedup() {
                output::warn(format!(
                    "{}: the source was upgraded first, so rows keep their numbers as the platform relayed them, such \
                     as 19.9 for 19.90. To read them again, clear the stream or run `verify --repair`.",
                    self.target.id
                ));
            }
        }
        let id = Held::REPLAY_ID.to_owned();
        progress.held = Some(Held { id, lineage: None, replaces: true, is_resumed: false, completion: None });
        self.progress = progress;

        self.land_original_records(connection)?;
        self.complete(connection, Completion::Proven)?;
        self.summary.records = 0;
        self.merge(connection)
    }

    fn land_original_records(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let ranges = self.parts().filter(|(_, progress)| progress.records() > 0).map(|(part, progress)| {
            let through = if progress.held.is_some() { progress.watermark } else { progress.checkpoint };
            (part.to_owned(), (progress.base, through))
        });
        let (ranges, schema) = (ranges.collect::<Vec<_>>(), self.schema.clone());
        let planner = Planner::new(self.dialect, &self.dataset.name, &schema);
        let (mut reader, mut load) = (self.warehouse.connect()?, Load::default());
        for (part, loads) in &ranges {
            reader.scan_original_records(&Planner { part, ..planner }, *loads, &mut |record| {
                let OriginalRecord { data, meta, extracted_at_millis: emitted_at, generation } = record;
                let meta: Value = serde_json::from_str(meta).unwrap_or_default();
                let job = Job { generation, sync_id: meta["sync_id"].as_i64() };
                let is_full = load.records.bytes >= self.warehouse.pace().load_bytes;
                if is_full || load.original_job.is_some_and(|previous| previous != job) {
                    self.land(connection, std::mem::take(&mut load))?;
                    self.catch_up(connection)?;
                }
                load.original_job = Some(job);
                load.records.push(Record { data, meta: extract_upstream_meta(meta).as_deref(), emitted_at });
                Ok(())
            })?;
        }
        self.land(connection, load)?;
        self.commit_gathered(connection)
    }

    /// Whether any part's records must still land again.
    pub(super) fn needs_replay(&self) -> bool {
        self.parts().any(|(_, progress)| progress.needs_replay)
    }
}

pub(super) fn describe_unfinished_upgrade() -> Failure {
    Failure::config("The upgrade of this stream's tables is unfinished. Sync the whole stream once.")
}

/// Returns `meta` with only the changes that the source or the platform made. `None` if there are none.
fn extract_upstream_meta(mut meta: Value) -> Option<String> {
    let changes = meta.get_mut("changes")?.as_array_mut()?;
    changes.retain(|change| !change["reason"].as_str().is_some_and(|reason| reason.starts_with("DESTINATION_")));
    (!changes.is_empty()).then(|| meta.to_string())
}
