//! Keeps relational tables and their ids when the schema of a stream's mirror has been reset.

use super::{Loader, Plan, quote};
use crate::dialect::Postgres;
use crate::names::KEY;
use crate::schema::Schema;

impl Plan {
    /// Drops the tables that `schema` no longer has, and matches stored columns to its new serials by their names.
    pub(super) fn follow_reset(&mut self, schema: &Schema) {
        let is_obsolete = |name: &&String| schema.table_names().all(|current| current != *name);
        self.omitted.extend(schema.former_tables.iter().filter(is_obsolete).cloned());

        for table in self.tables.iter().filter(|table| schema.former_tables.contains(&table.label)) {
            let Some(stored) = self.stored.get_mut(&table.label) else { continue };
            let former_key = if table.mirror.key == KEY { None } else { stored.columns.remove(KEY) };
            let is_current = |identity: &String| table.cells.iter().any(|cell| cell.identity == *identity);
            for cell in &table.cells {
                if !stored.columns.contains_key(&cell.identity) {
                    let mut outdated = stored.columns.extract_if(.., |id, it| it.name == cell.name && !is_current(id));
                    let column = outdated.next().map(|(_, column)| (cell.identity.clone(), column));
                    stored.columns.extend(column);
                }
            }
            // The keys give the rows their ids, so they move to the column of `_id`, or their own column is renamed.
            let Some(former_key) = former_key else { continue };
            match stored.columns.get_mut(table.mirror.key).filter(|it| table.shape.column(&it.name).is_some()) {
                Some(column) => {
                    (column.sql_type, stored.former_key_column) = (former_key.sql_type, Some(former_key.name));
                }
                None => drop(stored.columns.insert(table.mirror.key.to_owned(), former_key)),
            }
        }
    }
}

impl Loader<'_> {
    /// Moves the keys to the column of `_id`, which keeps its views, indexes and constraints.
    pub(super) fn move_keys(&self) -> Vec<String> {
        let (stored, target) = (&self.plan.stored[self.label()], self.target());
        let Some((former, key)) = stored.former_key_column.as_ref().zip(stored.columns.get(self.table.mirror.key))
        else {
            return Vec::new();
        };
        let type_clause = format!("{} USING {}", key.sql_type, quote(former));
        vec![
            Postgres.alter_column_type(&self.table.name, &key.name, &type_clause),
            format!("ALTER TABLE {target} DROP {}", quote(former)),
            format!("CREATE UNIQUE INDEX ON {target} ({})", quote(&key.name)),
        ]
    }
}
