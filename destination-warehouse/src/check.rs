//! `check`: does what a sync would do in each of its datasets, and undoes it.

use std::collections::BTreeSet;

use airbyte_protocol::{ConfiguredStream, Failure};
use warehouse_sql::dialect::TableName;
use warehouse_sql::plan;

use crate::config::Config;
use crate::stream::Target;

/// `streams` is empty if the catalog is not known.
pub fn run(config: &Config, streams: &[ConfiguredStream]) -> Result<(), Failure> {
    config.check_relational()?;
    let warehouse = config.warehouse.open()?;
    let default_namespace = config.default_schema.as_deref().unwrap_or(warehouse.default_schema());
    let mut namespaces = BTreeSet::from_iter(config.default_schema.clone().filter(|_| streams.is_empty()));
    for stream in streams {
        let target = Target::new(stream, config, warehouse.default_schema())?;
        let checked = warehouse.admit(&target).and_then(|()| target.check(warehouse.as_ref()));
        checked.map_err(|failure| failure.in_stream(&target.id))?;
        namespaces.insert(target.namespace);
    }
    let check_dataset = |dataset: String, raw_dataset: &str| {
        let probe = TableName { dataset, name: format!("_ab_check_{}", uuid::Uuid::new_v4().simple()) };
        warehouse.check(&probe, raw_dataset)
    };
    if namespaces.is_empty() {
        // No stream may ever use the engine's default, such as Postgres's `public`, so that need not be writable.
        let raw_dataset = plan::raw_dataset(&config.dataset(default_namespace));
        return check_dataset(raw_dataset.clone(), &raw_dataset);
    }
    namespaces.iter().try_for_each(|namespace| {
        let raw_dataset = plan::raw_dataset(&config.dataset(namespace));
        // With relational tables, the last two differ.
        let datasets = [raw_dataset.clone(), config.dataset(namespace), config.naming().dataset(namespace)];
        BTreeSet::from(datasets).into_iter().try_for_each(|dataset| check_dataset(dataset, &raw_dataset))
    })
}
