use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use test_support::{bigquery_settings, shared};

use super::{Row, Warehouse};

/// The shared BigQuery emulator.
pub struct BigQuery(Value);

impl BigQuery {
    pub fn new() -> Self {
        let mut settings = bigquery_settings(shared::bigquery_port());
        settings["load_interval_seconds"] = 1.into();
        Self(settings)
    }
}

impl Warehouse for BigQuery {
    fn config(&self) -> Value {
        json!({"warehouse": self.0})
    }

    /// Takes names in double quotes, as the other engines do.
    fn query(&self, sql: &str) -> Vec<Row> {
        let body = json!({"query": sql.replace('"', "`"), "useLegacySql": false, "timeoutMs": 120_000}).to_string();
        let path = format!("/bigquery/v2/projects/{}/queries", self.0["project_id"].as_str().unwrap());
        let head = format!("POST {path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        let (mut emulator, mut reply) =
            (TcpStream::connect(("127.0.0.1", shared::bigquery_port())).unwrap(), String::new());
        write!(emulator, "{head}\r\n\r\n{body}").and_then(|()| emulator.read_to_string(&mut reply)).unwrap();
        let reply: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert!(reply["jobComplete"] == true && reply["pageToken"].is_null(), "{reply}\n{sql}");
        let read_cell = |cell: &Value| cell["v"].as_str().map(String::from);
        let read_row = |row: &Value| row["f"].as_array().unwrap().iter().map(read_cell).collect();
        reply["rows"].as_array().into_iter().flatten().map(read_row).collect()
    }

    /// The API returns every value as text.
    fn select(&self, expressions: &[&str], from: &str) -> Vec<Row> {
        let columns: Vec<_> = expressions.iter().zip(0..).map(|(sql, index)| format!("{sql} AS c{index}")).collect();
        self.query(&format!("SELECT {} FROM {from}", columns.join(", ")))
    }

    fn get_columns_view(&self, dataset: &str) -> String {
        format!("{dataset}.INFORMATION_SCHEMA.COLUMNS")
    }

    /// The emulator's `BIGNUMERIC` has 14 whole digits, where BigQuery's has 38.
    fn holds_long_decimals(&self) -> bool {
        false
    }

    fn milliseconds(&self, timestamp: &str) -> String {
        format!("UNIX_MILLIS({timestamp})")
    }

    fn sql_type(&self, column_type: &str) -> &'static str {
        match column_type {
            "bool" => "bool",
            "long" => "int64",
            "double" => "float64",
            // NUMERIC or BIGNUMERIC.
            "decimal" => "",
            "timestamp" => "timestamp",
            "json" => "json",
            _ => "string",
        }
    }
}
