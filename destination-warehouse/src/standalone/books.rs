//! Reads what the warehouse holds about streams, without disturbing a sync that is running.

use std::collections::BTreeMap;

use airbyte_protocol::{Failure, StreamId};
use warehouse_sql::dialect::Dialect;
use warehouse_sql::plan::Planner;
use warehouse_sql::schema::Schema;

use super::pipeline::Pipeline;
use crate::dataset::Dataset;
use crate::engine::Connection;
use crate::stream::{Part, Progress, Slice, Stored};

/// A stream that has been synced.
pub struct Synced {
    pub id: StreamId,
    pub dataset: String,
    pub schema: Schema,
    /// By name. The whole stream's is the empty one.
    pub parts: BTreeMap<String, Part>,
}

impl Synced {
    pub fn planner<'a>(&'a self, dialect: &'a dyn Dialect) -> Planner<'a> {
        Planner::new(dialect, &self.dataset, &self.schema)
    }

    /// `None` if only shards or windows have been synced.
    pub fn whole(&self) -> Option<&Progress> {
        self.parts.get("").map(|part| &part.progress)
    }

    /// Each shard and window by name, and whether it is complete. A shard that has not started is not.
    pub fn slices(&self) -> BTreeMap<String, bool> {
        let mut slices = BTreeMap::new();
        for (name, Part { progress, .. }) in self.parts.iter().filter(|(name, _)| !name.is_empty()) {
            for sibling in progress.slice.siblings() {
                slices.entry(sibling.name()).or_default();
            }
            slices.insert(
                name.clone(),
                !progress.runs.is_empty() && !progress.is_copying() && progress.pending.records == 0,
            );
        }
        slices
    }

    /// Whether every document has been read: by a whole copy, or by a full set of shards.
    pub fn is_covered(&self) -> bool {
        let slices = self.slices();
        let is_whole = |Part { progress, .. }: &Part| match &progress.slice {
            Slice { window: Some(_), .. } => false,
            Slice { shard: None, .. } => progress.published.is_some() || progress.floor.is_some(),
            shard => shard.siblings().all(|sibling| slices.get(&sibling.name()) == Some(&true)),
        };
        slices.is_empty() || self.parts.values().any(is_whole)
    }

    /// Whether its final tables have been made.
    pub fn has_tables(&self) -> bool {
        self.parts.values().any(|part| part.progress.built > 0 || (part.progress.is_deferred && part.watermark > 0))
    }

    /// Whether all that has landed is in the tables.
    pub fn is_settled(&self) -> bool {
        let is_merged = |Part { progress, watermark, .. }: &Part| {
            progress.held.is_none() && progress.pending.records == 0 && *watermark >= progress.watermark
        };
        self.has_tables() && self.parts.values().all(is_merged)
    }
}

/// The streams of the pipeline's databases that it has not left out, by name.
pub fn read(connection: &mut Connection<'_>, pipeline: &Pipeline) -> Result<Vec<Synced>, Failure> {
    let mut synced = Vec::new();
    for database in pipeline.databases() {
        let dataset = Dataset::open(connection, &pipeline.destination.dataset(database), &[], None)?;
        for ((namespace, name), stored) in dataset.streams().filter(|((namespace, _), _)| namespace == database) {
            let id = StreamId { namespace: Some(namespace.clone()), name: name.clone() };
            if !pipeline.skips(&id) {
                let Stored { schema, mut parts } = Stored::parse(stored).map_err(|failure| failure.in_stream(&id))?;
                // An overwrite of the whole stream leaves nothing of its parts.
                parts.retain(|_, part| !part.progress.stream.is_null());
                synced.push(Synced { id, dataset: dataset.name.clone(), schema, parts });
            }
        }
    }
    synced.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(synced)
}

/// The same, for a command that has nothing to do without them.
pub fn require(connection: &mut Connection<'_>, pipeline: &Pipeline) -> Result<Vec<Synced>, Failure> {
    let synced = read(connection, pipeline)?;
    if synced.is_empty() && !pipeline.destination.is_narrowed {
        return Err(Failure::config("The warehouse holds no stream of this pipeline. Run `sync` first."));
    }
    pipeline.check_only(&synced.iter().map(|it| it.id.clone()).collect::<Vec<_>>(), "the warehouse does not hold")?;
    Ok(synced)
}
