//! Tells which documents lie in a bookmark's tail. Under a collation only the server can order strings.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use airbyte_protocol::threads::lock;
use foldhash::HashSet;

use super::seen;
use super::stream::Stream;
use crate::error::{Error, Result, retrying};
use crate::raw::{Class, Span, Value};
use crate::selection::Query;
use crate::server::Time;

#[derive(Clone)]
pub struct Tail {
    span: Span,
    time: Time,
    /// Under a collation, the hashes of the strings that the server found in the span.
    strings: Option<Arc<HashSet<u64>>>,
}

impl Tail {
    pub fn new(stream: &Stream<'_>, field: &str, span: &Span, time: Time) -> Result<Self> {
        let mut tail = Self { span: span.clone(), time, strings: None };
        if !is_collated(stream, span) {
            return Ok(tail);
        }
        let mut shared = lock(&stream.collated_tail);
        if let Some(known) = shared.as_ref().filter(|known| known.span == *span && known.time == time) {
            return Ok(known.clone());
        }
        let server = stream.run.server;
        let command = stream.offer.selection.seek(field, &Query { filter: span.filter(field), ..Query::default() });
        let mut strings = HashSet::default();
        retrying(|| {
            for batch in server.open(&stream.offer.collection.database, server.seeing(time, &command), None) {
                strings.extend(batch?.documents()?.iter().filter_map(|document| document.at(field)).map(seen::hash));
            }
            Ok::<_, Error>(())
        })?;
        tail.strings = Some(Arc::new(strings));
        Ok(shared.insert(tail).clone())
    }

    pub fn contains(&self, value: Value<'_>) -> bool {
        match &self.strings {
            Some(strings) => Class::of(value) == Some(Class::String) && strings.contains(&seen::hash(value)),
            None => self.span.roughly_contains(value),
        }
    }
}

/// Whether `new` starts above `old`. It starts at a value that a document has.
pub fn rises(stream: &Stream<'_>, field: &str, old: &Span, new: &Span, now: Time) -> Result<bool> {
    let Some((old_start, new_start)) = old.start().zip(new.start()) else { return Ok(false) };
    if !is_collated(stream, new) {
        return Ok(new_start.roughly_compare(old_start) == Some(Ordering::Greater));
    }
    let (from, to) = (Bound::Excluded(old_start.to_owned()), Bound::Included(new_start.to_owned()));
    Ok(!stream.seek(field, Span { class: new.class, from, to }.filter(field), 1, 1, now)?.is_empty())
}

fn is_collated(stream: &Stream<'_>, span: &Span) -> bool {
    span.class == Class::String && stream.offer.collection.may_collate
}
