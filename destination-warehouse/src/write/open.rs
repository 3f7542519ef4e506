//! Opens the warehouse, its books, and a writer for each stream of a catalog.

use std::collections::BTreeMap;

use airbyte_protocol::failure::Failures;
use airbyte_protocol::{ConfiguredCatalog, Failure, output};

use super::worker::Slot;
use super::{Unwatched, Watcher};
use crate::config::Config;
use crate::dataset::Dataset;
use crate::engine::Connection;
use crate::relational::Migration;
use crate::stream::{Stored, StreamWriter, Target};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing may be committed, and a running sync goes on.
    Read,
    /// The streams are taken over from any run that has them.
    Write,
}

/// Does the same work on each stream, with no source. One that fails does not stop the others.
pub fn each_stream(
    config: &Config,
    catalog: &ConfiguredCatalog,
    access: Access,
    mut work: impl FnMut(&mut StreamWriter<'_>, &mut Connection<'_>) -> Result<(), Failure>,
) -> Result<(), Failures> {
    with_streams(config, catalog, access, &Unwatched, |_, writers, mut connection| {
        let results = writers.into_iter().map(|writer| {
            let mut writer = writer?;
            connection.serve(writer.table_name());
            work(&mut writer, &mut connection).map_err(|failure| failure.in_stream(&writer.target.id))
        });
        Failures::check(results.filter_map(Result::err).collect())
    })
}

pub(super) fn with_streams(
    config: &Config,
    catalog: &ConfiguredCatalog,
    access: Access,
    watcher: &dyn Watcher,
    work: impl for<'r> FnOnce(&'r [Target], Vec<Slot<'r>>, Connection<'r>) -> Result<(), Failures>,
) -> Result<(), Failures> {
    config.check_relational()?;
    let warehouse = config.warehouse.open()?;
    let warehouse = warehouse.as_ref();
    let target = |stream| Target::new(stream, config, warehouse.default_schema());
    let mut targets = catalog.streams.iter().map(target).collect::<Result<Vec<_>, _>>()?;
    // Names are given out in this order, so that two environments agree.
    targets.sort_by(|a, b| (&a.namespace, &a.id.name).cmp(&(&b.namespace, &b.id.name)));
    check_names(config, &targets)?;
    targets.iter().try_for_each(|target| warehouse.admit(target).map_err(|failure| failure.in_stream(&target.id)))?;

    let mut connection = Connection::open(warehouse)?;
    let migration = Migration::begin(&mut connection, config, &mut targets, access)?;

    let run = uuid::Uuid::new_v4().to_string();
    let mut by_dataset: BTreeMap<&str, Vec<&Target>> = BTreeMap::new();
    targets.iter().for_each(|target| by_dataset.entry(&target.dataset).or_default().push(target));
    let mut datasets = BTreeMap::new();
    for (name, targets) in by_dataset {
        let run = (access == Access::Write).then_some(run.as_str());
        datasets.insert(name, Dataset::open(&mut connection, name, &targets, run)?);
    }

    // Every stream names its own table before any names a child table.
    let stored: Vec<_> =
        targets.iter().map(|target| Stored::load(target, &datasets[&*target.dataset], warehouse)).collect();
    let writers = targets.iter().zip(stored).map(|(target, stored)| {
        let writer =
            stored.and_then(|stored| StreamWriter::new(target, &datasets[&*target.dataset], stored, warehouse, &run));
        writer.map_err(|failure| failure.in_stream(&target.id))
    });
    let mut failures = work(&targets, writers.collect(), connection).err().map(|it| it.0).unwrap_or_default();
    failures.extend(migration.into_iter().flat_map(|migration| migration.end(warehouse, watcher)));
    Failures::check(failures)
}

fn check_names(config: &Config, targets: &[Target]) -> Result<(), Failure> {
    if let Some([twin, _]) =
        targets.array_windows().find(|[a, b]| (&a.namespace, &a.id.name) == (&b.namespace, &b.id.name))
    {
        return Err(Failure::config(format!(
            "Two streams named {} would both go to the namespace {}. Give the one without a namespace its own.",
            twin.id.name, twin.namespace
        )));
    }
    // Only a warning, because a Clear job's catalog holds just some of the streams.
    let is_used = |name: &str| config.is_narrowed || targets.iter().any(|target| target.id.is_called(name));
    for unused in config.streams.iter().filter(|entry| !is_used(&entry.name)) {
        output::warn(format!("`streams` has settings for {}, which is not in this sync's catalog.", unused.name));
    }
    Ok(())
}
