//! Writes one stream: lands its loads, follows its snapshots, and merges.

mod commit;
mod custom;
mod emptied;
mod explain;
mod land;
mod merge;
mod parts;
mod plan;
mod progress;
mod pruned;
mod purge;
mod raw;
mod reshape;
mod rows;
mod snapshots;
mod stored;
mod summary;
mod sweep;
mod tables;
mod tampering;
mod target;
mod upgrade;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use airbyte_protocol::{Failure, output};
use warehouse_sql::dialect::{Dialect, TableName};
use warehouse_sql::observe::Observer;
use warehouse_sql::plan::{Existing, Planner};
use warehouse_sql::schema::{Rules, Schema};

use self::land::Landing;
pub use self::parts::{Shard, Slice};
use self::progress::Tally;
pub use self::progress::{Completion, Progress};
use self::pruned::CachedStage;
pub use self::rows::unreadable;
pub use self::stored::{Part, Stored, parse_progress, parse_schema};
use self::summary::Summary;
pub use self::summary::{Report, count, list};
pub use self::target::Target;
use crate::config::SchemaChange;
use crate::dataset::Dataset;
use crate::engine::{Connection, Warehouse};
use crate::write::Load;

pub struct StreamWriter<'r> {
    pub target: &'r Target,
    dataset: &'r Dataset,
    /// The dataset as it was when another part last got in first.
    refreshed: Option<Dataset>,
    warehouse: &'r dyn Warehouse,
    dialect: &'r dyn Dialect,
    /// Names this run in the books.
    run: &'r str,
    rules: Rules<'r>,
    observer: Observer<'r>,
    schema: Schema,
    schema_revision: i64,
    progress: Progress,
    revision: i64,
    /// The metatable's `watermark`, which only counts while merges are deferred.
    stored_watermark: i64,
    /// The stream's other parts, as of the schema's revision.
    others: BTreeMap<String, Progress>,
    /// The sum of the revisions of those parts that may write the same keys as this one.
    overlapping_revision: i64,
    cached_stage: Option<CachedStage>,
    /// The loads past the checkpoint.
    unsealed: Tally,
    /// The loads that wait in a spool. `progress` already counts them, so their commit comes before any other.
    landing: Landing,
    /// The tables that this run has created or changed, by dataset and name.
    changed: HashMap<(String, String), Existing>,
    has_begun: bool,
    has_checked_raw: bool,
    /// Whether the source is reading a snapshot that is already published whole.
    is_repeating: bool,
    summary: Summary,
}

/// Brings a schema in line with the settings and the catalog. Also tells whether a column took another type.
fn adopt<'r>(
    target: &Target,
    schema: &mut Schema,
    rules: Rules<'r>,
    has_records: bool,
) -> Result<(Observer<'r>, bool), Failure> {
    schema.freeze(target.custom.on_change != SchemaChange::Evolve && (has_records || schema.frozen_at.is_some()));
    let is_retyped = schema.apply_overrides(rules).map_err(Failure::config)?;
    schema.adopt_computed(rules).map_err(Failure::config)?;
    Ok((Observer::new(schema, &target.contract, rules), is_retyped && has_records))
}

impl<'r> StreamWriter<'r> {
    pub fn new(
        target: &'r Target,
        dataset: &'r Dataset,
        mut stored: Stored,
        warehouse: &'r dyn Warehouse,
        run: &'r str,
    ) -> Result<Self, Failure> {
        stored.prepare_upgrade(target, dataset, warehouse.dialect(), warehouse.limits().has_columns())?;
        let Stored { mut schema, mut parts } = stored;
        // Records that are about to be replayed do not constrain the schema.
        let has_records = parts.values().any(|part| part.progress.records() > 0)
            && !parts.values().any(|part| part.progress.needs_replay);
        let own = parts.remove(&target.part).unwrap_or_default();
        let (format, era, stream, slice) = (progress::FORMAT, schema.era, target.outline.clone(), target.slice.clone());
        let mut progress = Progress { format, era, stream, slice, ..own.progress };
        let schema_revision = dataset.stored(target).map_or(0, |stored| stored.revision);
        if !schema.is_dirty && schema.key.paths != target.contract.key {
            if schema.key.is_id {
                return Err(Failure::config(
                    "This table is keyed by `_id`, and the catalog now names another primary key. Put `_id` back, or \
                     send the stream to a new namespace.",
                ));
            }
            progress.has_mixed_keys |= has_records;
        }
        let rules = target.rules(warehouse, &dataset.table_names);
        let (observer, is_retyped) = adopt(target, &mut schema, rules, has_records)?;
        if is_retyped {
            // Nothing that has landed can be merged now.
            (progress.has_retyped_column, progress.needs_copy) = (true, true);
            progress.held.iter_mut().for_each(|held| (held.id, held.completion) = (String::new(), None));
        }
        Ok(Self {
            target,
            dataset,
            refreshed: None,
            warehouse,
            dialect: warehouse.dialect(),
            run,
            rules,
            observer,
            schema,
            schema_revision,
            progress,
            revision: own.revision,
            stored_watermark: own.watermark,
            overlapping_revision: parts::sum_overlapping_revisions(target, &parts),
            cached_stage: None,
            others: parts.into_iter().map(|(name, part)| (name, part.progress)).collect(),
            unsealed: Tally::default(),
            landing: Landing::default(),
            changed: HashMap::new(),
            has_begun: false,
            has_checked_raw: false,
            is_repeating: false,
            summary: Summary::default(),
        })
    }

