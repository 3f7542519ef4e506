//! `sync`: discovers, resumes from the states in the warehouse, and writes what the source reads.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use airbyte_protocol::catalog::SyncMode;
use airbyte_protocol::failure::Failures;
use airbyte_protocol::{ConfiguredCatalog, Failure, FailureKind, command, output};
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;

use super::console::Console;
use super::pipeline::Pipeline;
use super::source::{self, Source};
use super::{Common, parts};
use crate::stream::{Report, count};
use crate::write;

/// How often `--follow` looks for new collections.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);
/// The id of the source's process, or 0.
static SOURCE: AtomicU32 = AtomicU32::new(0);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// Keep running, and apply changes as they come
    #[arg(long)]
    follow: bool,
    /// Copy this collection afresh. May be repeated
    #[arg(long, value_name = "COLLECTION")]
    fresh: Vec<String>,
    /// Try again the rows that relational tables refused
    #[arg(long)]
    retry: bool,
    #[command(flatten)]
    part: parts::Options,
}

pub fn run(options: &Options) -> Result<(), Failures> {
    let (console, mut pipeline) = options.common.open()?;
    let mut catalog = pipeline.catalog()?;
    if let Some(name) = options.fresh.iter().find(|name| !catalog.streams.iter().any(|it| it.id().is_called(name))) {
        return Err(Failure::config(format!(
            "--fresh names {name}, which this pipeline does not sync. Check the name."
        ))
        .into());
    }
    options.part.apply(&mut pipeline, &mut catalog)?;
    console.expect_share(if options.part.has_window() { 0 } else { options.part.shard.map_or(1, |shard| shard.count) });
    command::on_stop(stop)?;
    pipeline.destination.retry_set_aside |= options.retry;
    let first = once(&mut pipeline, &catalog, &options.fresh, &console, true);
    if !options.follow {
        return first;
    }
    first?;
    console.follow();
    pipeline.destination.retry_set_aside = false;
    let mut discovered_at = Instant::now();
    let mut pause = pipeline.destination.warehouse.follow_interval();
    while !waits_until_stopped(pause) {
        let mut round = || {
            if discovered_at.elapsed() >= DISCOVERY_INTERVAL {
                (catalog, discovered_at) = (pipeline.catalog()?, Instant::now());
            }
            // Copying a whole collection again and again is not following it.
            let streams = catalog.streams.iter().filter(|it| it.sync_mode == SyncMode::Incremental);
            let followed = ConfiguredCatalog { streams: streams.cloned().collect() };
            if followed.streams.is_empty() {
                return Err(Failure::config(
                    "No collection has change streams or a cursor, so there is nothing to follow. Give one a `cursor`.",
                )
                .into());
            }
            once(&mut pipeline, &followed, &[], &console, false)
        };
        let result = round();
        pause = pipeline.destination.warehouse.follow_interval();
        match result {
            Ok(()) => {}
            Err(Failures(failures)) if failures.iter().all(Failure::is_transient) => {
                failures.iter().for_each(output::warn);
                pause = pause.max(PAUSE_AFTER_FAILURE);
            }
            failed => return failed,
        }
    }
    Ok(())
}

/// One sync of these streams. It is reported if `is_news` or it found records.
fn once(
    pipeline: &mut Pipeline,
    catalog: &ConfiguredCatalog,
    fresh: &[String],
    console: &Console,
    is_news: bool,
) -> Result<(), Failures> {
    let started = Instant::now();
    let mut failures =
        pass(pipeline, catalog, fresh, console).err().map(|Failures(failures)| failures).unwrap_or_default();
    if IS_STOPPING.load(Ordering::SeqCst) && !failures.is_empty() {
        failures.retain(|failure| failure.kind != FailureKind::Transient);
        if is_news {
            failures.push(Failure::transient("Stopped before the end. The next sync goes on from here."));
        }
    }
    let reports = console.take_reports();
    if is_news || reports.iter().any(|report| report.records > 0) {
        let (seconds, errors) = (started.elapsed().as_secs_f64(), failures.iter().map(ToString::to_string));
        console.conclude(&json!({"streams": reports, "seconds": seconds, "errors": errors.collect::<Vec<_>>()}));
        if !reports.is_empty() {
            console.say(totals(&reports, seconds));
        }
    }
    Failures::check(failures)
}

/// Runs the source from the warehouse's states, leaving out those of the `fresh` streams, and writes its output.
pub fn pass(
    pipeline: &mut Pipeline,
    catalog: &ConfiguredCatalog,
    fresh: &[String],
    console: &Console,
) -> Result<(), Failures> {
    pipeline.destination.sync_started_at = Some(output::now_millis());
    let result = write::run(&pipeline.destination, catalog, console, |mut writers, connection| {
        writers.iter_mut().try_for_each(|writer| writer.notice_lost_raw(connection))?;
        let config = &parts::source_config(pipeline, &mut writers, connection)?;
        let kept = writers.iter().filter(|writer| !fresh.iter().any(|name| writer.target.id.is_called(name)));
        let reading = Source { config }.read(catalog, &kept.filter_map(|writer| writer.state()).collect::<Vec<_>>())?;
        SOURCE.store(reading.id(), Ordering::SeqCst);
        if IS_STOPPING.load(Ordering::SeqCst) {
            source::ask_to_stop(reading.id());
        }
        Ok(reading)
    });
    SOURCE.store(0, Ordering::SeqCst);
    result
}

fn totals(reports: &[Report], seconds: f64) -> String {
    let sum = |figure: fn(&Report) -> u64| reports.iter().map(figure).sum::<u64>();
    let billed = reports.iter().filter_map(|report| report.bytes_billed).reduce(|all, bytes| all + bytes);
    format!(
        "Records: {} from {} in {seconds:.1} s. New columns: {}. Flagged values: {}.{}",
        HumanCount(sum(|report| report.records)),
        count(reports.len() as u64, "collection"),
        sum(|report| report.new_columns.len() as u64),
        HumanCount(sum(|report| report.values_flagged)),
        billed.map(|bytes| format!(" Billed: {}.", HumanBytes(bytes))).unwrap_or_default(),
    )
}

/// The first signal lets the work so far be saved. A second ends the process, which is safe too.
fn stop() {
    if IS_STOPPING.swap(true, Ordering::SeqCst) {
        std::process::exit(130);
    }
    match SOURCE.load(Ordering::SeqCst) {
        0 => {}
        process => source::ask_to_stop(process),
    }
}

fn waits_until_stopped(pause: Duration) -> bool {
    let end = Instant::now() + pause;
    while !IS_STOPPING.load(Ordering::SeqCst) && Instant::now() < end {
        std::thread::sleep(Duration::from_millis(50));
    }
    IS_STOPPING.load(Ordering::SeqCst)
}
