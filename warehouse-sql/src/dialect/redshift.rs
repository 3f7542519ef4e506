//! Redshift. It reads no JSON: rows come typed, by `COPY`, and the rest is SQL that Postgres runs too.

use super::{Dialect, DuckDb, JsonPath, Limits, Shape, TableName, TextLimits, Upsert, literal_list};
use crate::plan::{ColumnDef, TableDef, lines};
use crate::schema::{Digits, SqlType};

/// Reads the records, before they reach Redshift.
static READER: DuckDb = DuckDb { catalog: String::new() };
/// The name of a column, or of a table, while it takes another's place.
const SUCCESSOR: &str = "_ab_successor";
/// The catalog's number for `VARCHAR`.
const VARCHAR_OID: u32 = 1043;

pub struct Redshift {
    /// The width of a new text column.
    pub varchar_bytes: usize,
}

/// What `COPY` reaches the bucket with.
pub enum Authority<'a> {
    Role(&'a str),
    Keys { id: &'a str, secret: &'a str, token: Option<&'a str> },
}

impl Redshift {
    pub const MAX_VARCHAR_BYTES: usize = 65_535;
    /// Gives the column, its type and the reason for this session's last failed `COPY`.
    pub const LAST_LOAD_ERROR: &str = "SELECT TRIM(column_name), TRIM(column_type), TRIM(error_message) \
        FROM sys_load_error_detail WHERE session_id = pg_backend_pid() ORDER BY start_time DESC LIMIT 1";

    /// A temporary table for typed rows, whose text columns have these widths.
    pub fn create_typed(&self, table: &TableDef, width: impl Fn(&str) -> usize) -> String {
        let define = |it: &ColumnDef| format!("{} {}", self.quote(&it.name), self.type_in(table, it, width(&it.name)));
        let columns = lines(table.columns.iter().map(define));
        format!("CREATE TEMP TABLE {} ({columns}\n){}", table.name.name, self.attributes(table))
    }

    /// Dates and times must have the default formats. With 'auto', a year below 100 may gain a century.
    pub fn copy(&self, table: &TableDef, manifest_url: &str, region: &str, authority: &Authority<'_>) -> String {
        let authority = match *authority {
            Authority::Role("default") => "IAM_ROLE default".to_owned(),
            Authority::Role(arn) => format!("IAM_ROLE {}", self.literal(arn)),
            // Redshift blanks this form of the keys in its own logs.
            Authority::Keys { id, secret, token } => {
                let token = token.map(|token| format!(";token={token}")).unwrap_or_default();
                let keys = format!("aws_access_key_id={id};aws_secret_access_key={secret}{token}");
                format!("CREDENTIALS {}", self.literal(&keys))
            }
        };
        format!(
            "COPY {} FROM {}\n{authority}\nREGION {} MANIFEST FORMAT AS JSON 'auto' GZIP COMPUPDATE OFF STATUPDATE OFF",
            table.name.name,
            self.literal(manifest_url),
            self.literal(region)
        )
    }

    /// Gives the name and width of each text column of a table.
    pub fn list_widths(&self, table: &TableName) -> String {
        format!(
            "SELECT attname, atttypmod - 4 {} AND nspname = {} AND relname = {} AND atttypid = {VARCHAR_OID}",
            Self::ALL_COLUMNS,
            self.literal(&table.dataset),
            self.literal(&table.name)
        )
    }

    /// Redshift runs this only outside a transaction.
    pub fn widen(&self, table: &TableName, column: &str, bytes: usize) -> String {
        let width = bytes.next_power_of_two().min(Self::MAX_VARCHAR_BYTES);
        format!("ALTER TABLE {} ALTER COLUMN {} TYPE VARCHAR({width})", self.table(table), self.quote(column))
    }

    pub fn is_text(&self, sql_type: SqlType) -> bool {
        matches!(sql_type, SqlType::Text | SqlType::Key | SqlType::Json | SqlType::RowId)
    }

    const ALL_COLUMNS: &str = "FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid \
        JOIN pg_attribute ON attrelid = pg_class.oid WHERE attnum > 0 AND NOT attisdropped";

    /// Left to itself, Redshift may choose an encoding under which a column can never widen.
    fn sized(&self, sql_type: SqlType, width: usize) -> String {
        match sql_type {
            SqlType::RowId => "VARCHAR(36) ENCODE ZSTD".to_owned(),
            _ if self.is_text(sql_type) => format!("VARCHAR({}) ENCODE ZSTD", width.max(1)),
            _ => self.type_name(sql_type),
        }
    }

    /// A sort key is not compressed, since a range scan would then read more blocks of the other columns.
    fn type_in(&self, table: &TableDef, column: &ColumnDef, width: usize) -> String {
        let sql_type = self.sized(column.sql_type, width);
        let is_sort_key = table.storage.cluster_by.last() == Some(&column.name);
        if is_sort_key { sql_type.replace("ENCODE ZSTD", "ENCODE RAW") } else { sql_type }
    }

    /// A document's rows lie on one slice in all of its tables, so joins and merges on the key move no data.
    fn attributes(&self, table: &TableDef) -> String {
        table.storage.cluster_by.last().map(|key| keyed_by(&self.quote(key))).unwrap_or_default()
    }
}

fn keyed_by(column: &str) -> String {
    format!("\nDISTKEY ({column}) SORTKEY ({column})")
}

impl Dialect for Redshift {
    fn limits(&self) -> &Limits {
        &Limits {
            row_width: 1_000,
            fixed_width: 1,
            variable_width: 1,
            decimal: Digits { whole: 38, scale: 37 },
            decimal_precision: 38,
            holds_decimal_nan: false,
            holds_nul: false,
            holds_wide_json_numbers: false,
            reserved_columns: &["oid", "insertxid", "deletexid"],
            // `COPY` takes a line of 4 MB. The rest is for short values and for the names.
            text: Some(TextLimits { value_bytes: Self::MAX_VARCHAR_BYTES, row_bytes: 3_000_000 }),
            transaction_tables: None,
            ignores_trailing_spaces: true,
        }
    }

    fn literal(&self, text: &str) -> String {
        READER.literal(&text.replace('\\', "\\\\"))
    }

    fn type_name(&self, sql_type: SqlType) -> String {
        match sql_type {
            _ if self.is_text(sql_type) => "character varying".to_owned(),
            SqlType::Decimal(_) => READER.type_name(sql_type).replace("DECIMAL", "numeric"),
            _ => super::Postgres.type_name(sql_type),
        }
    }

    fn column_type(&self, sql_type: SqlType) -> String {
        self.sized(sql_type, self.varchar_bytes)
    }

    fn create_table(&self, table: &TableDef) -> String {
        let width = if table.storage.is_book { Self::MAX_VARCHAR_BYTES } else { self.varchar_bytes };
        table.create_as(self, |column| self.type_in(table, column, width), &self.attributes(table))
    }

    fn cast(&self, expression: &str, sql_type: SqlType) -> String {
        let widest = || format!("VARCHAR({})", Self::MAX_VARCHAR_BYTES);
        format!("CAST({expression} AS {})", if self.is_text(sql_type) { widest() } else { self.type_name(sql_type) })
    }

    /// `CURRENT_TIMESTAMP` exists only on the leader node.
    fn now(&self) -> &'static str {
        "CAST('now' AS TIMESTAMPTZ)"
    }

    fn takes_typed_rows(&self) -> bool {
        true
    }

    /// Redshift casts no boolean to text, and its `EXTRACT` may drop the fraction of a second.
    fn as_text(&self, column: &str, sql_type: SqlType) -> String {
        match sql_type {
            SqlType::Bool => format!("CASE WHEN {column} THEN 'true' WHEN NOT {column} THEN 'false' END"),
            SqlType::Timestamp => format!("TO_CHAR({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')"),
            // The session prints it with every digit.
            SqlType::Double => column.to_owned(),
            _ => self.cast(column, SqlType::Text),
        }
    }

    fn parse(&self, text: &str, shape: &Shape) -> String {
        READER.parse(text, shape)
    }

    fn json(&self, path: &JsonPath) -> String {
        READER.json(path)
    }

    fn typed(&self, path: &JsonPath, sql_type: SqlType) -> String {
        READER.typed(path, sql_type)
    }

    fn is_object(&self, path: &JsonPath) -> String {
        READER.is_object(path)
    }

    fn unnest(&self, carried: &[String], array: &str, index: &str, from: &str) -> String {
        READER.unnest(carried, array, index, from)
    }

    fn upsert(&self) -> Upsert {
        Upsert::DeleteInsert
    }

    /// `DELETE` takes no alias.
    fn delete_staged(&self, stage: &str, table: &str, condition: &dyn Fn(&str) -> String) -> String {
        format!("DELETE FROM {stage} USING {table} AS stored\nWHERE {}", condition(stage))
    }

    /// Only a stored procedure can raise an error, so the engine takes a row for one.
    fn assert(&self, condition: &str, message: &str) -> String {
        format!("SELECT {} AS failure WHERE NOT ({condition})", self.literal(message))
    }

    fn list_columns(&self, datasets: &[&str]) -> String {
        format!(
            "SELECT nspname, relname, attname, \
             format_type(atttypid, CASE WHEN atttypid = {VARCHAR_OID} THEN -1 ELSE atttypmod END) {} AND nspname IN ({})",
            Self::ALL_COLUMNS,
            literal_list(self, datasets)
        )
    }

    fn add_columns(&self, table: &TableName, definitions: &[String]) -> Vec<String> {
        definitions
            .iter()
            .map(|definition| format!("ALTER TABLE {} ADD COLUMN {definition}", self.table(table)))
            .collect()
    }

    /// Only a width can be altered, so a new column takes the place of the old. A key takes a new table.
    fn change_type(&self, table: &TableDef, column: &str, sql_type: SqlType) -> String {
        let is_key = table.storage.cluster_by.last().is_some_and(|key| key == column);
        let (name, column) = (self.table(&table.name), self.quote(column));
        let swap = |table: &str| {
            format!(
                "ALTER TABLE {table} DROP COLUMN {column};\nALTER TABLE {table} RENAME COLUMN {SUCCESSOR} TO {column}"
            )
        };
        if !is_key {
            let add = format!("ALTER TABLE {name} ADD COLUMN {SUCCESSOR} {}", self.column_type(sql_type));
            return format!(
                "{add};\nUPDATE {name} SET {SUCCESSOR} = {};\n{}",
                self.cast(&column, sql_type),
                swap(&name)
            );
        }
        let new = crate::names::fit(&format!("{SUCCESSOR}_{}", table.name.name));
        let new = self.table(&TableName { dataset: table.name.dataset.clone(), name: new });
        format!(
            "CREATE TABLE {new}{} AS\nSELECT CAST({column} AS VARCHAR({})) AS {SUCCESSOR}, * FROM {name};\n{};\n\
             DROP TABLE {name};\nALTER TABLE {new} RENAME TO {}",
            keyed_by(SUCCESSOR),
            self.varchar_bytes,
            swap(&new),
            self.quote(&table.name.name)
        )
    }
}
