//! The one way in which a stream changes the warehouse: a transaction that is fenced and stores its progress.

use airbyte_protocol::Failure;
use warehouse_sql::plan::ledger::{self, Book, Cell, Cells, Entry, Note, Revised};
use warehouse_sql::schema::Growth;

use super::StreamWriter;
use super::progress::Progress;
use crate::engine::{Connection, Session, fail_point, not_ours};

/// What a step stores besides its own work.
pub(super) struct Step {
    pub progress: Progress,
    /// More columns of the metatable.
    pub cells: Cells,
    pub notes: Vec<Note>,
    /// Whether it writes the final tables, which takes the stream's lock.
    pub is_merge: bool,
}

impl Step {
    pub fn new(progress: Progress) -> Self {
        Self { progress, cells: Cells::new(), notes: Vec::new(), is_merge: false }
    }

    pub fn merge(progress: Progress, notes: Vec<Note>) -> Self {
        // A merge may take a child table's last row. One that waits for a fresh copy changes nothing.
        let progress =
            Progress { filled_children: progress.filled_children.filter(|_| progress.needs_copy), ..progress };
        Self { progress, cells: vec![("merged_at", Cell::Now)], notes, is_merge: true }
    }
}

impl StreamWriter<'_> {
    /// Runs `work` and stores the step, and the schema if it changed: all or nothing, and exactly once.
    pub(super) fn commit(
        &mut self,
        connection: &mut Connection<'_>,
        step: Step,
        mut work: impl FnMut(&Self, &mut dyn Session) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.refuse_foreign_tables()?;
        self.schema.edition += u32::from(self.schema.is_dirty);
        let entry = self.entry(&step);
        fail_point::reach("before_commit");
        let mut was_repeated = false;
        let committed = connection.retry(|session, is_repeat| {
            was_repeated = is_repeat;
            // A commit whose reply was lost has still happened.
            if is_repeat && session.is_committed(self.dialect, &entry)? {
                return Ok(());
            }
            session.begin_entry(self.dialect, &entry)?;
            work(self, session)?;
            fail_point::reach("in_commit");
            session.commit()
        });
        if let Err(failure) = committed {
            // The earlier try may have still been on its way, and have then fenced this one out.
            let may_be_done = was_repeated && !failure.is_transient();
            if !may_be_done || !connection.retry(|session, _| session.is_committed(self.dialect, &entry))? {
                return Err(failure);
            }
        }
        fail_point::reach("after_commit");
        if step.progress.is_deferred && !self.progress.is_deferred {
            self.stored_watermark = self.progress.watermark;
        }
        self.progress = step.progress;
        self.revision += 1;
        self.schema_revision += i64::from(entry.schema.is_some());
        self.schema.is_dirty = false;
        let is_frozen = self.schema.frozen_at.is_some();
        let is_new = |growth: &Growth| matches!(growth, Growth::Table(_) | Growth::Column { .. } | Growth::Overflow(_));
        self.summary.growth.extend(self.schema.growth.drain(..).filter(|growth| !is_frozen || !is_new(growth)));
        Ok(())
    }

    /// Commits the progress, and the schema if it changed, with no other work.
    pub(super) fn store(&mut self, connection: &mut Connection<'_>, progress: Progress) -> Result<(), Failure> {
        self.commit(connection, Step::new(progress), |_, _| Ok(()))
    }

    pub(super) fn store_changed(&mut self, connection: &mut Connection<'_>, progress: Progress) -> Result<(), Failure> {
        if progress == self.progress { Ok(()) } else { self.store(connection, progress) }
    }

    /// Logs a load, or a step that a rebuild must repeat.
    pub(super) fn log_load(&self, number: i64, kind: &str, more: Cells) -> Note {
        let cells = vec![
            ("table_name", self.schema.name().into()),
            ("part", self.target.part.as_str().into()),
            ("stream", self.target.id.name.as_str().into()),
            ("load_number", number.into()),
            ("kind", kind.into()),
            ("committed_at", Cell::Now),
            ("writer", self.run.into()),
        ];
        Note::Add(Book::Loads, vec![[cells, more].concat()])
    }

    fn entry(&self, Step { progress, cells, notes, is_merge }: &Step) -> Entry {
        let Progress { merged, pending, .. } = progress;
        let mut totals = vec![
            ("last_load", progress.last_load.into()),
            ("highest_cursor", merged.highest_cursor.as_ref().map(|cursor| cursor.shown.as_str()).into()),
            ("records_landed", (merged.records + pending.records).into()),
            ("values_flagged", merged.flagged_values.into()),
            ("synced_at", Cell::Now),
            ("progress", serde_json::json!(progress).to_string().into()),
        ];
        // While merges are deferred, whoever does them writes these.
        let merging = [progress, &self.progress].into_iter().find(|progress| !progress.is_deferred);
        totals.extend(merging.into_iter().flat_map(|progress| {
            [("watermark", progress.watermark.into()), ("records_merged", progress.merged.records.into())]
        }));
        let learned = self.schema.is_dirty.then(|| ("learned", self.schema.to_json().into()));
        let locks_stream = self.schema.is_dirty || *is_merge;
        Entry {
            raw_dataset: self.dataset.raw_name.clone(),
            namespace: self.target.namespace.clone(),
            stream: self.target.id.name.clone(),
            table_name: self.schema.name().to_owned(),
            part: self.target.part.clone(),
            writer: self.run.to_owned(),
            progress: Revised { revision: self.revision, cells: [totals, cells.clone()].concat() },
            schema: locks_stream.then(|| Revised { revision: self.schema_revision, cells: Vec::from_iter(learned) }),
            notes: [ledger::note_growth(&self.target.id.name, &self.schema), notes.clone()].concat(),
            is_deferred: progress.is_deferred,
        }
    }

    /// A name becomes ours when it is stored, so nothing may have it before then.
    fn refuse_foreign_tables(&self) -> Result<(), Failure> {
        let new_tables = self.schema.growth.iter().filter_map(|growth| match growth {
            Growth::Table(table) => Some(self.planner().final_name(*table)),
            Growth::History(table) => self.planner().history_name(*table),
            _ => None,
        });
        let new_raw = (self.schema_revision == 0).then(|| self.planner().raw_table().name);
        let new_tables = new_tables.filter(|table| !self.schema.former_tables.contains(&table.name));
        new_tables.chain(new_raw).find(|table| self.dataset.had(table)).map_or(Ok(()), |table| Err(not_ours(&table)))
    }
}
