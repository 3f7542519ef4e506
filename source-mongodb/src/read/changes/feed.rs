//! Reads one change stream, and hands each event to the streams of its collection.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::follower::{Change, Follower, Operation};
use super::watch::Watch;
use crate::error::{Error, Result};
use crate::raw::{Malformed, Value};
use crate::read::ledger;
use crate::read::stream::{Run, Stream};
use crate::record::CHUNK_BYTES;
use crate::server::Time;

/// With no majority, or with a shard down, a change stream stays open and silent.
const LONGEST_STALL: Duration = Duration::from_secs(180);
/// Where a batch does not say how far the server has read, this many empty ones in a row mean the end of the log.
const IDLE_BATCH_COUNT: u32 = 3;
/// The position then stays this far behind, since Amazon DocumentDB can delay events during a long write.
const IDLE_MARGIN_SECONDS: i64 = 30 * 60;

type Namespace<'a> = (&'a [u8], &'a [u8]);

pub struct Feed<'a> {
    run: &'a Run<'a>,
    watch: &'a Watch<'a>,
    followers: Vec<Follower<'a>>,
    /// Lines of all streams, in the order of their events.
    lines: Vec<u8>,
}

#[derive(Default)]
struct Event<'a> {
    operation: &'a [u8],
    time: Option<Time>,
    namespace: Option<Namespace<'a>>,
    renamed_to: Option<Namespace<'a>>,
    key: Option<Value<'a>>,
    document: Option<Value<'a>>,
}

impl<'a> Event<'a> {
    fn parse(event: Value<'a>) -> Result<Self, Malformed> {
        let namespace = |value: Value<'a>| Some((value.get("db")?.text(), value.get("coll")?.text()));
        let mut parsed = Self::default();
        for member in event.members() {
            match member? {
                (b"operationType", value) => parsed.operation = value.text(),
                (b"clusterTime", value) => parsed.time = Time::of(value),
                (b"ns", value) => parsed.namespace = namespace(value),
                (b"to", value) => parsed.renamed_to = namespace(value),
                (b"documentKey", value) => parsed.key = Some(value),
                // A lookup that finds nothing gives null.
                (b"fullDocument", value) if value.members().next().is_some() => parsed.document = Some(value),
                _ => {}
            }
        }
        Ok(parsed)
    }
}

impl<'a> Feed<'a> {
    pub fn new(run: &'a Run<'a>, streams: &[&'a Stream<'a>], watch: &'a Watch<'a>) -> Self {
        let followers = streams.iter().filter_map(|stream| Follower::new(stream, &watch.documents)).collect();
        Self { run, watch, followers, lines: Vec::new() }
    }

    /// True once it has passed `target`. False if it must be opened again, since it closed or lost a stream.
    pub fn read(mut self, start: Time, target: Time) -> Result<bool> {
        let mut routes: HashMap<Namespace<'_>, Vec<usize>> = HashMap::default();
        for (index, follower) in self.followers.iter().enumerate() {
            let collection = &follower.stream.offer.collection;
            routes.entry((collection.database.as_bytes(), collection.name.as_bytes())).or_default().push(index);
        }
        let (mut reached, mut moved_at) = (None, Instant::now());
        let mut idle_count = 0;
        for batch in self.watch.open(self.run.server, self.run.config, start) {
            let batch = batch?;
            let events = batch.documents()?;
            let mut last = None;
            self.followers.iter_mut().for_each(Follower::start_batch);
            for event in &events {
                let event = Event::parse(*event)?;
                last = event.time;
                self.dispatch(&event, &routes)?;
            }
            self.flush()?;
            let scanned = batch.resume_token().and_then(Time::of_resume_token);
            let is_idle = events.is_empty() && !batch.is_first();
            let has_events = !events.is_empty();
            drop(batch);
            idle_count = if is_idle { idle_count + 1 } else { 0 };
            let is_drained = scanned.is_none() && idle_count >= IDLE_BATCH_COUNT;
            // Without this, a quiet collection's position would fall out of the log.
            let assumed = is_drained.then(|| Time::at_second(i64::from(target.seconds) - IDLE_MARGIN_SECONDS));
            let position = scanned.or(last).or(assumed);
            let staying = self.followers.iter_mut().filter_map(|follower| follower.end_batch(position)).count();
            if staying < self.followers.len() {
                return Ok(false);
            }

            // An empty batch alone proves nothing: the server may be scanning other collections' changes.
            if position > Some(target) || (is_idle && scanned == Some(target)) || is_drained {
                return Ok(true);
            }
            if has_events || position > reached {
                (reached, moved_at) = (position, Instant::now());
            } else if moved_at.elapsed() > LONGEST_STALL {
                return Err(Error::transient(
                    "The change stream has stalled. Check that every shard and a majority of each replica set is up, \
                     then run again.",
                ));
            }
        }
        Ok(false)
    }

    fn dispatch<'e>(&mut self, event: &Event<'e>, routes: &HashMap<Namespace<'e>, Vec<usize>>) -> Result<()> {
        let time = event.time.ok_or(Malformed)?;
        let streams_of = |namespace: Option<_>| namespace.and_then(|it| routes.get(&it)).map_or(&[][..], Vec::as_slice);
        let operation = match event.operation {
            b"insert" => Operation::Insert,
            b"update" | b"replace" => Operation::Update,
            b"delete" => Operation::Delete,
            b"drop" | b"rename" => {
                for index in streams_of(event.namespace).iter().chain(streams_of(event.renamed_to)) {
                    self.followers[*index].lose_collection(time);
                }
                return Ok(());
            }
            b"invalidate" => {
                self.followers.iter_mut().for_each(|follower| follower.lose_collection(time));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let change = Change { operation, time, key: event.key.ok_or(Malformed)?, document: event.document };
        for index in streams_of(event.namespace) {
            self.followers[*index].apply(&change, &mut self.lines)?;
        }
        if self.lines.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        ledger::print(&self.lines)?;
        self.lines.clear();
        self.lines.shrink_to(4 * CHUNK_BYTES);
        Ok(())
    }
}
