//! Removes the rows that a complete snapshot did not find.

use record_format::marks::DateRange;
use serde::{Deserialize, Serialize};

use super::{Deletes, Planner};
use crate::names::{MERGED_AT, POSITION, RAW_ID, ROOT_ID};
use crate::schema::{Kind, ROOT, ROOT_TABLE, SqlType};

/// The rows before a position: all of them, those in a range, or those that a part wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfound {
    pub position: String,
    pub range: Option<DateRange>,
    pub part: Option<String>,
}

impl Unfound {
    pub fn before(position: &str) -> Self {
        Self { position: position.to_owned(), range: None, part: None }
    }

    pub fn is_whole(&self) -> bool {
        self.range.is_none() && self.part.is_none()
    }

    /// Whether it is about all the rows that another is about.
    pub fn covers(&self, other: &Self) -> bool {
        self.is_whole() || (self.range == other.range && self.part == other.part)
    }
}

/// The first half of the raw id of each record of a part, by which its rows are found. The version, 8, keeps these
/// ids apart from the random ones. FNV-1a is spelled out because a prefix must never change.
pub fn raw_id_prefix(part: &str) -> u64 {
    let hash = part
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    hash & !0xf000 | 0x8000
}

impl Planner<'_> {
    /// Gives the number of rows that the snapshot answers for, and of those that [`Self::sweep`] would delete.
    pub fn count_sweep(&self, unfound: &Unfound, deletes: Deletes) -> String {
        let (condition, _) = self.condition(unfound, deletes);
        let counts = self.as_texts(&["COUNT(*)".into(), format!("COUNT(CASE WHEN {condition} THEN 1 END)")]);
        format!("SELECT {counts} FROM {} WHERE TRUE{}", self.aliased_table(ROOT_TABLE), self.scope(unfound))
    }

    /// Removes the rows that this part wrote.
    pub fn clear_part(&self) -> Vec<String> {
        let delete = |table| format!("DELETE FROM {} WHERE {}", self.aliased_table(table), self.is_of_part(self.part));
        self.schema.table_ids().map(delete).collect()
    }

    pub fn sweep(&self, unfound: &Unfound, deletes: Deletes) -> Vec<String> {
        let (table, key) = (self.aliased_table(ROOT_TABLE), self.schema.key.column());
        let (condition, stamp) = self.condition(unfound, deletes);
        if let Some(column) = stamp {
            let now = self.dialect.now();
            return vec![format!("UPDATE {table} SET {column} = {now}, {MERGED_AT} = {now} WHERE {condition}")];
        }
        let keys = format!("SELECT {key} FROM {table} WHERE {condition}");
        let delete_children = |child| format!("DELETE FROM {} WHERE {ROOT_ID} IN ({keys})", self.aliased_table(child));
        let mut statements: Vec<_> = self.child_ids().map(delete_children).collect();
        statements.push(format!("DELETE FROM {table} WHERE {condition}"));
        // Only a whole snapshot leaves a floor, which does the work of the tombstones below it.
        if self.schema.has_deletes && unfound.is_whole() {
            let (tombstones, floor) =
                (self.dialect.table(&self.tombstones().name), self.dialect.literal(&unfound.position));
            statements.push(format!("DELETE FROM {tombstones} WHERE {POSITION} < {floor}"));
        }
        statements
    }

    /// What the rows meet, and the column that stamps them if they are to stay.
    fn condition(&self, unfound: &Unfound, deletes: Deletes) -> (String, Option<String>) {
        let older = format!("{POSITION} < {}{}", self.dialect.literal(&unfound.position), self.scope(unfound));
        match self.deleted_at_column() {
            // Rows left from a time when deletes were soft go too.
            Some(column) if deletes == Deletes::Hard => (format!("({older} OR {column} IS NOT NULL)"), None),
            Some(column) => (format!("{older} AND {column} IS NULL"), Some(column)),
            None => (older, None),
        }
    }

    fn scope(&self, unfound: &Unfound) -> String {
        let (range, part) =
            (unfound.range.iter().map(|it| self.within(it)), unfound.part.iter().map(|it| self.is_of_part(it)));
        range.chain(part).map(|condition| format!(" AND {condition}")).collect()
    }

    fn is_of_part(&self, part: &str) -> String {
        let hex = format!("{:016x}", raw_id_prefix(part));
        let prefix = format!("{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..]);
        format!("{RAW_ID} BETWEEN '{prefix}-0000-000000000000' AND '{prefix}-ffff-ffffffffffff'")
    }

    /// No row is in the range of a field that has no timestamp column.
    fn within(&self, range: &DateRange) -> String {
        let node = range.path.iter().try_fold(ROOT, |node, name| self.schema.node(node).member(name));
        let column =
            node.and_then(|node| self.schema.node(node).columns().find(|column| column.kind == Kind::Timestamp));
        let column = column.filter(|column| self.schema.shows_column(column));
        let Some(column) = column.map(|column| self.dialect.quote(&column.name)) else { return "FALSE".to_owned() };
        let bound = |(operator, time): (&str, &Option<String>)| {
            let time = self.dialect.cast(&self.dialect.literal(time.as_deref()?), SqlType::Timestamp);
            Some(format!(" AND {column} {operator} {time}"))
        };
        format!("{column} IS NOT NULL")
            + &[(">=", &range.start), ("<", &range.end)].into_iter().filter_map(bound).collect::<String>()
    }
}
