//! The DDL that gives a stream's tables a new shape after its schema was reset. The merge that follows refills them.

use record_format::ID;

use super::{Existing, Planner, TableDef};
use crate::dialect::TableName;
use crate::names;
use crate::schema::{OutdatedTable, SqlType};

impl Planner<'_> {
    /// Describes the tables of the current schema, before it is reset. `is_taken` tells whether a table exists.
    pub fn list_outdated_tables(&self, is_taken: impl Fn(&TableName) -> bool) -> Vec<OutdatedTable> {
        let choose_backup_name = |table: &TableName| {
            let candidates = (self.schema.edition..).map(|number| names::fit(&format!("{}_v{number}", table.name)));
            candidates.map(|name| TableName { name, ..table.clone() }).find(|it| !is_taken(it)).map(|it| it.name)
        };
        let describe = |table: TableDef, is_history: bool| OutdatedTable {
            backup_name: choose_backup_name(&table.name).filter(|_| is_history),
            columns: table.columns.into_iter().map(|column| column.name).chain(table.retired).collect(),
            name: table.name.name,
        };
        let final_tables = self.schema.table_ids().map(|id| describe(self.final_definition(id), false));
        let history_tables = self.schema.table_ids().filter_map(|id| self.history_definition(id));
        final_tables.chain(history_tables.map(|table| describe(table, true))).collect()
    }

    /// Whether tables are altered. BigQuery and Redshift cannot drop a column that a table is partitioned, sorted or
    /// distributed by, so theirs are created again.
    pub fn reshapes_in_place(&self) -> bool {
        self.dialect.partitioner().is_none() && !self.dialect.takes_typed_rows()
    }

    /// Returns the definitions of the tables that get a new shape, and the statements, which can be repeated.
    pub fn reshape_tables<'e>(
        &self,
        get_existing: impl Fn(&TableName) -> Option<&'e Existing>,
    ) -> (Vec<TableDef>, Vec<String>) {
        let dialect = self.dialect;
        let drop_table = |name: &TableName| format!("DROP TABLE IF EXISTS {}", dialect.table(name));
        let mut definitions = [self.merged_tables(), self.history_tables()].concat();

        let tombstones = self.tombstones().name;
        let mut reshaped: Vec<_> = definitions.extract_if(.., |table| table.name == tombstones).collect();
        let mut statements = vec![drop_table(&tombstones)];
        statements.extend(reshaped.iter().map(|table| table.create(dialect)));
        for outdated in &self.schema.outdated_tables {
            let name = TableName { dataset: self.dataset.to_owned(), name: outdated.name.clone() };
            let Some(existing) = get_existing(&name) else { continue };
            if let Some(backup_name) = &outdated.backup_name {
                let backup = dialect.table(&TableName { name: backup_name.clone(), ..name.clone() });
                statements
                    .push(format!("CREATE TABLE IF NOT EXISTS {backup} AS SELECT * FROM {}", dialect.table(&name)));
            }
            let definition = definitions.iter().find(|table| table.name == name);
            match definition {
                Some(table) if self.reshapes_in_place() => {
                    statements.extend(self.alter_outdated(table, outdated, existing))
                }
                Some(table) => statements.extend([drop_table(&name), table.create(dialect)]),
                None => statements.push(drop_table(&name)),
            }
            reshaped.extend(definition.cloned());
        }
        (reshaped, statements)
    }

    /// Empties the table. Keeps its grants, and the views, indexes and constraints on the columns that stay.
    fn alter_outdated(&self, table: &TableDef, outdated: &OutdatedTable, existing: &Existing) -> Vec<String> {
        let (dialect, mut existing) = (self.dialect, existing.clone());
        let mut statements = vec![dialect.empty(&table.name)];
        for name in &outdated.columns {
            let Some(old_type) = existing.remove(name) else { continue };
            let Some(sql_type) = table.columns.iter().find(|column| column.name == *name).map(|it| it.sql_type) else {
                let (table, column) = (dialect.table(&table.name), dialect.quote(name));
                statements.push(format!("ALTER TABLE {table} DROP COLUMN IF EXISTS {column}"));
                continue;
            };
            let new_type = dialect.type_name(sql_type);
            // A key has the type name of text, and its own collation.
            if !old_type.eq_ignore_ascii_case(&new_type) || (name == ID && sql_type == SqlType::Key) {
                statements.push(dialect.reset_column_type(&table.name, name, sql_type));
            }
            existing.insert(name.clone(), new_type);
        }
        statements.extend(table.repair(dialect, Some(&existing)).statements);
        statements
    }
}
