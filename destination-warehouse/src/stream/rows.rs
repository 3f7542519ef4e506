//! A load's records as raw rows, each with its key, position and flags.

use std::borrow::Cow;

use airbyte_protocol::Failure;
use serde_json::{Value, json};
use uuid::Uuid;
use warehouse_sql::observe::{FlagReason, Flags, Foresight, MAX_NESTING, Scout, Unreadable};
use warehouse_sql::plan::raw_id_prefix;

use super::StreamWriter;
use super::progress::{Cursor, Tally};
use crate::engine::RawRow;
use crate::write::{Job, Load, Record};

/// A smaller load is not worth a thread and a copy of the schema.
const SCOUTED_BYTES: usize = 256 << 10;
/// The records of smaller loads never add up to too much for one statement.
const LARGE_LOAD_BYTES: u64 = 1 << 20;

impl<'r> StreamWriter<'r> {
    /// What can observe a coming load on another thread, where that pays.
    pub fn scout(&self, load: &Load) -> Option<Scout<'r>> {
        let pays = load.records.bytes >= SCOUTED_BYTES && self.rules.limits.has_columns() && self.has_begun;
        pays.then(|| Scout::new(&self.observer, &self.schema))
    }

    pub(super) fn observe<'a>(
        &mut self,
        load: &'a Load,
        job: Job,
        foresight: Option<Foresight>,
        plain_meta: &'a str,
    ) -> Result<(Vec<RawRow<'a>>, Tally), Failure> {
        let mut rows = Vec::with_capacity(load.record_count());
        let mut tally = Tally::default();
        let mut highest_cursor: Option<(String, Cow<'_, str>)> = None;
        let mut last_cursor = String::new();
        let mut foreseen = foresight.map(|foresight| foresight.under(&self.schema)).unwrap_or_default().into_iter();
        let prefix = (!self.target.part.is_empty()).then(|| raw_id_prefix(&self.target.part));
        let first_id = 1 << 63 | (self.progress.last_load as u64 + 1) << 24;
        for Record { data, meta, emitted_at } in load.records() {
            let mut observed = match foreseen.next() {
                Some(observed) => observed,
                None => self.observer.observe(&mut self.schema, data).map_err(unreadable)?,
            };
            if observed.lacks_key && self.target.is_dedup() {
                return Err(keyless(&self.target.contract.key));
            }
            if observed.is_deleted && observed.cursor.is_none() {
                // A delete that says nothing of its time is as new as anything before it.
                let earlier =
                    [&self.progress.merged, &self.progress.pending, &self.unsealed].map(|tally| &tally.highest_cursor);
                let ranks = earlier
                    .into_iter()
                    .flatten()
                    .map(|cursor| &cursor.rank)
                    .chain(highest_cursor.iter().map(|(rank, _)| rank));
                let position = ranks.max().and_then(|rank| self.observer.position_at_rank(&self.schema, rank));
                observed.position = position.unwrap_or(observed.position);
            }
            if let Some(cursor) = observed.cursor.filter(|cursor| *cursor != last_cursor) {
                cursor.as_ref().clone_into(&mut last_cursor);
                highest_cursor = highest_cursor.max(Some((self.observer.cursor_rank(&cursor), cursor)));
            }
            let meta = if meta.is_none() && observed.flags.is_empty() {
                Cow::Borrowed(plain_meta)
            } else {
                let (meta, upstream) = self.meta(job, meta, &observed.flags);
                tally.flagged_values += upstream + observed.flags.values().sum::<u64>();
                self.summary.count(&observed.flags, upstream);
                Cow::Owned(meta)
            };
            self.summary.oddities.overflowed += u64::from(observed.has_overflow);
            tally.bytes += data.len() as u64;
            rows.push(RawRow {
                id: prefix
                    .map_or_else(Uuid::new_v4, |prefix| Uuid::from_u64_pair(prefix, first_id + rows.len() as u64)),
                extracted_at_micros: emitted_at * 1000,
                is_deleted: observed.is_deleted,
                key: observed.key,
                position: observed.position.into(),
                meta,
                data,
                cleaned: observed.cleaned,
            });
        }
        tally.records = rows.len() as u64;
        if tally.bytes >= LARGE_LOAD_BYTES {
            tally.record_bytes = (tally.bytes / tally.records) as usize;
        }
        tally.lowest_position = rows.iter().map(|row| &*row.position).min().map(String::from);
        tally.lowest_generation = rows.first().map(|_| job.generation);
        tally.highest_cursor = highest_cursor.map(|(rank, json)| Cursor {
            rank,
            shown: serde_json::from_str(&json).unwrap_or_else(|_| json.into_owned()),
        });
        Ok((rows, tally))
    }

    /// A row's `_airbyte_meta`, and how many of its changes were made upstream.
    pub(super) fn meta(&self, job: Job, upstream: Option<&str>, flags: &Flags) -> (String, u64) {
        let upstream: Value = upstream.and_then(|meta| serde_json::from_str(meta).ok()).unwrap_or_default();
        let change = |field: &str, change: &str, reason: &str| {
            // Postgres cannot hold a NUL.
            let [field, change, reason] = [field, change, reason].map(|text| text.replace('\0', "\u{fffd}"));
            json!({"field": field, "change": change, "reason": reason})
        };
        let copy = |given: &Value| {
            let [field, kind, reason] =
                ["field", "change", "reason"].map(|key| given[key].as_str().unwrap_or_default());
            let mut copied = change(field, kind, reason);
            if let Some(original) = given["original"].as_str().filter(|text| !text.contains('\0')) {
                copied["original"] = original.into();
            }
            copied
        };
        let mut changes: Vec<_> = upstream["changes"].as_array().into_iter().flatten().map(copy).collect();
        let made_upstream = changes.len() as u64;
        changes.extend(flags.keys().map(|(node, reason)| {
            let (kind, reason) = match reason {
                FlagReason::Sibling(_) => ("NULLED", "DESTINATION_TYPECAST_ERROR"),
                FlagReason::Altered => ("TRUNCATED", "DESTINATION_SERIALIZATION_ERROR"),
                FlagReason::TooLong => ("NULLED", "DESTINATION_FIELD_SIZE_LIMITATION"),
                FlagReason::NoRoom => ("NULLED", "DESTINATION_RECORD_SIZE_LIMITATION"),
            };
            change(&self.schema.dotted_path(*node), kind, reason)
        }));
        let mut meta = json!({"changes": changes});
        if let Some(sync_id) = job.sync_id {
            meta["sync_id"] = sync_id.into();
        }
        (meta.to_string(), made_upstream)
    }
}

fn keyless(key: &[Vec<String>]) -> Failure {
    let fields: Vec<_> = key.iter().map(|path| path.join(".")).collect();
    Failure::config(format!(
        "A record has no value for the primary key ({}), and all such records would become one row. Choose a key that \
         every record has, or choose append.",
        fields.join(", ")
    ))
}

pub fn unreadable(fault: Unreadable) -> Failure {
    match fault {
        Unreadable::TooDeep => Failure::config(format!(
            "A record is nested over {MAX_NESTING} levels deep. Leave that field out at the source, then run again."
        )),
        Unreadable::Malformed => Failure::system("A record is not a JSON object. Check the source, then run again."),
    }
}
