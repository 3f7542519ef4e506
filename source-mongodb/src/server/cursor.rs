//! A cursor that fetches one reply ahead, within the run's memory budget.

use std::sync::Arc;

use bson::RawDocumentBuf;
use futures_util::StreamExt;
use mongodb::Database;
use mongodb::options::RunCursorCommandOptions;
use mongodb::raw_batch_cursor::RawBatch;
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;

use super::patience::Patience;
use crate::error::Result;
use crate::raw::{Malformed, Value, kind};

const LARGEST_REPLY_KB: usize = 16 * 1024;

/// One reply. Drop it before asking for the next, which may be waiting for its memory.
pub struct Batch {
    reply: RawBatch,
    _memory: Option<OwnedSemaphorePermit>,
}

impl Batch {
    fn cursor_field(&self, name: &str) -> Option<Value<'_>> {
        Value { kind: kind::DOCUMENT, bytes: self.reply.as_raw_document().as_bytes() }.get("cursor")?.get(name)
    }

    pub fn documents(&self) -> Result<Vec<Value<'_>>, Malformed> {
        let array = self.cursor_field("nextBatch").or_else(|| self.cursor_field("firstBatch")).ok_or(Malformed)?;
        array.members().map(|member| Ok(member?.1)).collect()
    }

    pub fn is_first(&self) -> bool {
        self.cursor_field("firstBatch").is_some()
    }

    /// How far a change stream has read the oplog, even if it found no event.
    pub fn resume_token(&self) -> Option<Value<'_>> {
        self.cursor_field("postBatchResumeToken")
    }
}

/// Ends after its last batch or its first error. Dropping it closes the server's cursor.
pub struct Cursor {
    batches: mpsc::Receiver<Result<Batch>>,
    fetcher: JoinHandle<()>,
}

impl Cursor {
    pub(super) fn start(
        runtime: &Runtime,
        database: Database,
        command: RawDocumentBuf,
        options: RunCursorCommandOptions,
        memory: Arc<Semaphore>,
        patience: Patience,
    ) -> Self {
        let (sender, batches) = mpsc::channel(1);
        let fetcher = runtime.spawn(async move {
            if let Err(error) = fetch(database, command, options, memory, patience, &sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Self { batches, fetcher }
    }
}

async fn fetch(
    database: Database,
    command: RawDocumentBuf,
    options: RunCursorCommandOptions,
    memory: Arc<Semaphore>,
    patience: Patience,
    sender: &mpsc::Sender<Result<Batch>>,
) -> Result<()> {
    // A reply's size is unknown until it is here, so the largest is reserved and the rest given back.
    let reserve = || memory.clone().acquire_many_owned(LARGEST_REPLY_KB as u32);
    let mut reserved = reserve().await.ok();
    let mut cursor = patience.wait(database.run_raw_cursor_command(command).with_options(options).batch()).await??;
    while let Ok(slot) = sender.reserve().await {
        let mut whole = match reserved.take() {
            Some(first) => Some(first),
            None => reserve().await.ok(),
        };
        let Some(reply) = patience.wait(cursor.next()).await?.transpose()? else { break };
        let kilobytes = (reply.as_raw_document().as_bytes().len() / 1024).min(LARGEST_REPLY_KB);
        slot.send(Ok(Batch { reply, _memory: whole.as_mut().and_then(|whole| whole.split(kilobytes)) }));
    }
    Ok(())
}

impl Iterator for Cursor {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.blocking_recv()
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.fetcher.abort();
    }
}
