//! Moves a batch of loads into the final tables, and removes rows from them.

use record_format::CDC_DELETED_AT;

use super::custom::ANYWHERE;
use super::normalise::Select;
use super::{Batch, Planner, lines};
use crate::dialect::Upsert;
use crate::names::*;
use crate::schema::{ROOT_TABLE, Schema, SqlType};

pub(super) const STAGE: &str = "_ab_stage";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Append,
    Dedup(Deletes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    Hard,
    /// The delete record becomes the row.
    Soft,
    /// A delete holds only the key, so the row keeps its last values and gains the time of the delete.
    Mark,
}

/// What a batch holds. It decides how much of a merge is needed.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    pub has_repeated_keys: bool,
    pub has_deletes: bool,
    /// False if no row of the table can have one of the batch's keys.
    pub may_overlap: bool,
}

impl Survey {
    /// For a batch whose records all become new rows.
    pub const ALL_NEW: Self = Self { has_repeated_keys: false, has_deletes: false, may_overlap: false };

    /// For a batch that nobody has looked at.
    pub fn anything(schema: &Schema) -> Self {
        Self { has_repeated_keys: true, has_deletes: schema.has_deletes, may_overlap: true }
    }
}

/// Which of a batch's records to stage.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pick {
    All,
    NotDeletes,
    /// Of the newest records, those that are deletes.
    FinalDeletes,
}

