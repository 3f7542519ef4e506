//! What a stream's settings ask of its SQL and of its raw table.

use airbyte_protocol::Failure;
use warehouse_sql::names;
use warehouse_sql::plan::Templates;
use warehouse_sql::schema::{Computed, Kind, Override};

use crate::config::{ColumnConfig, ColumnType, SchemaChange, Statements, StreamConfig};

#[derive(Debug, Default)]
pub struct Custom {
    pub overrides: Vec<Override>,
    pub computed: Vec<Computed>,
    pub templates: Templates,
    pub keeps_history: bool,
    pub on_change: SchemaChange,
    pub is_raw_only: bool,
    pub retention_days: Option<u32>,
    pub compacts: bool,
}

impl Custom {
    pub fn new(settings: &StreamConfig) -> Result<Self, Failure> {
        let all = |setting: &Option<Statements>| {
            setting.iter().flat_map(Statements::as_slice).filter(|text| !text.trim().is_empty()).cloned().collect()
        };
        let templates = Templates {
            before: all(&settings.before_merge),
            after: all(&settings.after_merge),
            normalise: filled(&settings.normalize_sql),
            merge: filled(&settings.merge_sql),
        };
        templates.check().map_err(Failure::config)?;
        let mut custom = Self {
            templates,
            keeps_history: settings.history,
            on_change: settings.on_schema_change.unwrap_or_default(),
            is_raw_only: settings.raw_only.unwrap_or(false),
            retention_days: settings.raw_retention_days,
            compacts: settings.compact_raw.unwrap_or(false),
            ..Self::default()
        };
        settings.columns.iter().try_for_each(|column| custom.add_column(column).map_err(Failure::config))?;
        Ok(custom)
    }

    fn add_column(&mut self, column: &ColumnConfig) -> Result<(), String> {
        let (name, kind) = (filled(&column.name), column.column_type.map(kind));
        if let Some(name) = &name {
            if !names::is_choosable(name) {
                return Err(format!(
                    "`columns` cannot give the name {name:?}. Use up to 63 lower-case letters, digits and underscores, \
                     starting with no digit and unlike the connector's own columns."
                ));
            }
            let mut given = self.computed.iter().map(|it| &it.name);
            if given.any(|it| it == name) {
                return Err(format!("`columns` gives the name {name} twice. Choose another."));
            }
        }
        match (filled(&column.field), name, kind, filled(&column.sql)) {
            (Some(field), ..) if field == record_format::ID || field.starts_with("_ab_") => {
                return Err(format!("`columns` cannot change {field}. Add a column of your own that is made from it."));
            }
            (Some(field), ..) if self.overrides.iter().any(|it| it.field == field) => {
                return Err(format!("`columns` has two entries for {field}. Make them one."));
            }
            (Some(field), name, kind, None) if name.is_some() || kind.is_some() => {
                self.overrides.push(Override { field, name, kind });
            }
            (None, Some(name), Some(kind), Some(sql)) => self.computed.push(Computed { name, kind, sql }),
            _ => {
                return Err("An entry of `columns` needs either `field` with a `name` or a `type`, or else `name`, \
                            `type` and `sql`."
                    .into());
            }
        }
        Ok(())
    }

    pub fn shapes_columns(&self) -> bool {
        !self.overrides.is_empty() || !self.computed.is_empty() || self.on_change != SchemaChange::Evolve
    }

    /// Says where to look, if a statement that failed may be the user's.
    pub fn blame(&self, failure: Failure) -> Failure {
        let has_sql = !self.computed.is_empty() || self.templates != Templates::default();
        if !has_sql || failure.is_transient() || failure.message == crate::engine::fenced().message {
            return failure;
        }
        // The engine's own cure is for our SQL.
        let cause = failure.message.split_once(". ").map_or(failure.message.as_str(), |(cause, _)| cause);
        Failure::config(format!(
            "The merge failed, perhaps on the SQL in this stream's settings. {}. Correct that SQL; the `sql` command \
             shows it in place. The tables are unchanged, and the records are safe in raw.",
            cause.trim_end_matches('.')
        ))
    }
}

/// A form leaves empty text where nothing was typed.
fn filled(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.trim().is_empty())
}

fn kind(column_type: ColumnType) -> Kind {
    match column_type {
        ColumnType::Text => Kind::String,
        ColumnType::Integer => Kind::Long,
        ColumnType::Double => Kind::Double,
        ColumnType::Decimal => Kind::Decimal,
        ColumnType::Boolean => Kind::Bool,
        ColumnType::Timestamp => Kind::Timestamp,
        ColumnType::Date => Kind::Date,
        ColumnType::Json => Kind::Json,
    }
}
