//! The settings. Their doc comments become the spec.

mod relational;
mod stream;

use std::collections::HashMap;
use std::path::Path;

use airbyte_protocol::catalog::DestinationSyncMode;
use airbyte_protocol::{Failure, StreamId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use warehouse_sql::names::Naming;

pub use self::stream::{ColumnConfig, ColumnType, Granularity, SchemaChange, Statements, StreamConfig};
use crate::engine::WarehouseConfig;
use crate::stream::Slice;

/// # Warehouse destination
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Config {
    /// # Warehouse
    /// Where the tables go. Without it, they go to DuckDB in warehouse.duckdb.
    #[serde(default)]
    pub warehouse: WarehouseConfig,
    /// # Default schema
    /// The schema of streams that have no namespace. Without it: main in DuckDB, public in Postgres and
    /// Redshift, airbyte in BigQuery, default in S3.
    pub default_schema: Option<String>,
    /// # Table layout
    /// native flattens objects into snake_case columns and arrays into child tables. airbyte gives the official
    /// destinations' names and top-level columns, with nested values as JSON. A stream keeps its first layout.
    #[schemars(extend("default" = "native"))]
    layout: Option<Layout>,
    /// # Arrays
    /// Whether a new array becomes a child table with a row for each element, or stays JSON in one column.
    #[schemars(extend("default" = "tables"))]
    pub arrays: Option<Arrays>,
    /// # Deleted documents
    /// Whether a deleted document loses its row, or keeps it with _ab_cdc_deleted_at set.
    #[schemars(extend("default" = "Hard delete"))]
    pub cdc_deletion_mode: Option<DeletionMode>,
    /// # On a schema change
    /// What a new field does after a stream's first sync. evolve adds its column, freeze leaves it in raw, and fail
    /// stops the stream's merge.
    #[schemars(extend("default" = "evolve"))]
    pub on_schema_change: Option<SchemaChange>,
    /// # Raw only
    /// Lands records and stops. The normalize command, or a scheduled query, fills the tables later.
    #[schemars(extend("default" = false))]
    pub raw_only: Option<bool>,
    /// # Raw retention (days)
    /// Removes merged records from raw after this long. The tables can then no longer be rebuilt from it.
    #[schemars(range(max = 36_500))]
    pub raw_retention_days: Option<u32>,
    /// # Compact raw
    /// Keeps only each key's newest record in the raw tables of deduplicated streams. A rebuild still works.
    #[schemars(extend("default" = false))]
    pub compact_raw: Option<bool>,
    /// # Relational tables
    /// In Postgres: gives each table a bigint id, for an application to run on. Streams can then have foreign keys,
    /// and go into tables that exist. Choose it before the first sync.
    #[serde(default)]
    pub surrogate_keys: bool,
    /// # Retry rows that were set aside
    /// With relational tables: each sync tries again the rows that their tables refused.
    #[serde(default)]
    pub retry_set_aside: bool,
    /// # Stream settings
    /// Settings for single streams.
    #[serde(default)]
    pub streams: Vec<StreamConfig>,
    /// Set by `sync`, in milliseconds since 1970. Its runs are noted in the metatable for `status`.
    #[serde(skip)]
    pub sync_started_at: Option<i64>,
    /// Set by `finish`, whose own sync is the only one that may run.
    #[serde(skip)]
    pub is_cutting_over: bool,
    /// Set by a command that leaves out some of the pipeline's streams.
    #[serde(skip)]
    pub is_narrowed: bool,
    /// Set by a command that writes a part of each stream.
    #[serde(skip)]
    pub slices: HashMap<StreamId, Slice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Layout {
    Native,
    Airbyte,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Arrays {
    Tables,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DeletionMode {
    #[serde(rename = "Hard delete")]
    Hard,
    #[serde(rename = "Soft delete")]
    Soft,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        airbyte_protocol::config::load(path)
    }

    pub fn naming(&self) -> Naming {
        match (self.layout, &self.warehouse) {
            (Some(Layout::Airbyte), WarehouseConfig::Redshift(_)) => Naming::AirbyteLowerCase,
            (Some(Layout::Airbyte), _) => Naming::Airbyte,
            _ => Naming::Native,
        }
    }

    /// Turns `raw_only` off for every stream.
    pub fn merge_now(&mut self) {
        self.raw_only = None;
        self.streams.iter_mut().for_each(|stream| stream.raw_only = None);
    }

    pub fn freeze_instead_of_failing(&mut self) {
        let policies =
            self.streams.iter_mut().map(|stream| &mut stream.on_schema_change).chain([&mut self.on_schema_change]);
        policies
            .flatten()
            .filter(|policy| **policy == SchemaChange::Fail)
            .for_each(|policy| *policy = SchemaChange::Freeze);
    }

    /// A stream's own settings, over the general ones.
    pub fn for_stream(&self, id: &StreamId) -> Result<StreamConfig, Failure> {
        let mut entries = self.streams.iter().filter(|entry| id.is_called(&entry.name));
        let own = entries.next().cloned().unwrap_or_default();
        if entries.next().is_some() {
            return Err(Failure::config(format!("Two entries of `streams` are for {id}. Make them one.")));
        }
        Ok(StreamConfig {
            arrays: own.arrays.or(self.arrays),
            cdc_deletion_mode: own.cdc_deletion_mode.or(self.cdc_deletion_mode),
            on_schema_change: own.on_schema_change.or(self.on_schema_change),
            raw_only: own.raw_only.or(self.raw_only),
            raw_retention_days: own.raw_retention_days.or(self.raw_retention_days),
            compact_raw: own.compact_raw.or(self.compact_raw),
            ..own
        })
    }
}

pub fn spec() -> Value {
    use DestinationSyncMode::{Append, AppendDedup, Overwrite};
    json!({
        "protocol_version": "0.2.0",
        "supportsIncremental": true,
        "supported_destination_sync_modes": [Overwrite, Append, AppendDedup],
        "connectionSpecification": airbyte_protocol::spec::connection_specification::<Config>(),
    })
}
