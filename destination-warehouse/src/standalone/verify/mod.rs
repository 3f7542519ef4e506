//! `verify`: reads MongoDB and the tables side by side, and compares a digest of each document's values.

mod changes;
mod relational;
mod repair;
mod subject;
mod tally;

use std::collections::BTreeMap;

use airbyte_protocol::failure::Failures;
use airbyte_protocol::{ConfiguredCatalog, Failure, output};
use indicatif::HumanCount;
use serde_json::{Value, json};
use warehouse_sql::names::TableNames;

use self::subject::Subject;
use self::tally::{Fault, Finding, Origin, Tally};
use super::Common;
use super::books::{self, Synced};
use super::console::{Console, printable};
use super::pipeline::Pipeline;
use super::source::Item;
use crate::engine::{Connection, Warehouse};
use crate::relational::Audit;
use crate::stream::{Target, count, list};
use crate::write::Watcher;

/// Past this many keys in all, a fresh copy is the better repair.
const MAX_FAULTS: usize = 1_000_000;
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// Mend the rows that are missing, extra or different
    #[arg(long)]
    repair: bool,
}

/// A stream's faults, by key.
type Faults = BTreeMap<String, Fault>;

pub struct Verdict {
    streams: Vec<Value>,
    /// Of the relational tables, if there are any.
    pub audits: Vec<Audit>,
    /// How many documents have changed since the last sync.
    pub changed: u64,
    is_repaired: bool,
    pub failures: Vec<Failure>,
}

impl Verdict {
    pub fn result(&self) -> Value {
        let mut result = json!({"streams": self.streams, "repaired": self.is_repaired});
        if !self.audits.is_empty() {
            result["relational"] = json!(self.audits);
        }
        result
    }
}

pub fn run(options: &Options) -> Result<(), Failures> {
    let (console, mut pipeline) = options.common.open()?;
    let catalog = pipeline.catalog()?;
    let mut verdict = examine(&mut pipeline, &catalog, &console, options.repair)?;
    verdict.failures.extend(verdict.set_aside("Mend the documents, or mend the tables and run `sync --retry`."));
    console.conclude(&verdict.result());
    Failures::check(verdict.failures)
}

/// Says what it finds as it goes.
pub fn examine(
    pipeline: &mut Pipeline,
    catalog: &ConfiguredCatalog,
    console: &Console,
    repairs: bool,
) -> Result<Verdict, Failures> {
    pipeline.destination.check_relational()?;
    let warehouse = pipeline.destination.warehouse.open()?;
    let synced = books::read(&mut Connection::open(warehouse.as_ref())?, pipeline)?;
    let (subjects, mut failures) = choose(catalog, &synced, pipeline, warehouse.as_ref())?;
    let verifier = Verifier { pipeline, warehouse: warehouse.as_ref(), subjects: &subjects };
    let (documents, mut faults) = verifier.compare(console)?;
    console.take_reports();

    let (mut results, mut all_changed) = (Vec::new(), 0);
    for ((subject, documents), faults) in subjects.iter().zip(documents).zip(&mut faults) {
        warn_of_gaps(subject);
        let before = faults.len();
        verifier.excuse_changes(subject, faults)?;
        let (stream, changed) = (subject.target.id.to_string(), before - faults.len());
        all_changed += changed as u64;
        console.say(describe(&stream, documents, changed, faults));
        results
            .push(json!({"stream": stream, "documents": documents, "changed_since_sync": changed, "faults": faults}));
    }
    let damaged: Vec<_> = subjects.iter().zip(&faults).filter(|(_, faults)| !faults.is_empty()).collect();
    let keys = count(faults.iter().map(Faults::len).sum::<usize>() as u64, "key");
    let is_repaired = repairs && !damaged.is_empty();
    if is_repaired {
        let mending = damaged.iter().map(|(subject, faults)| repair::prepare(&verifier, subject, faults));
        let mending = mending.collect::<Result<Vec<_>, _>>()?;
        // Only one handle at a time can have a DuckDB file.
        drop(warehouse);
        mending.into_iter().try_for_each(|mending| mending.apply(pipeline, console))?;
        console.say(format!("Repaired {keys}."));
    } else if !damaged.is_empty() {
        failures
            .push(Failure::system(format!("The tables differ from MongoDB in {keys}. Run `verify` with --repair.")));
    }
    let mut verdict = Verdict { streams: results, audits: Vec::new(), changed: all_changed, is_repaired, failures };
    if pipeline.destination.surrogate_keys {
        verdict.audit(pipeline, catalog, console, repairs)?;
    }
    Ok(verdict)
}