impl Planner<'_> {
    /// Gives the number of records, of keys and of deletes, and the lowest and the highest key.
    pub fn survey(&self, batch: &Batch) -> String {
        let key = self.typed_key(KEY);
        let columns = [
            "COUNT(*)".to_owned(),
            format!("COUNT(DISTINCT {KEY})"),
            format!("COUNT(CASE WHEN {DELETED} THEN 1 END)"),
            format!("MIN({key})"),
            format!("MAX({key})"),
        ];
        format!("SELECT {}\n{}", self.as_texts(&columns), self.raw_rows(batch))
    }

    /// Gives one row if the table may have a key between these two.
    pub fn overlap(&self, lowest: &str, highest: &str) -> String {
        let [lowest, highest] = [lowest, highest].map(|key| self.typed_key(&self.dialect.literal(key)));
        let (key, table) = (self.schema.key.column(), self.final_table(ROOT_TABLE));
        format!("SELECT 'found' FROM {table} WHERE {key} BETWEEN {lowest} AND {highest} ORDER BY {key} LIMIT 1")
    }

    /// Gives one row if the table has one of the batch's keys.
    pub fn shared_key(&self, batch: &Batch) -> String {
        let (key, table) = (self.schema.key.column(), self.final_table(ROOT_TABLE));
        format!(
            "SELECT 'found' FROM (SELECT {} AS landed {}) AS batch\nWHERE landed IN (SELECT {key} FROM {table}) LIMIT 1",
            self.typed_key(KEY),
            self.raw_rows(batch)
        )
    }

    /// Normalises the batch and applies it. Runs in the transaction that advances the watermark.
    pub fn merge(&self, batch: &Batch, mode: Mode, survey: Survey) -> Vec<String> {
        let records = |pick| self.records(batch, pick, mode != Mode::Append && survey.has_repeated_keys);
        match mode {
            Mode::Dedup(Deletes::Mark) if survey.has_deletes => {
                let upsert = self.upsert(batch, &records(Pick::NotDeletes), Deletes::Soft);
                [upsert, self.mark(batch, &records(Pick::FinalDeletes))].concat()
            }
            Mode::Dedup(deletes) if survey.may_overlap || self.schema.has_deletes => {
                self.upsert(batch, &records(Pick::All), deletes)
            }
            _ => self.insert(batch, &records(Pick::All)),
        }
    }

    pub(super) fn records(&self, batch: &Batch, pick: Pick, only_newest: bool) -> String {
        if self.dialect.takes_typed_rows() {
            return self.typed_records(batch, pick, only_newest);
        }
        let rows = self.raw_rows(batch)
            + &if pick == Pick::NotDeletes { format!(" AND NOT {DELETED}") } else { String::new() };
        let deletes = if pick == Pick::FinalDeletes { format!(" AND {DELETED}") } else { String::new() };
        if !only_newest {
            return format!("SELECT * {rows}{deletes}");
        }
        format!("SELECT * FROM {} WHERE age = 1{deletes}", ranked("*", KEY, &rows))
    }

    fn upsert(&self, batch: &Batch, records: &str, deletes: Deletes) -> Vec<String> {
        let (table, key) = (self.final_table(ROOT_TABLE), self.schema.key.column());
        let (mut statements, columns) = self.stage_winners(batch, records);
        let staged_keys = format!("(SELECT {key} FROM {STAGE})");
        // From the staged keys, not the staged arrays: an array that is now empty must lose its rows too.
        let delete_children =
            |child| format!("DELETE FROM {} WHERE {ROOT_ID} IN {staged_keys}", self.final_table(child));
        statements.extend(self.child_ids().map(delete_children));
        if deletes == Deletes::Hard && self.schema.has_deletes {
            statements.extend(self.bury());
            statements.extend([
                format!("DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {STAGE} WHERE {DELETED})"),
                format!("DELETE FROM {STAGE} WHERE {DELETED}"),
            ]);
        }
        match (self.custom_merge(batch, STAGE, &columns, ANYWHERE), self.dialect.upsert()) {
            (Some(custom), _) => statements.push(custom),
            (None, Upsert::DeleteInsert) => {
                statements.extend([
                    format!("DELETE FROM {table} WHERE {key} IN {staged_keys}"),
                    self.insert_staged(ROOT_TABLE, STAGE, &columns),
                ]);
            }
            (None, Upsert::Merge) => statements.push(format!(
                "MERGE INTO {table} AS stored\nUSING {STAGE} AS staged ON stored.{key} = staged.{key}\n\
                 WHEN MATCHED THEN UPDATE SET{}\nWHEN NOT MATCHED THEN INSERT ({})\nVALUES ({})",
                lines(columns[1..].iter().map(|column| format!("{column} = staged.{column}"))),
                columns.join(", "),
                columns.iter().map(|column| format!("staged.{column}")).collect::<Vec<_>>().join(", "),
            )),
        }
        statements.extend(self.insert_children(STAGE));
        statements.push(format!("DROP TABLE {STAGE}"));
        statements
    }

    /// Stamps rows as deleted. A delete of a key that the table never had leaves only its tombstone.
    fn mark(&self, batch: &Batch, records: &str) -> Vec<String> {
        let (table, key) = (self.final_table(ROOT_TABLE), self.schema.key.column());
        let (mut statements, _) = self.stage_winners(batch, records);
        let stamped = self.stamped_columns().into_iter();
        statements.extend([format!(
            "UPDATE {table} AS stored SET{}\nFROM {STAGE} AS staged WHERE stored.{key} = staged.{key}",
            lines(stamped.map(|column| format!("{column} = staged.{column}")))
        )]);
        statements.extend(self.bury());
        statements.push(format!("DROP TABLE {STAGE}"));
        statements
    }

    /// Brings the tombstones of the staged keys up to date.
    fn bury(&self) -> [String; 2] {
        let (tombstones, key) = (self.dialect.table(&self.tombstones().name), self.key_text(self.schema.key.column()));
        [
            format!("DELETE FROM {tombstones} WHERE {KEY} IN (SELECT {key} FROM {STAGE})"),
            format!(
                "INSERT INTO {tombstones} ({KEY}, {POSITION})\nSELECT {key}, {POSITION} FROM {STAGE} WHERE {DELETED}"
            ),
        ]
    }

    pub(super) fn stage(&self, batch: &Batch, records: &str) -> (Vec<String>, Vec<String>) {
        let Select { sql, columns } = self.rows(batch, records, true, ANYWHERE);
        (vec![format!("CREATE TEMP TABLE {STAGE} AS\n{sql}")], columns)
    }

    /// Stages the records, less those that are older than their row or its delete. A tie goes to the later load.
    fn stage_winners(&self, batch: &Batch, records: &str) -> (Vec<String>, Vec<String>) {
        let key = self.schema.key.column();
        let (mut statements, columns) = self.stage(batch, records);
        statements.extend(self.dialect.analyze(STAGE, key));
        let is_newer = |staged: &str| format!("stored.{POSITION} > {staged}.{POSITION}");
        let has_newer_row = |staged: &str| format!("stored.{key} = {staged}.{key} AND {}", is_newer(staged));
        statements.push(self.dialect.delete_staged(STAGE, &self.final_table(ROOT_TABLE), &has_newer_row));
        if self.schema.has_deletes {
            let has_newer_delete = |staged: &str| {
                format!("stored.{KEY} = {} AND {}", self.key_text(&format!("{staged}.{key}")), is_newer(staged))
            };
            let tombstones = self.dialect.table(&self.tombstones().name);
            statements.push(self.dialect.delete_staged(STAGE, &tombstones, &has_newer_delete));
        }
        (statements, columns)
    }

    pub(super) fn insert_children(&self, staged: &str) -> impl Iterator<Item = String> {
        self.child_ids().map(|child| insert_into(&self.final_table(child), &self.select_elements(child, staged)))
    }

    /// What a mark changes in a row.
    pub(super) fn stamped_columns(&self) -> Vec<String> {
        self.deleted_at_column().into_iter().chain([MERGED_AT.into(), POSITION.into()]).collect()
    }

    pub(super) fn key_text(&self, key: &str) -> String {
        if self.schema.key.is_integer { self.dialect.cast(key, SqlType::Text) } else { key.to_owned() }
    }

    pub(super) fn deleted_at_column(&self) -> Option<String> {
        self.schema.top_column(CDC_DELETED_AT).map(|column| self.dialect.quote(&column.name))
    }

    pub(super) fn as_texts(&self, expressions: &[String]) -> String {
        expressions.iter().map(|sql| self.dialect.cast(sql, SqlType::Text)).collect::<Vec<_>>().join(", ")
    }

    /// Empties the tables in place, so that views and grants stay, and readers see the old rows until the commit.
    pub fn clear(&self) -> Vec<String> {
        self.merged_tables().iter().map(|table| self.dialect.empty(&table.name)).collect()
    }
}

/// Numbers the records of each group from the newest, whose `age` is 1.
pub(super) fn ranked(columns: &str, group: &str, rows: &str) -> String {
    format!(
        "(\n  SELECT {columns}, ROW_NUMBER() OVER (PARTITION BY {group} \
         ORDER BY {POSITION} DESC, {LOAD} DESC, {LINE} DESC) AS age\n  {rows}\n  ) AS ranked"
    )
}

pub(super) fn insert_into(table: &str, select: &Select) -> String {
    format!("INSERT INTO {table} ({})\n{}", select.columns.join(", "), select.sql)
}
