//! Postgres 15 and later.

mod config;
mod copy;
pub(super) mod errors;
mod login;
mod tls;

use std::pin::pin;
use std::time::Duration;

use airbyte_protocol::Failure;
use airbyte_protocol::testing::patience;
use futures_util::SinkExt;
use warehouse_sql::dialect::{Dialect, Postgres};
use warehouse_sql::plan::TableDef;

pub use self::config::{Config, SslMode};
pub use self::login::{Login, Wire};
use super::{Pace, RawLoad, Row, RowHandler, Session, Warehouse};

/// Each transaction sets these for itself, so that they hold behind a connection pooler too. An echoed state must
/// survive a crash of the server, so a commit always waits for the disk.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off; SET LOCAL work_mem = '64MB';
    SET LOCAL tcp_keepalives_idle = 60;
    SET LOCAL random_page_cost = 1.1; SET LOCAL lock_timeout = '5min'; SET LOCAL client_min_messages = error;
    SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";
/// Overrides the role's and the server's settings that would change a result or cancel a long statement. They precede
/// every transaction and every query.
const FIXED_SETTINGS: &str = "SET LOCAL statement_timeout = 0; SET LOCAL extra_float_digits = 1;
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres;
    SET LOCAL array_nulls = on; SET LOCAL transform_null_equals = off; SET LOCAL quote_all_identifiers = off;";
/// The server then ends a transaction whose client has vanished or frozen, so that it holds the stream no longer.
const LONGEST_IDLE: Duration = Duration::from_secs(300);

const DESCRIBE_SERVER: &str = "SELECT current_setting('server_version_num')::int >= 150000, \
    current_setting('server_encoding'), \
    (SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'), \
    current_setting('transaction_timeout', true) IS NOT NULL";

pub struct Server(Login);

impl Server {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        Login::new(config).map(Self)
    }
}

impl Warehouse for Server {
    fn dialect(&self) -> &dyn Dialect {
        &Postgres
    }

    fn pace(&self) -> Pace {
        Pace { sessions: 4, load_bytes: 16 << 20, batch_loads: 64, state_delay: Duration::from_secs(1) }
    }

    /// Each step's stage stays in the server's small table of locks until the commit, so steps are few.
    fn step_loads(&self, loads: i64, _: usize) -> i64 {
        (loads / 32).max(1024)
    }

    fn default_schema(&self) -> &'static str {
        "public"
    }

    fn connect(&self) -> Result<Box<dyn Session>, Failure> {
        let idle_millis = patience(LONGEST_IDLE).as_millis();
        let begin = format!("{BEGIN}; SET LOCAL idle_in_transaction_session_timeout = {idle_millis}");
        let mut session = Client { wire: self.0.connect()?, begin, settings: FIXED_SETTINGS.to_owned() };
        session.execute(&["SET standard_conforming_strings = on".into()])?;
        let facts = session.query(DESCRIBE_SERVER)?.concat();
        let fact = |index: usize| facts.get(index).and_then(Option::as_deref);
        if fact(0) != Some("t") {
            return Err(Failure::config("This server is older than Postgres 15, which brought MERGE. Upgrade it."));
        }
        if !matches!(fact(1), Some("UTF8")) {
            return Err(Failure::config("This database cannot hold all text. Use one created with ENCODING 'UTF8'."));
        }
        if fact(2) == Some("t") {
            session.begin.push_str("; SET LOCAL default_toast_compression = lz4");
        }
        if fact(3) == Some("t") {
            session.settings.push_str(" SET LOCAL transaction_timeout = 0;");
        }
        session.begin = format!("{}; {}", session.begin, session.settings);
        Ok(Box::new(session))
    }
}

struct Client {
    wire: Wire,
    begin: String,
    /// Statements that go before each query. Outside a transaction, they last until the query ends.
    settings: String,
}

impl Session for Client {
    fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        self.wire.query(&format!("{} {sql}", self.settings)).map_err(errors::of_statement)
    }

    fn scan(&mut self, sql: &str, each: &mut RowHandler<'_>) -> Result<(), Failure> {
        self.wire.scan(&format!("{} {sql}", self.settings), errors::of_statement, each)
    }

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure> {
        if statements.is_empty() {
            return Ok(());
        }
        self.wire.wait(self.wire.client.batch_execute(&statements.join(";\n"))).map_err(errors::of_statement)
    }

    fn append(&mut self, table: &TableDef, load: &RawLoad<'_>) -> Result<(), Failure> {
        let columns: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        let sql = format!("COPY {} ({}) FROM STDIN (FORMAT binary)", Postgres.table(&table.name), columns.join(", "));
        let copy = async {
            let mut sink = pin!(self.wire.client.copy_in(&sql).await?);
            for chunk in copy::chunks(load) {
                sink.send(chunk).await?;
            }
            sink.finish().await.map(drop)
        };
        self.wire.wait(copy).map_err(errors::of_statement)
    }

    fn begin(&mut self) -> Result<(), Failure> {
        let begin = self.begin.clone();
        self.execute(&[begin])
    }
}
