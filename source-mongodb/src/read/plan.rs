//! Decides what a stream reads next, as pieces that workers can take one each.

use std::ops::Bound;

use airbyte_protocol::output;
use bson::rawdoc;
use record_format::ID;
use serde_json::json;

use super::bookmark::{self, Bookmark};
use super::seen::Seen;
use super::state::{ChangePosition, Method, Pass, Piece, Stage, Walk};
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::raw::{Class, OwnedValue, Span};
use crate::selection::Since;
use crate::server::{Size, Time};

/// A range is worth its query when it has at least this many batches.
const BATCHES_PER_RANGE: u64 = 4;
const SAMPLES_PER_RANGE: usize = 20;

/// Plans a pass, unless the stream has one or needs none.
pub fn plan(stream: &Stream<'_>) -> Result<()> {
    let stage = stream.ledger().state.stage.clone();
    match (stage, stream.method.cursor()) {
        (Stage::Copy, _) => copy(stream),
        (Stage::Skip, _) => skip(stream).and_then(|()| plan(stream)),
        (Stage::Idle, Some(field)) => increment(stream, field),
        (Stage::Idle | Stage::Reading(_), _) => Ok(()),
    }
}

fn copy(stream: &Stream<'_>) -> Result<()> {
    let (server, offer) = (stream.run.server, &stream.offer);
    // The copy must outrank every earlier record, or the rows that it does not find would stay.
    let latest = stream.ledger().state.latest.filter(|_| stream.method != Method::FullRefresh);
    let time = server.now_from(latest.map(Time::next))?;
    let uuid = server.collection(&offer.collection.database, &offer.collection.name)?.uuid;
    let bookmarks = match stream.method.cursor() {
        Some(field) => {
            let bookmarks = bookmark::survey(stream, field, time)?;
            is_ordered_by(stream, field, &bookmarks);
            bookmarks
        }
        None => Vec::new(),
    };
    let dates = offer.selection.dates.as_ref().filter(|dates| match offer.collection.is_plain {
        true => offer.is_keyed() && is_ordered_by(stream, &dates.field, &[]),
        false => offer.selection.keeps_documents() && dates.has_windows(),
    });
    let walks = match dates {
        Some(dates) => vec![Some(walk(&dates.field, dates.span.clone()))],
        None => whole_collection(stream, time)?,
    };
    if let size @ Size { documents: 1.., .. } = stream.size() {
        output::estimate(&offer.id, size.documents, size.bytes);
    }

    let mut ledger = stream.ledger();
    ledger.is_current = true;
    let state = &mut ledger.state;
    if let Some(snapshot) = &mut state.marks.snapshot {
        snapshot.position = Some(time.position());
    }
    state.collection_uuid = uuid;
    state.changes = (stream.method == Method::ChangeStream).then(|| ChangePosition::at(time.next()));
    let can_resume = offer.is_keyed() || !state.is_copying_whole();
    let pieces = numbered(walks.into_iter().map(|walk| (walk, None)));
    state.stage = Stage::Reading(Pass { is_copy: true, time, can_resume, has_records: false, pieces, bookmarks });
    Ok(())
}

fn skip(stream: &Stream<'_>) -> Result<()> {
    let now = stream.run.server.now()?;
    let since = stream.offer.selection.skip_history.unwrap_or(Since::Now);
    let start = match since {
        Since::Now => now.next(),
        Since::Millis(millis) if millis > now.millis() + 60_000 => {
            return Err(Error::config(
                "`skip_history_until` is in the server's future. Give an earlier time, or `now`.",
            ));
        }
        Since::Millis(millis) => Time::at_second(millis / 1000),
    };
    let bookmarks = stream.method.cursor().map(|field| bookmark::skipping(stream, field, since, now)).transpose()?;
    let state = &mut stream.ledger().state;
    state.collection_uuid = stream.offer.collection.uuid.clone();
    state.changes = (stream.method == Method::ChangeStream).then(|| ChangePosition::at(start));
    state.bookmarks = bookmarks.unwrap_or_default();
    state.stage = Stage::Idle;
    Ok(())
}

