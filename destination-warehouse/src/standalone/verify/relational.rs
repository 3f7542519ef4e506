//! The second half of a migration's proof: the mirror equals MongoDB, and the relational tables follow from the mirror.

use airbyte_protocol::{ConfiguredCatalog, Failure};

use super::{MAX_LISTED, Verdict};
use crate::engine::Connection;
use crate::relational::{self, Audit};
use crate::standalone::console::{Console, printable};
use crate::standalone::pipeline::Pipeline;
use crate::stream::count;

impl Verdict {
    pub(super) fn audit(
        &mut self,
        pipeline: &Pipeline,
        catalog: &ConfiguredCatalog,
        console: &Console,
        repairs: bool,
    ) -> Result<(), Failure> {
        let (config, warehouse) = (&pipeline.destination, pipeline.destination.warehouse.open()?);
        let is_wanted = |stream: &str| catalog.streams.iter().any(|it| it.id().is_called(stream));
        for database in pipeline.databases_in(catalog) {
            let audits = relational::audit(warehouse.as_ref(), config, &database, is_wanted)?;
            audits.iter().for_each(|audit| console.say(describe(audit)));
            let faults: usize = audits.iter().map(|audit| audit.faults.len()).sum();
            let keys = count(faults as u64, "key");
            if faults > 0 && repairs {
                relational::repair(&mut Connection::new(warehouse.as_ref()), config, &database, &audits)?;
                console.say(format!("Repaired {keys} in the relational tables."));
                self.is_repaired = true;
            } else if faults > 0 {
                let fault = format!("The relational tables are wrong in {keys}. Run `verify` with --repair.");
                self.failures.push(Failure::system(fault));
            }
            self.changed += audits.iter().map(|audit| audit.queued).sum::<u64>();
            self.audits.extend(audits);
        }
        Ok(())
    }

    /// A failure if any row is set aside. No repair can mend that.
    pub fn set_aside(&self, cure: &str) -> Option<Failure> {
        let rows = self.audits.iter().map(|audit| audit.outcome.set_aside).sum();
        (rows > 0).then(|| Failure::config(format!("The relational tables refused {}. {cure}", count(rows, "row"))))
    }
}

fn describe(audit: &Audit) -> String {
    let mut lines = vec![audit.outcome.describe()];
    lines.extend((audit.queued > 0).then(|| format!("{} waiting for the next sync", count(audit.queued, "change"))));
    lines.extend(audit.faults.iter().take(MAX_LISTED).map(|(key, fault)| printable(&format!("{fault}: {key}"))));
    lines.extend((audit.faults.len() > MAX_LISTED).then(|| "--json lists the rest.".to_owned()));
    lines.extend(audit.reasons.iter().map(|(key, reason)| printable(&format!("set aside: {key}: {reason}"))));
    lines.extend(audit.unmapped.iter().map(|field| printable(&format!("no column: {field}"))));
    lines.join("\n  ")
}
