//! Postgres 15 and later. Records are parsed to `jsonb`.

use super::{Dialect, JsonPath, Limits, Lookup, Shape, Spreading, TableName, Upsert, literal_list};
use crate::names;
use crate::plan::TableDef;
use crate::plan::ledger::Book;
use crate::schema::{Digits, SqlType};

pub struct Postgres;

impl Postgres {
    fn block(&self, code: &str) -> String {
        format!("DO {}", self.literal(code))
    }

    /// Keeps the views on `column`. `type_clause` is the new type, which a `USING` expression may follow.
    pub(crate) fn alter_column_type(&self, table: &TableName, column: &str, type_clause: &str) -> String {
        let table = self.table(table);
        let alter = format!("ALTER TABLE {table} ALTER {} TYPE {type_clause}", self.quote(column));
        self.block(&format!(
            "DECLARE\n  target regclass := {};\n  changed name := {};\n  alteration text := {};\n{}",
            self.literal(&table),
            self.literal(column),
            self.literal(&alter),
            include_str!("postgres_change_type.sql")
        ))
    }

    fn text(&self, path: &JsonPath) -> String {
        match path.keys.split_last() {
            Some((last, keys)) => {
                let parent = self.json(&JsonPath { base: path.base.clone(), keys: keys.to_vec() });
                format!("{parent} ->> {}", self.literal(last))
            }
            None => format!("{} #>> '{{}}'", path.base),
        }
    }
}

impl Dialect for Postgres {
    fn limits(&self) -> &Limits {
        // A row must fit a page of 8,160 bytes, and a value of up to 24 bytes cannot be moved out of it.
        &Limits {
            row_width: 7_700,
            fixed_width: 8,
            variable_width: 24,
            decimal: Digits { whole: 131_072, scale: 16_383 },
            decimal_precision: u32::MAX,
            holds_decimal_nan: true,
            holds_nul: false,
            holds_wide_json_numbers: true,
            reserved_columns: &[],
            text: None,
            transaction_tables: None,
            ignores_trailing_spaces: false,
        }
    }

