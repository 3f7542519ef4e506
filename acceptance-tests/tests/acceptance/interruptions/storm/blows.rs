//! Syncs that are each struck once: by a kill at a random moment, a fail point, or the network.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use test_support::torture::{FAIL_POINT, FAIL_POINTS};
use test_support::{Connector, Invocation, Mishap, Network, Outcome, Pipeline, SyncMode, shared, spawn_pipe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    SourceKill,
    DestinationKill,
    FailPoint,
    MongodbFault,
    WarehouseFault,
}

pub struct Target<'a> {
    pipeline: &'a mut Pipeline,
    /// The pipeline file, where the syncs are standalone and keep their state in the warehouse.
    file: Option<Value>,
    mongodb: Network,
    warehouse: Option<Network>,
    /// Whether a state may have committed without being echoed, so that an append repeats its records.
    pub may_repeat: bool,
}

impl<'a> Target<'a> {
    pub fn new(pipeline: &'a mut Pipeline, collections: &[(&str, SyncMode)], is_standalone: bool) -> Self {
        let mongodb = Network::before(shared::mongodb().port);
        let uri = format!("mongodb://{}/?directConnection=true", mongodb.host());
        pipeline.source_config["database_config"]["connection_string"] = uri.into();
        let warehouse = Network::before_warehouse(&mut pipeline.destination_config["warehouse"]);
        let entry = |(name, mode): &(&str, SyncMode)| match mode {
            SyncMode::IncrementalAppend(cursor) => json!({"name": name, "mode": "append", "cursor": cursor}),
            SyncMode::IncrementalDedup(cursor) => json!({"name": name, "mode": "dedup", "cursor": cursor}),
            _ => json!({"name": name, "mode": "overwrite"}),
        };
        let file = is_standalone.then(|| {
            let entries: Value = collections.iter().map(entry).collect();
            json!({"source": pipeline.source_config, "destination": pipeline.destination_config, "collections": entries})
        });
        Self { pipeline, file, mongodb, warehouse, may_repeat: false }
    }

    pub fn blows(&self) -> Vec<Blow> {
        let mut blows = vec![Blow::DestinationKill, Blow::DestinationKill, Blow::FailPoint, Blow::MongodbFault];
        blows.extend(self.file.is_none().then_some([Blow::SourceKill; 2]).into_iter().flatten());
        blows.extend(self.warehouse.as_ref().map(|_| Blow::WarehouseFault));
        blows
    }

    /// Runs a sync, and tells whether the blow landed before its end. A kill comes after `moment`.
    pub fn sync(&mut self, blow: Option<Blow>, moment: Duration, rng: &mut Rng) -> (Outcome, bool) {
        let mut command = self.destination();
        let mishap = if rng.bool() { Mishap::Cut } else { Mishap::LoseReply };
        match (blow, &self.warehouse) {
            (Some(Blow::FailPoint), _) => {
                command = command.env(FAIL_POINT, format!("{}:{}", rng.choice(FAIL_POINTS).unwrap(), rng.u8(1..8)));
            }
            (Some(Blow::MongodbFault), _) => self.mongodb.strike_after(mishap, rng.usize(..50)),
            (Some(Blow::WarehouseFault), Some(network)) => network.strike_after(mishap, rng.usize(..100)),
            _ => {}
        }
        let (mut source, destination) = match self.file {
            Some(_) => (None, command.spawn()),
            None => {
                let (source, destination) = spawn_pipe(self.pipeline.read(), command);
                (Some(source), destination)
            }
        };
        if matches!(blow, Some(Blow::SourceKill | Blow::DestinationKill)) {
            std::thread::sleep(moment);
        }
        let killed_source = source.take_if(|_| blow == Some(Blow::SourceKill)).map(|source| source.kill());
        let outcome = if blow == Some(Blow::DestinationKill) { destination.kill() } else { destination.finish() };
        if self.file.is_none() {
            self.pipeline.keep_state(&outcome);
            self.may_repeat |= outcome.code.is_none();
            let errors = outcome.errors();
            assert!(errors.iter().all(|error| error["failure_type"] == "transient_error"), "{blow:?}: {errors:?}");
        }
        let is_struck = self.mongodb.calm() | self.warehouse.as_ref().is_some_and(Network::calm);
        let is_killed = outcome.code.is_none() || killed_source.is_some_and(|source| source.code.is_none());
        assert!(is_struck || is_killed || outcome.code == Some(0), "{outcome:?}");
        (outcome, is_struck || is_killed)
    }

    fn destination(&self) -> Invocation {
        match &self.file {
            Some(file) => Connector::destination().command("sync").positional_file("pipeline.json", file.to_string()),
            None => self.pipeline.write(),
        }
    }
}
