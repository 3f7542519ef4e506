//! The DDL: triggers on the mirror, tables of ours, and their keys and indexes.

use super::books::{DANGLING, MAPPINGS, Made, RETIRED_IDS, SET_ASIDE};
use super::table::{Cell, ID};
use super::{Loader, Plan, dotted, literal, quote};
use crate::dialect::{Dialect, Lookup, Postgres, TableName};
use crate::plan::lines;

/// Each trigger's name, its event, and what it calls the rows.
const TRIGGERS: [(&str, &str, &str); 4] = [
    ("_ab_inserted", "AFTER INSERT", "REFERENCING NEW TABLE AS changed"),
    ("_ab_updated", "AFTER UPDATE", "REFERENCING NEW TABLE AS changed"),
    ("_ab_deleted", "AFTER DELETE", "REFERENCING OLD TABLE AS changed"),
    ("_ab_truncated", "BEFORE TRUNCATE", ""),
];

/// Removes the triggers from a table of the mirror. The next load adds them again, and looks at every row.
pub fn drop_triggers(mirror: &TableName) -> [String; 4] {
    TRIGGERS.map(|(name, ..)| format!("DROP TRIGGER IF EXISTS {name} ON {}", Postgres.table(mirror)))
}

impl Plan {
    /// Compares the tables with the books. One that has been dropped since, or made again, starts from nothing.
    pub(super) fn claim_tables(&mut self) -> Result<(), String> {
        for table in &mut self.tables {
            let (name, stored) = (dotted(&table.name), self.stored.get(&table.label));
            if let Some(stored) = stored.filter(|stored| stored.target != name && !stored.is_dropped) {
                return Err(format!(
                    "{} was loaded into {}, and the settings now name {name}. Put them back, or drop the first table to \
                     load the collection afresh.",
                    table.stream, stored.target
                ));
            }
            table.is_new = stored.is_none_or(|stored| stored.oid != table.shape.oid || stored.is_dropped);
            table.was_rewritten = !table.is_new && stored.is_some_and(|stored| stored.file != table.shape.file);
            if table.is_ours && table.is_new && table.shape.oid != 0 {
                return Err(format!(
                    "The table {name} exists, and this migration has no record of making it. Drop it, or name it as \
                     `into` to load it as it is."
                ));
            }
            let is_kept =
                |cell: &Cell, made: &Made| made.sql_type == cell.declared && table.shape.column(&made.name).is_some();
            let made = |cell: &Cell| stored.and_then(|stored| stored.columns.get(&cell.identity));
            table.is_whole = table.cells.iter().any(|cell| made(cell).is_some_and(|made| !is_kept(cell, made)));
        }
        let is_lost = |label: &&String| !self.omitted.contains(label) && self.loaders().all(|it| it.label() != *label);
        self.stored.keys().find(is_lost).map_or(Ok(()), |label| {
            Err(format!("The mirror has lost its table {label}. Sync that stream, which rebuilds it."))
        })
    }

    /// Puts triggers on the mirror's tables that lack them. What changed without them is not known.
    pub fn watch(&self) -> Vec<String> {
        let mut statements = Vec::new();
        for table in &self.tables {
            let mirror = &table.mirror;
            if TRIGGERS.iter().all(|(name, ..)| mirror.shape.triggers.iter().any(|it| it == name)) {
                continue;
            }
            let function =
                format!("{}({}, '{}')", self.books.name("_ab_note_changes"), literal(&table.root), mirror.key);
            statements.extend(TRIGGERS.map(|(name, event, rows)| {
                let mirror = Postgres.table(&mirror.name);
                format!("CREATE OR REPLACE TRIGGER {name} {event} ON {mirror} {rows} EXECUTE FUNCTION {function}")
            }));
            statements.extend(Postgres.index(&mirror.name, mirror.key, Lookup::Range));
            let (mappings, label) = (self.books.name(MAPPINGS), literal(&table.label));
            statements.push(format!("UPDATE {mappings} SET fingerprint = '' WHERE table_name = {label}"));
        }
        statements
    }

    /// Makes our tables match the design, but for their keys and indexes.
    pub fn define(&self) -> Vec<String> {
        let mut statements = Vec::new();
        for label in self.omitted.iter().rev() {
            let ours = TableName { dataset: self.books.dataset.clone(), name: label.clone() };
            if !self.stored[label].columns.is_empty() {
                statements.push(format!("DROP TABLE IF EXISTS {}", Postgres.table(&ours)));
            }
            statements.extend(self.forget(label));
        }
        for loader in self.loaders() {
            statements.extend(if loader.table.is_new { loader.create() } else { loader.alter() });
        }
        statements
    }

    fn forget(&self, label: &str) -> Vec<String> {
        let delete = |book| format!("DELETE FROM {} WHERE table_name = {}", self.books.name(book), literal(label));
        let mut statements = [MAPPINGS, DANGLING, SET_ASIDE, RETIRED_IDS].map(delete).to_vec();
        statements.push(format!("DROP TABLE IF EXISTS {}", self.books.id_map(label)));
        statements
    }

    /// Ends a load. A foreign key costs far less to check once, over a full table, than row by row.
    pub fn conclude(&self) -> Vec<String> {
        self.loaders().flat_map(|loader| loader.foreign_keys()).chain(self.save_mappings()).collect()
    }
}

