//! BigQuery. Records are parsed to `JSON`, and every table is partitioned.

mod books;
mod partitions;
mod scheduled;

pub use self::books::{BOOKS_PREFIX, StreamBooks};
pub use self::scheduled::Scheduled;
use super::{Dialect, JsonPath, Limits, Partitioner, Shape, TableName, Upsert};
use crate::plan::{ColumnDef, TableDef};
use crate::schema::{Digits, SqlType};

/// What `NUMERIC` holds. `BIGNUMERIC` takes twice the bytes.
const NUMERIC: Digits = Digits { whole: 29, scale: 9 };

pub struct BigQuery {
    pub project: String,
}

impl BigQuery {
    /// The observer has renamed every field that a path cannot spell.
    fn call(&self, function: &str, path: &JsonPath) -> String {
        let keys: String = path.keys.iter().map(|key| format!(".\"{key}\"")).collect();
        format!("{function}({}, {})", path.base, self.literal(&format!("${keys}")))
    }

    fn escaped(text: &str, quote: char) -> String {
        let mut escaped = String::from(quote);
        for character in text.chars() {
            match character {
                _ if character == quote || character == '\\' => escaped.extend(['\\', character]),
                _ if character.is_control() => escaped.push_str(&format!("\\u{:04x}", u32::from(character))),
                _ => escaped.push(character),
            }
        }
        escaped.push(quote);
        escaped
    }
}

impl Dialect for BigQuery {
    fn limits(&self) -> &Limits {
        // A table may have 10,000 columns, but a script only a million characters.
        &Limits {
            row_width: 1_000,
            fixed_width: 1,
            variable_width: 1,
            decimal: Digits { whole: 38, scale: 38 },
            decimal_precision: 76,
            holds_decimal_nan: false,
            holds_nul: true,
            holds_wide_json_numbers: false,
            reserved_columns: &[],
            text: None,
            transaction_tables: Some(100),
            ignores_trailing_spaces: false,
        }
    }

    fn quote(&self, name: &str) -> String {
        Self::escaped(name, '`')
    }

    fn dataset(&self, name: &str) -> String {
        format!("{}.{}", self.quote(&self.project), self.quote(name))
    }

    fn literal(&self, text: &str) -> String {
        Self::escaped(text, '\'')
    }