/// The streams that can be compared, and a failure for each that should be but cannot.
fn choose<'a>(
    catalog: &'a ConfiguredCatalog,
    synced: &'a [Synced],
    pipeline: &Pipeline,
    warehouse: &dyn Warehouse,
) -> Result<(Vec<Subject<'a>>, Vec<Failure>), Failure> {
    let (mut subjects, mut failures) = (Vec::new(), Vec::new());
    for configured in &catalog.streams {
        let target = Target::new(configured, &pipeline.destination, warehouse.default_schema())?;
        match synced.iter().find(|it| it.id == target.id).filter(|it| it.is_settled()) {
            _ if !target.is_dedup() && !target.is_overwrite && target.is_full_refresh => {
                output::warn(format!("{} is not verified: its tables hold a copy from each sync.", target.id));
            }
            _ if target.contract.key.is_empty() => {
                output::warn(format!("{} is not verified: it has no key.", target.id))
            }
            Some(synced) => subjects.push(Subject { configured, target, synced }),
            None => failures.push(
                Failure::transient(
                    "Its tables are behind raw, or missing. Run `sync`, or `normalize` if it is `raw_only`.",
                )
                .in_stream(&target.id),
            ),
        }
    }
    if subjects.is_empty() && failures.is_empty() {
        return Err(Failure::config(
            "No collection can be verified. That needs a key, and another mode than append_copies.",
        ));
    }
    Ok((subjects, failures))
}

struct Verifier<'a> {
    pipeline: &'a Pipeline,
    warehouse: &'a dyn Warehouse,
    subjects: &'a [Subject<'a>],
}

impl Verifier<'_> {
    /// Each stream's number of documents, and the keys on which the two sides disagree.
    fn compare(&self, console: &Console) -> Result<(Vec<u64>, Vec<Faults>), Failure> {
        let (warehouse, subjects) = (self.warehouse, self.subjects);
        let (read, scanned) = std::thread::scope(|scope| {
            let scanning = scope.spawn(|| scan_tables(warehouse, subjects));
            (self.read_documents(console), scanning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let ((documents, expected), stored) = (read?, scanned?);
        let (mut faults, mut found) = (vec![Faults::new(); subjects.len()], 0);
        let note = |stream: usize, key, fault| {
            found += 1;
            if found <= MAX_FAULTS {
                faults[stream].insert(key, fault);
            }
        };
        expected.compare(stored, note).map_err(Failure::no_disk)?;
        if found > MAX_FAULTS {
            return Err(Failure::system(format!(
                "{} keys differ, which is too many to list or repair. Run `sync` and verify again, or copy afresh with \
                 `sync --fresh`.",
                HumanCount(found as u64)
            )));
        }
        Ok((documents, faults))
    }

    fn read_documents(&self, console: &Console) -> Result<(Vec<u64>, Tally), Failure> {
        let (mut documents, mut tally) = (vec![0; self.subjects.len()], Tally::new().map_err(Failure::no_disk)?);
        let table_names = TableNames::default();
        let mut readers: Vec<_> = self.subjects.iter().map(|it| it.reader(self.warehouse, &table_names)).collect();
        let mut stream = 0;
        self.pipeline.source().read_whole(self.subjects.iter().map(|it| it.configured))?.for_each(|item| {
            let Item::Record(record) = item else { return Ok(true) };
            if !self.subjects[stream].sent(&record) {
                stream = self.subjects.iter().position(|subject| subject.sent(&record)).unwrap_or(0);
            }
            let (key, digest) = readers[stream].digest(&record)?;
            documents[stream] += 1;
            if documents[stream] % 10_000 == 0 {
                console.landed(&self.subjects[stream].target.id, 10_000);
            }
            tally
                .add(stream, Finding { key: &key, origin: Origin::Document, digest, position: "" })
                .map(|()| true)
                .map_err(Failure::no_disk)
        })?;
        Ok((documents, tally))
    }
}

fn scan_tables(warehouse: &dyn Warehouse, subjects: &[Subject<'_>]) -> Result<Tally, Failure> {
    let mut tally = Tally::new().map_err(Failure::no_disk)?;
    for (stream, subject) in subjects.iter().enumerate() {
        let scanned = subject.scan(warehouse, |finding| tally.add(stream, finding).map_err(Failure::no_disk));
        scanned.map_err(|failure| failure.in_stream(&subject.target.id))?;
    }
    Ok(tally)
}

fn warn_of_gaps(Subject { target, synced, .. }: &Subject<'_>) {
    let unfinished = synced.slices().into_iter().filter(|(_, is_complete)| !is_complete).map(|(name, _)| name);
    if let Some(parts) = list(unfinished.collect()) {
        output::warn(format!("{}: these parts are not complete: {parts}.", target.id));
    }
    if let Some(fields) = list(synced.schema.frozen_fields()) {
        output::warn(format!("{}: these fields are frozen, and are not compared: {fields}.", target.id));
    }
}

fn describe(stream: &str, documents: u64, changed: usize, faults: &Faults) -> String {
    let verdict = if faults.is_empty() { "all equal".to_owned() } else { format!("{} wrong", faults.len()) };
    let changed =
        if changed == 0 { String::new() } else { format!(", apart from {changed} changed since the last sync") };
    let mut text = format!("{stream}: {}, {verdict}{changed}.", count(documents, "document"));
    for (key, fault) in faults.iter().take(MAX_LISTED) {
        text += &format!("\n  {}: {}", format!("{fault:?}").to_lowercase(), printable(key));
    }
    if faults.len() > MAX_LISTED {
        text += "\n  --json lists the rest.";
    }
    text
}