    fn type_name(&self, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Text | SqlType::Key => "text",
            SqlType::RowId => "uuid",
            SqlType::Bool => "boolean",
            SqlType::Long => "bigint",
            SqlType::Double => "double precision",
            SqlType::Decimal(_) => "numeric",
            SqlType::Timestamp => "timestamp with time zone",
            SqlType::LocalTimestamp => "timestamp without time zone",
            SqlType::Date => "date",
            SqlType::Time => "time without time zone",
            SqlType::Json => "jsonb",
        }
        .to_owned()
    }

    fn column_type(&self, sql_type: SqlType) -> String {
        if sql_type == SqlType::Key { r#"text COLLATE "C""#.to_owned() } else { self.type_name(sql_type) }
    }

    fn cast_to_column(&self, expression: &str, sql_type: SqlType) -> String {
        let collation = match sql_type {
            SqlType::Key => r#" COLLATE "C""#,
            SqlType::Text => r#" COLLATE "default""#,
            _ => "",
        };
        self.cast(expression, sql_type) + collation
    }

    fn parse(&self, text: &str, _: &Shape) -> String {
        self.parse_json(text)
    }

    fn json(&self, path: &JsonPath) -> String {
        path.keys.iter().fold(path.base.clone(), |sql, key| format!("{sql} -> {}", self.literal(key)))
    }

    fn typed(&self, path: &JsonPath, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Json => format!("NULLIF({}, 'null')", self.json(path)),
            SqlType::Text => self.text(path),
            _ => self.cast(&self.text(path), sql_type),
        }
    }

    fn is_object(&self, path: &JsonPath) -> String {
        format!("jsonb_typeof({}) = 'object'", self.json(path))
    }

    fn unnest(&self, carried: &[String], array: &str, index: &str, from: &str) -> String {
        format!(
            "SELECT {}, item.place - 1 AS {index}, item.value AS element\n  FROM {from}, \
             jsonb_array_elements({array}) WITH ORDINALITY AS item (value, place)",
            carried.join(", ")
        )
    }

    fn evaluate_once(&self) -> &'static str {
        // A bare 0 would be cast too late for the planner to see that it allows a parallel query.
        "\n  OFFSET '0'"
    }

    fn spreading(&self) -> Option<&'static Spreading> {
        Some(&Spreading {
            settings: &[
                // The planner prices parsing JSON like an addition.
                ("parallel_setup_cost", "0"),
                ("parallel_tuple_cost", "0"),
                ("min_parallel_table_scan_size", "'1MB'"),
                ("min_parallel_index_scan_size", "0"),
                // These can outgrow the 64 MB of shared memory that a container has by default.
                ("enable_bitmapscan", "off"),
                ("enable_parallel_hash", "off"),
                ("default_statistics_target", "10"),
            ],
            analyze: "ANALYZE (SKIP_LOCKED)",
            shared_table: "UNLOGGED",
            find_watchers: "SELECT 'found' FROM pg_event_trigger WHERE evtenabled <> 'D' LIMIT 1",
        })
    }

    fn upsert(&self) -> Upsert {
        Upsert::Merge
    }

    fn assert(&self, condition: &str, message: &str) -> String {
        self.block(&format!("BEGIN IF NOT ({condition}) THEN RAISE '%', {}; END IF; END", self.literal(message)))
    }

    fn list_columns(&self, datasets: &[&str]) -> String {
        format!(
            "SELECT nspname, relname, attname, format_type(atttypid, atttypmod) FROM pg_namespace \
             JOIN pg_class ON relnamespace = pg_namespace.oid JOIN pg_attribute ON attrelid = pg_class.oid \
             WHERE attnum > 0 AND NOT attisdropped AND nspname IN ({})",
            literal_list(self, datasets)
        )
    }

    fn create_dataset(&self, name: &str) -> String {
        // `IF NOT EXISTS` would ask for the right to create schemas even where an administrator has made them.
        let name = self.dataset(name);
        self.block(&format!(
            "BEGIN IF to_regnamespace({literal}) IS NULL THEN CREATE SCHEMA {name}; END IF; EXCEPTION WHEN \
             insufficient_privilege THEN RAISE '% to create the schema %', SQLERRM, {literal} USING ERRCODE = SQLSTATE; END",
            literal = self.literal(&name)
        ))
    }

    fn change_type(&self, table: &TableDef, column: &str, sql_type: SqlType) -> String {
        self.alter_column_type(&table.name, column, &self.column_type(sql_type))
    }

    fn reset_column_type(&self, table: &TableName, column: &str, sql_type: SqlType) -> String {
        self.alter_column_type(table, column, &format!("{} USING NULL", self.column_type(sql_type)))
    }

    fn index(&self, table: &TableName, column: &str, lookup: Lookup) -> Vec<String> {
        let name = |method| names::fit(&format!("_ab_{method}_{}", table.name));
        let create = |method| {
            let (index, table, column) = (self.quote(&name(method)), self.table(table), self.quote(column));
            format!("CREATE INDEX IF NOT EXISTS {index} ON {table} USING {method} ({column})")
        };
        let btree = self.table(&TableName { dataset: table.dataset.clone(), name: name("btree") });
        match lookup {
            Lookup::Range => vec![create("btree")],
            Lookup::LongEquality => vec![format!("DROP INDEX IF EXISTS {btree}"), create("hash")],
        }
    }

    fn analyze(&self, table: &str, column: &str) -> Option<String> {
        Some(format!("ANALYZE {table} ({})", self.quote(column)))
    }

    fn set_replica_identity(&self, dataset: &str, raw_dataset: &str) -> Option<String> {
        let table_map = self.table(&TableName { dataset: raw_dataset.to_owned(), name: Book::Tables.name().into() });
        let [dataset, raw_dataset] = [dataset, raw_dataset].map(|name| self.literal(&self.dataset(name)));
        Some(self.block(&format!(
            "DECLARE\n  dataset oid := to_regnamespace({dataset});\n  raw_dataset oid := to_regnamespace({raw_dataset});\n  \
             table_names CURSOR FOR SELECT array_agg(table_name) FROM {table_map};\n{}",
            include_str!("postgres_replica_identity.sql")
        )))
    }

    fn lock(&self, name: &str) -> Option<String> {
        Some(format!(
            "SELECT pg_advisory_xact_lock(hashtext('destination-warehouse'), hashtext({}))",
            self.literal(name)
        ))
    }
}
