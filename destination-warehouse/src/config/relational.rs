//! The settings of a stream's relational tables.

use airbyte_protocol::{Failure, StreamId};
use schemars::JsonSchema;
use serde::Deserialize;
use warehouse_sql::dialect::TableName;
use warehouse_sql::names::MAX_NAME_BYTES;
use warehouse_sql::relational::{self, ArrayTable, Field, Reference, Settings};

use super::{Config, DeletionMode, Layout, StreamConfig};
use crate::engine::WarehouseConfig;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ReferenceConfig {
    /// # Field
    /// The dotted path of a key, a DBRef, or an array of either.
    field: String,
    /// # Stream
    /// The stream, of the same database, that it refers to.
    pub stream: String,
    /// # Column
    /// The column for the parent's id, if it is not named like the field.
    column: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FieldConfig {
    /// # Field
    /// A dotted path, which may pass through arrays.
    field: String,
    /// # Column
    /// Its column, if that is not named like the field.
    column: Option<String>,
    /// # Type
    /// Any Postgres type, such as uuid, numeric(10,2), text[], hstore or jsonb.
    #[serde(rename = "type")]
    pub sql_type: Option<String>,
    /// # Leave out
    /// Keeps the field, and all inside it, out of the relational tables.
    #[serde(default)]
    omit: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ArrayTableConfig {
    /// # Field
    /// The dotted path of an array.
    field: String,
    /// # Existing table
    /// The application's table for its elements.
    into: Option<String>,
    /// # Parent column
    /// The column for the id of the row that an element belongs to.
    #[schemars(extend("default" = "_parent_id"))]
    parent_column: Option<String>,
    /// # Index column
    /// The column for an element's place in the array, from 0.
    index_column: Option<String>,
}

impl Config {
    /// The dataset that a namespace's streams are merged into.
    pub fn dataset(&self, namespace: &str) -> String {
        let dataset = self.naming().dataset(namespace);
        if self.surrogate_keys { relational::mirror_dataset(&dataset) } else { dataset }
    }

    /// Refuses relational settings that would be ignored, or that contradict each other.
    pub fn check_relational(&self) -> Result<(), Failure> {
        let is_relational = |it: &&StreamConfig| {
            it.into.is_some() || !(it.references.is_empty() && it.fields.is_empty() && it.array_tables.is_empty())
        };
        let fault = match (self.surrogate_keys, self.streams.iter().find(is_relational)) {
            (false, None) => return Ok(()),
            _ if !matches!(self.warehouse, WarehouseConfig::Postgres(_)) => {
                "`surrogate_keys`, `references`, `fields`, `into` and `array_tables` work only on Postgres. Remove \
                 them, or choose that warehouse."
                    .to_owned()
            }
            (false, Some(stream)) => format!(
                "`references`, `fields`, `into` and `array_tables`, which {} has, are for relational tables. Set \
                 `surrogate_keys` to true.",
                stream.name
            ),
            _ if self.layout == Some(Layout::Airbyte) => {
                "`surrogate_keys` needs the native layout. Remove `layout`.".to_owned()
            }
            _ => match self.streams.iter().find_map(|stream| Some((&stream.name, stream.contradiction()?))) {
                Some((name, fault)) => format!("{name}: {fault}"),
                None => return Ok(()),
            },
        };
        Err(Failure::config(fault))
    }

    pub fn relational_settings(&self, namespace: &str, stream: &str) -> Result<Settings, Failure> {
        let own = self.for_stream(&StreamId { namespace: Some(namespace.to_owned()), name: stream.to_owned() })?;
        let table = |name: String| {
            let (dataset, name) =
                name.split_once('.').unwrap_or((self.default_schema.as_deref().unwrap_or("public"), &name));
            TableName { dataset: dataset.to_owned(), name: name.to_owned() }
        };
        let field =
            |it: FieldConfig| Field { path: it.field, column: it.column, sql_type: it.sql_type, is_omitted: it.omit };
        let reference = |it: ReferenceConfig| {
            let stream = it.stream.strip_prefix(&format!("{namespace}.")).unwrap_or(&it.stream).to_owned();
            Reference { path: it.field, stream, column: it.column }
        };
        let array_table = |ArrayTableConfig { field, into, parent_column, index_column }| ArrayTable {
            path: field,
            into: into.map(table),
            parent_column,
            index_column,
        };
        Ok(Settings {
            into: own.into.map(table),
            fields: own.fields.into_iter().map(field).collect(),
            references: own.references.into_iter().map(reference).collect(),
            array_tables: own.array_tables.into_iter().map(array_table).collect(),
            keeps_deleted: own.cdc_deletion_mode == Some(DeletionMode::Soft),
        })
    }
}

impl StreamConfig {
    fn contradiction(&self) -> Option<String> {
        let (fields, references, tables) = (&self.fields, &self.references, &self.array_tables);
        let repeated = first_repeat(fields.iter().map(|it| (&it.field, None)))
            .or(first_repeat(tables.iter().map(|it| (&it.field, None))))
            .or(first_repeat(references.iter().map(|it| (&it.field, Some(&it.stream)))));
        if let Some(field) = repeated {
            return Some(format!("One list has two entries for {field}. Make them one."));
        }
        if let Some(field) = first_repeat(references.iter().map(|it| (&it.field, it.column.as_ref()))) {
            return Some(format!("{field} refers to several streams. Give each reference its own `column`."));
        }
        let is_reference = |field: &FieldConfig| references.iter().any(|it| it.field == field.field);
        if let Some(it) = fields.iter().find(|it| is_reference(it) && (it.omit || it.sql_type.is_some())) {
            return Some(format!("{} is a reference, so it holds an id. Remove its `type` or `omit`.", it.field));
        }
        if let Some(it) = fields.iter().find(|it| it.omit && (it.column.is_some() || it.sql_type.is_some())) {
            return Some(format!(
                "{} is left out, so it has no `column` or `type`. Remove one or the other.",
                it.field
            ));
        }
        let of_tables = tables.iter().flat_map(|it| [&it.parent_column, &it.index_column]);
        let names = fields.iter().map(|it| &it.column).chain(references.iter().map(|it| &it.column)).chain(of_tables);
        let unfit =
            names.flatten().find(|name| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0'))?;
        Some(format!("{unfit:?} cannot name a column. Choose a name of 1 to {MAX_NAME_BYTES} bytes."))
    }
}

fn first_repeat<'a>(entries: impl Iterator<Item = (&'a String, Option<&'a String>)>) -> Option<&'a String> {
    let mut seen = std::collections::HashSet::new();
    entries.into_iter().find(|entry| !seen.insert(*entry)).map(|(field, _)| field)
}
