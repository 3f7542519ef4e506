//! Starts a schema again under the same table name, when its records were read in the wrong format.

use serde::{Deserialize, Serialize};

use super::Schema;

/// A table that was made for a schema that has since been reset.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutdatedTable {
    pub name: String,
    /// The columns that the old schema had. Any other column is the user's.
    pub columns: Vec<String>,
    /// For a history table: the name of the copy that keeps its rows.
    pub backup_name: Option<String>,
}

impl Schema {
    /// Returns a schema with no fields, whose first merge gives `outdated_tables` their new shape.
    pub fn reset(&self, outdated_tables: Vec<OutdatedTable>) -> Self {
        let new_backups = outdated_tables.iter().filter_map(|table| table.backup_name.clone());
        Self {
            history_backups: self.history_backups.iter().cloned().chain(new_backups).collect(),
            edition: self.edition,
            naming: self.naming,
            order: self.order.clone(),
            era: self.era,
            // Relational tables identify columns by serial, so none may be used twice.
            next_serial: self.next_serial,
            former_tables: self.table_names().cloned().collect(),
            outdated_tables,
            ..Self::new(self.name().to_owned())
        }
    }
}
