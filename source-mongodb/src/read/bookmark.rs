//! Where a cursor stream stands. Each run reads again a tail below the highest value, to find ties and late commits,
//! and prints only the documents there that it has not seen.

use std::ops::Bound;

use airbyte_protocol::output;
use bson::{RawDocumentBuf, rawdoc};
use record_format::ID;
use serde::{Deserialize, Serialize};

use super::seen::{self, Seen};
use super::stream::Stream;
use super::tail::{self, Tail};
use crate::error::{Result, retrying};
use crate::raw::{self, Class, OwnedValue, Span, Value, kind};
use crate::selection::{Query, Since};
use crate::server::{Service, Time};

const DEFAULT_LOOKBACK_SECONDS: u32 = 300;
const DEFAULT_LOOKBACK_DOCUMENTS: u32 = 1000;
/// How many of the newest documents an increment inspects for a missing cursor.
const INSPECTED_DOCUMENTS: i32 = 1000;
/// The classes that a cursor can have, in sort order, with their names for `$type`.
const CLASSES: [(Class, &[&str]); 5] = [
    (Class::Number, &["double", "int", "long", "decimal"]),
    (Class::String, &["string"]),
    (Class::ObjectId, &["objectId"]),
    (Class::Date, &["date"]),
    (Class::Timestamp, &["timestamp"]),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Ends at the highest value. Everything before it has been read.
    pub tail: Span,
    pub seen: Seen,
}

pub fn is_usable(value: Value<'_>) -> bool {
    CLASSES.iter().any(|(class, _)| Class::of(value) == Some(*class))
}

/// The bookmarks that the stream will have once everything that exists at `now` is read, with nothing seen yet.
pub fn survey(stream: &Stream<'_>, field: &str, now: Time) -> Result<Vec<Bookmark>> {
    let settings = &stream.offer.selection.settings;
    let lookback_millis = i64::from(settings.lookback_seconds.unwrap_or(DEFAULT_LOOKBACK_SECONDS)) * 1000;
    let mut bookmarks = Vec::new();
    for (class, highest) in highest_values(stream, field, now)? {
        let floor = match millis_of(highest.get()) {
            // One value from a wrong clock must not lift the bookmark over all writes to come.
            Some(millis) => at_time(class, millis.min(now.millis()).saturating_sub(lookback_millis)),
            None => {
                let limit = settings.lookback_documents.unwrap_or(DEFAULT_LOOKBACK_DOCUMENTS).max(1);
                let span = Span { class, from: Bound::Unbounded, to: Bound::Included(highest.clone()) };
                let top = stream.seek(field, span.filter(field), -1, limit, now)?;
                top.into_iter().nth(limit as usize - 1)
            }
        };
        let tail = Span { class, from: floor.map_or(Bound::Unbounded, Bound::Included), to: Bound::Included(highest) };
        bookmarks.push(Bookmark { tail, seen: Seen::default() });
    }
    Ok(bookmarks)
}

/// Bookmarks that pass over the history. A time means nothing to a number or a string, which start from now.
pub fn skipping(stream: &Stream<'_>, field: &str, since: Since, now: Time) -> Result<Vec<Bookmark>> {
    let bookmark = |(class, highest): (Class, OwnedValue)| {
        // One value from a wrong clock must not hide all writes to come.
        let is_in_future = millis_of(highest.get()).is_some_and(|millis| millis > now.millis() + 1000);
        let start = match since {
            Since::Millis(millis) => at_time(class, millis),
            Since::Now => at_time(class, now.millis()).filter(|_| is_in_future),
        };
        let from = start.map_or(Bound::Excluded(highest.clone()), Bound::Included);
        Bookmark { tail: Span { class, from, to: Bound::Included(highest) }, seen: Seen::default() }
    };
    Ok(highest_values(stream, field, now)?.into_iter().map(bookmark).collect())
}

/// The span that an increment must read to get from the `old` bookmarks to `new`, which it adjusts.
pub fn unread(stream: &Stream<'_>, field: &str, old: &[Bookmark], new: &mut Bookmark, now: Time) -> Result<Span> {
    let Some(old) = old.iter().find(|old| old.tail.class == new.tail.class) else {
        return Ok(Span { from: Bound::Unbounded, ..new.tail.clone() });
    };
    // What lies below the old tail is not read, so the new tail cannot vouch for it.
    if old.tail.start().is_some() && !tail::rises(stream, field, &old.tail, &new.tail, now)? {
        new.tail.from = old.tail.from.clone();
    }
    let mut from = old.tail.from.clone();
    if let (false, Bound::Included(highest)) = (old.seen.is_fully_listed(), &old.tail.to) {
        let new_tail = Tail::new(stream, field, &new.tail, now)?;
        let (found, still_in_tail) = retrying(|| reread(stream, field, &old.tail, &new_tail, now))?;
        if found.has_same_members(&old.seen) {
            new.seen = still_in_tail;
            from = Bound::Excluded(highest.clone());
        }
    }
    Ok(Span { from, ..new.tail.clone() })
}

