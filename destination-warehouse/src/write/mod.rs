//! `write`: one thread reads the input and cuts it into loads, and a few workers each write their streams.

mod budget;
mod ending;
mod load;
mod open;
mod rebuilt_catalog;
mod router;
mod worker;

use std::io::Read;
use std::sync::{Mutex, PoisonError};

use airbyte_protocol::failure::Failures;
use airbyte_protocol::input::Reader;
use airbyte_protocol::threads::lock;
use airbyte_protocol::{ConfiguredCatalog, Failure, StreamId};

pub use self::load::{Job, Load, Marked, Record, States};
use self::open::with_streams;
pub use self::open::{Access, each_stream};
pub use self::rebuilt_catalog::restore_catalog;
use self::router::Router;
use self::worker::Workers;
use crate::config::Config;
use crate::engine::Connection;
use crate::relational::Outcome;
use crate::stream::{Report, StreamWriter};

/// Follows a run, for a command that shows its progress.
pub trait Watcher: Sync {
    fn expects(&self, _stream: &StreamId, _records: u64) {}
    fn landed(&self, _stream: &StreamId, _records: u64) {}
    fn finished(&self, _report: Report) {}
    fn loaded(&self, _outcome: Outcome) {}
}

/// Under Airbyte or in a pipe, the log says it all.
pub struct Unwatched;

impl Watcher for Unwatched {}

/// `open_input` is given the streams once no other run can change them.
pub fn run<Input: Read>(
    config: &Config,
    catalog: &ConfiguredCatalog,
    watcher: &dyn Watcher,
    open_input: impl FnOnce(Vec<&mut StreamWriter<'_>>, &mut Connection<'_>) -> Result<Input, Failure>,
) -> Result<(), Failures> {
    with_streams(config, catalog, Access::Write, watcher, |targets, mut writers, mut connection| {
        let (warehouse, input) =
            (connection.warehouse, open_input(writers.iter_mut().flatten().collect(), &mut connection)?);
        drop(connection);
        std::thread::scope(|scope| {
            let workers = Workers::start(scope, warehouse, writers, watcher);
            let router = Mutex::new(Router::new(targets, &workers, warehouse, watcher));
            let bad_input = read(input, &router, warehouse.pace().state_delay).err();
            let source_failures = router.into_inner().unwrap_or_else(PoisonError::into_inner).finish(bad_input);
            Failures::check([workers.join(), source_failures].concat())
        })
    })
}

/// Reads to the end of the input, or to its first fault, while a second thread sends off states that have waited.
fn read(input: impl Read, router: &Mutex<Router<'_>>, delay: std::time::Duration) -> Result<(), Failure> {
    std::thread::scope(|scope| {
        let (_reading, is_done) = crossbeam_channel::bounded::<()>(0);
        scope.spawn(move || {
            while is_done.recv_timeout(delay / 4).is_err_and(|error| error.is_timeout()) {
                lock(router).flush_waiting_states();
            }
        });
        let mut reader = Reader::new(input);
        while let Some(message) = reader.next_message()? {
            let mut router = lock(router);
            router.route(message)?;
            if router.has_given_up() {
                break;
            }
        }
        Ok(())
    })
}
