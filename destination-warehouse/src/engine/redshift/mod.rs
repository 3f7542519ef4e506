//! Redshift. Raw is files in S3, typed rows come from embedded DuckDB by `COPY`, and the books are tables.

mod books;
mod config;
mod session;
mod staging;
mod wire;

use std::sync::Arc;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::{Authority, Dialect, Redshift, TableName};
use warehouse_sql::plan::{Planner, TableDef};
use warehouse_sql::schema::SqlType;

pub use self::config::Config;
use self::session::Client;
use self::wire::Statement;
use super::postgres::Login;
use super::s3::raw::RawStore;
use super::s3::store::GzipFile;
use super::{Connection, Found, Opening, Pace, Session, Spool, Warehouse};
use crate::stream::Target;

pub struct Cluster(Arc<Shared>);

struct Shared {
    login: Login,
    dialect: Redshift,
    raw: Arc<RawStore>,
    iam_role: Option<String>,
    purges: bool,
}

impl Cluster {
    pub fn open(config: &Config) -> Result<Self, Failure> {
        let varchar_bytes = config.varchar_bytes.unwrap_or(config::DEFAULT_VARCHAR_BYTES).into();
        Ok(Self(Arc::new(Shared {
            login: Login::new(&config.login()).map_err(wire::reword)?,
            dialect: Redshift { varchar_bytes },
            raw: RawStore::open(&config.uploading_method.files, config.owner())?,
            iam_role: config.iam_role.clone().filter(|role| !role.is_empty()),
            purges: config.uploading_method.purge_staging_data.unwrap_or(true),
        })))
    }
}

impl Shared {
    /// Writes the manifest of a table's typed files, and gives the statement that loads them.
    fn copy(&self, table: &TableDef, manifest_key: &str, files: &[String]) -> Result<Statement, Failure> {
        let bucket = &self.raw.bucket;
        let entries = files.iter().map(|key| serde_json::json!({"url": bucket.url(key), "mandatory": true}));
        bucket.put(manifest_key, serde_json::json!({"entries": entries.collect::<Vec<_>>()}).to_string())?;
        let copy = |authority| self.dialect.copy(table, &bucket.url(manifest_key), bucket.region(), &authority);
        if let Some(role) = &self.iam_role {
            return Ok(Statement::Copy { sql: copy(Authority::Role(role)), secrets: Vec::new() });
        }
        let keys = bucket.credentials()?;
        let (id, secret, token) = (keys.access_key_id(), keys.secret_access_key(), keys.session_token());
        let secrets = [id, secret].into_iter().chain(token).map(String::from).collect();
        Ok(Statement::Copy { sql: copy(Authority::Keys { id, secret, token }), secrets })
    }
}

impl Warehouse for Cluster {
    fn dialect(&self) -> &dyn Dialect {
        &self.0.dialect
    }

    fn pace(&self) -> Pace {
        self.0.raw.pace()
    }

    fn default_schema(&self) -> &'static str {
        "public"
    }

    fn connect(&self) -> Result<Box<dyn Session>, Failure> {
        Ok(Box::new(Client::connect(&self.0)?))
    }

    fn admit(&self, target: &Target) -> Result<(), Failure> {
        if target.part.is_empty() {
            return Ok(());
        }
        Err(Failure::config(
            "Redshift takes no shards or windows, since its writers take turns. Sync the whole stream.",
        ))
    }

    fn has_raw_table(&self) -> bool {
        false
    }

    fn open_books(&self, connection: &mut Connection<'_>, opening: &Opening<'_>) -> Result<Found, Failure> {
        books::open(&self.0.raw, connection, opening)
    }

    fn spool(&self, planner: &Planner<'_>) -> Option<Box<dyn Spool>> {
        Some(self.0.raw.spool(planner))
    }

    fn check(&self, name: &TableName, raw_dataset: &str) -> Result<(), Failure> {
        let (shared, dialect, bucket) = (&self.0, &self.0.dialect, &self.0.raw.bucket);
        let mut wire = wire::Wire::connect(shared)?;
        let [file_key, manifest_key] = ["json.gz", "manifest"].map(|end| format!("{raw_dataset}/{}.{end}", name.name));
        shared.raw.check(&file_key)?;
        let probe = TableDef::fixed(name.clone(), &[("probe", SqlType::Long)]);
        let mut load = || {
            let mut file = GzipFile::new(bucket, file_key.clone());
            file.add_text(b"{\"probe\":\"1\"}\n")?;
            file.finish()?;
            let setup = ["BEGIN".to_owned(), dialect.create_dataset(&name.dataset), probe.create(dialect)];
            let setup = setup.into_iter().chain([dialect.create_typed(&probe, |_| 0)]).map(Statement::Plain);
            let copy = shared.copy(&probe, &manifest_key, std::slice::from_ref(&file_key))?;
            // The session ends without a commit.
            setup.chain([copy]).try_for_each(|statement| wire.run(&statement))
        };
        load().and(bucket.delete(&file_key)).and(bucket.delete(&manifest_key))
    }
}