fn increment(stream: &Stream<'_>, field: &str) -> Result<()> {
    let (old, latest) = {
        let state = &stream.ledger().state;
        (state.bookmarks.clone(), state.latest)
    };
    let time = stream.run.server.now_from(latest)?;
    bookmark::warn_of_missing(stream, field, time)?;
    let mut bookmarks = bookmark::survey(stream, field, time)?;
    let is_ordered = is_ordered_by(stream, field, &bookmarks);
    let mut parts = Vec::new();
    for new in &mut bookmarks {
        let span = bookmark::unread(stream, field, &old, new, time)?;
        if is_ordered {
            parts.push((Some(walk(field, span)), None));
        } else {
            parts.extend(whole_collection(stream, time)?.into_iter().map(|walk| (walk, Some(span.clone()))));
        }
    }
    let mut ledger = stream.ledger();
    ledger.is_current = true;
    let pieces = numbered(parts);
    ledger.state.stage =
        Stage::Reading(Pass { is_copy: false, time, can_resume: true, has_records: false, pieces, bookmarks });
    Ok(())
}

fn walk(field: &str, span: Span) -> Walk {
    Walk { field: field.to_owned(), span, ties: Seen::default() }
}

fn numbered(parts: impl IntoIterator<Item = (Option<Walk>, Option<Span>)>) -> Vec<Piece> {
    parts.into_iter().enumerate().map(|(number, (walk, cursor_span))| Piece { number, walk, cursor_span }).collect()
}

/// Whether an index orders `field`, whose types are those of `bookmarks`. Warns if a collection has no such index.
fn is_ordered_by(stream: &Stream<'_>, field: &str, bookmarks: &[Bookmark]) -> bool {
    let (id, collection) = (&stream.offer.id, &stream.offer.collection);
    if !collection.is_plain || field == ID {
        return collection.is_plain;
    }
    let Some(indexes) = stream.run.server.indexes(collection) else { return false };
    let has_strings = bookmarks.iter().any(|bookmark| bookmark.tail.class == Class::String);
    let is_indexed =
        indexes.iter().any(|index| index.orders(field) && (!has_strings || index.matches_collation(collection)));
    if !is_indexed {
        output::warn(format!(
            "{id}: {field} has no index that its queries can use, so each run scans the whole collection. To create one, run: \
             db.getSiblingDB({}).getCollection({}).createIndex({})",
            json!(collection.database),
            json!(collection.name),
            json!({field: 1}),
        ));
    }
    is_indexed
}

/// Ranges of `_id` that hold each document exactly once, or one unordered read where `_id` is no key.
fn whole_collection(stream: &Stream<'_>, time: Time) -> Result<Vec<Option<Walk>>> {
    if !stream.offer.is_keyed() {
        return Ok(vec![None]);
    }
    let end_class = |order: i32| {
        // This is the first query, and would wait for ever on a replica set with no majority.
        let find = rawdoc! {
            "find": stream.offer.collection.name.as_str(), "sort": {"_id": order}, "projection": {"_id": 1},
            "limit": 1, "maxTimeMS": 120_000,
        };
        let key = stream.values(ID, &stream.run.server.seeing(time, &find))?.pop();
        Ok::<_, Error>(key.and_then(|key| Class::of(key.get())))
    };
    let (Some(lowest), Some(highest)) = (end_class(1)?, end_class(-1)?) else { return Ok(Vec::new()) };
    let cuts = cut_points(stream);
    let mut spans = Vec::new();
    for class in Class::ALL.into_iter().filter(|class| (lowest.min(highest)..=highest.max(lowest)).contains(class)) {
        let mut span = Span::whole(class);
        for cut in cuts.iter().filter(|cut| Class::of(cut.get()) == Some(class) && !class.is_single()) {
            spans.push(Span { to: Bound::Included(cut.clone()), ..span.clone() });
            span.from = Bound::Excluded(cut.clone());
        }
        spans.push(span);
    }
    Ok(spans.into_iter().map(|span| Some(walk(ID, span))).collect())
}

/// Quantiles of a sample, sorted by the server since only it knows the collation. None if it cannot sample.
fn cut_points(stream: &Stream<'_>) -> Vec<OwnedValue> {
    let workers = u64::from(stream.run.config.workers);
    let worthwhile = stream.size().documents / (u64::from(stream.batch_size()) * BATCHES_PER_RANGE);
    // More ranges than workers even out the errors of the sample.
    let ranges = worthwhile.min(workers * 3) as usize;
    if workers == 1 || ranges < 2 {
        return Vec::new();
    }
    let sample = rawdoc! {"aggregate": stream.offer.collection.name.as_str(), "cursor": {}, "pipeline": [
        {"$sample": {"size": (ranges * SAMPLES_PER_RANGE) as i64}}, {"$project": {"_id": 1}}, {"$sort": {"_id": 1}},
    ]};
    let keys = stream.values(ID, &sample).unwrap_or_default();
    let step = keys.len().div_ceil(ranges).max(1);
    keys.into_iter().skip(step).step_by(step).collect()
}
