//! Records and states of one stream that are committed together.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use airbyte_protocol::{Failure, input};
use record_format::marks::Marks;
use serde::Deserialize;
use warehouse_sql::observe::Foresight;

use super::budget::Share;
use crate::engine::fail_point;

/// What a record costs in memory besides its text, on its way to the engine.
const RECORD_OVERHEAD: usize = 200;
const STATE_OVERHEAD: usize = 1024;
/// Text is kept in blocks, so that growing never copies it. They are small, since every open stream has one half full.
const BLOCK_BYTES: usize = 64 << 10;

pub struct Record<'a> {
    pub data: &'a str,
    pub meta: Option<&'a str>,
    /// In milliseconds.
    pub emitted_at: i64,
}

/// Records in the order in which they came.
#[derive(Default)]
pub struct Records {
    blocks: Vec<Block>,
    pub bytes: usize,
}

#[derive(Default)]
struct Block {
    text: String,
    entries: Vec<Entry>,
}

/// The record's meta, if it has one, follows its data.
struct Entry {
    data: Range<usize>,
    end: usize,
    emitted_at: i64,
}

impl Records {
    /// Gives the bytes that it added.
    pub fn push(&mut self, Record { data, meta, emitted_at }: Record<'_>) -> usize {
        let meta = meta.unwrap_or_default();
        let length = data.len() + meta.len();
        if self.blocks.last().is_none_or(|block| block.text.len() + length > BLOCK_BYTES) {
            // The first block grows with its text: most streams of a large catalog are small.
            let capacity = if self.blocks.is_empty() || length > BLOCK_BYTES / 2 { length } else { BLOCK_BYTES };
            self.blocks.push(Block { text: String::with_capacity(capacity), entries: Vec::new() });
        }
        if let Some(Block { text, entries }) = self.blocks.last_mut() {
            let start = text.len();
            text.extend([data, meta]);
            entries.push(Entry { data: start..start + data.len(), end: text.len(), emitted_at });
        }
        self.bytes += length + RECORD_OVERHEAD;
        length + RECORD_OVERHEAD
    }

    pub fn append(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
        self.bytes += other.bytes;
    }
}

/// What `source-mongodb` says in a state.
#[derive(Clone, Deserialize)]
pub struct Marked {
    pub marks: Marks,
    pub collection_uuid: Option<String>,
}

impl Marked {
    pub fn of(state: &input::State) -> Option<Self> {
        serde_json::from_str(state.stream.as_ref()?.stream_state.as_ref()?.get()).ok()
    }
}

/// A state that waits for its streams' records to be durable.
pub struct Checkpoint {
    pub state: input::State,
    pub marked: Option<Marked>,
    /// The records since the previous state.
    pub records: u64,
    /// How many streams have yet to commit it: one, or all of them for a GLOBAL state.
    pub waiting: AtomicUsize,
}

impl Checkpoint {
    pub fn bytes(&self) -> usize {
        self.state.bytes() + STATE_OVERHEAD
    }
}

/// The Airbyte job that records came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub generation: i64,
    pub sync_id: Option<i64>,
}

#[derive(Default)]
pub struct Load {
    /// Set if the records are replayed from raw, and so are not of this run's job.
    pub original_job: Option<Job>,
    /// A first state that comes before all of the records, and announces a run or opens a snapshot.
    pub opening: Option<Marked>,
    /// The snapshot that was open when the records came.
    pub snapshot: Option<String>,
    pub records: Records,
    /// The last one comes after all of the records.
    pub states: Vec<Arc<Checkpoint>>,
    pub share: Option<Share>,
    pub foresight: Option<Foresight>,
}

impl Load {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.blocks.iter().flat_map(|Block { text, entries }| {
            entries.iter().map(|entry| Record {
                data: &text[entry.data.clone()],
                meta: Some(&text[entry.data.end..entry.end]).filter(|meta| !meta.is_empty()),
                emitted_at: entry.emitted_at,
            })
        })
    }

    pub fn record_count(&self) -> usize {
        self.records.blocks.iter().map(|block| block.entries.len()).sum()
    }

    /// The last state, if it is worth storing: it is this stream's own news, or records depend on it.
    pub fn last_own_state(&self) -> Option<String> {
        let last = self.states.last()?;
        let only_announces = self.opening.is_some() && self.states.len() == 1;
        let is_news = last.state.stream.is_some() && !only_announces;
        (is_news || self.record_count() > 0).then(|| last.state.to_json(last.records))
    }
}

/// States whose records are not yet durable.
#[derive(Default)]
pub struct States {
    waiting: Vec<Arc<Checkpoint>>,
    pub bytes: usize,
}

impl States {
    pub fn append(&mut self, states: &mut Vec<Arc<Checkpoint>>) {
        self.bytes += states.iter().map(|state| state.bytes()).sum::<usize>();
        self.waiting.append(states);
    }

    /// Echoes each state that no other stream still holds up.
    pub fn acknowledge(&mut self) -> Result<(), Failure> {
        let is_last = |checkpoint: &Arc<Checkpoint>| checkpoint.waiting.fetch_sub(1, Ordering::AcqRel) == 1;
        std::mem::take(self)
            .waiting
            .into_iter()
            .filter(is_last)
            .try_for_each(|checkpoint| checkpoint.state.echo(checkpoint.records))?;
        fail_point::reach("echoed");
        Ok(())
    }
}
