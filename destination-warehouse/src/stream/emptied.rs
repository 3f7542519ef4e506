//! Tells a table that someone emptied from one whose last row the source deleted.

use airbyte_protocol::Failure;
use warehouse_sql::dialect::TableName;
use warehouse_sql::schema::{ROOT_TABLE, TableId};

use super::StreamWriter;
use super::progress::Progress;
use crate::engine::Connection;

impl StreamWriter<'_> {
    pub(super) fn has_rows(&self, connection: &mut Connection<'_>, table: TableId) -> Result<bool, Failure> {
        connection.retry(|session, _| session.has_rows(self.dialect, &self.planner().final_name(table)))
    }

    /// A table that should have rows, and has none.
    pub(super) fn find_emptied(&self, connection: &mut Connection<'_>) -> Result<Option<TableName>, Failure> {
        let children = self.progress.filled_children.iter().flatten().filter(|_| self.watches_children());
        for &table in self.progress.has_rows.then_some(&ROOT_TABLE).into_iter().chain(children) {
            if !self.has_rows(connection, table)? {
                return Ok(Some(self.planner().final_name(table)));
            }
        }
        Ok(None)
    }

    /// Remembers that deletes took the last row, so that the next run does not blame a person.
    pub(super) fn notice_emptied(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        if !self.progress.has_rows || self.progress.is_deferred || self.has_rows(connection, ROOT_TABLE)? {
            return Ok(());
        }
        self.store(connection, Progress { has_rows: false, ..self.progress.clone() })
    }

    /// The value of [`Progress::filled_children`] for the end of a run.
    pub(super) fn filled_children(&self, connection: &mut Connection<'_>) -> Result<Option<Vec<TableId>>, Failure> {
        let Progress { filled_children, has_rows, built, held, .. } = &self.progress;
        if filled_children.is_some() || !has_rows || held.is_some() || !self.watches_children() {
            return Ok(filled_children.clone());
        }
        let mut filled = Vec::new();
        for table in self.schema.table_ids().filter(|id| *id != ROOT_TABLE && self.schema.table(*id).serial < *built) {
            filled.extend(self.has_rows(connection, table)?.then_some(table));
        }
        Ok(Some(filled).filter(|filled| !filled.is_empty()))
    }

    /// Another part or a script may empty a child table unseen. Where loads gather, one more commit is too dear.
    fn watches_children(&self) -> bool {
        let is_alone = self.is_sole_part() && !self.progress.is_deferred;
        is_alone && self.warehouse.has_raw_table() && !self.dialect.lands_apart()
    }
}
