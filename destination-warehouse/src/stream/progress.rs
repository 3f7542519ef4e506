//! How far a part of a stream has come. It is stored in the metatable, in the transaction of each step.

use record_format::marks::{MARKS, Marks};
use serde::{Deserialize, Serialize};
use warehouse_sql::plan::Unfound;
use warehouse_sql::schema::{Serial, TableId};

use super::Slice;

pub const FORMAT: u32 = 1;
/// How many chains of states can be resumed.
const MAX_LINEAGES: usize = 16;
const MAX_RUNS: usize = 5;

/// Load numbers only rise: `base <= watermark <= checkpoint <= last_load`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub format: u32,
    /// The stream as its catalog last had it, without the documents' fields.
    pub stream: serde_json::Value,
    pub slice: Slice,
    /// The schema's era when this part was written. The records of an older one have been replaced.
    pub era: u32,
    /// An overwrite replaced the loads up to here.
    pub base: i64,
    /// The step that published that overwrite.
    pub replaced_at: i64,
    /// The loads up to here are in the final tables, unless that is deferred.
    pub watermark: i64,
    /// Whether the tables are filled later. The metatable's own `watermark` then says how far they have come.
    pub is_deferred: bool,
    pub deferred: Option<Deferred>,
    /// The loads up to here end at a state. The source will send the later ones again.
    pub checkpoint: i64,
    pub last_load: i64,
    /// The loads from the watermark to the checkpoint.
    pub pending: Tally,
    /// The loads from the base to the watermark.
    pub merged: Tally,
    /// The snapshot that all loads above the watermark belong to, while it is held back.
    pub held: Option<Held>,
    /// The last snapshot that was published.
    pub published: Option<String>,
    /// The complete snapshots whose sweeps are still to come.
    pub sweeps: Vec<Sweep>,
    /// The position of the last sweep. Older records no longer count.
    pub floor: Option<String>,
    /// The sweeps of ranges and of shards since then, which a rebuild must repeat.
    pub swept_ranges: Vec<Unfound>,
    /// The highest state that is safe here in each lineage, the newest lineage last.
    pub lineages: Vec<(String, u64)>,
    /// The state that the checkpoint ends at.
    pub state: Option<String>,
    /// The MongoDB collection that the stream was last read from.
    pub collection: Option<Collection>,
    /// The UUIDs of those before it, the newest last.
    #[serde(default)]
    pub former_collections: Vec<String>,
    /// The last runs of `sync` that caught up, the newest last.
    pub runs: Vec<Run>,
    /// The tables and columns with a lower serial have been created.
    pub built: Serial,
    pub has_rows: bool,
    /// The child tables that had rows when a run ended, if no merge has come since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filled_children: Option<Vec<TableId>>,
    pub is_deduplicated: bool,
    /// Whether the loads above the base were landed under more than one primary key.
    pub has_mixed_keys: bool,
    /// Whether they were landed before a column was given another type.
    pub has_retyped_column: bool,
    /// The loads up to here have left raw for their age.
    pub expired_through: i64,
    pub thinning: Thinning,
    /// Whether the final tables must be remade from raw.
    pub needs_rebuild: bool,
    /// Whether they must be, but raw lacks records, so that only a fresh copy will do.
    pub needs_copy: bool,
    /// Whether the loads up to the watermark were read in the wrong format, and must land again before any merge.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_replay: bool,
    /// The live rows from before the snapshot that is to sweep, which its own rows must not outweigh.
    pub rows_before_snapshot: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    pub uuid: String,
    /// The chain of states that read it.
    pub lineage: String,
}

/// The records that waited to be put in the tables, when those had come as far as the load `after`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deferred {
    pub after: i64,
    pub records: u64,
}

/// Records that were taken out of raw on purpose, and that a rebuild does not need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thinning {
    pub removed: u64,
    /// Set until they have been counted: how many other records raw lacked before.
    pub lost: Option<u64>,
    /// How many records had been merged at the last compaction.
    pub compacted_at: u64,
    /// While a deduplicated stream is copied afresh: the last load, and the number of records, from before.
    pub copy_start: Option<(i64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: String,
    /// The chain of the source's states that covers it.
    pub lineage: Option<String>,
    /// Whether it replaces the table, or is added to it.
    pub replaces: bool,
    /// Whether more than one run has read it.
    pub is_resumed: bool,
    pub completion: Option<Completion>,
}