    /// Makes a load durable, echoes its states, and merges if it is time. Where loads gather, that may come later.
    pub fn write(&mut self, connection: &mut Connection<'_>, load: Load) -> Result<(), Failure> {
        connection.serve(self.schema.name());
        if !self.has_begun || load.opening.is_some() {
            self.commit_gathered(connection)?;
            self.begin(connection, load.opening.as_ref())?;
        }
        self.land(connection, load)?;
        self.catch_up(connection)
    }

    /// When [`Self::catch_up`] must run, if no more loads come.
    pub fn due(&self) -> Option<Instant> {
        self.landing.due()
    }

    /// Commits the gathered loads, and merges, if it is time.
    pub fn catch_up(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        connection.serve(self.schema.name());
        let is_due = match &self.progress.held {
            Some(held) => held.completion.is_some(),
            None => self.progress.pending.bytes >= self.batch_bytes(),
        };
        if is_due || self.due().is_some_and(|due| due <= Instant::now()) {
            self.commit_gathered(connection)?;
        }
        if is_due {
            self.merge(connection)?;
        }
        self.summary.spend(connection.take_cost());
        Ok(())
    }

    /// Brings the final tables up to date at the end of the input. `completion` is `None` if the source broke off.
    pub fn finish(&mut self, connection: &mut Connection<'_>, completion: Option<Completion>) -> Result<(), Failure> {
        connection.serve(self.schema.name());
        self.commit_gathered(connection)?;
        match (self.has_begun, completion) {
            (true, _) => {}
            (false, Some(_)) => self.begin(connection, None)?,
            (false, None) => return Ok(()),
        }
        if let Some(completion) = completion {
            self.complete(connection, completion)?;
        }
        if completion.is_some() || self.progress.held.is_none() {
            self.merge(connection)?;
        }
        let mut swept = self.sweep(connection).and_then(|()| self.tidy_raw(connection));
        if completion.is_some() {
            swept = swept.and_then(|()| self.note_ending(connection, self.target.sync_started_at));
        }
        self.conclude(connection);
        swept
    }

    /// Merges whatever has landed, with no source.
    pub fn normalize(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        self.notice_lost_raw(connection)?;
        self.merge(connection).and_then(|()| self.sweep(connection)).and_then(|()| self.tidy_raw(connection))?;
        self.note_ending(connection, None)?;
        if self.progress.held.is_some() {
            output::warn(format!("{}: a copy is under way, and is merged once a sync completes it.", self.target.id));
        }
        self.summary.spend(connection.take_cost());
        self.summary.warn(self.target, &self.schema);
        Ok(())
    }

    /// Remakes the tables from raw, in one transaction.
    pub fn rebuild(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        self.require_whole_raw(connection)?;
        self.progress.needs_rebuild = true;
        self.normalize(connection)
    }

    /// Stores what later runs must know of the tables, and for `status`, when a `sync` that has caught up started.
    fn note_ending(&mut self, connection: &mut Connection<'_>, sync_started_at: Option<i64>) -> Result<(), Failure> {
        let mut progress = Progress { filled_children: self.filled_children(connection)?, ..self.progress.clone() };
        sync_started_at.into_iter().for_each(|time| progress.note_run(time, self.summary.records));
        self.store_changed(connection, progress)
    }

    fn conclude(&mut self, connection: &mut Connection<'_>) {
        self.summary.spend(connection.take_cost());
        self.summary.report(self.target, &self.schema, self.progress.held.is_some());
        self.summary.warn(self.target, &self.schema);
    }

    /// The last load that is in the tables.
    pub fn watermark(&self) -> i64 {
        if self.progress.is_deferred { self.stored_watermark } else { self.progress.watermark }
    }

    /// At least this many records are past the watermark, and wait for `normalize` or a script.
    fn deferred_records(&self) -> u64 {
        let deferred = self.progress.deferred.filter(|it| self.progress.is_deferred && it.after == self.watermark());
        deferred.map_or(0, |it| it.records)
    }

    pub fn table_name(&self) -> &str {
        self.schema.name()
    }

    fn has_records(&self) -> bool {
        self.parts().any(|(_, progress)| progress.records() > 0)
    }

    /// The state from which the source can go on.
    pub fn state(&self) -> Option<&str> {
        self.progress.resumable_state()
    }

    pub fn report(&self) -> Report {
        self.summary.figures(self.target, &self.schema)
    }

    fn planner(&self) -> Planner<'_> {
        let (part, templates) = (&self.target.part, &self.target.custom.templates);
        Planner { part, templates, ..Planner::new(self.dialect, &self.dataset.name, &self.schema) }
    }

    fn has_raw(&self) -> bool {
        self.existing(&self.planner().raw_table().name).is_some()
    }

    fn existing(&self, table: &TableName) -> Option<&Existing> {
        let found = self.refreshed.as_ref().unwrap_or(self.dataset);
        self.changed.get(&(table.dataset.clone(), table.name.clone())).or_else(|| found.existing(table))
    }

    fn note_existing(&mut self, table: &warehouse_sql::plan::TableDef) {
        self.changed.insert((table.name.dataset.clone(), table.name.name.clone()), table.as_existing(self.dialect));
    }
}
