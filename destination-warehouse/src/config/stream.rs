//! The settings of one stream.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::relational::{ArrayTableConfig, FieldConfig, ReferenceConfig};
use super::{Arrays, DeletionMode};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct StreamConfig {
    /// # Stream
    /// The stream's name, alone or after its namespace: orders, or shop.orders.
    pub name: String,
    /// # Arrays
    /// Replaces the general setting for this stream.
    pub arrays: Option<Arrays>,
    /// # Deleted documents
    /// Replaces the general setting for this stream.
    pub cdc_deletion_mode: Option<DeletionMode>,
    /// # Allow a mass delete
    /// Lets a fresh snapshot remove over half of a table of 1,000 rows or more.
    #[serde(default)]
    pub allow_mass_delete: bool,
    /// # Fields to copy to child tables
    /// Each child row repeats these fields of its document, or of an element above it: createdAt, or items.sku.
    #[serde(default)]
    pub copy_to_children: Vec<String>,
    /// # Maps as tables
    /// Each of these objects becomes a child table of keys and values. Set it before the field's first sync.
    #[serde(default)]
    pub maps_as_tables: Vec<String>,
    /// # Partition field
    /// In BigQuery and S3: a date field to partition the tables by, such as createdAt. Without it, the key decides in
    /// BigQuery, and the time of extraction in S3.
    #[schemars(length(min = 1))]
    pub partition_by: Option<String>,
    /// # Partition size
    /// How much time one partition holds. In S3 it replaces the general setting. In BigQuery it needs a partition field,
    /// cannot be an hour, and is otherwise a month.
    pub partition_granularity: Option<Granularity>,
    /// # Cluster fields
    /// In BigQuery: up to three fields to cluster the stream's table by, ahead of its key.
    #[serde(default)]
    pub cluster_by: Vec<String>,
    /// # Columns
    /// Other names or types for fields' columns, and columns of your own.
    #[serde(default)]
    pub columns: Vec<ColumnConfig>,
    /// # Statements before the merge
    /// They run in the merge's transaction. End each with a semicolon. {{table}} is the stream's table.
    pub before_merge: Option<Statements>,
    /// # Statements after the merge
    /// They run in the merge's transaction. End each with a semicolon.
    pub after_merge: Option<Statements>,
    /// # Normalise template
    /// Replaces the query that makes typed rows from raw. {{default}} is that query.
    #[schemars(extend("multiline" = true))]
    pub normalize_sql: Option<String>,
    /// # Merge template
    /// Replaces the statement that writes the rows of {{stage}} to {{table}}.
    #[schemars(extend("multiline" = true))]
    pub merge_sql: Option<String>,
    /// # Keep a history
    /// Adds a table of every version that a sync saw, with valid_from and valid_to.
    #[serde(default)]
    pub history: bool,
    /// # On a schema change
    /// Replaces the general setting for this stream.
    pub on_schema_change: Option<SchemaChange>,
    /// # Raw only
    /// Replaces the general setting for this stream.
    pub raw_only: Option<bool>,
    /// # Raw retention (days)
    /// Replaces the general setting for this stream.
    #[schemars(range(max = 36_500))]
    pub raw_retention_days: Option<u32>,
    /// # Compact raw
    /// Replaces the general setting for this stream.
    pub compact_raw: Option<bool>,
    /// # References
    /// With relational tables: the fields that become foreign keys.
    #[serde(default)]
    pub references: Vec<ReferenceConfig>,
    /// # Fields
    /// With relational tables: fields' columns and Postgres types, and fields to leave out.
    #[serde(default)]
    pub fields: Vec<FieldConfig>,
    /// # Existing table
    /// With relational tables: the application's table to load, as companies or billing.companies.
    pub into: Option<String>,
    /// # Tables of arrays
    /// With relational tables: where the elements of arrays go.
    #[serde(default)]
    pub array_tables: Vec<ArrayTableConfig>,
}

/// SQL as one text or as a list. Airbyte's form draws the first type, and would split a list's items at each comma.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum Statements {
    Script(String),
    List(Vec<String>),
}

impl Statements {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::Script(script) => std::slice::from_ref(script),
            Self::List(statements) => statements,
        }
    }
}

impl JsonSchema for Statements {
    fn schema_name() -> Cow<'static, str> {
        "Statements".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": "string"}, "multiline": true})
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Granularity {
    Hour,
    Day,
    Month,
    Year,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ColumnConfig {
    /// # Field
    /// The dotted path of the field whose column gets this name or type. Leave it out for a column of your own.
    pub field: Option<String>,
    /// # Name
    /// In lower-case letters, digits and underscores.
    pub name: Option<String>,
    /// # Type
    /// A value that does not spell one of this type goes to a sibling column, and is flagged.
    #[serde(rename = "type")]
    pub column_type: Option<ColumnType>,
    /// # SQL
    /// For a column of your own: an expression on the other columns of the stream's table.
    #[schemars(extend("multiline" = true))]
    pub sql: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    Text,
    Integer,
    Double,
    Decimal,
    Boolean,
    Timestamp,
    Date,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SchemaChange {
    #[default]
    Evolve,
    Freeze,
    Fail,
}
