//! The `read` command.

mod bookmark;
pub mod changes;
mod ledger;
mod plan;
mod platform;
mod scan;
mod schedule;
mod seen;
mod state;
mod stream;
mod tail;

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use airbyte_protocol::failure::Failures;
use airbyte_protocol::output::{self, StreamStatus};
use airbyte_protocol::state::SavedStates;
use airbyte_protocol::threads;
use airbyte_protocol::threads::lock;
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, Failure, command};
use ledger::Ledger;
use serde_json::json;
use state::{Method, Stage, State};
use stream::{Run, Stream};

use crate::config::Config;
use crate::discover::offer;
use crate::selection::Selection;
use crate::server::Server;

const STOP_DEADLINE: Duration = Duration::from_secs(20);

/// A stream of the catalog whose first state has been printed.
struct Announced<'a> {
    configured: &'a ConfiguredStream,
    selection: Mutex<Option<Selection>>,
    ledger: Mutex<Ledger>,
}

pub fn run(config: &Path, catalog: &Path, state: Option<&Path>) -> Result<(), Failures> {
    let catalog = ConfiguredCatalog::load(catalog)?;
    // A fault in these two waits until the destination knows which snapshots are open.
    let saved = state.map_or_else(|| Ok(SavedStates::new()), airbyte_protocol::state::load);
    let config = Config::load(config);
    let mut failures = Vec::new();
    let streams = announce(&catalog, saved.as_ref().ok(), config.as_ref().ok(), &mut failures)?;
    enlarge_pipe();

    let result = saved.and(config).and_then(|config| until_stopped(&streams, || read(&config, &streams)));
    for stream in &streams {
        let mut ledger = lock(&stream.ledger);
        ledger.abandon(None);
        failures.extend(ledger.outcome.take().and_then(Result::err));
    }
    failures.extend(result.err());
    if !failures.is_empty() {
        let ledgers = streams.iter().map(|stream| lock(&stream.ledger));
        platform::flush_relay(ledgers.map(|ledger| (ledger.id.clone(), json!(ledger.get_printable_state()))));
    }
    Failures::check(failures)
}

/// Prints each stream's first state. `saved` or `config` is `None` where its file is bad.
fn announce<'a>(
    catalog: &'a ConfiguredCatalog,
    saved: Option<&SavedStates>,
    config: Option<&Config>,
    failures: &mut Vec<Failure>,
) -> Result<Vec<Announced<'a>>, Failure> {
    let mut streams = Vec::new();
    let mut refused = Vec::new();
    let hash_budget = platform::compute_hash_budget(catalog);
    for configured in &catalog.streams {
        let (id, method) = (configured.id(), Method::of(configured));
        let selection = config.map(|config| Selection::new(config, &id, method.cursor())).transpose();
        let previous = saved.and_then(|saved| saved.get(&id)).map(State::parse).transpose();
        let failure = previous.as_ref().err().or(selection.as_ref().err()).map(|it| it.clone().in_stream(&id));
        // A new first state would replace the unreadable one, which a full refresh alone can do without.
        if (saved.is_none() || previous.is_err()) && method != Method::FullRefresh {
            failures.extend(failure);
            refused.push(id);
            continue;
        }
        let (selection, previous) = (selection.ok().flatten(), previous.ok().flatten());
        let has_changed = previous.as_ref().zip(selection.as_ref()).is_some_and(|(previous, selection)| {
            previous.stage != Stage::Copy && (previous.method != method || previous.settings != selection.fingerprint)
        });
        let newly_selected = previous.as_ref().filter(|_| selection.is_some()).map(|it| it.newly_selected(configured));
        let is_upgrade = previous.as_ref().zip(selection.as_ref());
        let is_upgrade =
            is_upgrade.is_some_and(|(state, selection)| state.needs_upgrade_snapshot(configured, selection));
        let reason = match Vec::from_iter(newly_selected.unwrap_or_default()) {
            _ if has_changed => Some("its cursor or settings have changed".to_owned()),
            _ if is_upgrade => Some("version 0.1.0 may have left deleted documents in its table".to_owned()),
            names if names.is_empty() => None,
            names => Some(format!("earlier runs left out {}, which the catalog now has", names.join(", "))),
        };
        let state = State::begin(previous, configured, selection.as_ref());
        let note = state.copy_note();
        let mut ledger = Ledger::new(id, state, config.and_then(|config| config.checkpoint_records), hash_budget);
        ledger.checkpoint()?;
        if let Some(reason) = reason.filter(|_| method != Method::FullRefresh) {
            output::warn(format!("{}: {reason}, so {note}.", ledger.id));
        }
        streams.push((Announced { configured, selection: selection.into(), ledger: ledger.into() }, failure));
    }
    for configured in &catalog.streams {
        output::stream_status(&configured.id(), StreamStatus::Started)?;
    }
    refused.iter().try_for_each(|id| output::stream_status(id, StreamStatus::Incomplete))?;
    for (stream, failure) in streams.iter().filter(|(_, failure)| failure.is_some()) {
        lock(&stream.ledger).abandon(failure.clone());
    }
    Ok(streams.into_iter().map(|(stream, _)| stream).collect())
}

/// On Ctrl-C or SIGTERM, prints each stream's state and ends the process, so that the next run repeats nothing.
fn until_stopped(streams: &[Announced<'_>], work: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let (signal, events) = std::sync::mpsc::channel();
    let done = signal.clone();
    command::on_stop(move || {
        let _ = signal.send(true);
        // Nobody may be reading the output any more.
        std::thread::sleep(STOP_DEADLINE);
        std::process::exit(1);
    })?;
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if events.recv() == Ok(true) {
                streams.iter().for_each(|stream| lock(&stream.ledger).abandon(None));
                std::process::exit(1);
            }
        });
        let result = work();
        let _ = done.send(false);
        result
    })
}

fn read(config: &Config, announced: &[Announced<'_>]) -> Result<(), Failure> {
    if !announced.iter().any(|stream| lock(&stream.ledger).is_live()) {
        return Ok(());
    }
    let server = Server::connect(config)?;
    let ids: Vec<_> = announced.iter().map(|stream| stream.configured.id()).collect();
    offer::check_entries(&server, config, &ids)?;
    let run = Run::new(config, &server);
    let opened = threads::map(announced, config.workers as usize, |Announced { configured, selection, ledger }| {
        let selection = lock(selection).take()?;
        run.attempt(ledger, || Stream::open(&run, configured, selection, ledger))
    });
    schedule::read_all(&run, &opened.iter().flatten().collect::<Vec<_>>());
    run.failure.get().cloned().map_or(Ok(()), Err)
}

/// A pipe holds 64 kB by default, so writer and reader would take turns. This fails harmlessly on a file.
fn enlarge_pipe() {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(std::io::stdout(), 1 << 20);
}
