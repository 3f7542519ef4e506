//! Tables as Postgres's catalog describes them.

use std::collections::HashMap;

use serde::Deserialize;

use super::{dotted, literal};
use crate::dialect::{Dialect, Postgres, TableName};

/// By quoted name.
#[derive(Debug, Default, Deserialize)]
pub struct Shapes(HashMap<String, Shape>);

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Shape {
    pub(super) oid: u32,
    /// Changes when the table is truncated or rewritten.
    pub(super) file: u32,
    pub(super) bytes: u64,
    pub(super) columns: Vec<Attribute>,
    pub(super) primary_key: Vec<String>,
    /// The first column of each index, and of each foreign key.
    pub(super) indexed: Vec<String>,
    pub(super) constrained: Vec<String>,
    pub(super) referrers: Vec<Referrer>,
    pub(super) triggers: Vec<String>,
    /// Whether a trigger may fill in a new row.
    pub(super) edits_rows: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Attribute {
    pub name: String,
    pub sql_type: String,
    /// The type without its domain, length or precision.
    pub bare_type: String,
    pub has_modifier: bool,
    pub is_required: bool,
    pub is_generated: bool,
    pub default: Option<String>,
    /// Whether the default is the same every time.
    pub is_constant: bool,
    pub sequence: Option<String>,
}

/// A foreign key that points at a table.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Referrer {
    pub table: String,
    /// Joins a row called `referrer` to one called `stored`.
    pub condition: String,
}

/// How much of a document a column can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Scalar,
    Array,
    Hstore,
    Json,
}

impl Shapes {
    /// Gives one JSON text, which [`Shapes`] deserialises from.
    pub fn query<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> String {
        let names: Vec<_> = tables.into_iter().map(|table| literal(&Postgres.table(table))).collect();
        format!("WITH asked AS (SELECT DISTINCT unnest(ARRAY[{}]::text[]) AS name)\n{SHAPES}", names.join(", "))
    }

    pub fn get(&self, table: &TableName) -> Option<&Shape> {
        self.0.get(&Postgres.table(table))
    }

    /// A table that the settings say the application has.
    pub fn find(&self, table: &TableName) -> Result<&Shape, String> {
        self.get(table).ok_or_else(|| {
            format!("`into` names {}, which is not a table here. Create it, or correct the name.", dotted(table))
        })
    }
}

const SHAPES: &str = include_str!("shapes.sql");

impl Shape {
    pub(super) fn column(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The primary key, if that is one column.
    pub(super) fn id(&self) -> Option<&Attribute> {
        if let [name] = self.primary_key.as_slice() { self.column(name) } else { None }
    }
}

impl Attribute {
    pub fn form(&self) -> Form {
        Form::of(&self.bare_type)
    }
}

impl Form {
    pub fn of(sql_type: &str) -> Self {
        let spelled = sql_type.trim().to_lowercase();
        match spelled.rsplit('.').next().unwrap_or_default() {
            "json" | "jsonb" => Self::Json,
            "hstore" => Self::Hstore,
            name if name.ends_with(']') || name.ends_with(" array") => Self::Array,
            _ => Self::Scalar,
        }
    }
}
