//! Gives the tables of a schema that was reset their new shape. The upgrade's merge then fills them.

use airbyte_protocol::{Failure, output};
use warehouse_sql::dialect::TableName;
use warehouse_sql::plan::TableDef;
use warehouse_sql::relational;

use super::StreamWriter;
use super::summary::list;
use crate::engine::Connection;

#[derive(Default)]
pub(super) struct Reshape {
    pub tables: Vec<TableDef>,
    pub statements: Vec<String>,
}

impl StreamWriter<'_> {
    /// Returns what the merge's transaction must do first. Empty on an engine that cannot do it there.
    pub(super) fn plan_reshape_in_merge(&self) -> Reshape {
        if self.can_reshape_in_merge() { self.plan_reshape() } else { Reshape::default() }
    }

    /// Creates the tables again, on an engine that cannot alter them in the merge's transaction.
    pub(super) fn reshape_before_merge(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if self.schema.outdated_tables.is_empty() || self.can_reshape_in_merge() {
            return Ok(());
        }
        let reshape = self.plan_reshape();
        connection.retry(|session, _| session.define(&self.planner(), &reshape.tables, &reshape.statements))?;
        self.note_reshaped(&reshape);
        Ok(())
    }

    fn can_reshape_in_merge(&self) -> bool {
        self.warehouse.changes_in_place() && self.planner().reshapes_in_place()
    }

    fn plan_reshape(&self) -> Reshape {
        if self.schema.outdated_tables.is_empty() {
            return Reshape::default();
        }
        let planner = self.planner();
        let (tables, reshaping) = planner.reshape_tables(|table| self.existing(table));
        let mirror_tables = self.schema.outdated_tables.iter().filter(|_| self.target.is_mirror);
        let mirror_tables =
            mirror_tables.map(|table| TableName { dataset: self.dataset.name.clone(), name: table.name.clone() });
        let statements = mirror_tables.flat_map(|table| relational::drop_triggers(&table)).chain(reshaping);
        Reshape { tables, statements: statements.chain(planner.set_replica_identity()).collect() }
    }

    /// Follows the commit of `reshape`.
    pub(super) fn note_reshaped(&mut self, reshape: &Reshape) {
        reshape.tables.iter().for_each(|table| self.note_existing(table));
        if let Some(names) = list(self.schema.history_backups.clone()).filter(|_| !reshape.statements.is_empty()) {
            output::warn(format!("{}: the history restarts from raw. Its old rows are in {names}.", self.target.id));
        }
    }
}