impl Held {
    /// The id of the snapshot that an upgrade makes from raw's own records.
    pub const REPLAY_ID: &str = "replay";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Completion {
    Proven,
    /// The input just ended, so what it replaces stays in raw.
    Assumed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub snapshot: String,
    pub unfound: Unfound,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// In milliseconds since 1970. The tables hold every change up to then.
    pub started_at: i64,
    pub records: u64,
}

/// Totals over some loads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    pub bytes: u64,
    /// The mean size of a record in the large load where that is highest.
    #[serde(default)]
    pub record_bytes: usize,
    pub flagged_values: u64,
    pub highest_cursor: Option<Cursor>,
    pub lowest_position: Option<String>,
    pub lowest_generation: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub rank: String,
    pub shown: String,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.record_bytes = self.record_bytes.max(other.record_bytes);
        self.flagged_values += other.flagged_values;
        self.highest_cursor = self.highest_cursor.take().max(other.highest_cursor);
        self.lowest_position = self.lowest_position.take().into_iter().chain(other.lowest_position).min();
        self.lowest_generation = self.lowest_generation.into_iter().chain(other.lowest_generation).min();
    }
}

impl Progress {
    pub fn holds_state(&self, lineage: &str, number: u64) -> bool {
        self.lineages.iter().any(|(known, highest)| known == lineage && *highest >= number)
    }

    pub fn note_state(&mut self, lineage: &str, number: u64) {
        let known = self.lineages.iter().position(|(known, _)| known == lineage);
        let highest = known.map_or(0, |index| self.lineages.remove(index).1);
        self.lineages.push((lineage.to_owned(), highest.max(number)));
        if self.lineages.len() > MAX_LINEAGES {
            self.lineages.remove(0);
        }
    }

    pub fn note_collection(&mut self, entered: Collection) {
        self.former_collections.extend(self.collection.take().map(|left| left.uuid));
        self.former_collections.retain(|uuid| *uuid != entered.uuid);
        self.collection = Some(entered);
        if self.former_collections.len() > MAX_LINEAGES {
            self.former_collections.remove(0);
        }
    }

    /// `None` where the records that the state covers are gone, so that the source must start afresh.
    pub fn resumable_state(&self) -> Option<&str> {
        let state = self.state.as_deref().filter(|_| !self.needs_copy)?;
        let marks = self.marks()?;
        (marks.number == 0 || self.holds_state(&marks.lineage, marks.number)).then_some(state)
    }

    /// Whether the source is in the middle of a snapshot.
    pub fn is_copying(&self) -> bool {
        self.marks().and_then(|marks| marks.snapshot).is_some_and(|snapshot| !snapshot.complete)
    }

    fn marks(&self) -> Option<Marks> {
        let parsed: serde_json::Value = serde_json::from_str(self.state.as_deref()?).ok()?;
        Marks::deserialize(&parsed["stream"]["stream_state"][MARKS]).ok()
    }

    pub fn note_swept(&mut self, unfound: Unfound) {
        self.swept_ranges.retain(|older| !unfound.covers(older));
        if unfound.is_whole() { self.floor = Some(unfound.position) } else { self.swept_ranges.push(unfound) }
    }

    /// The sweeps that a rebuild must repeat.
    pub fn past_sweeps(&self) -> impl Iterator<Item = Unfound> {
        self.floor.as_deref().map(Unfound::before).into_iter().chain(self.swept_ranges.clone())
    }

    pub fn records(&self) -> u64 {
        self.merged.records + self.pending.records
    }

    /// What is left of a part once an overwrite of the whole stream has replaced it.
    pub fn retired(self, era: u32) -> Self {
        let (format, last_load) = (self.format, self.last_load);
        Self { format, era, base: last_load, watermark: last_load, checkpoint: last_load, last_load, ..Self::default() }
    }

    /// Of runs in a row that found nothing, only the last is kept.
    pub fn note_run(&mut self, started_at: i64, records: u64) {
        self.runs.pop_if(|last| last.records == 0);
        self.runs.push(Run { started_at, records });
        if self.runs.len() > MAX_RUNS {
            self.runs.remove(0);
        }
    }

    /// Takes a number for a step that is logged among the loads but has no records.
    pub fn number_step(&mut self) -> i64 {
        let is_sealed = self.checkpoint == self.last_load;
        self.last_load += 1;
        if is_sealed {
            if self.watermark == self.checkpoint {
                self.watermark = self.last_load;
            }
            self.checkpoint = self.last_load;
        }
        self.last_load
    }
}
