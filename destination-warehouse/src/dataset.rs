//! A dataset as this run found it: its tables, the names in use, and what is stored about its streams.

use std::collections::HashSet;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::TableName;
use warehouse_sql::names::TableNames;
use warehouse_sql::plan::{self, Existing};

use crate::engine::{Connection, Found, Opening, StoredStream};
use crate::stream::Target;

pub struct Dataset {
    pub name: String,
    pub raw_name: String,
    pub table_names: TableNames,
    found: Found,
    /// The tables that exist, each with its name in lower case.
    folded: HashSet<(String, String)>,
}

impl Dataset {
    /// With a `run`, makes what is missing and takes the targets over. Without one it only reads, and no targets then
    /// stand for every stream.
    pub fn open(
        connection: &mut Connection<'_>,
        name: &str,
        targets: &[&Target],
        run: Option<&str>,
    ) -> Result<Self, Failure> {
        let raw_name = plan::raw_dataset(name);
        let part = targets.first().map_or("", |target| &target.part);
        let opening = Opening { dataset: name, raw_dataset: &raw_name, targets, part, run };
        let mut found = connection.warehouse.open_books(connection, &opening)?;
        let table_names = TableNames::new(std::mem::take(&mut found.table_names));
        let folded = found.existing.keys().map(|(dataset, table)| (dataset.clone(), table.to_lowercase())).collect();
        Ok(Self { name: name.to_owned(), raw_name, table_names, found, folded })
    }

    pub fn existing(&self, table: &TableName) -> Option<&Existing> {
        self.found.existing.get(&(table.dataset.clone(), table.name.clone()))
    }

    /// Whether a table had this name in any case, since most engines ignore case.
    pub fn had(&self, table: &TableName) -> bool {
        self.folded.contains(&(table.dataset.clone(), table.name.to_lowercase()))
    }

    pub fn stored(&self, target: &Target) -> Option<&StoredStream> {
        self.found.streams.get(&(target.namespace.clone(), target.id.name.clone()))
    }

    /// Each stream's namespace and name, and its books.
    pub fn streams(&self) -> impl Iterator<Item = (&(String, String), &StoredStream)> {
        self.found.streams.iter()
    }
}
