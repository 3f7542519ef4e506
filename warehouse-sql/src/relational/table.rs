//! A relational table, and where each of its columns comes from.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::books::Made;
use super::shape::Attribute;
use super::{Shape, Shapes};
use crate::dialect::TableName;
use crate::schema::Kind;

pub(super) const ID: &str = "id";

pub(super) struct Table {
    pub stream: String,
    pub label: String,
    /// The label of the stream's own table.
    pub root: String,
    pub mirror: Mirror,
    pub name: TableName,
    /// False for a table of the application's, whose shape we never change.
    pub is_ours: bool,
    pub shape: Shape,
    /// The primary key. `None` for an application's table of elements that has no id of its own.
    pub id: Option<Attribute>,
    /// Where the ids are the documents' own keys.
    pub id_from_key: bool,
    /// In a stream's own table that we made: the column with the document's key.
    pub key_column: Option<String>,
    pub owner: Option<Owner>,
    pub cells: Vec<Cell>,
    /// The kind of the keys that show plainly.
    pub pinned: Option<Kind>,
    pub settings: Json,
    /// Whether it has none of our rows, and none of our indexes.
    pub is_new: bool,
    pub is_whole: bool,
    /// Whether it has been truncated or rewritten since the last load.
    pub was_rewritten: bool,
}

pub(super) struct Mirror {
    pub name: TableName,
    pub key: &'static str,
    pub has_integer_key: bool,
    /// The columns that place an element, the outermost first.
    pub indexes: Vec<String>,
    pub shape: Shape,
}

/// The table whose rows hold a table's elements.
pub(super) struct Owner {
    pub label: String,
    pub column: String,
}

/// A column that we write.
#[derive(Default)]
pub(super) struct Cell {
    /// Tells it from the table's other columns, whatever its name.
    pub identity: String,
    /// The dotted path of its field.
    pub path: Option<String>,
    pub name: String,
    /// Whether the settings ask for it by name.
    pub is_chosen: bool,
    /// Its type in a table of ours.
    pub declared: String,
    /// The first that is not null counts.
    pub values: Vec<Value>,
    pub link: Option<Link>,
    pub column: Attribute,
}

/// An expression over a row of the mirror.
#[derive(Clone)]
pub(super) struct Value {
    pub sql: String,
    pub sql_type: String,
    pub kind: Option<Kind>,
}

pub(super) struct Link {
    /// The label of the parent's table, once it has one.
    pub parent: Option<String>,
    /// An expression for the parent's key.
    pub key: String,
}

impl Value {
    pub fn new(sql: impl Into<String>, sql_type: &str) -> Self {
        Self { sql: sql.into(), sql_type: sql_type.to_owned(), kind: None }
    }
}

impl Table {
    pub fn adopt(&mut self, shapes: &Shapes) {
        self.shape = shapes.get(&self.name).cloned().unwrap_or_default();
        if self.is_ours {
            self.id = self.shape.column(ID).cloned();
        }
        for cell in &mut self.cells {
            cell.column = self.shape.column(&cell.name).cloned().unwrap_or_default();
        }
    }

    /// The cells that are references, each with its place among the cells.
    pub fn links(&self) -> impl Iterator<Item = (usize, &Link)> {
        self.cells.iter().enumerate().filter_map(|(index, cell)| Some((index, cell.link.as_ref()?)))
    }

    /// What stands for a row in its directory: its id, or else the values that we wrote.
    pub fn id_type(&self) -> &str {
        self.id.as_ref().map_or("jsonb", |id| &id.bare_type)
    }

    pub fn made_columns(&self) -> BTreeMap<String, Made> {
        let made = |cell: &Cell| Made { name: cell.name.clone(), sql_type: cell.declared.clone() };
        self.cells.iter().filter(|_| self.is_ours).map(|cell| (cell.identity.clone(), made(cell))).collect()
    }
}
