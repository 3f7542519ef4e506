//! A commit is one job, whose id comes from the commit before it. Of two runs that saw the same books, only one can
//! make that job, and a run that repeats its request finds its own.

use std::collections::BTreeMap;
use std::io::Write;

use airbyte_protocol::Failure;
use serde_json::json;
use warehouse_sql::dialect::bigquery::StreamBooks;
use warehouse_sql::plan::ledger::{Entry, Ledger, Note};

use super::Shared;
use super::books::{Page, Record, set};
use super::fault::Fault;
use super::jobs::{Outcome, Source, Work};
use crate::engine::{Cost, fenced};

impl Shared {
    /// Runs statements and writes an entry, all or nothing. `unbooked` is what the stream has cost since its last
    /// commit, and `cost` gains what this one costs.
    pub async fn commit(&self, entry: &Entry, work: &[String], unbooked: Cost, cost: &mut Cost) -> Result<(), Failure> {
        let books = self.books(&entry.raw_dataset, &entry.table_name);
        // These few notes change a table that all streams share, so the streams take turns.
        let changes_history = entry.notes.iter().any(|note| !matches!(note, Note::Add(..)));
        let _turn = if changes_history { Some(self.history.lock().await) } else { None };
        let mut seen = self.recall(&entry.raw_dataset, &entry.table_name);
        let mut ids = seen.next_job(&books);
        // A load job checks nothing, so it is safe only under the id that the books themselves give. A scheduled
        // script takes no such id.
        let mut is_contested = entry.is_deferred;
        loop {
            let mut next = seen.after(entry).ok_or_else(fenced)?;
            next.charge(&entry.part, unbooked);
            let mut spent = Cost::default();
            let outcome = if work.is_empty() && entry.notes.is_empty() && !seen.0.is_empty() && !is_contested {
                // Only the stream's own rows change, which a load job does for nothing.
                let file = lines(&next).map_err(Fault::from)?;
                let load = self.api.load(&entry.table_name, &books.definition(), Source::Upload(&file), true);
                self.api.run(&mut ids, &load, &mut spent).await
            } else {
                self.api.run(&mut ids, &self.transaction(entry, work, &seen, &next), &mut spent).await
            };
            *cost += spent;
            let is_taken = match outcome {
                Ok(Outcome::Done) => None,
                Ok(Outcome::Taken) => Some(true),
                Err(fault) if fault.is_fenced() => Some(false),
                Err(fault) => return Err(fault.into()),
            };
            if let Some(is_taken) = is_taken {
                is_contested = true;
                let now = self.read_page(&books).await?;
                if now.commit() == seen.commit() && !is_taken {
                    return Err(fenced());
                } else if now.commit() == seen.commit() {
                    // The books have gone back to before that job, as a restored backup does.
                    ids.advance();
                    continue;
                } else if now.commit() != next.commit() {
                    // Perhaps another part of the stream, which `after` lets pass.
                    (ids, seen) = (now.next_job(&books), now);
                    continue;
                }
            }
            next.charge(&entry.part, spent);
            self.remember(&entry.raw_dataset, &entry.table_name, next);
            return Ok(());
        }
    }

    fn transaction(&self, entry: &Entry, work: &[String], seen: &Page, next: &Page) -> Work<'static> {
        let books = self.books(&entry.raw_dataset, &entry.table_name);
        let ledger = Ledger { dialect: &self.dialect, raw_dataset: &entry.raw_dataset };
        let (mut removals, mut added, mut changes) = (Vec::new(), BTreeMap::<_, Vec<Record>>::new(), Vec::new());
        for note in &entry.notes {
            let Note::Add(book, rows) = note else {
                let is_removal = matches!(note, Note::ForgetTables { .. });
                if is_removal { &mut removals } else { &mut changes }.extend(ledger.note(entry, note));
                continue;
            };
            added.entry(*book).or_default().extend(rows.iter().map(|cells| {
                let mut row = Record::new();
                set(&mut row, cells);
                row
            }));
        }
        let mut statements = Vec::from_iter(seen.0.is_empty().then(|| books.definition().create(&self.dialect)));
        statements.push("BEGIN TRANSACTION".into());
        let own_row_count = seen.get_rows_of(&entry.part).len();
        statements.extend(books.fence(seen.commit(), &entry.part, own_row_count));
        if let (Some(commit), other_row_count @ 1..) = (seen.commit(), seen.0.len() - own_row_count) {
            statements.extend(books.update_other_parts(commit, other_row_count));
        }
        // The shared tables can refuse a statement for its rate, so they go before the work that is billed.
        statements.extend(removals.into_iter().chain(added.keys().map(|book| books.add(*book))).chain(changes));
        statements.extend(work.iter().cloned().chain([books.store(), "COMMIT TRANSACTION".into()]));
        let own_rows = (StreamBooks::PARAMETER, next.get_rows_of(&entry.part));
        let parameters = added.iter().map(|(book, rows)| (book.name(), rows.as_slice())).chain([own_rows]);
        let parameters = parameters.map(|(name, rows)| (name, json!(rows).to_string())).collect();
        self.api.script(&entry.table_name, &statements, parameters)
    }
}

fn lines(page: &Page) -> std::io::Result<std::fs::File> {
    let mut file = tempfile::tempfile()?;
    page.0.iter().try_for_each(|row| file.write_all(format!("{}\n", json!(row)).as_bytes()))?;
    Ok(file)
}
