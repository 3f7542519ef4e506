//! Turns a dataset's merged tables, the mirror, into an application's tables: integer ids, foreign keys, and columns
//! of its choice. Postgres only.
//!
//! Triggers on the mirror queue the keys that change. A load takes them a stream at a time, parents first. A reference
//! that finds no parent is noted, and its document is queued again when the parent comes. So late parents, cycles and
//! self-references are one case.

mod attempt;
mod books;
mod compare;
mod convert;
mod define;
mod design;
mod link;
mod load;
mod remove;
mod reset;
mod settings;
mod shape;
mod table;
mod wanted;
mod write;

use std::collections::HashMap;

use serde_json::json;

pub use self::books::{Books, FORMAT, Stored};
pub use self::define::drop_triggers;
pub use self::design::{Notice, Stream};
pub use self::settings::{ArrayTable, Field, Reference, Settings};
pub use self::shape::{Shape, Shapes};
use self::table::Table;
use crate::dialect::{Dialect, Postgres, TableName};
use crate::names;

/// The dataset that holds the mirror of `dataset`.
pub fn mirror_dataset(dataset: &str) -> String {
    names::fit(&format!("{dataset}_mirror"))
}

/// Plans the statements that keep one dataset's relational tables. They all run in one transaction.
pub struct Plan {
    books: Books,
    /// In the order of loading. A stream's own table leads those of its arrays.
    tables: Vec<Table>,
    /// Tables of ours whose array is now left out.
    omitted: Vec<String>,
    stored: HashMap<String, Stored>,
    pub notices: Vec<Notice>,
}

/// Plans the statements of one table.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    plan: &'a Plan,
    table: &'a Table,
}

impl Plan {
    /// `shapes` holds those of [`Stream::table_names`] that exist. A stream with no mirror yet is left out.
    pub fn new(
        books: Books,
        streams: &[Stream],
        shapes: &Shapes,
        stored: HashMap<String, Stored>,
    ) -> Result<Self, String> {
        let design = design::Design::new(&books, streams, shapes)?;
        let mut plan = Self { books, tables: design.tables, omitted: design.omitted, stored, notices: design.notices };
        streams.iter().for_each(|stream| plan.follow_reset(&stream.schema));
        plan.omitted.retain(|label| plan.stored.contains_key(label));
        plan.claim_tables()?;
        Ok(plan)
    }

    /// Takes in the tables as they are once [`Self::define`] has run, and decides which need every row looked at.
    pub fn adopt(&mut self, shapes: &Shapes) {
        self.tables.iter_mut().for_each(|table| table.adopt(shapes));
        for index in 0..self.tables.len() {
            let table = &self.tables[index];
            let (stored, fingerprint) = (self.stored.get(&table.label), self.fingerprint(table));
            let is_stale = table.is_new || stored.is_none_or(|stored| stored.fingerprint != fingerprint);
            let is_owner_whole = table.owner.as_ref().is_some_and(|owner| self.loader(&owner.label).table.is_whole);
            self.tables[index].is_whole |= is_stale || is_owner_whole;
        }
    }

    /// Everything but the mirror's rows that decides what a table's rows hold.
    fn fingerprint(&self, table: &Table) -> String {
        let storage = |table: &Table| (table.shape.oid, table.shape.file);
        let parents = table.links().filter_map(|(_, link)| link.parent.as_ref()).map(|it| self.loader(it).table);
        let parents: Vec<_> = parents.map(|parent| json!([storage(parent), parent.pinned])).collect();
        let columns = table.shape.columns.iter().filter(|_| !table.is_ours).map(|it| (&it.name, &it.sql_type));
        json!([table.settings, storage(table), parents, columns.collect::<Vec<_>>()]).to_string()
    }

    pub fn loaders(&self) -> impl DoubleEndedIterator<Item = Loader<'_>> {
        self.tables.iter().map(|table| Loader { plan: self, table })
    }

    /// The streams' own tables.
    pub fn roots(&self) -> impl Iterator<Item = Loader<'_>> {
        self.loaders().filter(|loader| loader.table.owner.is_none())
    }

    /// `label` must be that of one of [`Self::loaders`].
    pub fn loader(&self, label: &str) -> Loader<'_> {
        self.loaders().find(|loader| loader.label() == label).expect("a label comes from the plan")
    }

    /// Notes that [`Loader::load`] has run.
    pub fn note_loaded(&mut self, label: &str) {
        for table in self.tables.iter_mut().filter(|table| table.label == label) {
            (table.is_new, table.is_whole) = (false, false);
        }
    }
}

impl<'a> Loader<'a> {
    /// The name of the table's mirror, by which the books know it.
    pub fn label(&self) -> &'a str {
        &self.table.label
    }

    /// The label of its stream's own table.
    pub fn root(&self) -> &'a str {
        &self.table.root
    }

    pub fn stream(&self) -> &'a str {
        &self.table.stream
    }

    pub fn name(&self) -> &'a TableName {
        &self.table.name
    }

    /// Whether its next load looks at every row, and not just at the queued documents.
    pub fn is_whole(&self) -> bool {
        self.table.is_whole
    }

    /// This stream's tables, its own first.
    pub fn family(self) -> impl Iterator<Item = Loader<'a>> {
        self.plan.loaders().filter(move |other| other.root() == self.root())
    }

    fn books(&self) -> &'a Books {
        &self.plan.books
    }

    fn target(&self) -> String {
        Postgres.table(&self.table.name)
    }

    /// Picks this table's rows in one of the books, which is called `alias`.
    fn is_mine(&self, alias: &str) -> String {
        format!("{alias}.table_name = {}", literal(self.label()))
    }

    /// Whether two rows stand for the same document, or the same element of one.
    fn same_row(&self, left: &str, right: &str) -> String {
        let place =
            if self.table.owner.is_some() { format!(" AND {left}.place = {right}.place") } else { String::new() };
        format!("{left}.key = {right}.key{place}")
    }

    /// Whether `book` has an entry, called `noted`, for this row that meets `condition`.
    fn is_noted(&self, book: &str, row: &str, condition: &str) -> String {
        let (book, mine, same) = (self.books().name(book), self.is_mine("noted"), self.same_row("noted", row));
        format!("EXISTS (SELECT FROM {book} AS noted WHERE {mine} AND {same} AND {condition})")
    }

    /// The `key`, `place` and `id` of each row that we wrote. A table with a column for the key is its own directory.
    fn directory(&self) -> String {
        match &self.table.key_column {
            Some(key) => format!(
                "(SELECT {key} AS key, {NO_PLACE} AS place, id FROM {} WHERE {key} IS NOT NULL)",
                self.target(),
                key = quote(key)
            ),
            None => self.id_map(),
        }
    }

    fn id_map(&self) -> String {
        self.books().id_map(self.label())
    }
}

/// The place of a document. That of an element is its index in each array above it.
const NO_PLACE: &str = "CAST('{}' AS bigint[])";

fn quote(name: &str) -> String {
    Postgres.quote(name)
}

fn literal(text: &str) -> String {
    Postgres.literal(text)
}

fn cast(sql: &str, sql_type: &str) -> String {
    format!("CAST({sql} AS {sql_type})")
}

fn coalesce(mut choices: Vec<String>) -> String {
    match choices.len() {
        0 => "NULL".to_owned(),
        1 => choices.remove(0),
        _ => format!("COALESCE({})", choices.join(", ")),
    }
}

/// A name as people write it.
pub fn dotted(table: &TableName) -> String {
    format!("{}.{}", table.dataset, table.name)
}
