//! Adds rows to tables that have none of their keys.

use super::custom::ANYWHERE;
use super::merge::{STAGE, insert_into};
use super::normalise::Select;
use super::{Batch, ColumnDef, Planner, Scale, lines};
use crate::dialect::Spreading;
use crate::names::{LOAD, PART};
use crate::schema::{ROOT_TABLE, TableId};

const ROWS: &str = "_ab_rows";

impl Planner<'_> {
    /// The statements that let the queries on a large batch use several cores, and those that end that.
    pub fn spread(&self, batch: &Batch) -> [Vec<String>; 2] {
        let Some(Spreading { settings, analyze, .. }) = self.spreading(batch) else { return Default::default() };
        let set = |(name, value): &(&str, &str)| format!("SET LOCAL {name} = {value}");
        // Without statistics, the engine takes the new loads for a few rows.
        let analyze = format!("{analyze} {} ({LOAD}, {PART})", self.dialect.table(&self.raw_table().name));
        [
            settings.iter().map(set).chain([analyze]).collect(),
            settings.iter().map(|it| set(&(it.0, "DEFAULT"))).collect(),
        ]
    }

    /// Whether a large batch can use several cores. A template must meet the same stage and casts at any size.
    pub fn can_spread(&self) -> bool {
        self.dialect.spreading().is_some() && self.templates.merge.is_none() && self.templates.normalise.is_none()
    }

    fn spreading(&self, batch: &Batch) -> Option<&'static Spreading> {
        self.dialect.spreading().filter(|_| batch.scale >= Scale::Large && self.can_spread())
    }

    /// Whether new rows can go straight from raw to the stream's only table.
    pub(super) fn needs_no_stage(&self) -> bool {
        self.child_ids().next().is_none() && self.templates.merge.is_none()
    }

    pub(super) fn insert(&self, batch: &Batch, records: &str) -> Vec<String> {
        if self.needs_no_stage() {
            return self.insert_rows(batch, ROOT_TABLE, &self.rows(batch, records, false, ANYWHERE));
        }
        // Other processes cannot read a temporary table. This one, too, ends before the commit.
        let (kind, stage) = match self.spreading(batch) {
            Some(spreading) => (spreading.shared_table, self.dialect.table(&self.raw_dataset_name("_ab_stage_"))),
            None => ("TEMP", STAGE.to_owned()),
        };
        let Select { sql, columns } = self.rows(batch, records, true, ANYWHERE);
        let mut statements = vec![format!("CREATE {kind} TABLE {stage} AS\n{sql}")];
        statements.extend(match self.custom_merge(batch, &stage, &columns, ANYWHERE) {
            Some(custom) => vec![custom],
            None if batch.scale == Scale::FirstAndLarge => self.remake(ROOT_TABLE, &stage, &columns),
            None => vec![self.insert_staged(ROOT_TABLE, &stage, &columns)],
        });
        statements
            .extend(self.child_ids().flat_map(|it| self.insert_rows(batch, it, &self.select_elements(it, &stage))));
        statements.push(format!("DROP TABLE {stage}"));
        statements
    }

    fn insert_rows(&self, batch: &Batch, table: TableId, select: &Select) -> Vec<String> {
        if self.spreading(batch).is_none() {
            return vec![insert_into(&self.final_table(table), select)];
        }
        if batch.scale == Scale::FirstAndLarge {
            return self.remake(table, &format!("(\n{}\n) AS typed", select.sql), &select.columns);
        }
        let make = format!("CREATE TEMP TABLE {ROWS} AS\n{}", select.sql);
        vec![make, self.insert_staged(table, ROWS, &select.columns), format!("DROP TABLE {ROWS}")]
    }

    /// Makes an empty table again, with the same definition, from rows that have these columns.
    fn remake(&self, table: TableId, rows: &str, columns: &[String]) -> Vec<String> {
        let column = |ColumnDef { name, sql_type, .. }: &ColumnDef| {
            let quoted = self.dialect.quote(name);
            let value = if columns.contains(name) || columns.contains(&quoted) { &quoted } else { "NULL" };
            format!("{} AS {quoted}", self.dialect.cast_to_column(value, *sql_type))
        };
        let (name, columns) = (self.final_table(table), lines(self.final_definition(table).columns.iter().map(column)));
        vec![format!("DROP TABLE {name}"), format!("CREATE TABLE {name} AS\nSELECT{columns}\nFROM {rows}")]
    }

    pub(super) fn insert_staged(&self, table: TableId, stage: &str, columns: &[String]) -> String {
        let columns = columns.join(", ");
        format!("INSERT INTO {} ({columns})\nSELECT {columns}\nFROM {stage}", self.final_table(table))
    }
}
