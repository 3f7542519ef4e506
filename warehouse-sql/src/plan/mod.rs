//! Writes all of the SQL: the tables, the normalisation of raw records, the merge, and the bookkeeping.

mod batch;
mod custom;
mod history;
mod insert;
mod inspect;
pub mod ledger;
mod merge;
mod normalise;
mod pruned;
mod purge;
mod reshape;
mod sweep;
mod tables;
mod typed;

pub use self::batch::{Batch, Scale, variables};
pub use self::custom::Templates;
pub use self::inspect::{Scan, Versions};
pub use self::merge::{Deletes, Mode, Survey};
pub use self::pruned::{Partitions, PrunedMerge, Reach, Staged};
pub use self::purge::Holder;
pub use self::sweep::{Unfound, raw_id_prefix};
pub use self::tables::{ColumnDef, Existing, Repair, TableDef};
use crate::dialect::{Dialect, TableName};
use crate::names;
use crate::schema::{ROOT_TABLE, Schema, TableId};

/// Plans the statements of one part of one stream.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub dialect: &'a dyn Dialect,
    /// The dataset of the final tables.
    pub dataset: &'a str,
    pub schema: &'a Schema,
    pub part: &'a str,
    pub templates: &'a Templates,
}

/// The dataset that holds the raw tables and the bookkeeping for `dataset`.
pub fn raw_dataset(dataset: &str) -> String {
    names::fit(&format!("{dataset}_raw"))
}

/// The raw table of the stream whose own table has this name.
pub fn raw_table_name(table: &str) -> String {
    names::fit(&format!("_airbyte_raw_{table}"))
}

impl<'a> Planner<'a> {
    /// For the whole stream, with none of the user's SQL.
    pub fn new(dialect: &'a dyn Dialect, dataset: &'a str, schema: &'a Schema) -> Self {
        Self { dialect, dataset, schema, part: "", templates: &custom::NO_TEMPLATES }
    }

    pub fn final_name(&self, table: TableId) -> TableName {
        TableName { dataset: self.dataset.to_owned(), name: self.schema.table(table).name.clone() }
    }

    fn raw_dataset_name(&self, prefix: &str) -> TableName {
        TableName { dataset: raw_dataset(self.dataset), name: names::fit(&format!("{prefix}{}", self.schema.name())) }
    }

    fn final_table(&self, table: TableId) -> String {
        self.dialect.table(&self.final_name(table))
    }

    fn aliased_table(&self, table: TableId) -> String {
        self.dialect.aliased_table(&self.final_name(table))
    }

    fn child_ids(&self) -> impl Iterator<Item = TableId> + use<> {
        self.schema.table_ids().filter(|table| *table != ROOT_TABLE)
    }
}

/// One item to a line.
pub(crate) fn lines<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("\n  {}", item.as_ref())).collect::<Vec<_>>().join(",")
}
