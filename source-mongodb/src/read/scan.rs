//! Reads one piece: queries, converts, prints, and moves the piece's start along.

use std::cmp::Ordering;
use std::ops::Bound;
use std::time::Instant;

use airbyte_protocol::threads::lock;
use record_format::ID;

use super::bookmark::{self, Bookmark};
use super::ledger::{self, Printed};
use super::seen::{self, Seen};
use super::state::{Piece, Walk};
use super::stream::Stream;
use super::tail::Tail;
use crate::error::{Error, Result, Retries};
use crate::raw::{self, OwnedValue, Span, Value};
use crate::record::{CHUNK_BYTES, Origin, RecordWriter};
use crate::selection::Query;
use crate::server::Time;

enum Stop {
    PieceEnded,
    WindowEnded,
    /// The deadline passed, or the stream has failed elsewhere.
    Paused,
}

/// Reads until the piece ends or the deadline passes. True if that ended the stream's last piece.
pub fn read(stream: &Stream<'_>, number: usize, deadline: Option<Instant>) -> Result<bool> {
    let Some(_slot) = stream.run.query_slot(deadline) else { return Ok(false) };
    let mut retries = Retries::new();
    while let Some(mut scan) = Scan::resume(stream, number)? {
        let start = scan.piece.walk.clone();
        match scan.run(deadline) {
            Ok(Stop::WindowEnded) => stream.ledger().checkpoint()?,
            Ok(Stop::Paused) => break,
            Ok(Stop::PieceEnded) => {
                let mut ledger = stream.ledger();
                let Some(pass) = ledger.state.pass() else { break };
                pass.pieces.retain(|piece| piece.number != number);
                return Ok(pass.pieces.is_empty());
            }
            // `defaultMaxTimeMS` limits a cursor's total time, so a new cursor goes on from the last document.
            Err(error) if error.is_timeout() && start.is_some() => {
                let is_stuck = start.as_ref().zip(scan.piece.walk.as_ref()).is_some_and(|(start, end)| {
                    // Each new cursor would print the ties that are not listed again.
                    start.span == end.span && !end.ties.is_fully_listed()
                });
                if is_stuck || (scan.piece.walk == start && !stream.halve_batch_size()) {
                    return Err(error);
                }
            }
            Err(error) => {
                if scan.has_printed && scan.piece.walk.is_some() {
                    retries = Retries::new();
                }
                retries.pause(error)?;
                if scan.has_printed && scan.piece.walk.is_none() && stream.ledger().state.is_copying_whole() {
                    stream.restart("its read was interrupted, and has no unique _id to resume from")?;
                    break;
                }
            }
        }
    }
    Ok(false)
}

pub fn shared_id() -> Error {
    Error::config(
        "Documents on different shards have the same _id, so they cannot be told apart. Make _id unique, or define \
         a `pipeline` stream whose `primary_key` has the shard key and _id.",
    )
}

struct Scan<'a> {
    stream: &'a Stream<'a>,
    piece: Piece,
    is_copy: bool,
    time: Time,
    /// What earlier runs read near the cursor's highest values.
    old_bookmarks: Vec<Bookmark>,
    /// The tail of each new bookmark, and the hashes found there since the last chunk.
    new_tails: Vec<(Tail, Vec<u64>)>,
    without_cursor: u64,
    writer: RecordWriter,
    lines: Vec<u8>,
    printed: Printed,
    has_printed: bool,
}

impl<'a> Scan<'a> {
    fn resume(stream: &'a Stream<'a>, number: usize) -> Result<Option<Self>> {
        let mut state = stream.ledger().state.clone();
        let (latest, old_bookmarks) = (state.latest, std::mem::take(&mut state.bookmarks));
        let Some(pass) = state.pass().filter(|_| stream.is_live()) else { return Ok(None) };
        let Some(piece) = pass.pieces.iter().find(|piece| piece.number == number).cloned() else { return Ok(None) };
        let mut new_tails = Vec::new();
        for (bookmark, field) in pass.bookmarks.iter().filter_map(|it| Some(it).zip(stream.method.cursor())) {
            new_tails.push((Tail::new(stream, field, &bookmark.tail, pass.time)?, Vec::new()));
        }
        Ok(Some(Self {
            stream,
            piece,
            is_copy: pass.is_copy,
            time: stream.run.server.now_from(latest.max(Some(pass.time)))?,
            old_bookmarks,
            new_tails,
            without_cursor: 0,
            writer: stream.writer(),
            lines: Vec::new(),
            printed: Printed::default(),
            has_printed: false,
        }))
    }

