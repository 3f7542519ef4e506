//! Sorts the input's messages by stream, and cuts each stream into loads that end at states.

use std::sync::Arc;
use std::time::Instant;

use airbyte_protocol::input::{Message, Record, State, repair};
use airbyte_protocol::{Failure, StreamId, output};
use foldhash::HashMap;
use record_format::number_formats;
use serde_json::value::RawValue;
use warehouse_sql::observe;

use super::Watcher;
use super::budget::Budget;
use super::ending::{self, Evidence, Input};
use super::load::{Checkpoint, Load, Marked, Records};
use super::worker::{Job, Workers};
use crate::engine::{Pace, Warehouse};
use crate::stream::Target;

#[derive(Default)]
struct Buffer {
    /// Everything up to the last state.
    sealed: Load,
    /// When the oldest state in it came.
    sealed_at: Option<Instant>,
    tail: Records,
    bytes: usize,
    records_since_state: u64,
    evidence: Evidence,
}

pub struct Router<'r> {
    targets: &'r [Target],
    by_name: HashMap<&'r str, Vec<usize>>,
    buffers: Vec<Buffer>,
    buffered: usize,
    workers: &'r Workers<'r>,
    budget: Arc<Budget>,
    pace: Pace,
    /// Whether the engine's tables are the records themselves, with no cleaned copy.
    publishes_records: bool,
    watcher: &'r dyn Watcher,
    input: Input,
    source_failures: Vec<Failure>,
}

impl<'r> Router<'r> {
    pub fn new(
        targets: &'r [Target],
        workers: &'r Workers<'r>,
        warehouse: &dyn Warehouse,
        watcher: &'r dyn Watcher,
    ) -> Self {
        let pace = warehouse.pace();
        let mut by_name: HashMap<_, Vec<_>> = HashMap::default();
        targets.iter().enumerate().for_each(|(index, target)| by_name.entry(&*target.id.name).or_default().push(index));
        Self {
            targets,
            by_name,
            buffers: targets.iter().map(|_| Buffer::default()).collect(),
            buffered: 0,
            workers,
            budget: Budget::new(pace.load_bytes * 4),
            pace,
            publishes_records: !warehouse.limits().has_columns(),
            watcher,
            input: Input::default(),
            source_failures: Vec::new(),
        }
    }

    pub fn route(&mut self, message: Message<'_>) -> Result<(), Failure> {
        match message {
            Message::Record(record) => self.record(&record)?,
            Message::State(state) => self.state(state)?,
            Message::Status(id, status) => {
                (self.input.has_messages, self.input.has_reports) = (true, true);
                if let Some(stream) = self.find_id(&id) {
                    self.buffers[stream].evidence.status = Some(status);
                }
            }
            Message::Error(failure) => {
                match failure.stream.as_ref().and_then(|id| self.find_id(id)) {
                    Some(stream) => self.buffers[stream].evidence.has_failed = true,
                    None => self.input.is_broken = true,
                }
                let message = format!("The source failed: {}", failure.message);
                self.source_failures.push(Failure { kind: failure.kind, message, stream: None });
            }
            // In a pipe, nobody else sees what the source has to say.
            Message::Log { level, message } => match level.as_str() {
                "INFO" => output::info(format!("source: {message}")),
                "WARN" | "ERROR" | "FATAL" => output::warn(format!("source: {message}")),
                _ => {}
            },
            Message::Estimate(id, records) => self.watcher.expects(&id, records),
            Message::Other => {}
        }
        Ok(())
    }

    /// Whether every stream has failed, so that reading on is pointless.
    pub fn has_given_up(&self) -> bool {
        self.workers.have_all_failed()
    }

    pub fn flush_waiting_states(&mut self) {
        for stream in 0..self.buffers.len() {
            if self.buffers[stream].sealed_at.is_some_and(|since| since.elapsed() >= self.pace.state_delay) {
                self.send_sealed(stream);
            }
        }
    }

    /// Sends what is left and each stream's ending. Gives what went wrong on the source's side.
    pub fn finish(mut self, bad_input: Option<Failure>) -> Vec<Failure> {
        self.input.is_broken |= bad_input.is_some();
        let (has_given_up, mut unfinished) = (self.has_given_up(), Vec::new());
        for (stream, target) in self.targets.iter().enumerate() {
            let completion = ending::completion(&self.buffers[stream].evidence, &self.input);
            self.send_sealed(stream);
            match completion {
                Some(_) => self.send_tail(stream),
                None => unfinished.push(target),
            }
            self.workers.send(stream, Job::Finish(completion));
        }
        self.source_failures.extend(bad_input);
        if self.source_failures.is_empty() && !has_given_up {
            self.source_failures.extend(ending::unfinished(&unfinished, &self.input));
        }
        self.source_failures
    }