/// Hashes a tail that was too long to list. Returns all of it, and the part that is also in the new tail.
fn reread(stream: &Stream<'_>, field: &str, old: &Span, new: &Tail, now: Time) -> Result<(Seen, Seen)> {
    let (mut all, mut kept) = (Seen::default(), Seen::default());
    for batch in stream.query(Query { filter: old.filter(field), ..Query::default() }, now) {
        let batch = batch?;
        let documents = batch.documents()?;
        for document in &documents {
            let hash = seen::hash(*document);
            all.insert(hash);
            if document.at(field).is_some_and(|value| new.contains(value)) {
                kept.insert(hash);
            }
        }
        stream.run.pace(documents.len());
    }
    Ok((all, kept))
}

/// No increment finds a document that has no cursor. Looking among the highest `_id`s is cheap, and shows a writer that
/// has stopped setting it.
pub fn warn_of_missing(stream: &Stream<'_>, field: &str, now: Time) -> Result<()> {
    let offer = &stream.offer;
    if !offer.collection.is_plain {
        return Ok(());
    }
    let name = offer.collection.name.as_str();
    let newest = rawdoc! {"aggregate": name, "cursor": {}, "pipeline": [
        {"$sort": {"_id": -1}}, {"$limit": INSPECTED_DOCUMENTS},
        {"$match": {"$nor": [build_type_filter(stream, field, &CLASSES)]}}, {"$project": {"_id": 1}},
    ]};
    let mut lacking = stream.values(ID, &stream.run.server.seeing(now, &newest))?;
    if !lacking.is_empty() && !offer.selection.filter.is_empty() {
        lacking = stream.seek(ID, raw::single(ID, &raw::list("$in", &lacking)), 1, lacking.len() as u32, now)?;
    }
    if !lacking.is_empty() {
        output::warn(format!(
            "{}: {} of the newest documents have no usable value in the cursor field {field}. Any that was inserted or \
             changed since the first load is missed. Set the field on every write, or use change streams.",
            offer.id,
            lacking.len()
        ));
    }
    Ok(())
}

/// Returns a filter that matches the documents whose `field` has a type of one of `classes`.
fn build_type_filter(stream: &Stream<'_>, field: &str, classes: &[(Class, &[&str])]) -> RawDocumentBuf {
    let names: Vec<_> = classes.iter().flat_map(|(_, names)| *names).map(|name| OwnedValue::string(name)).collect();
    if stream.run.server.service == Service::MongoDb {
        return raw::single(field, &raw::list("$type", &names));
    }
    // Amazon DocumentDB refuses a list after `$type`.
    let choices: Vec<_> = names.iter().map(|name| raw::single(field, &raw::single("$type", name))).collect();
    raw::list("$or", &choices)
}

fn highest_values(stream: &Stream<'_>, field: &str, now: Time) -> Result<Vec<(Class, OwnedValue)>> {
    // An array matches a range if any element does, so it has no one place in the order.
    let prefixes = field.match_indices('.').map(|(dot, _)| &field[..dot]).chain([field]);
    let no_arrays: Vec<_> = prefixes.map(|path| raw::single(path, &rawdoc! {"$not": {"$type": "array"}})).collect();
    let mut found = Vec::new();
    let mut classes = &CLASSES[..];
    while !classes.is_empty() {
        let of_types = build_type_filter(stream, field, classes);
        let filter = raw::all_of(no_arrays.iter().chain([&of_types]));
        let Some(highest) = stream.seek(field, filter, -1, 1, now)?.pop() else { break };
        let Some(place) = classes.iter().position(|(class, _)| Class::of(highest.get()) == Some(*class)) else { break };
        found.push((classes[place].0, highest));
        classes = &classes[..place];
    }
    Ok(found)
}

pub fn millis_of(value: Value<'_>) -> Option<i64> {
    match value.kind {
        kind::DATE => Some(i64::from_le_bytes(value.fixed())),
        kind::OBJECT_ID => Some(i64::from(u32::from_be_bytes(value.fixed())) * 1000),
        _ => Time::of(value).map(Time::millis),
    }
}

/// The first value of a class at this time, if its values are times.
fn at_time(class: Class, millis: i64) -> Option<OwnedValue> {
    let seconds = (millis / 1000).clamp(0, u32::MAX.into()) as u32;
    let (kind, bytes) = match class {
        Class::Date => return Some(OwnedValue::date(millis)),
        Class::ObjectId => (kind::OBJECT_ID, [&seconds.to_be_bytes()[..], &[0; 8]].concat()),
        Class::Timestamp => (kind::TIMESTAMP, (u64::from(seconds) << 32).to_le_bytes().into()),
        _ => return None,
    };
    Some(Value { kind, bytes: &bytes }.to_owned())
}
