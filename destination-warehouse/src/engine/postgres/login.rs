//! Opens connections, directly or through an SSH tunnel.

use std::time::Duration;

use airbyte_protocol::Failure;
use airbyte_protocol::testing::patience;
use futures_util::StreamExt;
use postgres_openssl::MakeTlsConnector;
use ssh_tunnel::{Tunnel, TunnelMethod};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode as Negotiation;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::config::{self, Config, SslMode};
use super::{errors, tls};
use crate::engine::{Row, RowHandler};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Keepalives find a dead network in minutes. This is for a proxy or a server that answers them and does nothing else.
const LONGEST_SILENCE: Duration = Duration::from_secs(6 * 3600);
const ROWS_A_WAIT: usize = 256;

/// A connection, and the runtime that drives it while a call waits.
pub struct Wire {
    pub client: Client,
    runtime: Runtime,
    connection: AbortHandle,
}

impl Wire {
    /// Waits for a request. Past the longest silence it closes the connection, which fails the request.
    pub fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(async {
            let mut request = std::pin::pin!(request);
            if let Ok(reply) = tokio::time::timeout(patience(LONGEST_SILENCE), &mut request).await {
                return reply;
            }
            self.connection.abort();
            request.await
        })
    }

    /// Hands over a query's rows as they come.
    pub fn scan(
        &self,
        sql: &str,
        explain: fn(tokio_postgres::Error) -> Failure,
        each: &mut RowHandler<'_>,
    ) -> Result<(), Failure> {
        let messages = self.wait(self.client.simple_query_raw(sql)).map_err(explain)?;
        let mut chunks = std::pin::pin!(messages.ready_chunks(ROWS_A_WAIT));
        while let Some(chunk) = self.wait(chunks.next()) {
            for message in chunk {
                if let SimpleQueryMessage::Row(row) = message.map_err(explain)? {
                    each(&(0..row.len()).map(|index| row.get(index)).collect::<Vec<_>>())?;
                }
            }
        }
        Ok(())
    }

    pub fn query(&self, sql: &str) -> Result<Vec<Row>, tokio_postgres::Error> {
        let messages = self.wait(self.client.simple_query(sql))?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).map(String::from)).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }
}

pub struct Login {
    settings: tokio_postgres::Config,
    tls: MakeTlsConnector,
    host: String,
    port: u16,
    tunnel: Option<TunnelMethod>,
}

impl Login {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        if config.host.contains('@') || config.host.contains("://") {
            return Err(Failure::config(
                "`host` holds a URL. Give only the server's name there, and the rest in its own settings.",
            ));
        }
        let (port, ssl_mode) = (config.port.unwrap_or(config::DEFAULT_PORT), config.ssl_mode());
        let mut settings = tokio_postgres::Config::new();
        settings.host(&config.host).port(port).dbname(&config.database).user(&config.username);
        settings.application_name(env!("CARGO_PKG_NAME"));
        // A merge can be silent for hours, so only the network can tell that the server is gone.
        settings.keepalives_idle(Duration::from_secs(60)).keepalives_interval(Duration::from_secs(15));
        settings.keepalives_retries(8).tcp_user_timeout(Duration::from_secs(600));
        settings.ssl_mode(match ssl_mode {
            SslMode::Disable => Negotiation::Disable,
            SslMode::Allow | SslMode::Prefer => Negotiation::Prefer,
            SslMode::Require | SslMode::VerifyCa(_) | SslMode::VerifyFull(_) => Negotiation::Require,
        });
        if let Some(password) = &config.password {
            settings.password(password.expose());
        }
        let tls = tls::build_connector(&ssl_mode)?;
        Ok(Self { settings, tls, host: config.host.clone(), port, tunnel: config.tunnel_method.clone() })
    }

    pub fn connect(&self) -> Result<Wire, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Failure::system(format!("Cannot start network I/O: {error}")))?;
        let (client, connection) = runtime.block_on(async {
            let tunnel = Tunnel::open(self.tunnel.as_ref()).await?;
            let late = |_| errors::unreachable(&self.address(), "it did not answer in time");
            tokio::time::timeout(CONNECT_TIMEOUT, self.log_in(tunnel)).await.map_err(late)?
        })?;
        Ok(Wire { client, runtime, connection })
    }

    async fn log_in(&self, tunnel: Option<Tunnel>) -> Result<(Client, AbortHandle), Failure> {
        let refused = |error| errors::of_connect(&error, &self.address());
        let Some(tunnel) = tunnel else {
            let (client, connection) = self.settings.connect(self.tls.clone()).await.map_err(refused)?;
            return Ok((client, tokio::spawn(connection).abort_handle()));
        };
        let stream = tunnel.connect(&self.host, self.port).await?;
        let tls = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut self.tls.clone(), &self.host);
        let tls = tls.map_err(tls::describe_setup_error)?;
        let (client, connection) = self.settings.connect_raw(stream, tls).await.map_err(refused)?;
        // The tunnel stays open for as long as the connection does.
        Ok((client, tokio::spawn(async move { (connection.await, tunnel) }).abort_handle()))
    }

    fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}