    fn record(&mut self, record: &Record<'_>) -> Result<(), Failure> {
        let stream = self.find(record.namespace(), &record.stream).ok_or_else(|| {
            let id = StreamId { namespace: record.namespace().map(String::from), name: record.stream.to_string() };
            Failure::config(format!(
                "A record is for the stream {id}, which the catalog lacks. Give both connectors the same catalog."
            ))
        })?;
        let buffer = &mut self.buffers[stream];
        (self.input.has_messages, buffer.evidence.has_messages) = (true, true);
        buffer.records_since_state += 1;
        let formats = record.number_formats.and_then(|json| serde_json::from_str(json.get()).ok());
        let restored = formats.map(|formats| number_formats::restore_formats(record.data, &formats));
        let data = restored.as_deref().unwrap_or(record.data);
        // Readers refuse a whole file for one lone surrogate. `source-mongodb` never sends one.
        let needs_repair = self.publishes_records && !self.targets[stream].contract.is_mongodb && data.contains("\\u");
        let repaired = needs_repair.then(|| repair::replace_tokens(data, 0, observe::repair_surrogates)).flatten();
        let repaired_meta = repaired.as_ref().and_then(|repaired| repaired.extend_meta(record.meta));
        let bytes = buffer.tail.push(super::Record {
            data: repaired.as_ref().map_or(data, |repaired| &repaired.json),
            meta: repaired_meta.as_deref().or(record.meta).map(RawValue::get),
            emitted_at: record.emitted_at_millis(),
        });
        self.grow(stream, bytes);
        Ok(())
    }

    fn state(&mut self, state: State) -> Result<(), Failure> {
        self.input.has_messages = true;
        let streams: Vec<_> = match &state.stream {
            Some(own) => self.find_id(&own.stream_descriptor).into_iter().collect(),
            None => (0..self.buffers.len()).collect(),
        };
        if streams.is_empty() {
            return state.echo(0);
        }
        let records = streams.iter().map(|stream| std::mem::take(&mut self.buffers[*stream].records_since_state)).sum();
        let checkpoint =
            Arc::new(Checkpoint { marked: Marked::of(&state), state, records, waiting: streams.len().into() });
        streams.into_iter().for_each(|stream| self.seal(stream, &checkpoint));
        Ok(())
    }

    fn seal(&mut self, stream: usize, checkpoint: &Arc<Checkpoint>) {
        let snapshot = checkpoint.marked.as_ref().and_then(|marked| marked.marks.snapshot.as_ref());
        if let Some(marked @ Marked { marks, .. }) = &checkpoint.marked {
            let evidence = &self.buffers[stream].evidence;
            let opens = snapshot.is_some_and(|snapshot| evidence.open_snapshot.as_ref() != Some(&snapshot.id));
            if !evidence.has_marks || marks.resumes || opens {
                // A load belongs to one snapshot. The records before this state stay safe only with a state of theirs.
                self.send_sealed(stream);
                self.send_tail(stream);
                self.buffers[stream].sealed.opening = Some(marked.clone());
            }
            let evidence = &mut self.buffers[stream].evidence;
            (self.input.has_reports, evidence.has_marks) = (true, true);
            evidence.open_snapshot = snapshot.map(|snapshot| snapshot.id.clone());
        }
        let buffer = &mut self.buffers[stream];
        buffer.evidence.has_messages = true;
        buffer.sealed.records.append(std::mem::take(&mut buffer.tail));
        buffer.sealed.states.push(Arc::clone(checkpoint));
        buffer.sealed_at.get_or_insert_with(Instant::now);
        self.grow(stream, checkpoint.bytes());
        if snapshot.is_some_and(|snapshot| snapshot.complete) {
            self.send_sealed(stream);
            self.buffers[stream].evidence.open_snapshot = None;
        }
    }

    fn grow(&mut self, stream: usize, bytes: usize) {
        self.buffers[stream].bytes += bytes;
        self.buffered += bytes;
        if self.buffers[stream].bytes >= self.pace.load_bytes {
            self.send_sealed(stream);
            if self.buffers[stream].bytes >= self.pace.load_bytes / 2 {
                self.send_tail(stream);
            }
        }
        if self.buffered >= self.pace.load_bytes * 3 {
            let largest = (0..self.buffers.len()).max_by_key(|stream| self.buffers[*stream].bytes).unwrap_or(stream);
            self.send_sealed(largest);
            self.send_tail(largest);
        }
    }

    fn send_sealed(&mut self, stream: usize) {
        let buffer = &mut self.buffers[stream];
        if buffer.sealed_at.take().is_some() {
            let load = std::mem::take(&mut buffer.sealed);
            self.send(stream, load);
        }
    }

    fn send_tail(&mut self, stream: usize) {
        let records = std::mem::take(&mut self.buffers[stream].tail);
        if records.bytes > 0 {
            self.send(stream, Load { records, ..Load::default() });
        }
    }

    fn send(&mut self, stream: usize, mut load: Load) {
        let bytes = load.records.bytes + load.states.iter().map(|state| state.bytes()).sum::<usize>();
        self.buffers[stream].bytes -= bytes;
        self.buffered -= bytes;
        load.snapshot.clone_from(&self.buffers[stream].evidence.open_snapshot);
        load.share = Some(self.budget.take(bytes));
        self.workers.send(stream, Job::Write(Box::new(load)));
    }

    fn find_id(&self, id: &StreamId) -> Option<usize> {
        self.find(id.namespace.as_deref(), &id.name)
    }

    /// PyAirbyte's cache leaves the namespace out of records, so a name alone will do where it is unique.
    fn find(&self, namespace: Option<&str>, name: &str) -> Option<usize> {
        let named = self.by_name.get(name)?;
        let exact = named.iter().find(|stream| self.targets[**stream].id.namespace.as_deref() == namespace);
        match (exact, named.as_slice()) {
            (None, [only]) if namespace.is_none_or(str::is_empty) => Some(*only),
            _ => exact.copied(),
        }
    }
}