    fn run(&mut self, deadline: Option<Instant>) -> Result<Stop> {
        self.check_first_key()?;
        let window_end = self.window_end()?;
        let resumed = self.piece.walk.clone();
        let range = resumed.as_ref().map(|walk| {
            let to = window_end.clone().map_or(walk.span.to.clone(), Bound::Excluded);
            Span { to, ..walk.span.clone() }.filter(&walk.field)
        });
        let limit =
            self.piece.cursor_span.as_ref().zip(self.stream.method.cursor()).map(|(span, field)| span.filter(field));
        let filter = raw::all_of(range.iter().chain(&limit));
        let sort = resumed.as_ref().map(|walk| (&*walk.field, 1));
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);

        for batch in self.stream.query(Query { filter, sort, ..Query::default() }, self.time) {
            let batch = batch?;
            let mut documents = batch.documents()?;
            // A clustered collection ends a range with the lowest key of the next class, such as `{}` after strings.
            let is_beyond = |walk: &Walk, last: Value<'_>| {
                walk.field == ID && last.get(ID).and_then(raw::Class::of) > Some(walk.span.class)
            };
            documents.pop_if(|last| resumed.as_ref().is_some_and(|walk| is_beyond(walk, *last)));
            self.check_keys(&documents, batch.is_first())?;
            self.print_batch(&documents, resumed.as_ref())?;
            self.stream.run.pace(documents.len());
            if is_late() || !self.stream.is_live() {
                return Ok(Stop::Paused);
            }
        }
        let (Some(end), Some(walk)) = (window_end, &mut self.piece.walk) else { return Ok(Stop::PieceEnded) };
        (walk.span.from, walk.ties) = (Bound::Included(end), Seen::default());
        self.print_chunk(&[])?;
        Ok(Stop::WindowEnded)
    }

    /// Where the next window that holds a document ends. `None` for the last, or when there are no windows.
    fn window_end(&self) -> Result<Option<OwnedValue>> {
        let (Some(dates), Some(walk)) = (&self.stream.offer.selection.dates, &self.piece.walk) else { return Ok(None) };
        if !self.is_copy || !dates.has_windows() || walk.field != dates.field {
            return Ok(None);
        }
        let first = self.stream.seek(&walk.field, walk.span.filter(&walk.field), 1, 1, self.time)?.pop();
        Ok(first.and_then(|first| dates.window_end(bookmark::millis_of(first.get())?)))
    }

    /// Where the walk starts, if it is along an `_id` that is only unique within each shard.
    fn sharded_start(&self) -> Option<Option<Value<'_>>> {
        let is_sharded = self.stream.run.server.may_repeat_ids() && self.stream.offer.is_keyed();
        self.piece.walk.as_ref().filter(|walk| is_sharded && walk.field == ID).map(|walk| walk.span.start())
    }

    /// An earlier query may have stopped between two documents that share a key.
    fn check_first_key(&self) -> Result<()> {
        let Some(Some(key)) = self.sharded_start() else { return Ok(()) };
        let holders = self.stream.seek(ID, raw::single(ID, &raw::single("$eq", key)), 1, 2, self.time)?;
        if holders.len() > 1 { Err(shared_id()) } else { Ok(()) }
    }

    /// In the order of `_id`, two documents that share one are neighbours.
    fn check_keys(&self, documents: &[Value<'_>], is_first_batch: bool) -> Result<()> {
        let Some(last_read) = self.sharded_start() else { return Ok(()) };
        let keys = documents.iter().filter_map(|document| document.get(ID));
        let keys: Vec<_> = last_read.filter(|_| !is_first_batch).into_iter().chain(keys).collect();
        let is_one_integer = |pair: &[Value<'_>]| pair[0].integer().is_some() && pair[0].integer() == pair[1].integer();
        if keys.windows(2).any(|pair| pair[0] == pair[1] || is_one_integer(pair)) { Err(shared_id()) } else { Ok(()) }
    }

    fn print_batch(&mut self, documents: &[Value<'_>], resumed: Option<&Walk>) -> Result<()> {
        let most_records = self.stream.run.config.checkpoint_records.map_or(u64::MAX, u64::from);
        let tied = resumed.filter(|walk| !walk.ties.is_empty());
        self.writer.start_batch();
        let mut chunk_start = 0;
        for (index, document) in documents.iter().enumerate() {
            let run = self.stream.run;
            let _turn = (document.bytes.len() > 4 * CHUNK_BYTES).then(|| lock(&run.large_document));
            let is_tie =
                |walk: &Walk| document.at(&walk.field) == walk.span.start() && walk.ties.lists(seen::hash(*document));
            if !tied.is_some_and(is_tie) && self.is_new(*document) {
                let start = self.lines.len();
                self.writer.write(&mut self.lines, *document, self.time, Origin::Query)?;
                self.printed.add(self.lines.len() - start, self.time);
            }
            if self.lines.len() >= CHUNK_BYTES || self.printed.records >= most_records || index + 1 == documents.len() {
                self.print_chunk(&documents[chunk_start..=index])?;
                chunk_start = index + 1;
            }
        }
        Ok(())
    }

    /// Notes a document that is in a new bookmark's tail. False if an earlier run printed this version of it.
    fn is_new(&mut self, document: Value<'_>) -> bool {
        let Some(field) = self.stream.method.cursor() else { return true };
        let Some(value) = document.at(field).filter(|value| bookmark::is_usable(*value)) else {
            self.without_cursor += u64::from(self.is_copy);
            return true;
        };
        // A collation may put any string in the old tail, and its hash will tell.
        let may_hold = |tail: &Span| match raw::Class::of(value) {
            Some(raw::Class::String) => tail.class == raw::Class::String,
            _ => tail.roughly_contains(value),
        };
        let old = self.old_bookmarks.iter().find(|old| may_hold(&old.tail));
        let new = self.new_tails.iter_mut().find(|(tail, _)| tail.contains(value));
        if old.is_none() && new.is_none() {
            return true;
        }
        let hash = seen::hash(document);
        if let Some((_, hashes)) = new {
            hashes.push(hash);
        }
        !old.is_some_and(|old| old.seen.lists(hash))
    }

    /// Prints the lines of these documents and records that they are read, in one step.
    fn print_chunk(&mut self, documents: &[Value<'_>]) -> Result<()> {
        if let Some(walk) = &mut self.piece.walk {
            advance(walk, documents, self.stream.offer.is_keyed());
        }
        let mut ledger = self.stream.ledger();
        if !ledger.is_live() {
            self.lines.clear();
            return Ok(());
        }
        ledger::print(&self.lines)?;
        self.lines.clear();
        self.lines.shrink_to(4 * CHUNK_BYTES);
        let printed = std::mem::take(&mut self.printed);
        self.has_printed |= printed.records > 0;
        if let Some(pass) = ledger.state.pass() {
            pass.has_records |= printed.records > 0;
            pass.pieces
                .iter_mut()
                .filter(|it| it.number == self.piece.number)
                .for_each(|it| it.clone_from(&self.piece));
            for (bookmark, (_, hashes)) in pass.bookmarks.iter_mut().zip(&mut self.new_tails) {
                hashes.drain(..).for_each(|hash| bookmark.seen.insert(hash));
            }
        }
        ledger.without_cursor += std::mem::take(&mut self.without_cursor);
        ledger.dropped_fields.extend(self.writer.dropped.iter().cloned());
        ledger.count(printed)
    }
}

/// Moves a walk's start past these documents.
fn advance(walk: &mut Walk, documents: &[Value<'_>], is_keyed: bool) {
    let Some(last) = documents.last().and_then(|document| document.at(&walk.field)) else { return };
    if walk.field == ID && is_keyed {
        walk.span.from = Bound::Excluded(last.to_owned());
    } else if raw::Class::of(last) == Some(walk.span.class) {
        let is_last = |value: Value<'_>| value.roughly_compare(last) == Some(Ordering::Equal);
        if !walk.span.start().is_some_and(is_last) || !matches!(walk.span.from, Bound::Included(_)) {
            (walk.span.from, walk.ties) = (Bound::Included(last.to_owned()), Seen::default());
        }
        for tie in documents.iter().rev().take_while(|document| document.at(&walk.field).is_some_and(is_last)) {
            walk.ties.insert(seen::hash(*tie));
        }
    }
}
