//! A limit on the wait for a reply. The driver has none, and a proxy can keep a dead connection open.

use std::io;
use std::time::Duration;

use airbyte_protocol::testing::patience;

/// A filter with no index can keep a query silent for long.
const DEFAULT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Patience(Duration);

impl Patience {
    /// An application's connection string often has a timeout that is far too short for a copy, so it can only lengthen.
    pub fn new(socket_timeout: Option<Duration>) -> Self {
        Self(patience(socket_timeout.unwrap_or_default().max(DEFAULT)))
    }

    /// Silence counts as a lost connection.
    pub async fn wait<Reply: IntoFuture>(self, reply: Reply) -> mongodb::error::Result<Reply::Output> {
        tokio::time::timeout(self.0, reply).await.map_err(|_| {
            let cause = format!("no reply within {:?}. For a slower query, raise `socketTimeoutMS`.", self.0);
            io::Error::new(io::ErrorKind::TimedOut, cause).into()
        })
    }
}