    fn type_name(&self, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Text | SqlType::Key | SqlType::RowId => "STRING",
            SqlType::Bool => "BOOL",
            SqlType::Long => "INT64",
            SqlType::Double => "FLOAT64",
            SqlType::Decimal(digits) if NUMERIC.cover(digits) == NUMERIC => "NUMERIC",
            SqlType::Decimal(_) => "BIGNUMERIC",
            SqlType::Timestamp => "TIMESTAMP",
            SqlType::LocalTimestamp => "DATETIME",
            SqlType::Date => "DATE",
            SqlType::Time => "TIME",
            SqlType::Json => "JSON",
        }
        .to_owned()
    }

    fn as_text(&self, column: &str, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Json => format!("NULLIF(TO_JSON_STRING({column}), 'null')"),
            SqlType::Timestamp => self.cast(&format!("UNIX_MICROS({column})"), SqlType::Text),
            _ => self.cast(column, SqlType::Text),
        }
    }

    fn time_at(&self, seconds: &str) -> String {
        format!("TIMESTAMP_SECONDS({seconds})")
    }

    fn hash_without(&self, text: &str, pattern: &str) -> String {
        format!("TO_HEX(MD5(REGEXP_REPLACE({text}, {}, '')))", self.literal(pattern))
    }

    fn parse(&self, text: &str, _: &Shape) -> String {
        self.parse_json(text)
    }

    fn parse_json(&self, text: &str) -> String {
        // The observer has quoted each number that a double would change. The default mode refuses some doubles too.
        format!("PARSE_JSON({text}, wide_number_mode => 'round')")
    }

    fn json(&self, path: &JsonPath) -> String {
        if path.keys.is_empty() { path.base.clone() } else { self.call("JSON_QUERY", path) }
    }

    fn typed(&self, path: &JsonPath, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Json => format!("CASE WHEN JSON_TYPE({0}) != 'null' THEN {0} END", self.json(path)),
            SqlType::Text => self.call("JSON_VALUE", path),
            // A bare number has become a double, which may print with more digits than the 15 that it came with.
            SqlType::Decimal(_) => {
                let (json, text) = (self.json(path), self.call("JSON_VALUE", path));
                let is_double = format!("JSON_TYPE({json}) = 'number' AND SAFE_CAST({text} AS INT64) IS NULL");
                self.cast(&format!("IF({is_double}, FORMAT('%.15g', CAST({text} AS FLOAT64)), {text})"), sql_type)
            }
            _ => self.cast(&self.call("JSON_VALUE", path), sql_type),
        }
    }

    fn is_object(&self, path: &JsonPath) -> String {
        format!("JSON_TYPE({}) = 'object'", self.json(path))
    }

    fn unnest(&self, carried: &[String], array: &str, index: &str, from: &str) -> String {
        format!(
            "SELECT {}, _ab_place AS {index}, _ab_element AS element\n  FROM {from}, \
             UNNEST(JSON_QUERY_ARRAY({array})) AS _ab_element WITH OFFSET AS _ab_place",
            carried.join(", ")
        )
    }

    fn upsert(&self) -> Upsert {
        Upsert::Merge
    }

    fn assert(&self, condition: &str, message: &str) -> String {
        format!("ASSERT {condition} AS {}", self.literal(message))
    }

    fn list_columns(&self, datasets: &[&str]) -> String {
        let columns = |dataset: &&str| {
            let view = format!("{}.INFORMATION_SCHEMA.COLUMNS", self.dataset(dataset));
            format!("SELECT table_schema, table_name, column_name, data_type FROM {view}")
        };
        datasets.iter().map(columns).collect::<Vec<_>>().join(" UNION ALL ")
    }

    fn add_columns(&self, table: &TableName, definitions: &[String]) -> Vec<String> {
        // One statement, because a table takes only a few changes in ten seconds.
        let additions: Vec<_> = definitions.iter().map(|it| format!("\n  ADD COLUMN IF NOT EXISTS {it}")).collect();
        let statement = format!("ALTER TABLE {}{}", self.table(table), additions.join(","));
        if additions.is_empty() { Vec::new() } else { vec![statement] }
    }

    fn change_type(&self, table: &TableDef, column: &str, sql_type: SqlType) -> String {
        let (name, quoted) = (self.table(&table.name), self.quote(column));
        if !table.storage.cluster_by.iter().any(|clustered| clustered == column) {
            return format!("ALTER TABLE {name} ALTER COLUMN {quoted} SET DATA TYPE {}", self.type_name(sql_type));
        }
        // A clustered column, which every key is, changes only in a copy of the table.
        format!(
            "CREATE OR REPLACE TABLE {name}{}\nAS SELECT * REPLACE ({} AS {quoted}) FROM {name} AS _ab_old",
            self.storage(&table.storage),
            self.cast(&quoted, sql_type)
        )
    }

    /// BigQuery drops no clustered column, and reserves the name of a dropped one for days. So the table is copied.
    fn replace_column(&self, table: &TableDef, column: &ColumnDef) -> Option<String> {
        let (name, quoted) = (self.table(&table.name), self.quote(&column.name));
        let kept = column.set_aside_as.as_ref().map(|name| format!(", {quoted} AS {}", self.quote(name)));
        Some(format!(
            "CREATE OR REPLACE TABLE {name}{}\nAS SELECT * REPLACE ({} AS {quoted}){} FROM {name} AS _ab_old",
            self.storage(&table.storage),
            self.cast("NULL", column.sql_type),
            kept.unwrap_or_default()
        ))
    }

    /// Without an alias, a column that is named like its table would mean the whole row.
    fn aliased_table(&self, table: &TableName) -> String {
        format!("{} AS _ab_row", self.table(table))
    }

    fn empty(&self, table: &TableName) -> String {
        format!("TRUNCATE TABLE {}", self.table(table))
    }

    fn partitioner(&self) -> Option<&dyn Partitioner> {
        Some(self)
    }

    fn lands_apart(&self) -> bool {
        true
    }
}
