//! One stream's part in a change stream: which events are new to it, and what each prints.

use airbyte_protocol::output;
use foldhash::HashMap;
use record_format::{CDC_DELETED_AT, ID};

use super::watch::Documents;
use crate::config::CaptureMode;
use crate::error::{Result, retrying};
use crate::raw::{self, Malformed, OwnedValue, Value, kind};
use crate::read::ledger::{self, Printed};
use crate::read::scan::shared_id;
use crate::read::state::ChangePosition;
use crate::read::stream::Stream;
use crate::record::{CHUNK_BYTES, Origin, RecordWriter};
use crate::selection::Query;
use crate::server::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

pub struct Change<'a> {
    pub operation: Operation,
    pub time: Time,
    /// `_id`, and the shard key if there is one.
    pub key: Value<'a>,
    pub document: Option<Value<'a>>,
}

/// A changed document that is yet to be fetched.
struct Wanted {
    position: ChangePosition,
    /// Whether its row must go if the fetch finds nothing.
    is_deleted_if_absent: bool,
}

pub struct Follower<'a> {
    pub stream: &'a Stream<'a>,
    writer: RecordWriter,
    has_documents: bool,
    position: ChangePosition,
    /// The place of the last event met, which may be one that an earlier run printed.
    met: Option<ChangePosition>,
    wanted: HashMap<OwnedValue, Wanted>,
    printed: Printed,
    is_replaced: bool,
    has_warned: bool,
}

impl<'a> Follower<'a> {
    pub fn new(stream: &'a Stream<'a>, documents: &Documents) -> Option<Self> {
        let position = stream.ledger().state.changes?;
        Some(Self {
            stream,
            writer: stream.writer(),
            has_documents: *documents != Documents::Fetched,
            position,
            met: None,
            wanted: HashMap::default(),
            printed: Printed::default(),
            is_replaced: false,
            has_warned: false,
        })
    }

    pub fn start_batch(&mut self) {
        self.writer.start_batch();
    }

    pub fn lose_collection(&mut self, time: Time) {
        self.is_replaced |= time >= self.position.time;
    }

    pub fn apply(&mut self, change: &Change<'_>, lines: &mut Vec<u8>) -> Result<()> {
        let Change { operation, time, .. } = *change;
        let place =
            ChangePosition { time, passed: self.met.filter(|met| met.time == time).map_or(0, |met| met.passed) + 1 };
        self.met = Some(place);
        if place <= self.position || self.is_replaced {
            return Ok(());
        }
        self.position = place;

        let id = change.key.get(ID).ok_or(Malformed)?;
        // With another shard key, a document that moves is a delete and an insert in either order, and an insert may
        // repeat an `_id`. Only a query can tell.
        let is_generated = id.kind == kind::OBJECT_ID || id.uuid().is_some();
        let is_doubtful = change.key.members().nth(1).is_some()
            && (operation == Operation::Delete || (operation == Operation::Insert && !is_generated));
        match (operation, change.document) {
            (Operation::Delete, _) if !is_doubtful => {
                self.wanted.remove(&id.to_owned());
                self.write(lines, id, time, Origin::Delete)
            }
            (_, Some(document)) if !is_doubtful => self.write(lines, document, time, Origin::Change),
            _ => {
                self.want(id, operation, place);
                if operation == Operation::Update && self.has_documents {
                    self.warn_of_missing_image();
                }
                Ok(())
            }
        }
    }

    /// A document that is absent has left the filter, or has a later delete event that will say when it went.
    fn want(&mut self, id: Value<'_>, operation: Operation, position: ChangePosition) {
        let is_filtered = !self.stream.offer.selection.filter.is_empty();
        let wanted = self.wanted.entry(id.to_owned()).or_insert(Wanted { position, is_deleted_if_absent: false });
        wanted.position = position;
        wanted.is_deleted_if_absent |=
            operation == Operation::Delete || (operation == Operation::Update && is_filtered);
    }

