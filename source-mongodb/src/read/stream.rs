//! A stream that is ready to read, and what all streams of a run share.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use airbyte_protocol::catalog::DestinationSyncMode;
use airbyte_protocol::output::{self, StreamStatus};
use airbyte_protocol::threads::lock;
use airbyte_protocol::{ConfiguredStream, Failure};
use bson::RawDocumentBuf;
use record_format::ID;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::ledger::Ledger;
use super::state::Method;
use super::tail::Tail;
use crate::config::{CaptureMode, Config, Recovery};
use crate::discover::offer::Offer;
use crate::error::{Error, Result};
use crate::raw::OwnedValue;
use crate::record::RecordWriter;
use crate::record::columns::Columns;
use crate::selection::{Query, Selection};
use crate::server::{Cursor, Server, Size, Time};
use crate::spelling;

const BATCH_BYTES: u64 = 1 << 20;
/// For a collection whose documents' size is unknown.
const BATCH_DOCUMENTS: u64 = 2000;
const MOST_RESTARTS: u32 = 3;

pub struct Run<'a> {
    pub config: &'a Config,
    pub server: &'a Server,
    /// Set by a failure that ends every stream.
    pub failure: OnceLock<Failure>,
    /// Held while a large document's JSON is in memory, so that there is one such buffer and not one per worker.
    pub large_document: Mutex<()>,
    queries: Semaphore,
    /// When the documents read so far have been paid for, under the rate limit.
    paid_until: Mutex<Instant>,
}

impl<'a> Run<'a> {
    pub fn new(config: &'a Config, server: &'a Server) -> Self {
        let queries = Semaphore::new(config.workers as usize);
        Self {
            config,
            server,
            failure: OnceLock::new(),
            large_document: Mutex::new(()),
            queries,
            paid_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits for the right to run a query. `None` once the deadline has passed.
    pub fn query_slot(&self, deadline: Option<Instant>) -> Option<SemaphorePermit<'_>> {
        self.server.wait(async {
            match deadline {
                Some(deadline) if Instant::now() >= deadline => None,
                Some(deadline) => tokio::time::timeout_at(deadline.into(), self.queries.acquire()).await.ok()?.ok(),
                None => self.queries.acquire().await.ok(),
            }
        })
    }

    /// Sleeps for as long as the rate limit asks.
    pub fn pace(&self, documents: usize) {
        let Some(rate) = self.config.max_documents_per_second else { return };
        let until = {
            let mut paid_until = lock(&self.paid_until);
            *paid_until = (*paid_until).max(Instant::now()) + Duration::from_secs(documents as u64) / rate;
            *paid_until
        };
        std::thread::sleep(until.saturating_duration_since(Instant::now()));
    }

    /// Does a step of a stream's work, unless the stream or the run has ended, and ends them if it fails.
    pub fn attempt<T>(&self, ledger: &Mutex<Ledger>, step: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.failure.get().is_some() || !lock(ledger).is_live() {
            return None;
        }
        match step() {
            Ok(value) => return Some(value),
            Err(Error::Run(failure)) => drop(self.failure.set(failure)),
            Err(error) => lock(ledger).abandon(Some(error.needing("find", "the collection").into())),
        }
        None
    }
}

pub struct Stream<'a> {
    pub run: &'a Run<'a>,
    pub offer: Offer,
    pub method: Method,
    /// Kept so that the pieces of a pass share one query for it.
    pub collated_tail: Mutex<Option<Tail>>,
    ledger: &'a Mutex<Ledger>,
    writer: RecordWriter,
    size: OnceLock<Size>,
    /// Lowered when a batch takes longer than the server allows.
    max_batch_size: AtomicU32,
}

impl<'a> Stream<'a> {
    pub fn open(
        run: &'a Run<'a>,
        configured: &ConfiguredStream,
        selection: Selection,
        ledger: &'a Mutex<Ledger>,
    ) -> Result<Self> {
        let (id, method) = (configured.id(), Method::of(configured));
        let database = match (&id.namespace, &run.config.database().databases[..]) {
            (None, [only]) => only,
            (Some(namespace), listed) if listed.contains(namespace) => namespace,
            _ => {
                return Err(Error::config(
                    "The stream's namespace is not one of `databases`. Add it, or discover again.",
                ));
            }
        };
        let has_deselected = !lock(ledger).state.deselected.is_empty();
        let columns = Columns::new(configured, has_deselected, run.config.packing())?;
        let writer = RecordWriter::new(&id, columns, selection.masking.clone());
        let collection = run.server.collection(database, &selection.collection)?;
        let offer = Offer { id, collection, selection };
        let stream = Self {
            run,
            offer,
            method,
            collated_tail: Mutex::default(),
            ledger,
            writer,
            size: OnceLock::new(),
            max_batch_size: u32::MAX.into(),
        };
        stream.check_method()?;
        stream.offer.check_collection(run.config)?;
        spelling::check(run.server, &stream.offer, stream.method.cursor(), &configured.stream.json_schema)?;
        stream.warn_of_limits(configured.destination_sync_mode);
        stream.check_identity(&stream.offer.collection.uuid)?;
        output::stream_status(&stream.offer.id, StreamStatus::Running).map_err(Error::Run)?;
        Ok(stream)
    }

    fn check_method(&self) -> Result<()> {
        let selection = &self.offer.selection;
        match &self.method {
            Method::FullRefresh if selection.skip_history.is_some() => {
                Err(Error::config("`skip_history_until` is for incremental streams. Remove it, or change the mode."))
            }
            Method::ChangeStream | Method::Cursor(_) if !selection.keeps_documents() => Err(Error::config(
                "A pipeline with a `primary_key`, or with stages that combine documents, cannot be incremental. Use \
                 full refresh.",
            )),
            Method::ChangeStream => super::changes::check_availability(self.run.server, self.run.config, &self.offer),
            Method::FullRefresh | Method::Cursor(_) => Ok(()),
        }
    }

