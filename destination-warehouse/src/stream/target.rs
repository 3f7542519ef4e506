//! What the catalog and the config ask for one stream.

use airbyte_protocol::catalog::{DestinationSyncMode, SyncMode};
use airbyte_protocol::{ConfiguredStream, Failure, StreamId};
use record_format::declared::{DISCOVERY, Discovery};
use record_format::marks::DateRange;
use record_format::{CDC_CURSOR, CDC_DELETED_AT, ID};
use serde_json::{Map, Value, json};
use warehouse_sql::names::{Naming, TableNames};
use warehouse_sql::observe::Contract;
use warehouse_sql::plan::{Deletes, Mode, Unfound};
use warehouse_sql::schema::{ArrayMode, Expected, Granularity, Kind, Rules, Schema, Wish};

use super::Slice;
use super::custom::Custom;
use crate::config::{self, Arrays, Config, DeletionMode};
use crate::engine::Warehouse;
use crate::write::Job;

#[derive(Debug)]
pub struct Target {
    pub id: StreamId,
    /// The stream's own, or else the default.
    pub namespace: String,
    pub dataset: String,
    /// Which share of the stream this run writes. Empty for all of it.
    pub part: String,
    pub slice: Slice,
    /// The catalog's entry without the documents' fields, for the commands that need no source.
    pub outline: Value,
    pub custom: Custom,
    pub naming: Naming,
    /// The version of the record format, where our source made the catalog.
    record_format: Option<u32>,
    pub contract: Contract,
    pub mode: Mode,
    pub is_full_refresh: bool,
    pub is_overwrite: bool,
    pub job: Job,
    /// Rows of an older generation go once the stream completes.
    pub minimum_generation: i64,
    pub sync_started_at: Option<i64>,
    pub arrays: ArrayMode,
    pub allow_mass_delete: bool,
    /// Whether relational tables are loaded from the stream's tables.
    pub is_mirror: bool,
    pub layout: Wish,
    /// As the settings give it. `layout` has the nearest that a table can have.
    pub granularity: Option<config::Granularity>,
    pub copy_to_children: Vec<String>,
    pub maps_as_tables: Vec<String>,
}

impl Target {
    pub fn new(stream: &ConfiguredStream, config: &Config, default_schema: &str) -> Result<Self, Failure> {
        let id = stream.id();
        let settings = config.for_stream(&id)?;
        let discovery = Discovery::of(&stream.stream.json_schema);
        let mut contract = Contract {
            expected: Expected::of_stream(&stream.stream.json_schema),
            is_mongodb: discovery.is_some(),
            key: stream.key().iter().filter(|path| !path.is_empty()).cloned().collect(),
            cursor: stream.cursor().to_vec(),
        };
        let deletes = match (settings.cdc_deletion_mode, &mut contract.expected) {
            (Some(DeletionMode::Soft), Expected::Object(fields)) if contract.is_mongodb => {
                // A sweep stamps this column even where the source sends no deletes.
                fields.insert(CDC_DELETED_AT.to_owned(), Expected::Value(Kind::Timestamp));
                Deletes::Mark
            }
            (Some(DeletionMode::Soft), _) => Deletes::Soft,
            _ => Deletes::Hard,
        };
        let is_dedup = stream.destination_sync_mode == DestinationSyncMode::AppendDedup;
        let (generation, minimum_generation) =
            (stream.generation_id.unwrap_or(0), stream.minimum_generation_id.unwrap_or(0));
        let own_namespace = id.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let namespace = own_namespace.or(config.default_schema.as_deref()).unwrap_or(default_schema).to_owned();
        let granularity = match settings.partition_granularity {
            Some(config::Granularity::Hour | config::Granularity::Day) => Granularity::Day,
            Some(config::Granularity::Month) | None => Granularity::Month,
            Some(config::Granularity::Year) => Granularity::Year,
        };
        let custom = Custom::new(&settings).map_err(|failure| failure.in_stream(&id))?;
        let slice = config.slices.get(&id).cloned().unwrap_or_default();
        let partition_by = settings.partition_by.map(|field| (field, granularity));
        Ok(Self {
            dataset: config.dataset(&namespace),
            naming: config.naming(),
            record_format: discovery.map(|discovery| discovery.format),
            namespace,
            part: slice.name(),
            slice,
            outline: outline(stream),
            custom,
            contract,
            mode: if is_dedup { Mode::Dedup(deletes) } else { Mode::Append },
            is_full_refresh: stream.sync_mode == SyncMode::FullRefresh,
            is_overwrite: stream.destination_sync_mode == DestinationSyncMode::Overwrite,
            job: Job { generation, sync_id: stream.sync_id },
            minimum_generation,
            sync_started_at: config.sync_started_at,
            arrays: if settings.arrays == Some(Arrays::Json) { ArrayMode::Json } else { ArrayMode::Tables },
            allow_mass_delete: settings.allow_mass_delete,
            is_mirror: config.surrogate_keys,
            layout: Wish { partition_by, cluster_by: settings.cluster_by },
            granularity: settings.partition_granularity,
            copy_to_children: settings.copy_to_children,
            maps_as_tables: settings.maps_as_tables,
            id,
        })
    }

