use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509;
use postgres_openssl::MakeTlsConnector;
use serde_json::Value;
use test_support::s3::{Bucket, RedshiftStandIn};
use test_support::shared;

use super::{Engine, Postgres};

/// The stand-in, or the real cluster whose `warehouse` settings are in the file that `TEST_REDSHIFT_CONFIG` names.
pub struct Redshift {
    config: Value,
    sql: Postgres,
}

impl Redshift {
    pub fn new() -> Self {
        let Some(path) = std::env::var_os("TEST_REDSHIFT_CONFIG") else { return Self::on(&RedshiftStandIn::start()) };
        let mut config: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        config["uploading_method"]["file_age_seconds"] = 1.into();
        let (text, mut login) = (|name: &str| config[name].as_str().expect(name), tokio_postgres::Config::new());
        login.host(text("host")).port(config["port"].as_u64().unwrap_or(5439) as u16).dbname(text("database"));
        login.user(text("username")).password(text("password")).ssl_mode(tokio_postgres::config::SslMode::Require);
        let mut tls = SslConnector::builder(SslMethod::tls_client()).unwrap();
        for authority in rustls_native_certs::load_native_certs().certs {
            tls.cert_store_mut().add_cert(X509::from_der(&authority).unwrap()).unwrap();
        }
        let tls = MakeTlsConnector::new(tls.build());
        Self { sql: Postgres::connect(shared::postgres(), login.connect(tls)), config }
    }

    pub fn on(stand_in: &RedshiftStandIn) -> Self {
        Self { config: stand_in.config(), sql: Postgres::new() }
    }
}

impl Engine for Redshift {
    fn config(&self) -> Value {
        self.config.clone()
    }

    fn run(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        self.sql.run(sql)
    }

    /// JSON is text there, so the map of columns tells which is which.
    fn columns(&self, dataset: &str, table: &str) -> Vec<(String, String)> {
        let mut columns = self.sql.columns(dataset, table);
        if !columns.is_empty() && !dataset.ends_with("_raw") {
            let map = self.table(&format!("{dataset}_raw"), "columns");
            let json =
                self.run(&format!("SELECT column_name FROM {map} WHERE table_name = '{table}' AND type = 'json'"));
            let json: Vec<_> =
                json.iter().flatten().flatten().map(String::as_str).chain(["_airbyte_meta", "_ab_overflow"]).collect();
            columns
                .iter_mut()
                .filter(|(name, _)| json.contains(&name.as_str()))
                .for_each(|column| column.1 = "json".into());
        }
        columns
    }

    fn as_text(&self, column: &str, type_name: &str) -> String {
        match type_name {
            // Redshift casts no boolean to text, and its TEXT holds 256 bytes.
            "boolean" => format!("CASE WHEN \"{column}\" THEN 'true' WHEN NOT \"{column}\" THEN 'false' END"),
            _ => format!("\"{column}\""),
        }
    }

    fn rows_in_files(&self, dataset: &str, table: &str, columns: &str) -> Option<Vec<Vec<Option<String>>>> {
        let (stream, book) = (table.strip_prefix("_airbyte_raw_")?, self.table(dataset, "raw_files"));
        let keys = self.run(&format!("SELECT file_key FROM {book} WHERE table_name = '{stream}'"));
        let bucket = Bucket::of(&self.config["uploading_method"]);
        let lines = keys.iter().flatten().flatten().flat_map(|key| bucket.lines(key));
        Some(lines.map(|mut line| columns.split(' ').map(|column| line.remove(column)).collect()).collect())
    }
}
