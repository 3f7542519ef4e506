//! A blocking view of the server. The driver runs on its own threads, and fetches while the caller converts.

mod clock;
mod collections;
mod connection_string;
mod cursor;
mod options;
mod patience;
mod service;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use airbyte_protocol::{Failure, output};
use bson::{RawDocumentBuf, rawdoc};
pub use clock::Time;
pub use collections::{Collection, Size};
pub use cursor::Cursor;
use mongodb::Client;
use mongodb::options::{ReadConcernLevel, ReadPreference, RunCursorCommandOptions, SelectionCriteria};
use patience::Patience;
pub use service::Service;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::error::{Error, Result, retrying};
use crate::raw::{self, OwnedValue, Value};

/// For the time and the list of collections, which a lagging secondary would get wrong.
const FRESHEST: SelectionCriteria =
    SelectionCriteria::ReadPreference(ReadPreference::PrimaryPreferred { options: None });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deployment {
    Standalone,
    ReplicaSet,
    Sharded,
}

pub struct Server {
    client: Client,
    runtime: Runtime,
    patience: Patience,
    pub deployment: Deployment,
    pub service: Service,
    read_preference: SelectionCriteria,
    /// Unset where the server has no cluster time: a standalone server, or an imitation of MongoDB.
    read_concern: Option<&'static str>,
    /// One permit for each kilobyte of replies that may be in memory.
    memory: Arc<Semaphore>,
}

impl Server {
    pub fn connect(config: &Config) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(|error| Failure::system(format!("Cannot start threads: {error}")))?;
        let (client, patience) = runtime.block_on(options::client(config))?;
        let wants_local = client.read_concern().is_some_and(|concern| concern.level == ReadConcernLevel::Local);
        let mut server = Self {
            read_preference: client.selection_criteria().cloned().unwrap_or(ReadPreference::Primary.into()),
            read_concern: None,
            memory: Arc::new(Semaphore::new(config.buffer_megabytes as usize * 1024)),
            deployment: Deployment::Standalone,
            service: Service::MongoDb,
            client,
            runtime,
            patience,
        };
        let hello = match server.hello() {
            Err(error) if error.is_certificate_rejected() => {
                return Err(server.wait(options::diagnose_certificate(config))?);
            }
            reply => reply?,
        };
        if hello.get_str("msg").is_ok_and(|role| role == "isdbgrid") {
            server.deployment = Deployment::Sharded;
        } else if hello.get_str("setName").is_ok() {
            server.deployment = Deployment::ReplicaSet;
        }
        server.service = Service::detect(&hello);
        if server.service != Service::MongoDb {
            server.require_primary();
        } else if server.deployment != Deployment::Standalone && hello.get_timestamp("operationTime").is_ok() {
            server.read_concern = Some(if wants_local { "local" } else { "majority" });
        }
        Ok(server)
    }

    /// Without `afterClusterTime`, a query on a lagging replica would miss writes that no later query reads.
    fn require_primary(&mut self) {
        let previous = std::mem::replace(&mut self.read_preference, ReadPreference::Primary.into());
        if previous != self.read_preference {
            output::info(format!(
                "Reading from the primary, since a replica of {} can miss recent writes.",
                self.service
            ));
        }
    }

    pub fn has_cluster_time(&self) -> bool {
        self.read_concern.is_some()
    }

    /// Returns why the server has no change streams that give an exact copy, or `None` if it has them.
    pub fn explain_missing_change_streams(&self) -> Option<&'static str> {
        match (self.service, self.deployment) {
            (Service::AzureDocumentDb, _) => {
                Some("The change events of Azure DocumentDB have no time to order them by.")
            }
            (Service::AzureCosmos, _) => Some("The change streams of Azure Cosmos DB omit deletes."),
            (Service::AmazonDocumentDb, Deployment::Sharded) => Some("An elastic cluster has no change streams."),
            (_, Deployment::Standalone) => Some("A standalone server has no change streams until it is a replica set."),
            _ => None,
        }
    }

    /// Whether `_id` is unique only within a shard or a partition.
    pub fn may_repeat_ids(&self) -> bool {
        self.deployment == Deployment::Sharded || self.service == Service::AzureCosmos
    }

    fn hello(&self) -> Result<RawDocumentBuf> {
        self.command_on(FRESHEST, "admin", rawdoc! {"isMaster": 1})
    }

    fn command_on(&self, member: SelectionCriteria, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf> {
        let database = self.client.database(database);
        let reply = database.run_raw_command(command).selection_criteria(member).as_raw();
        Ok(self.wait(self.patience.wait(reply))??)
    }

    fn command(&self, database: &str, command: &RawDocumentBuf) -> Result<RawDocumentBuf> {
        retrying(|| self.command_on(self.read_preference.clone(), database, command.clone()))
    }

    /// Makes a query see every write up to `time`, on whichever member it runs, and none that can roll back.
    pub fn seeing(&self, time: Time, query: &RawDocumentBuf) -> RawDocumentBuf {
        let Some(level) = self.read_concern else { return query.clone() };
        raw::merged([query, &rawdoc! {"readConcern": {"level": level, "afterClusterTime": time.timestamp()}}])
    }

    /// Starts a command that returns a cursor. `batch_size` applies to the replies after the first.
    pub fn open(&self, database: &str, command: RawDocumentBuf, batch_size: Option<u32>) -> Cursor {
        self.start(database, command, RunCursorCommandOptions::builder().batch_size(batch_size).build())
    }

    /// Like [`Self::open`], for a change stream. It answers with an empty batch when nothing happens.
    pub fn watch(&self, database: &str, command: RawDocumentBuf, batch_size: u32) -> Cursor {
        let wait = Duration::from_millis(match self.deployment {
            // With no cluster time, an empty batch is the only sign of having caught up.
            _ if !self.has_cluster_time() => 1000,
            // It is polled for seconds, until idle shards move on.
            Deployment::Sharded => 200,
            _ => 10,
        });
        let options = RunCursorCommandOptions::builder().batch_size(batch_size).max_time(wait);
        self.start(database, command, options.build())
    }

    fn start(&self, database: &str, command: RawDocumentBuf, mut options: RunCursorCommandOptions) -> Cursor {
        options.selection_criteria.get_or_insert_with(|| self.read_preference.clone());
        Cursor::start(
            &self.runtime,
            self.client.database(database),
            command,
            options,
            self.memory.clone(),
            self.patience,
        )
    }

    /// Runs a command whose results are few.
    pub fn documents(&self, database: &str, command: &RawDocumentBuf) -> Result<Vec<OwnedValue>> {
        self.documents_on(&self.read_preference, database, command)
    }

    fn documents_on(
        &self,
        member: &SelectionCriteria,
        database: &str,
        command: &RawDocumentBuf,
    ) -> Result<Vec<OwnedValue>> {
        retrying(|| {
            let mut documents = Vec::new();
            let options = RunCursorCommandOptions::builder().selection_criteria(member.clone()).build();
            for batch in self.start(database, command.clone(), options) {
                documents.extend(batch?.documents()?.into_iter().map(Value::to_owned));
            }
            Ok::<_, Error>(documents)
        })
    }

    /// Waits for a future, such as a permit, on the caller's thread.
    pub fn wait<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }
}

impl Drop for Server {
    /// Closes cursors and sessions, which the server would otherwise keep for minutes.
    fn drop(&mut self) {
        let shutdown = self.client.clone().shutdown();
        let _ = self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(1), shutdown).await });
    }
}