    /// Refuses a stream that cannot be kept exact as the catalog has it. The other streams go on.
    pub fn check(&self, warehouse: &dyn Warehouse) -> Result<(), Failure> {
        let (contract, custom) = (&self.contract, &self.custom);
        let dedups_mongodb = self.is_dedup() && contract.is_mongodb;
        let follows_changes = !self.is_full_refresh && contract.cursor == [CDC_CURSOR];
        let fault = if self.record_format > Some(record_format::VERSION) {
            "A newer source made this catalog. Upgrade destination-warehouse."
        } else if self.minimum_generation != 0 && self.minimum_generation != self.job.generation {
            "`minimum_generation_id` must be 0 or equal to `generation_id`. Correct the catalog."
        } else if self.is_dedup() && contract.key.is_empty() {
            "append_dedup needs a key. Set the stream's `primary_key`, or choose overwrite or append."
        } else if dedups_mongodb && follows_changes && contract.key != [[ID]] {
            "A delete in a change stream holds only `_id`, so no other key can match it. Use `_id` as the primary key."
        } else if dedups_mongodb && !contract.has_positions() {
            "append_dedup needs the field `_ab_cdc_cursor`, which orders a document's versions. Select it."
        } else if (custom.keeps_history || custom.templates.normalise.is_some()) && !warehouse.has_raw_table() {
            "`history` and `normalize_sql` need DuckDB, Postgres or BigQuery. Elsewhere, append keeps every version."
        } else if custom.keeps_history && contract.key.is_empty() {
            "`history` needs a key, to tell whose versions they are. Set the stream's `primary_key`."
        } else if custom.is_raw_only && !self.part.is_empty() {
            "Shards and windows cannot be `raw_only`. Turn it off for this run."
        } else {
            return Ok(());
        };
        Err(Failure::config(fault))
    }

    /// The schema of a stream that has none yet. It claims its table's name.
    pub fn new_schema(&self, table_names: &TableNames) -> Schema {
        let identity = format!("{}.{}", self.namespace, self.id.name);
        let mut schema = Schema::new(table_names.claim(&self.naming.spell(&self.id.name), &identity));
        schema.naming = self.naming;
        schema
    }

    pub fn rules<'a>(&'a self, warehouse: &'a dyn Warehouse, table_names: &'a TableNames) -> Rules<'a> {
        let Custom { overrides, computed, .. } = &self.custom;
        Rules {
            limits: warehouse.limits(),
            arrays: self.arrays,
            maps: &self.maps_as_tables,
            overrides,
            keeps_history: self.custom.keeps_history,
            computed,
            table_names,
        }
    }

    /// The rows that a snapshot at this position answers for. A window's are told by their date. A shard's keys cannot
    /// be told in SQL, nor can a date that was given another type, so those go by the part that wrote them.
    pub fn rows_before(&self, position: String) -> Unfound {
        let Slice { shard, window } = &self.slice;
        let is_converted = |window: &DateRange| {
            self.custom.overrides.iter().any(|it| it.kind.is_some() && it.field == window.path.join("."))
        };
        if shard.is_some() || window.as_ref().is_some_and(is_converted) {
            return Unfound { position, range: None, part: Some(self.part.clone()) };
        }
        Unfound { position, range: window.clone(), part: None }
    }

    pub fn is_dedup(&self) -> bool {
        self.mode != Mode::Append
    }
}

fn outline(configured: &ConfiguredStream) -> Value {
    let schema = &configured.stream.json_schema;
    let ours = schema["properties"].as_object().into_iter().flatten().filter(|(name, _)| name.starts_with("_ab_"));
    let mut json_schema =
        json!({"properties": ours.map(|(name, it)| (name.clone(), it.clone())).collect::<Map<_, _>>()});
    if let Some(discovery) = Discovery::of(schema) {
        json_schema[DISCOVERY] = json!(Discovery { fields: Vec::new(), ..discovery });
    }
    json!({
        "stream": {"name": configured.stream.name, "namespace": configured.stream.namespace, "json_schema": json_schema},
        "sync_mode": configured.sync_mode,
        "destination_sync_mode": configured.destination_sync_mode,
        "cursor_field": configured.cursor(),
        "primary_key": configured.key(),
    })
}
