//! Brings a table's rows up to date with the mirror, for the queued documents or for all.

use super::attempt::{Action, STAGE};
use super::books::{CHANGED_KEYS, DANGLING, RETIRED_IDS, SET_ASIDE};
use super::table::Cell;
use super::{Loader, Plan, cast, literal, quote};
use crate::dialect::{Dialect, Postgres};
use crate::observe::MAX_BTREE_KEY_BYTES;
use crate::plan::lines;

/// The keys that a stream is loading now.
pub(super) const BATCH: &str = "_ab_batch";
/// Those of every batch so far.
const SEEN: &str = "_ab_seen";
const NUMBER: &str = "_ab_row_number";
/// A smaller batch leaves the statistics as they are.
const ANALYZE_KEYS: u64 = 1_000;

impl Plan {
    /// Comes before the first batch.
    pub fn begin(&self) -> Vec<String> {
        let seen = format!("CREATE TEMP TABLE {SEEN} (table_name text, key text COLLATE \"C\") ON COMMIT DROP");
        let rewritten = self.loaders().filter(|loader| loader.table.was_rewritten);
        rewritten.flat_map(|loader| loader.forget_lost_ids()).chain([seen]).collect()
    }
}

impl Loader<'_> {
    /// Moves the stream's queued keys to the batch.
    pub fn open_batch(&self) -> Vec<String> {
        let (queue, root) = (self.books().name(CHANGED_KEYS), literal(self.root()));
        vec![
            format!("CREATE TEMP TABLE {BATCH} AS SELECT DISTINCT key FROM {queue} WHERE table_name = {root}"),
            format!("DELETE FROM {queue} WHERE table_name = {root}"),
            format!("INSERT INTO {SEEN} SELECT {root}, key FROM {BATCH}"),
            format!("ALTER TABLE {BATCH} ADD PRIMARY KEY (key)"),
            format!("ANALYZE {BATCH}"),
        ]
    }

    pub fn close_batch(&self) -> String {
        format!("DROP TABLE {BATCH}")
    }

    /// For a stream's own table: gives how many documents the batches held, or all, and how many were set aside.
    pub fn count_read(&self, was_whole: bool) -> String {
        let seen = format!("(SELECT key FROM {SEEN} WHERE table_name = {}) AS seen", literal(self.root()));
        let [documents, refused] = if was_whole {
            ["TRUE".to_owned(), "TRUE".to_owned()]
        } else {
            [self.has_key_in(&seen), format!("key IN (SELECT key FROM {seen})")]
        };
        format!(
            "ANALYZE {SEEN}; SELECT (SELECT count(*) FROM {} AS mirror WHERE {documents}),\n  \
             (SELECT count(*) FROM {} AS noted WHERE {} AND action = {} AND {refused})",
            Postgres.table(&self.table.mirror.name),
            self.books().name(SET_ASIDE),
            self.is_mine("noted"),
            Action::Write.literal()
        )
    }

    /// Writes the rows, and queues the documents whose references that changes. `keys` is the size of the batch.
    pub fn load(&self, keys: u64) -> Vec<String> {
        let (table, mut statements) = (self.table, Vec::new());
        let is_large = table.is_whole || keys >= ANALYZE_KEYS;
        statements.extend(table.is_whole.then(|| format!("ANALYZE {}", Postgres.table(&table.mirror.name))));
        let is_copied = |cell: &Cell| cell.values.iter().all(|value| value.sql_type == cell.column.sql_type);
        if table.is_new && table.key_column.is_some() && table.cells.iter().all(is_copied) {
            statements.extend(self.fill());
        } else {
            statements.extend(self.reconcile());
        }
        if table.is_new {
            statements.extend(self.key_indexes());
        }
        // Some rows bring their own ids.
        statements.extend(self.advance_sequence().filter(|_| table.is_new || table.id_from_key));
        if is_large {
            statements.extend([format!("ANALYZE {}", self.target()), self.books().analyze()]);
            statements.extend(table.key_column.is_none().then(|| format!("ANALYZE {}", self.id_map())));
        }
        statements.extend(self.referring().map(|(child, cell)| child.queue(&self.no_longer_dangling(child, cell))));
        statements
    }

    /// The first rows of a table of ours, none of which can be refused, need no staging.
    fn fill(&self) -> Vec<String> {
        let (mirror, key) = (Postgres.table(&self.table.mirror.name), self.table.mirror.key);
        // Numbering the rows before their joins leaves those free to hash.
        let numbered = format!("(SELECT row_number() OVER (ORDER BY {key}) AS {NUMBER}, * FROM {mirror})");
        let rows = self.wanted_from(&numbered, NUMBER);
        let values = lines((0..self.table.cells.len()).map(|index| self.value(index)));
        let (target, columns) = (self.target(), self.column_list());
        let insert =
            format!("INSERT INTO {target} ({columns})\nSELECT staged.rank,{values}\nFROM (\n{rows}\n) AS staged");
        // Where every row has its parent, the mirror need not be joined a second time.
        let wanted = format!("(\n{}\n)", self.wanted());
        let note = |(index, _): (usize, _)| {
            let (notes, column) = (self.note_dangling(&wanted, index), quote(&self.table.cells[index].name));
            format!("{notes}\n  AND EXISTS (SELECT FROM {target} WHERE {column} IS NULL)")
        };
        [insert].into_iter().chain(self.table.links().map(note)).collect()
    }

    fn reconcile(&self) -> Vec<String> {
        let table = self.table;
        let forget = |book| {
            let (book, mine) = (self.books().name(book), self.is_mine("noted"));
            format!("DELETE FROM {book} AS noted WHERE {mine} AND {}", self.in_batch("key"))
        };
        let mut statements = vec![forget(SET_ASIDE), forget(DANGLING)];
        statements.extend(self.advance_sequence());
        if table.id.is_none() && !table.is_new {
            statements.extend(self.remove_by_value());
        }
        statements.extend(self.stage_wanted());
        statements.extend(table.links().map(|(index, _)| self.note_dangling(STAGE, index)));
        if table.id.is_some() && !table.is_new {
            statements.extend(self.retire());
        }
        statements.extend(self.refuse_nulls());
        statements.push(self.attempt(Action::Write, &self.writes()));
        statements.push(format!("DROP TABLE {STAGE}"));
        statements
    }

    pub(super) fn in_batch(&self, key: &str) -> String {
        if self.table.is_whole { "TRUE".to_owned() } else { format!("{key} IN (SELECT key FROM {BATCH})") }
    }

    /// Stages the wanted rows with their ids, and whether each is in the directory and in the table.
    fn stage_wanted(&self) -> Vec<String> {
        let (table, id_type) = (self.table, self.table.id_type());
        let (facts, joins) = match table.id.as_ref().filter(|_| !table.is_new) {
            None => {
                (format!("{} AS old_id, FALSE AS is_listed, FALSE AS is_stored", cast("NULL", id_type)), String::new())
            }
            Some(id) => (
                format!(
                    "COALESCE(listed.id, {}) AS old_id, listed.id IS NOT NULL AS is_listed, \
                     stored.{} IS NOT NULL AS is_stored",
                    cast("retired.id", id_type),
                    quote(&id.name)
                ),
                format!(
                    "\nLEFT JOIN {} AS listed ON {}\nLEFT JOIN {} AS stored ON stored.{} = listed.id\n\
                     LEFT JOIN {} AS retired ON {} AND {}",
                    self.directory(),
                    self.same_row("listed", "wanted"),
                    self.target(),
                    quote(&id.name),
                    self.books().name(RETIRED_IDS),
                    self.is_mine("retired"),
                    self.same_row("retired", "wanted"),
                ),
            ),
        };
        let rows = format!(
            "SELECT wanted.*, {facts}\nFROM (\n{}\n) AS wanted{joins}\nORDER BY wanted.rank, wanted.place",
            self.wanted()
        );
        let new_id = table.id.as_ref().and_then(|id| id.default.as_deref()).filter(|_| !table.id_from_key);
        self.stage(&rows, &format!(", COALESCE(old_id, {}) AS id", cast(new_id.unwrap_or("NULL"), id_type)))
    }

    /// A very long reference is no key, and would not fit an index.
    fn note_dangling(&self, rows: &str, index: usize) -> String {
        format!(
            "INSERT INTO {} SELECT {}, key, place, {},\n  \
             CASE WHEN octet_length(k{index}) > {MAX_BTREE_KEY_BYTES} THEN left(k{index}, 100) ELSE k{index} END\n\
             FROM {rows} AS staged WHERE k{index} IS NOT NULL AND v{index}_0 IS NULL",
            self.books().name(DANGLING),
            literal(self.label()),
            literal(&self.table.cells[index].name)
        )
    }

    /// The tables that refer to this one, each with its cell that does.
    pub(super) fn referring(&self) -> impl Iterator<Item = (Loader<'_>, &Cell)> {
        let cells = self.plan.loaders().flat_map(|child| child.table.cells.iter().map(move |cell| (child, cell)));
        cells.filter(|(_, cell)| self.is_parent_in(cell))
    }

    pub(super) fn is_parent_in(&self, cell: &Cell) -> bool {
        cell.link.as_ref().is_some_and(|link| link.parent.as_deref() == Some(self.label()))
    }

    /// A query for the documents of `child` that were waiting for a row that this table now has.
    fn no_longer_dangling(&self, child: Loader<'_>, cell: &Cell) -> String {
        format!(
            "SELECT waiting.key FROM {} AS waiting JOIN {} AS parent ON parent.key = waiting.parent_key\n  \
             WHERE {} AND waiting.column_name = {} AND {} AND NOT {}",
            self.books().name(DANGLING),
            self.directory(),
            child.is_mine("waiting"),
            literal(&cell.name),
            self.in_batch("waiting.parent_key"),
            self.is_noted(RETIRED_IDS, "parent", "NOT noted.is_deleted")
        )
    }
}
