//! What a run did to a stream, for people.

use airbyte_protocol::output;
use serde::Serialize;
use warehouse_sql::names::OVERFLOW;
use warehouse_sql::observe::{FlagReason, Flags};
use warehouse_sql::plan::ledger::describe;
use warehouse_sql::schema::{Growth, NodeId, Schema};

use super::Target;
use crate::engine::Cost;
use crate::relational::Outcome;

/// The rest are in the `schema_changes` table and each row's `_airbyte_meta`.
const MAX_LISTED: usize = 20;

#[derive(Default)]
pub struct Summary {
    pub records: u64,
    pub swept: u64,
    pub oddities: Oddities,
    pub growth: Vec<Growth>,
    /// The paths in `copy_to_children` that could not be copied.
    pub uncopied: Vec<String>,
    cost: Option<Cost>,
}

#[derive(Clone, Default)]
pub struct Oddities {
    pub overflowed: u64,
    flags: Flags,
    flagged_upstream: u64,
}

/// A summary in figures.
#[derive(Debug, Serialize)]
pub struct Report {
    pub stream: String,
    pub table: String,
    pub records: u64,
    pub rows_swept: u64,
    pub new_tables: Vec<String>,
    /// Those of new tables too.
    pub new_columns: Vec<String>,
    pub values_flagged: u64,
    /// The fields that `on_schema_change` keeps out of the tables.
    pub frozen_fields: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_billed: Option<u64>,
    /// Known once every stream has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relational: Option<Outcome>,
}

impl Summary {
    pub fn figures(&self, target: &Target, schema: &Schema) -> Report {
        let added = self.growth.iter().filter(|growth| {
            !matches!(growth, Growth::Widened { .. } | Growth::Renamed { .. } | Growth::Retyped { .. })
        });
        let added: Vec<_> = added.map(|growth| describe(schema, growth)).collect();
        Report {
            stream: target.id.to_string(),
            table: format!("{}.{}", target.dataset, schema.name()),
            records: self.records,
            rows_swept: self.swept,
            new_tables: added.iter().filter(|it| it.column.is_none()).map(|it| it.table.to_owned()).collect(),
            new_columns: added.iter().filter_map(|it| Some(format!("{}.{}", it.table, it.column?))).collect(),
            values_flagged: self.oddities.flagged_upstream + self.oddities.flags.values().sum::<u64>(),
            frozen_fields: schema.frozen_fields(),
            bytes_billed: self.cost.map(|cost| cost.bytes_billed),
            relational: None,
        }
    }

    pub fn count(&mut self, flags: &Flags, upstream: u64) {
        self.oddities.flagged_upstream += upstream;
        for (flag, values) in flags {
            *self.oddities.flags.entry(*flag).or_default() += values;
        }
    }

    pub fn spend(&mut self, cost: Option<Cost>) {
        if let Some(cost) = cost {
            *self.cost.get_or_insert_default() += cost;
        }
    }

    pub fn report(&self, target: &Target, schema: &Schema, is_held: bool) {
        let (id, table) = (&target.id, format!("{}.{}", target.dataset, schema.name()));
        let mut text = match (self.records, is_held) {
            (records, true) => {
                format!("{id}: {} in raw until the read completes. {table} is unchanged.", count(records, "record"))
            }
            (records @ 1.., false) if target.custom.is_raw_only => {
                format!("{id}: {} in raw, for `normalize` to merge into {table}.", count(records, "record"))
            }
            (0, false) => format!("{id}: no records for {table}."),
            (records, false) => format!("{id}: {} into {table}.", count(records, "record")),
        };
        if self.swept > 0 {
            text += &format!(" Deleted {} that the snapshot did not find.", count(self.swept, "row"));
        }
        let changes: Vec<_> = self.growth.iter().map(|growth| describe(schema, growth)).collect();
        let is_new = |table| changes.iter().any(|change| change.column.is_none() && change.table == table);
        let named = changes.iter().filter_map(|change| match (change.column, &change.kind) {
            (Some(column), Some(kind)) if !is_new(change.table) => {
                Some(format!("{} {}.{column} ({kind})", change.change, change.table))
            }
            (Some(column), None) => Some(format!("{} {}.{column}", change.change, change.table)),
            (Some(_), _) => None,
            (None, _) => Some(format!("{} {}", change.change, change.table)),
        });
        if let Some(named) = list(named.collect()) {
            text += &format!(" Schema: {named}.");
        }
        if let Some(cost) = self.cost {
            let [processed, billed] = [cost.bytes_processed, cost.bytes_billed].map(|bytes| bytes as f64 / 1_048_576.0);
            text += &format!(" Queries: {processed:.1} MiB processed, {billed:.1} MiB billed.");
        }
        output::info(text);
    }

    pub fn warn(&self, target: &Target, schema: &Schema) {
        let id = &target.id;
        if let Some(fields) = list(schema.frozen_fields()) {
            output::warn(format!("{id}: `on_schema_change` keeps these in raw and out of the tables: {fields}."));
        }
        if let Some(fields) =
            list(schema.unmet_overrides(&target.custom.overrides).map(|it| it.field.clone()).collect())
        {
            output::warn(format!("{id}: `columns` names {fields}, which no record has had. Check the spelling."));
        }
        let mut oddities: Vec<_> = self
            .oddities
            .flags
            .iter()
            .map(|((node, reason), values)| describe_flag(schema, *node, *reason, *values))
            .collect();
        if self.oddities.flagged_upstream > 0 {
            oddities.push(format!("{} flagged by the source", count(self.oddities.flagged_upstream, "value")));
        }
        if let Some(oddities) = list(oddities) {
            output::warn(format!("{id}: {oddities}. Each row's _airbyte_meta names them."));
        }
        if let Some(paths) = list(self.uncopied.clone()) {
            output::warn(format!(
                "{id}: `copy_to_children` could not copy {paths}. Each needs a column of its own, and child tables \
                 below it with room for another."
            ));
        }
        let unmapped = target.maps_as_tables.iter().filter(|path| schema.is_map(path) != Some(true));
        if let Some(paths) = list(unmapped.cloned().collect()) {
            output::warn(format!(
                "{id}: `maps_as_tables` made no table for {paths}. Either no record has had an object there, or the \
                 field already has columns, which it keeps: send the stream to a new namespace to change that."
            ));
        }
        if self.oddities.overflowed > 0 {
            output::warn(format!(
                "{id}: {} had fields with no column. They are in {OVERFLOW}.",
                count(self.oddities.overflowed, "record")
            ));
        }
    }
}

fn describe_flag(schema: &Schema, node: NodeId, reason: FlagReason, values: u64) -> String {
    let values = format!("{} of {}", count(values, "value"), schema.dotted_path(node));
    match reason {
        FlagReason::Sibling(kind) => {
            let sibling = schema.node(node).siblings.iter().find(|sibling| sibling.kind == kind);
            match sibling.filter(|sibling| schema.shows_column(sibling)) {
                Some(sibling) => format!("{values} went to the sibling column {}", sibling.name),
                None => format!("{values} did not fit the frozen table (whole in raw)"),
            }
        }
        FlagReason::Altered => format!("{values} changed to suit the warehouse (whole in raw)"),
        FlagReason::TooLong => format!("{values} too long for the warehouse (whole in raw)"),
        FlagReason::NoRoom => format!("{values} found no column (whole in raw)"),
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list(mut items: Vec<String>) -> Option<String> {
    let more = items.len().saturating_sub(MAX_LISTED);
    items.truncate(MAX_LISTED);
    items.extend((more > 0).then(|| format!("and {more} more")));
    (!items.is_empty()).then(|| items.join(", "))
}
