//! With `surrogate_keys`, streams merge into a mirror, and each run ends by loading the relational tables from it.

mod admit;
mod audit;
mod load;
mod report;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use airbyte_protocol::{Failure, StreamId};
use warehouse_sql::relational::{Books, Plan};

pub use self::audit::{Audit, audit};
pub use self::report::Outcome;
use self::survey::Survey;
use crate::config::Config;
use crate::engine::{Connection, Session, Warehouse};
use crate::stream::Target;
use crate::write::{Access, Watcher};

/// A run that writes relational tables.
pub struct Migration<'a> {
    config: &'a Config,
    /// By name, each with the names of the run's streams.
    datasets: BTreeMap<String, Vec<String>>,
    _permit: Option<admit::Permit>,
}

impl<'a> Migration<'a> {
    /// Refuses what cannot work before anything is copied, and tells the mirror which fields to keep whole.
    /// `None` if the run writes no relational tables.
    pub fn begin(
        connection: &mut Connection<'_>,
        config: &'a Config,
        targets: &mut [Target],
        access: Access,
    ) -> Result<Option<Self>, Failure> {
        if !config.surrogate_keys {
            return Ok(None);
        }
        admit::streams(connection, config, targets)?;
        if access == Access::Read {
            return Ok(None);
        }
        let mut datasets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for target in targets {
            datasets.entry(target.naming.dataset(&target.namespace)).or_default().push(target.id.name.clone());
        }
        let books: Vec<_> = datasets.keys().map(|dataset| Books::of(dataset)).collect();
        let permit = (!config.is_cutting_over).then(|| admit::sync(connection.warehouse, &books)).transpose()?;
        admit::types(connection, config)?;
        Ok(Some(Self { config, datasets, _permit: permit }))
    }

    /// Loads whatever the mirror holds by now, even after a stream has failed.
    pub fn end(self, warehouse: &dyn Warehouse, watcher: &dyn Watcher) -> Vec<Failure> {
        let mut connection = Connection::new(warehouse);
        let load = |(dataset, coming): (&String, &Vec<String>)| {
            let survey = Survey { config: self.config, books: Books::of(dataset) };
            let outcomes = connection.retry(|session, _| load::run(session, &survey, coming, &[]))?;
            for outcome in outcomes {
                outcome.log(&survey.books);
                watcher.loaded(outcome);
            }
            Ok(())
        };
        self.datasets.iter().map(load).filter_map(Result::err).collect()
    }
}

/// Writes the faulty rows again, from the mirror.
pub fn repair(
    connection: &mut Connection<'_>,
    config: &Config,
    database: &str,
    audits: &[Audit],
) -> Result<(), Failure> {
    let survey = Survey::of(config, database);
    let _permit = admit::sync(connection.warehouse, std::slice::from_ref(&survey.books))?;
    connection.retry(|session, _| load::run(session, &survey, &[], audits)).map(drop)
}

/// The keys of a stream's rows that are set aside, and so still hold their old values: all, or those among some.
pub fn find_set_aside(config: &Config, stream: &StreamId, keys: &[String]) -> Result<BTreeSet<String>, Failure> {
    let (mut session, mut found) = (config.warehouse.open()?.connect()?, BTreeSet::new());
    let plan = Survey::of(config, stream.namespace.as_deref().unwrap_or_default()).plan(session.as_mut())?.plan;
    for loader in plan.loaders().filter(|loader| stream.is_called(loader.stream())) {
        found.extend(session.query(&loader.find_set_aside(keys))?.into_iter().flatten().flatten());
    }
    Ok(found)
}

/// Keeps every other run out from its start, until it is made or dropped.
pub struct CutOver {
    session: Box<dyn Session>,
    databases: Vec<String>,
}

impl CutOver {
    /// Waits for the syncs that are running.
    pub fn begin(warehouse: &dyn Warehouse, config: &Config, databases: Vec<String>) -> Result<Self, Failure> {
        let mut session = warehouse.connect()?;
        session.begin()?;
        for database in &databases {
            let books = Survey::of(config, database).books;
            session.execute(&[books.lock_for_cut_over()])?;
            survey::refuse_finished(session.as_mut(), &books)?;
        }
        Ok(Self { session, databases })
    }

    /// The streams that have relational tables.
    pub fn streams(&mut self, config: &Config) -> Result<Vec<String>, Failure> {
        let mut streams = Vec::new();
        for database in &self.databases {
            let plan = Survey::of(config, database).current_plan(self.session.as_mut())?;
            streams.extend(plan.iter().flat_map(Plan::roots).map(|root| root.stream().to_owned()));
        }
        Ok(streams)
    }

    /// Sets the sequences, and refuses every later sync.
    pub fn make(mut self, config: &Config) -> Result<(), Failure> {
        for database in &self.databases {
            let survey = Survey::of(config, database);
            let Some(plan) = survey.current_plan(self.session.as_mut())? else { continue };
            let sequences = plan.loaders().filter_map(|loader| loader.advance_sequence());
            self.session.execute(&sequences.chain([survey.books.note_finished()]).collect::<Vec<_>>())?;
        }
        self.session.commit()
    }
}
