//! The threads that talk to the warehouse. Each stream belongs to one, so its loads stay in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Instant;

use airbyte_protocol::{Failure, output};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::{Load, Watcher};
use crate::engine::{Connection, Warehouse};
use crate::stream::{Completion, StreamWriter};

pub enum Job {
    Write(Box<Load>),
    /// Commits the loads that have gathered for long enough.
    CatchUp,
    Finish(Option<Completion>),
}

/// A job, with its stream's place among the worker's.
type Queued = (usize, Job);

/// A stream's writer, until the stream fails.
pub(super) type Slot<'r> = Result<StreamWriter<'r>, Failure>;

pub struct Workers<'scope> {
    queues: Vec<Sender<Queued>>,
    threads: Vec<ScopedJoinHandle<'scope, Vec<Failure>>>,
    streams: usize,
    failed: Arc<AtomicUsize>,
}

impl<'scope> Workers<'scope> {
    pub fn start<'r>(
        scope: &'scope Scope<'scope, 'r>,
        warehouse: &'r dyn Warehouse,
        writers: Vec<Slot<'r>>,
        watcher: &'r dyn Watcher,
    ) -> Self {
        let (streams, count) = (writers.len(), warehouse.pace().sessions.min(writers.len()));
        let failed = Arc::new(AtomicUsize::new(writers.iter().filter(|writer| writer.is_err()).count()));
        let mut shares: Vec<Vec<_>> = (0..count).map(|_| Vec::new()).collect();
        writers.into_iter().enumerate().for_each(|(stream, writer)| shares[stream % count].push(writer));
        let start = |writers| {
            let ((queue, jobs), failed) = (crossbeam_channel::unbounded(), Arc::clone(&failed));
            (queue, scope.spawn(move || work(Connection::new(warehouse), writers, &jobs, &failed, watcher)))
        };
        let (queues, threads) = shares.into_iter().map(start).unzip();
        Self { queues, threads, streams, failed }
    }

    pub fn send(&self, stream: usize, job: Job) {
        // A worker only ends once its queue has closed.
        let _ = self.queues[stream % self.queues.len()].send((stream / self.queues.len(), job));
    }

    pub fn have_all_failed(&self) -> bool {
        self.streams > 0 && self.failed.load(Ordering::Relaxed) == self.streams
    }

    /// Waits for all jobs, and gives the streams' failures.
    pub fn join(self) -> Vec<Failure> {
        drop(self.queues);
        let panicked = |_| vec![Failure::system("A worker stopped unexpectedly. Please report it.")];
        self.threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(panicked)).collect()
    }
}

/// `ahead` has already left the queue. `None` once the queue has closed.
fn next_job(writers: &[Slot<'_>], ahead: &mut Option<Queued>, jobs: &Receiver<Queued>) -> Option<Queued> {
    let dues = writers.iter().enumerate().filter_map(|(index, writer)| Some((writer.as_ref().ok()?.due()?, index)));
    let Some((due, index)) = dues.min() else { return ahead.take().or_else(|| jobs.recv().ok()) };
    if due <= Instant::now() {
        return Some((index, Job::CatchUp));
    }
    ahead.take().or_else(|| match jobs.recv_deadline(due) {
        Err(RecvTimeoutError::Timeout) => Some((index, Job::CatchUp)),
        received => received.ok(),
    })
}

/// Takes the next job from the queue. If it is a load, gives the work of observing it ahead of its turn.
fn look_ahead<'a, 'r: 'a>(
    writers: &[Slot<'r>],
    ahead: &'a mut Option<Queued>,
    jobs: &Receiver<Queued>,
) -> Option<impl FnOnce() + Send + use<'a, 'r>> {
    *ahead = jobs.try_recv().ok();
    let Some((index, Job::Write(load))) = ahead else { return None };
    let scout = writers[*index].as_ref().ok()?.scout(load)?;
    Some(move || load.foresight = Some(scout.look(load.records().map(|record| record.data))))
}

fn work(
    mut connection: Connection<'_>,
    mut writers: Vec<Slot<'_>>,
    jobs: &Receiver<Queued>,
    failed: &AtomicUsize,
    watcher: &dyn Watcher,
) -> Vec<Failure> {
    let mut ahead = None;
    while let Some((index, job)) = next_job(&writers, &mut ahead, jobs) {
        let scouting = if ahead.is_none() { look_ahead(&writers, &mut ahead, jobs) } else { None };
        let Ok(writer) = &mut writers[index] else { continue };
        let (id, is_last) = (&writer.target.id, matches!(job, Job::Finish(_)));
        let result = std::thread::scope(|scope| {
            scouting.map(|scouting| scope.spawn(scouting));
            match job {
                Job::Write(load) => {
                    let records = load.record_count() as u64;
                    writer.write(&mut connection, *load).inspect(|()| watcher.landed(id, records))
                }
                Job::CatchUp => writer.catch_up(&mut connection),
                Job::Finish(completion) => writer.finish(&mut connection, completion),
            }
        });
        if is_last {
            watcher.finished(writer.report());
        }
        if let Err(failure) = result {
            if !is_last {
                output::warn(format!("{id} has failed, and takes no more records. The error follows at the end."));
            }
            writers[index] = Err(failure.in_stream(id));
            failed.fetch_add(1, Ordering::Relaxed);
        }
    }
    writers.into_iter().filter_map(Result::err).collect()
}
