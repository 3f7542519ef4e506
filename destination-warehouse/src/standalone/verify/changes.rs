//! Tells the documents that have changed since the last sync from the rows that are wrong.

use std::collections::BTreeMap;

use airbyte_protocol::{ConfiguredCatalog, Failure};
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::digest::Digest;
use warehouse_sql::plan::Planner;

use super::subject::{self, Subject};
use super::tally::Fault;
use super::{Faults, Verifier};
use crate::standalone::source::Item;

/// A key's rows, and its newest record in raw with its position.
#[derive(Default)]
struct Balance {
    stored: Digest,
    landed: (String, Digest),
}

impl Verifier<'_> {
    /// Drops the keys whose documents have changed since the last sync.
    pub(super) fn excuse_changes(&self, subject: &Subject<'_>, faults: &mut Faults) -> Result<(), Failure> {
        let state = subject.synced.whole().and_then(|whole| whole.resumable_state());
        match state.filter(|_| !subject.target.is_full_refresh) {
            _ if faults.is_empty() => Ok(()),
            Some(state) => self.excuse_coming(subject, state, faults),
            None => self.excuse_as_landed(subject, faults),
        }
    }

    /// The next sync will bring these.
    fn excuse_coming(&self, subject: &Subject<'_>, state: &str, faults: &mut Faults) -> Result<(), Failure> {
        let (catalog, table_names) =
            (ConfiguredCatalog { streams: vec![subject.configured.clone()] }, TableNames::default());
        let mut reader = subject.reader(self.warehouse, &table_names);
        self.pipeline.source().read(&catalog, &[state])?.for_each(|item| {
            if let Item::Record(record) = item {
                faults.remove(reader.key(&record)?.0.as_ref());
            }
            Ok(true)
        })
    }

    /// Nothing tells what changed in a collection that is read whole, but raw tells what the last sync read.
    fn excuse_as_landed(&self, subject: &Subject<'_>, faults: &mut Faults) -> Result<(), Failure> {
        // A document that no part has read is missing, however old it is.
        let is_covered = subject.synced.is_covered();
        let is_unread = |fault: &Fault| *fault == Fault::Missing && !is_covered;
        let mut balances: BTreeMap<_, _> = faults.keys().map(|key| (key.clone(), Balance::default())).collect();
        let is_intact = subject.scan(self.warehouse, |finding| {
            balances.get_mut(finding.key).into_iter().for_each(|balance| balance.stored.add(finding.digest.0));
            Ok(())
        })?;
        if !self.warehouse.limits().has_columns() {
            // The files are what was read.
            faults.retain(|_, fault| !is_intact || is_unread(fault));
            return Ok(());
        }
        let (mut session, planner) = (self.warehouse.connect()?, subject.synced.planner(self.warehouse.dialect()));
        for (part, stored) in subject.synced.parts.iter().filter(|(_, part)| part.progress.merged.records > 0) {
            let found_since = stored.progress.past_sweeps().map(|unfound| unfound.position).max().unwrap_or_default();
            session.scan_raw(&Planner { part, ..planner }, stored.progress.base, stored.watermark, &mut |record| {
                let balance = balances.get_mut(record.key).filter(|_| *record.position >= *found_since);
                if let Some(Balance { landed, .. }) = balance.filter(|balance| *balance.landed.0 <= *record.position) {
                    let digest = subject::digest(Some(planner.schema), record.json)?;
                    *landed = (record.position.to_owned(), if record.is_deleted { Digest::default() } else { digest });
                }
                Ok(())
            })?;
        }
        faults.retain(|key, fault| {
            is_unread(fault) || balances.get(key).is_none_or(|balance| balance.stored != balance.landed.1)
        });
        Ok(())
    }
}
