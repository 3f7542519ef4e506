//! Shards and windows. Each has its own loads, state and fence; all share the schema, and take turns to change it
//! or to merge.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use airbyte_protocol::Failure;
use jiff::Timestamp;
use record_format::ID;
use record_format::marks::DateRange;
use serde::{Deserialize, Serialize};

use super::{Part, Progress, Stored, StreamWriter, Target};
use crate::dataset::Dataset;
use crate::engine::Connection;

/// The documents of a part. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub shard: Option<Shard>,
    pub window: Option<DateRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From 1.
    pub number: u32,
    pub count: u32,
}

impl Slice {
    pub fn name(&self) -> String {
        let shard = self.shard.map(|Shard { number, count }| format!("shard {number}/{count}"));
        let window = self.window.as_ref().map(|window| {
            let [start, end] = [&window.start, &window.end].map(|time| time.as_deref().unwrap_or_default());
            format!("{start}..{end}")
        });
        shard.into_iter().chain(window).collect::<Vec<_>>().join(" of ")
    }

    /// For a shard, all those of its number. Otherwise none.
    pub fn siblings(&self) -> impl Iterator<Item = Self> {
        let count = self.shard.map_or(0, |shard| shard.count);
        (1..=count).map(move |number| Self { shard: Some(Shard { number, count }), window: self.window.clone() })
    }

    fn is_other_shard(&self, other: &Self) -> bool {
        self.shard.zip(other.shard).is_some_and(|(a, b)| a.count == b.count && a.number != b.number)
    }

    fn may_overlap(&self, other: &Self) -> bool {
        let time = |time: &Option<String>| time.as_deref()?.parse::<Timestamp>().ok();
        let precedes =
            |a: &DateRange, b: &DateRange| time(&a.end).zip(time(&b.start)).is_some_and(|(end, start)| end <= start);
        let windows = self.window.as_ref().zip(other.window.as_ref());
        !self.is_other_shard(other)
            && !windows.is_some_and(|(a, b)| a.path == b.path && (precedes(a, b) || precedes(b, a)))
    }
}

/// Returns a number that rises with each commit of a part that may write the same keys as `target`. Shards divide the
/// values of `_id`, but a document can move from one window to another.
pub(super) fn sum_overlapping_revisions(target: &Target, others: &BTreeMap<String, Part>) -> i64 {
    let is_disjoint = |part: &Part| target.contract.key == [[ID]] && target.slice.is_other_shard(&part.progress.slice);
    others.values().filter(|part| !is_disjoint(part)).map(|part| part.revision).sum()
}

impl StreamWriter<'_> {
    /// The progress of every part by name, this one's last.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&str, &Progress)> {
        let others = self.others.iter().map(|(name, progress)| (name.as_str(), progress));
        others.chain([(self.target.part.as_str(), &self.progress)])
    }

    /// Whether the stream has no shards or windows.
    pub(super) fn is_sole_part(&self) -> bool {
        self.target.part.is_empty() && self.others.is_empty()
    }

    /// Whether another writer may change the stream's row in `streams` while this one runs. Shards may start at any
    /// time beside a `sync` that follows changes.
    pub(super) fn is_shared(&self) -> bool {
        let follows = self.target.sync_started_at.is_some() && !self.target.is_full_refresh;
        follows || !self.is_sole_part() || self.target.custom.is_raw_only
    }

    /// Does `work`, and does it again from the newest schema each time that another part got in first.
    pub(super) fn in_turn<T>(
        &mut self,
        connection: &mut Connection<'_>,
        mut work: impl FnMut(&mut Self, &mut Connection<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            match work(self, connection) {
                Err(failure) if !failure.is_transient() && self.refresh(connection)? => {}
                result => return result,
            }
        }
    }

    /// Reads the books again. True if the schema's row has changed and this part's has not.
    pub(super) fn refresh(&mut self, connection: &mut Connection<'_>) -> Result<bool, Failure> {
        let Ok(dataset) = Dataset::open(connection, &self.dataset.name, &[self.target], None) else { return Ok(false) };
        let Some(found) = dataset.stored(self.target).filter(|it| it.revision != self.schema_revision) else {
            return Ok(false);
        };
        let mut stored = Stored::parse(found)?;
        let own = stored.parts.remove(&self.target.part).unwrap_or_default();
        if own.revision != self.revision || stored.schema.era != self.progress.era {
            return Ok(false);
        }
        self.dataset.table_names.exchange(self.schema.table_names(), stored.schema.table_names());
        (self.schema, self.schema_revision, self.stored_watermark) = (stored.schema, found.revision, own.watermark);
        self.overlapping_revision = sum_overlapping_revisions(self.target, &stored.parts);
        self.others = stored.parts.into_iter().map(|(name, part)| (name, part.progress)).collect();
        let has_records = self.has_records();
        (self.observer, _) = super::adopt(self.target, &mut self.schema, self.rules, has_records)?;
        self.changed.clear();
        self.refreshed = Some(dataset);
        Ok(true)
    }

    /// Stores the schema and nothing else, not even the loads that wait in a spool.
    pub(super) fn store_schema(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if !self.schema.is_dirty {
            return Ok(());
        }
        let current = self.progress.clone();
        let stored = self.store(connection, self.landing.committed.clone().unwrap_or_else(|| current.clone()));
        self.progress = current;
        stored
    }

    /// The keys at which the stream's shards meet. The first shard to come proposes them.
    pub fn agree_on_cuts(
        &mut self,
        connection: &mut Connection<'_>,
        count: u32,
        propose: impl Fn() -> Result<Vec<String>, Failure>,
    ) -> Result<Vec<String>, Failure> {
        connection.serve(self.schema.name());
        self.check_retyped(false)?;
        self.in_turn(connection, |writer, connection| {
            if let Entry::Vacant(cuts) = writer.schema.cuts.entry(count) {
                cuts.insert(propose()?);
                writer.schema.is_dirty = true;
            }
            writer.store_schema(connection)?;
            Ok(writer.schema.cuts.get(&count).cloned().unwrap_or_default())
        })
    }

    /// Where nothing deduplicates, a document that two parts copy would be there twice.
    pub(super) fn refuse_overlap(&self) -> Result<(), Failure> {
        let replaces_all = self.target.part.is_empty() && self.progress.held.as_ref().is_some_and(|held| held.replaces);
        let has_copied = |progress: &Progress| {
            progress.merged.records > 0 && (progress.floor.is_some() || progress.published.is_some())
        };
        let mut copies =
            self.others.iter().filter(|(_, other)| has_copied(other) && other.slice.may_overlap(&self.target.slice));
        let Some((other, _)) = copies.next().filter(|_| !self.target.is_dedup() && !replaces_all) else {
            return Ok(());
        };
        Err(Failure::config(match (self.target.part.as_str(), other.as_str()) {
            ("", _) => format!(
                "The table holds {other}, which a whole copy would double. To follow changes from a time before that \
                 part was read, set the source's `skip_history_until`. Or overwrite the stream."
            ),
            (own, "") => {
                format!("The table holds a whole copy, which {own} would double. Use a new namespace for the parts.")
            }
            (own, _) => format!(
                "The table holds {other}, which may share documents with {own}. Use the same shards and windows as \
                 before, or overwrite the whole stream."
            ),
        }))
    }
}
