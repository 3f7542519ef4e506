//! A stream's account of a run. Its lock keeps each state true to the records printed before it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use airbyte_protocol::output::{self, StreamStatus};
use airbyte_protocol::{Failure, StreamId};

use super::state::{Stage, State};
use crate::error::{Error, Result};
use crate::record::loggable_name;
use crate::server::Time;

/// A state may cost the destination a commit, so they are rare.
const CHECKPOINT_BYTES: usize = 128 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const MOST_REMEMBERED_FIELDS: usize = 200;

/// Records that were printed together.
#[derive(Clone, Copy, Default)]
pub struct Printed {
    pub records: u64,
    pub bytes: usize,
    pub latest: Option<Time>,
}

impl Printed {
    pub fn add(&mut self, bytes: usize, time: Time) {
        self.records += 1;
        self.bytes += bytes;
        self.latest = self.latest.max(Some(time));
    }
}

pub struct Ledger {
    pub id: StreamId,
    pub state: State,
    /// Set once the stream has ended. Nothing is printed for it after that.
    pub outcome: Option<Result<(), Failure>>,
    /// Whether the pass was planned in this run. An older one must be followed by an increment.
    pub is_current: bool,
    pub restarts: u32,
    pub dropped_fields: BTreeSet<Box<[u8]>>,
    pub without_cursor: u64,
    checkpoint_records: u64,
    /// The most document hashes that a printed state may list.
    hash_budget: Option<usize>,
    saved: Option<State>,
    saved_at: Instant,
    unsaved: Printed,
    total: u64,
}

pub fn print(lines: &[u8]) -> Result<()> {
    output::lines(lines).map_err(Error::Run)
}

impl Ledger {
    pub fn new(id: StreamId, state: State, checkpoint_records: Option<u32>, hash_budget: Option<usize>) -> Self {
        Self {
            id,
            state,
            outcome: None,
            is_current: false,
            restarts: 0,
            dropped_fields: BTreeSet::new(),
            without_cursor: 0,
            checkpoint_records: checkpoint_records.map_or(u64::MAX, u64::from),
            hash_budget,
            saved: None,
            saved_at: Instant::now(),
            unsaved: Printed::default(),
            total: 0,
        }
    }

    pub fn is_live(&self) -> bool {
        self.outcome.is_none()
    }

    /// Counts records that the state already accounts for, and prints that state if one is due.
    pub fn count(&mut self, printed: Printed) -> Result<()> {
        self.unsaved.records += printed.records;
        self.unsaved.bytes += printed.bytes;
        self.total += printed.records;
        self.state.latest = self.state.latest.max(printed.latest);
        let is_due = self.unsaved.records >= self.checkpoint_records
            || self.unsaved.bytes >= CHECKPOINT_BYTES
            || self.saved_at.elapsed() >= CHECKPOINT_INTERVAL;
        if is_due { self.checkpoint() } else { Ok(()) }
    }

    /// Prints the state, unless it would say nothing new.
    pub fn checkpoint(&mut self) -> Result<()> {
        let records = std::mem::take(&mut self.unsaved).records;
        let State { left_out, deselected, .. } = &mut self.state;
        let room = MOST_REMEMBERED_FIELDS.saturating_sub(left_out.len());
        let dropped = self.dropped_fields.iter().map(|name| loggable_name(name));
        left_out.extend(dropped.filter(|name| !deselected.contains(name)).take(room));
        let marks = &mut self.state.marks;
        marks.number += u64::from(records > 0 || marks.snapshot.as_ref().is_some_and(|snapshot| snapshot.complete));
        if self.saved.as_ref() != Some(&self.state) {
            output::stream_state(&self.id, &self.get_printable_state(), records).map_err(Error::Run)?;
            (self.state.marks.resumes, self.state.marks.scalar_types) = (false, None);
            self.state.marks.snapshot.take_if(|snapshot| snapshot.complete);
            self.saved = Some(self.state.clone());
        }
        self.saved_at = Instant::now();
        Ok(())
    }

    /// Returns the state within its hash budget.
    pub fn get_printable_state(&self) -> Cow<'_, State> {
        let mut state = Cow::Borrowed(&self.state);
        if let Some(budget) = self.hash_budget {
            state.to_mut().truncate_hashes(budget);
        }
        state
    }

    pub fn complete_pass(&mut self) -> Result<()> {
        if let Stage::Reading(pass) = std::mem::replace(&mut self.state.stage, Stage::Idle) {
            self.state.bookmarks.retain(|old| pass.bookmarks.iter().all(|new| new.tail.class != old.tail.class));
            self.state.bookmarks.extend(pass.bookmarks);
        }
        if let Some(snapshot) = &mut self.state.marks.snapshot {
            snapshot.complete = true;
            self.state.marks.last_snapshot = Some(snapshot.clone());
        }
        self.checkpoint()
    }

    pub fn finish(&mut self) -> Result<()> {
        self.checkpoint()?;
        self.outcome = Some(Ok(()));
        self.summarise();
        output::stream_status(&self.id, StreamStatus::Complete).map_err(Error::Run)
    }

    /// Saves the progress so far. If the output is closed, the failure that is on its way already says so.
    pub fn abandon(&mut self, failure: Option<Failure>) {
        if self.is_live() {
            let _ = self.checkpoint();
            let _ = output::stream_status(&self.id, StreamStatus::Incomplete);
            self.outcome = Some(failure.map_or(Ok(()), |failure| Err(failure.in_stream(&self.id))));
        }
    }

    fn summarise(&self) {
        let id = &self.id;
        output::info(format!("{id}: read {} records.", self.total));
        let names: BTreeSet<String> = self.dropped_fields.iter().map(|name| loggable_name(name)).collect();
        let names: Vec<String> = names.into_iter().filter(|name| !self.state.deselected.contains(name)).collect();
        if !names.is_empty() {
            output::warn(format!(
                "{id}: these fields are not in the catalog and were left out: {}. Discover the schema again and \
                 select them.",
                names.join(", ")
            ));
        }
        if let (Some(field), 1..) = (self.state.method.cursor(), self.without_cursor) {
            output::warn(format!(
                "{id}: {} documents have no date, number, string, ObjectId or timestamp in the cursor field {field}. \
                 They were copied, but changes to them are missed until they have one.",
                self.without_cursor
            ));
        }
    }
}