impl Loader<'_> {
    fn create(&self) -> Vec<String> {
        let (table, mut statements) = (self.table, self.plan.forget(self.label()));
        if table.is_ours {
            let id = format!("{ID} bigint GENERATED BY DEFAULT AS IDENTITY");
            let columns = lines([id].into_iter().chain(table.cells.iter().map(definition)));
            statements.push(Postgres.create_dataset(&table.name.dataset));
            statements.push(format!("CREATE TABLE {} ({columns}\n)", self.target()));
        }
        if table.key_column.is_none() {
            let (map, id) = (self.id_map(), table.id_type());
            statements.push(format!("CREATE TABLE {map} (key text COLLATE \"C\", place bigint[], id {id})"));
        }
        statements
    }

    /// A column whose type changes is emptied or made again, since the mirror has all its values.
    fn alter(&self) -> Vec<String> {
        let (table, alter) = (self.table, |change: String| format!("ALTER TABLE {} {change}", self.target()));
        let rename = |from: &str, to: &str| alter(format!("RENAME {} TO {}", quote(from), quote(to)));
        let (mut first, mut then, mut kept) = (self.move_keys(), Vec::new(), Vec::new());
        let made =
            self.plan.stored[self.label()].columns.iter().filter(|(_, it)| table.shape.column(&it.name).is_some());
        for (number, (identity, made)) in made.enumerate() {
            // A field keeps its column, with the user's views, indexes and constraints.
            let is_field = |cell: &Cell| cell.path.is_some() && cell.link.is_none();
            let cell = table.cells.iter().find(|cell| cell.identity == *identity);
            let Some(cell) = cell.filter(|cell| cell.declared == made.sql_type || is_field(cell)) else {
                first.push(alter(format!("DROP {}", quote(&made.name))));
                continue;
            };
            kept.push(identity);
            if cell.name != made.name {
                // Two columns may be swapping names.
                let passing = format!("_ab_renamed_{number}");
                first.push(rename(&made.name, &passing));
                then.push(rename(&passing, &cell.name));
            }
            if cell.declared != made.sql_type {
                let widens = matches!(&*made.sql_type, "bigint" | "numeric") && cell.declared == "double precision";
                let type_clause = format!("{}{}", cell.declared, if widens { "" } else { " USING NULL" });
                then.push(Postgres.alter_column_type(&table.name, &cell.name, &type_clause));
            }
        }
        let added = table.cells.iter().filter(|cell| table.is_ours && !kept.contains(&&cell.identity));
        first.into_iter().chain(then).chain(added.map(|cell| alter(format!("ADD {}", definition(cell))))).collect()
    }

    /// Follows a table's first rows.
    pub(super) fn key_indexes(&self) -> Vec<String> {
        let (table, target, mut statements) = (self.table, self.target(), Vec::new());
        statements.extend(table.is_ours.then(|| format!("ALTER TABLE {target} ADD PRIMARY KEY ({ID})")));
        match &table.key_column {
            Some(key) => statements.push(format!("CREATE UNIQUE INDEX ON {target} ({})", quote(key))),
            None => {
                statements.push(format!("CREATE UNIQUE INDEX ON {} (key, place)", self.id_map()));
                statements.extend(table.id.as_ref().map(|_| format!("CREATE INDEX ON {} (id)", self.id_map())));
            }
        }
        statements
    }

    fn foreign_keys(&self) -> Vec<String> {
        let (table, target, mut statements) = (self.table, self.target(), Vec::new());
        let owner = table.owner.iter().map(|owner| (&owner.column, Some(&owner.label), " ON DELETE CASCADE"));
        let links = table.links().map(|(index, link)| (&table.cells[index].name, link.parent.as_ref(), ""));
        for (column, parent, on_delete) in owner.chain(links).filter(|_| table.is_ours) {
            if !table.shape.indexed.contains(column) {
                statements.push(format!("CREATE INDEX ON {target} ({})", quote(column)));
            }
            if let Some(parent) = parent.filter(|_| !table.shape.constrained.contains(column)) {
                let (column, parent) = (quote(column), self.plan.loader(parent).target());
                statements
                    .push(format!("ALTER TABLE {target} ADD FOREIGN KEY ({column}) REFERENCES {parent}{on_delete}"));
            }
        }
        statements
    }

    /// Moves the table's sequence past every id in use. It never moves back.
    pub fn advance_sequence(&self) -> Option<String> {
        let id =
            self.table.id.as_ref().filter(|id| matches!(id.bare_type.as_str(), "smallint" | "integer" | "bigint"))?;
        let (sequence, column) = (id.sequence.as_ref()?, quote(&id.name));
        Some(format!(
            "SELECT setval({}, highest) FROM {sequence}, greatest((SELECT max({column}) FROM {}), \
             (SELECT max(id) FROM {} AS listed)) AS highest WHERE highest >= last_value + CAST(is_called AS integer)",
            literal(sequence),
            self.target(),
            self.directory()
        ))
    }
}

fn definition(cell: &Cell) -> String {
    format!("{} {}", quote(&cell.name), cell.declared)
}
