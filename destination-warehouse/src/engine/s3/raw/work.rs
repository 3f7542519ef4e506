//! What one commit does to a stream's files. Files never change: new ones are written before the commit, and old ones
//! are deleted after it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use airbyte_protocol::Failure;
use airbyte_protocol::threads::lock;
use uuid::Uuid;
use warehouse_sql::names::{LOAD, RAW_ID};
use warehouse_sql::plan::{Mode, Planner};

use super::{EXTENSION, Line, RawFile, RawStore, Scratch, StreamKey, file_name};
use crate::engine::erasure::erase_field;
use crate::engine::s3::store::{GzipFile, Journal};
use crate::engine::{Erasure, Session, texts};

/// Enough to rank a few million keys without the disk.
const RANKING_MEMORY_MB: u32 = 128;

/// A line's new text, if it stays.
type Edited<'a> = Result<Option<Cow<'a, str>>, Failure>;

/// Gives a closure the lifetimes that it cannot spell itself.
fn for_lines<Edit: for<'a> Fn(&Line<'a>) -> Edited<'a>>(edit: Edit) -> Edit {
    edit
}

pub struct Work {
    pub store: Arc<RawStore>,
    pub stream: StreamKey,
    pub journal: Journal,
    /// The raw files that start and stop counting with the commit.
    pub added: Vec<RawFile>,
    pub removed: Vec<String>,
}

impl Work {
    /// It starts with the file that the stream's spool has sent, if there is one.
    pub fn begin(store: &Arc<RawStore>, stream: StreamKey, part: &str) -> Self {
        let (added, journal) = match lock(&store.sent).get(&stream).cloned() {
            Some((file, journal)) => (vec![file], journal),
            None => (Vec::new(), store.journal(&stream, part)),
        };
        Self { store: Arc::clone(store), stream, journal, added, removed: Vec::new() }
    }

    /// Call it once the commit has happened. `counts` tells which files, besides the raw ones that it added, stay.
    pub fn settle(self, counts: impl Fn(&str) -> bool) -> Result<(), Failure> {
        self.store.forget_sent(&self.stream);
        self.journal.settle(|key| counts(key) || self.added.iter().any(|file| file.key == key))
    }

    pub fn remove(&mut self, files: &[&RawFile]) -> Result<(), Failure> {
        let keys = || files.iter().map(|file| file.key.clone());
        self.removed.extend(keys());
        self.journal.note(keys())
    }

    /// Takes the loads above `after`, up to and including `through`, out of the files that hold them.
    pub fn discard(&mut self, files: &[RawFile], after: i64, through: i64) -> Result<(), Failure> {
        let (whole, partial): (Vec<_>, _) = files.iter().partition(|file| file.is_within(after, through));
        self.remove(&whole)?;
        partial.into_iter().try_for_each(|file| self.filter(file, |line| !(after + 1..=through).contains(&line.load())))
    }

    /// Leaves the newest record of each key in those loads. Only their keys go through the planner's statement.
    pub fn discard_repeats(
        &mut self,
        planner: &Planner<'_>,
        files: &[RawFile],
        (after, through): (i64, i64),
        mode: Mode,
    ) -> Result<(), Failure> {
        let store = Arc::clone(&self.store);
        let mut scratch = Scratch::open(&store, planner, RANKING_MEMORY_MB)?;
        let (local, mut feeder, mut spans) = (scratch.planner(), scratch.feeder()?, Vec::new());
        for file in files {
            let (first, mut rows) = (feeder.loads, 0);
            file.read(&store.bucket, (after, through), |lines| {
                rows += lines.len();
                feeder.add(&local, lines, |row| (row.data, row.cleaned) = ("", None))
            })?;
            spans.push((format!("{LOAD} > {first} AND {LOAD} <= {}", feeder.loads), rows));
        }
        scratch.session.execute(&[local.discard_repeats(0, feeder.loads, mode)])?;
        let raw = local.dialect.table(&local.raw_table().name);
        for (file, (span, rows)) in files.iter().zip(spans) {
            let mut select =
                |what: &str| scratch.session.query(&format!("SELECT CAST({what} AS TEXT) FROM {raw} WHERE {span}"));
            let [left] = texts(select("COUNT(*)")?.concat());
            if left != rows.to_string() {
                // As one text, which is far smaller than a row for each.
                let [ids] = texts(select(&format!("string_agg({RAW_ID}, ' ')"))?.concat());
                let kept: HashSet<_> = ids.split(' ').filter_map(|id| Uuid::try_parse(id).ok()).collect();
                self.filter(file, |line| !(after + 1..=through).contains(&line.load()) || kept.contains(&line.id))?;
            }
        }
        Ok(())
    }

    /// Takes keys or a field out of the files that have them.
    pub fn erase(&mut self, planner: &Planner<'_>, files: &[RawFile], erasure: &Erasure) -> Result<(), Failure> {
        let edit = for_lines(|line| match erasure {
            Erasure::Keys(keys) => Ok((!keys.iter().any(|key| line.key() == Some(key))).then_some(line.text.into())),
            Erasure::Field(path) => Ok(Some(match erase_field(planner, path, line.data, line.cleaned())? {
                Some((data, cleaned)) => line.with(&data, cleaned.as_deref()).into(),
                None => line.text.into(),
            })),
        });
        for file in files {
            let mut is_changed = false;
            file.read(&self.store.bucket, (file.after, file.through), |lines| {
                for line in lines {
                    is_changed = is_changed || !matches!(edit(line)?, Some(Cow::Borrowed(_)));
                }
                Ok(())
            })?;
            if is_changed {
                self.rewrite(file, edit)?;
            }
        }
        Ok(())
    }

    fn filter(&mut self, file: &RawFile, keep: impl Fn(&Line<'_>) -> bool) -> Result<(), Failure> {
        self.rewrite(file, |line| Ok(keep(line).then_some(line.text.into())))
    }

    /// Replaces a file with one that has each line as `edit` gives it.
    fn rewrite(&mut self, file: &RawFile, edit: impl for<'a> Fn(&Line<'a>) -> Edited<'a>) -> Result<(), Failure> {
        let folder = file.key.rsplit_once('/').map_or("", |(folder, _)| folder);
        let key = format!("{folder}/{}", file_name(file.earliest, file.after + 1, EXTENSION));
        self.journal.note([key.clone()])?;
        self.remove(&[file])?;
        let mut gzip = GzipFile::new(&self.store.bucket, key.clone());
        let mut new = RawFile { key, rows: 0, after: file.through, through: file.after, ..file.clone() };
        file.read(&self.store.bucket, (file.after, file.through), |lines| {
            let mut text = String::new();
            for line in lines {
                let Some(edited) = edit(line)? else { continue };
                text.push_str(&edited);
                (new.after, new.through) = (new.after.min(line.load() - 1), new.through.max(line.load()));
                new.rows += 1;
            }
            gzip.add_text(text.as_bytes())
        })?;
        if new.rows > 0 {
            self.added.push(RawFile { bytes: gzip.finish()?, ..new });
        }
        Ok(())
    }
}