    fn warn_of_limits(&self, destination_mode: DestinationSyncMode) {
        let follows = self.method == Method::ChangeStream;
        let limits = [
            (
                self.method.cursor() == Some(ID),
                "with the cursor _id, only inserts are seen. Updates and deletes are missed.",
            ),
            (
                follows && !self.writer.can_write_deletes(),
                "deletes are left out, since the catalog has no _ab_cdc_deleted_at. Select it.",
            ),
            (
                follows
                    && destination_mode == DestinationSyncMode::Append
                    && self.run.config.update_capture_mode == CaptureMode::Lookup,
                "an update is read as the document's latest state. The capture mode Post Image gives every version.",
            ),
            (
                self.method != Method::FullRefresh && self.offer.selection.reads_other_collections(),
                "changes to the collections that its pipeline looks up are not seen.",
            ),
        ];
        for (_, limit) in limits.iter().filter(|(applies, _)| *applies) {
            output::warn(format!("{}: {limit}", self.offer.id));
        }
    }

    /// Whether the collection is still the one that the state is about. If not, the stream starts over or fails.
    pub fn check_identity(&self, uuid: &Option<String>) -> Result<bool> {
        let known = self.ledger().state.collection_uuid.clone();
        let is_same = known.is_none() || uuid.is_none() || known == *uuid;
        if is_same { Ok(true) } else { self.replaced().map(|()| false) }
    }

    pub fn replaced(&self) -> Result<()> {
        if self.method != Method::FullRefresh && self.run.config.replaced_collection_behavior == Recovery::Fail {
            return Err(Error::config(
                "The collection was dropped, renamed or replaced. To copy it afresh, set \
                 `replaced_collection_behavior` to \"Re-sync data\", or clear the stream's state.",
            ));
        }
        self.restart("the collection was dropped, renamed or replaced")
    }

    /// Opens a new snapshot in the same lineage. No worker may be reading the stream.
    pub fn restart(&self, reason: &str) -> Result<()> {
        // Otherwise the new change stream could start before the event that caused this restart.
        self.run.server.wait_for_later_time()?;
        let mut ledger = self.ledger();
        ledger.restarts += 1;
        if ledger.restarts > MOST_RESTARTS {
            return Err(Error::transient(format!(
                "The copy keeps starting over: {reason}. Run again at a quieter time."
            )));
        }
        ledger.checkpoint()?;
        ledger.state.start_copy(Some(&self.offer.selection));
        output::warn(format!("{}: {reason}, so {}.", self.offer.id, ledger.state.copy_note()));
        ledger.checkpoint()
    }

    pub fn ledger(&self) -> MutexGuard<'a, Ledger> {
        lock(self.ledger)
    }

    pub fn is_live(&self) -> bool {
        self.run.failure.get().is_none() && self.ledger().is_live()
    }

    pub fn attempt<T>(&self, step: impl FnOnce() -> Result<T>) -> Option<T> {
        self.run.attempt(self.ledger, step)
    }

    pub fn writer(&self) -> RecordWriter {
        self.writer.clone()
    }

    pub fn size(&self) -> Size {
        *self.size.get_or_init(|| self.run.server.size(&self.offer.collection))
    }

    /// Replies that fit the processor's cache convert fastest.
    pub fn batch_size(&self) -> u32 {
        let config = self.run.config;
        let by_size = || {
            let Size { documents, bytes } = self.size();
            let fitting = documents.saturating_mul(BATCH_BYTES).checked_div(bytes).unwrap_or(BATCH_DOCUMENTS);
            fitting.clamp(1, 100_000) as u32
        };
        let limit =
            self.max_batch_size.load(Ordering::Relaxed).min(config.max_documents_per_second.unwrap_or(u32::MAX));
        config.batch_size.unwrap_or_else(by_size).min(limit)
    }

    /// Halves the size of the stream's later batches. False if they already hold one document.
    pub fn halve_batch_size(&self) -> bool {
        let batch_size = self.batch_size();
        self.max_batch_size.fetch_min(batch_size.div_ceil(2), Ordering::Relaxed);
        batch_size > 1
    }

    /// Starts a query for records that sees every write up to `time`.
    pub fn query(&self, query: Query<'_>, time: Time) -> Cursor {
        let (server, batch_size) = (self.run.server, Some(self.batch_size()));
        let command = self.offer.selection.command(&Query { batch_size, ..query });
        server.open(&self.offer.collection.database, server.seeing(time, &command), batch_size)
    }

    /// The first values of a field among the stream's documents, in ascending (1) or descending (-1) order.
    pub fn seek(
        &self,
        field: &str,
        filter: RawDocumentBuf,
        order: i32,
        limit: u32,
        time: Time,
    ) -> Result<Vec<OwnedValue>> {
        let query = Query { filter, sort: Some((field, order)), limit: Some(limit), batch_size: None };
        self.values(field, &self.run.server.seeing(time, &self.offer.selection.seek(field, &query)))
    }

    /// One field of each document that a command returns.
    pub fn values(&self, field: &str, command: &RawDocumentBuf) -> Result<Vec<OwnedValue>> {
        let documents = self.run.server.documents(&self.offer.collection.database, command)?;
        Ok(documents.iter().filter_map(|document| Some(document.get().at(field)?.to_owned())).collect())
    }
}