    fn warn_of_missing_image(&mut self) {
        if self.stream.run.config.update_capture_mode == CaptureMode::PostImage
            && !std::mem::replace(&mut self.has_warned, true)
        {
            output::warn(format!(
                "{}: some post-images are missing, so those documents are read as they are now.",
                self.stream.offer.id
            ));
        }
    }

    /// For a delete, `value` is the `_id`.
    fn write(&mut self, lines: &mut Vec<u8>, value: Value<'_>, time: Time, origin: Origin) -> Result<()> {
        let start = lines.len();
        match origin {
            Origin::Delete if !self.writer.can_write_deletes() => {
                self.writer.dropped.insert(CDC_DELETED_AT.as_bytes().into());
                return Ok(());
            }
            Origin::Delete => self.writer.write_delete(lines, value, time)?,
            _ => self.writer.write(lines, value, time, origin)?,
        }
        self.printed.add(lines.len() - start, time);
        Ok(())
    }

    /// Fetches what is wanted and saves the position. `scanned` is how far the server has read the oplog.
    /// `None` if the stream has left the change stream.
    pub fn end_batch(&mut self, scanned: Option<Time>) -> Option<()> {
        let stream = self.stream;
        let has_ended = stream.attempt(|| {
            let fetched = if self.is_replaced { Ok(()) } else { self.fetch() };
            let mut ledger = stream.ledger();
            if fetched.is_ok() && !self.is_replaced {
                self.position = self.position.max(scanned.map_or(self.position, ChangePosition::at));
                ledger.state.changes = Some(self.position);
            }
            ledger.dropped_fields.extend(self.writer.dropped.iter().cloned());
            ledger.count(std::mem::take(&mut self.printed))?;
            drop(ledger);
            if self.is_replaced { stream.replaced() } else { fetched }
        });
        has_ended.filter(|()| !self.is_replaced)
    }

    fn fetch(&mut self) -> Result<()> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        loop {
            let pending_count = self.wanted.len();
            match retrying(|| self.print_found()) {
                Err(error)
                    if error.is_timeout() && (self.wanted.len() < pending_count || self.stream.halve_batch_size()) => {}
                result => break result?,
            }
        }
        let mut absent: Vec<_> = self.wanted.drain().filter(|(_, wanted)| wanted.is_deleted_if_absent).collect();
        absent.sort_by_key(|(_, wanted)| wanted.position);
        let mut lines = Vec::new();
        for (id, wanted) in absent {
            self.write(&mut lines, id.get(), wanted.position.time, Origin::Delete)?;
        }
        ledger::print(&lines)
    }

    fn print_found(&mut self) -> Result<()> {
        let filter = raw::single(ID, &raw::list("$in", self.wanted.keys()));
        let mut found = foldhash::HashSet::default();
        let mut lines = Vec::new();
        for batch in self.stream.query(Query { filter, ..Query::default() }, self.position.time) {
            let batch = batch?;
            let documents = batch.documents()?;
            let ids = documents.iter().map(|document| document.get(ID).map(Value::to_owned).ok_or(Malformed));
            let ids = ids.collect::<Result<Vec<_>, _>>()?;
            if !ids.iter().all(|id| found.insert(id.clone())) {
                return Err(shared_id());
            }
            for (document, id) in documents.iter().zip(&ids) {
                // An `_id` that is equal but not the same, as 1.0 is to 1, was inserted later and has its own event.
                if let Some(wanted) = self.wanted.remove(id) {
                    self.write(&mut lines, *document, wanted.position.time, Origin::Change)?;
                }
                if lines.len() >= CHUNK_BYTES {
                    ledger::print(&std::mem::take(&mut lines))?;
                }
            }
            ledger::print(&std::mem::take(&mut lines))?;
            self.stream.run.pace(documents.len());
        }
        Ok(())
    }
}
