//! DuckDB parses each record once, into a typed struct.

use serde_json::Value;

use super::{Dialect, JsonPath, Limits, Shape, Upsert, literal_list};
use crate::plan::TableDef;
use crate::schema::{Digits, SqlType};

const PRECISION: u32 = 38;
/// A decimal column has at least this scale while its whole digits allow, so that it seldom has to change.
const USUAL_SCALE: u32 = 9;

pub struct DuckDb {
    /// The database's own name. Without it, a dataset named like the file would be ambiguous.
    pub catalog: String,
}

impl DuckDb {
    fn structure(&self, shape: &Shape) -> Value {
        match shape {
            // The direct way from a JSON number to a decimal leads through a binary fraction.
            Shape::Value(SqlType::Decimal(_)) => "VARCHAR".into(),
            Shape::Value(sql_type) => self.type_name(*sql_type).into(),
            Shape::Object(members) => members.iter().map(|(key, shape)| (key.clone(), self.structure(shape))).collect(),
            Shape::Array(element) => vec![self.structure(element)].into(),
        }
    }
}

impl Dialect for DuckDb {
    fn limits(&self) -> &Limits {
        &Limits {
            row_width: 1_000,
            fixed_width: 1,
            variable_width: 1,
            decimal: Digits { whole: PRECISION, scale: PRECISION },
            decimal_precision: PRECISION,
            holds_decimal_nan: false,
            holds_nul: true,
            holds_wide_json_numbers: false,
            reserved_columns: &[],
            text: None,
            transaction_tables: None,
            ignores_trailing_spaces: false,
        }
    }

    fn dataset(&self, name: &str) -> String {
        format!("{}.{}", self.quote(&self.catalog), self.quote(name))
    }

    fn type_name(&self, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Decimal(Digits { whole, scale }) => {
                return format!("DECIMAL({PRECISION},{})", scale.max(USUAL_SCALE.min(PRECISION - whole)));
            }
            SqlType::Text | SqlType::Key => "VARCHAR",
            SqlType::RowId => "UUID",
            SqlType::Bool => "BOOLEAN",
            SqlType::Long => "BIGINT",
            SqlType::Double => "DOUBLE",
            SqlType::Timestamp => "TIMESTAMP WITH TIME ZONE",
            SqlType::LocalTimestamp => "TIMESTAMP",
            SqlType::Date => "DATE",
            SqlType::Time => "TIME",
            SqlType::Json => "JSON",
        }
        .to_owned()
    }

    fn as_text(&self, column: &str, sql_type: SqlType) -> String {
        self.cast(
            &if sql_type == SqlType::Timestamp { format!("epoch_us({column})") } else { column.into() },
            SqlType::Text,
        )
    }

    fn parse(&self, text: &str, shape: &Shape) -> String {
        format!("json_transform({text}, {})", self.literal(&self.structure(shape).to_string()))
    }

    fn reshape(&self, json: &JsonPath, shape: &Shape) -> JsonPath {
        JsonPath::new(self.parse(&self.json(json), shape))
    }

    fn json(&self, path: &JsonPath) -> String {
        path.keys.iter().fold(path.base.clone(), |sql, key| format!("{sql}[{}]", self.literal(key)))
    }

    fn typed(&self, path: &JsonPath, sql_type: SqlType) -> String {
        let value = self.json(path);
        match sql_type {
            // Text casts some fifty times faster to a decimal that fits 64 bits.
            SqlType::Decimal(Digits { whole, scale }) if whole + scale <= 18 => {
                self.cast(&format!("CAST({value} AS DECIMAL(18,{scale}))"), sql_type)
            }
            SqlType::Decimal(_) => self.cast(&value, sql_type),
            _ => value,
        }
    }

    fn is_object(&self, path: &JsonPath) -> String {
        format!("starts_with({}, '{{')", self.json(path))
    }

    fn unnest(&self, carried: &[String], array: &str, index: &str, from: &str) -> String {
        format!(
            "SELECT {}, unnest(range(len({array}))) AS {index}, unnest({array}) AS element\n  FROM {from}",
            carried.join(", ")
        )
    }

    fn upsert(&self) -> Upsert {
        Upsert::DeleteInsert
    }

    fn assert(&self, condition: &str, message: &str) -> String {
        format!("SELECT CASE WHEN NOT ({condition}) THEN error({}) END", self.literal(message))
    }

    fn list_columns(&self, datasets: &[&str]) -> String {
        format!(
            "SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns() \
             WHERE database_name = current_database() AND lower(schema_name) IN ({})",
            literal_list(self, &datasets.iter().map(|name| name.to_ascii_lowercase()).collect::<Vec<_>>())
        )
    }

    fn change_type(&self, table: &TableDef, column: &str, sql_type: SqlType) -> String {
        format!(
            "ALTER TABLE {} ALTER {} TYPE {}",
            self.table(&table.name),
            self.quote(column),
            self.type_name(sql_type)
        )
    }
}
