use serde_json::Value;
use test_support::{PostgresAddress, shared};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Config, NoTls};

use super::{Row, Warehouse};

pub struct Postgres {
    address: PostgresAddress,
    database: String,
    runtime: Runtime,
    client: Client,
}

impl Postgres {
    pub fn new() -> Self {
        Self::at(shared::postgres())
    }

    pub fn at(address: PostgresAddress) -> Self {
        Self::connect(address, PostgresAddress::DATABASE)
    }

    /// The caller drops it.
    pub fn in_new_database(name: &str) -> Self {
        Self::new().execute(&format!("CREATE DATABASE {name}"));
        Self::connect(shared::postgres(), name)
    }

    pub fn run_script(&self, sql: &str) {
        self.runtime.block_on(self.client.batch_execute(sql)).unwrap_or_else(|error| panic!("{error:?}\n{sql}"));
    }

    fn connect(address: PostgresAddress, database: &str) -> Self {
        let mut config: Config = address.url().parse().unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(config.dbname(database).connect(NoTls)).unwrap();
        runtime.spawn(connection);
        Self { address, database: database.to_owned(), runtime, client }
    }
}

impl Warehouse for Postgres {
    fn config(&self) -> Value {
        let mut config = self.address.destination_config();
        config["warehouse"]["database"] = self.database.as_str().into();
        config
    }

    fn query(&self, sql: &str) -> Vec<Row> {
        let rows =
            self.runtime.block_on(self.client.query(sql, &[])).unwrap_or_else(|error| panic!("{error:?}\n{sql}"));
        rows.iter().map(|row| (0..row.len()).map(|at| row.get(at)).collect()).collect()
    }

    fn milliseconds(&self, timestamp: &str) -> String {
        format!("CAST(extract(epoch FROM {timestamp}) * 1000 AS bigint)")
    }

    fn sql_type(&self, column_type: &str) -> &'static str {
        match column_type {
            "bool" => "boolean",
            "long" => "bigint",
            "double" => "double precision",
            "decimal" => "numeric",
            "timestamp" => "timestamp with time zone",
            "json" => "jsonb",
            _ => "text",
        }
    }
}
