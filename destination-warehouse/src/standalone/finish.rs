//! `finish`: the cut-over of a migration. It changes nothing for good unless the copy is proven.

use airbyte_protocol::Failure;
use airbyte_protocol::failure::Failures;

use super::verify::{self, Verdict};
use super::{Common, sync};
use crate::relational::CutOver;
use crate::stream::{count, list};

const ACCEPT: &str = "To finish without them, add --accept-losses.";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// Finish even though rows are set aside, fields have no column, or a table is no longer synced
    #[arg(long)]
    accept_losses: bool,
}

pub fn run(options: &Options) -> Result<(), Failures> {
    let (console, mut pipeline) = options.common.open()?;
    if !pipeline.destination.surrogate_keys {
        return Err(
            Failure::config("`finish` ends a migration, and this pipeline is none. Set `surrogate_keys`.").into()
        );
    }
    if pipeline.destination.is_narrowed {
        return Err(Failure::config("A cut-over is for every collection at once. Leave out --only.").into());
    }
    let (catalog, warehouse) = (pipeline.catalog()?, pipeline.destination.warehouse.open()?);
    let mut cut_over = CutOver::begin(warehouse.as_ref(), &pipeline.destination, pipeline.databases_in(&catalog))?;

    (pipeline.destination.is_cutting_over, pipeline.destination.retry_set_aside) = (true, true);
    pipeline.destination.merge_now();
    sync::pass(&mut pipeline, &catalog, &[], &console)?;
    let mut verdict = verify::examine(&mut pipeline, &catalog, &console, false)?;
    let mut failures = std::mem::take(&mut verdict.failures);
    failures.extend((verdict.changed > 0).then(|| {
        Failure::config(format!(
            "MongoDB is still being written: {} changed after the last sync. Stop the application, then run again.",
            count(verdict.changed, "document")
        ))
    }));
    if !options.accept_losses {
        failures.extend(verdict.set_aside(&format!("Mend the documents or the tables. {ACCEPT}")));
        failures.extend(unmapped(&verdict));
        let mut unverified = cut_over.streams(&pipeline.destination)?;
        unverified.retain(|stream| verdict.audits.iter().all(|audit| audit.stream != *stream));
        failures.extend(list(unverified).map(|streams| {
            Failure::config(format!(
                "The tables of {streams} may be stale: the pipeline skips the collection, or it is gone. Sync it. To \
                 finish with them as they are, add --accept-losses."
            ))
        }));
    }
    if failures.is_empty() {
        cut_over.make(&pipeline.destination)?;
        console.say("Finished. The sequences are set, and later syncs are refused. The application can start.");
    }
    let mut result = verdict.result();
    result["finished"] = failures.is_empty().into();
    console.conclude(&result);
    Failures::check(failures)
}

fn unmapped(verdict: &Verdict) -> Option<Failure> {
    let fields: usize = verdict.audits.iter().map(|audit| audit.unmapped.len()).sum();
    (fields > 0).then(|| {
        let fields = count(fields as u64, "field");
        Failure::config(format!("There is no column for {fields}. In `fields`, give each one, or `omit` it. {ACCEPT}"))
    })
}
