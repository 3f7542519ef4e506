//! One history, as it is played out in a collection and in its stream's settings.

use std::collections::HashMap;

use bson::doc;
use serde_json::{Value, json};
use test_support::configure;

use super::history::{History, Step};
use super::model::{Model, PRIVATE};
use crate::checker::rebuild_across_catalogs;
use crate::database::Database;
use crate::invented;
use crate::scenario::CURSOR;
use crate::warehouse::Warehouse;

pub struct Subject<'a> {
    pub name: String,
    history: &'a History,
    model: Model,
    /// The stream at each discovery so far, and which of them each raw id was read with.
    streams: Vec<Value>,
    read_with: HashMap<String, usize>,
    pub wants_discovery: bool,
    keeps_arrays: bool,
    pub state: Option<Value>,
    old_states: Vec<Value>,
}

impl<'a> Subject<'a> {
    pub fn new(name: String, history: &'a History) -> Self {
        let (model, (streams, read_with, state, old_states)) = (Model::new(history.mode), Default::default());
        Self { name, history, model, streams, read_with, wants_discovery: true, keeps_arrays: false, state, old_states }
    }

    /// Takes the steps that come before this sync.
    pub fn prepare(&mut self, sync: usize, database: &Database) {
        for (_, step) in self.history.steps.iter().filter(|(before, _)| *before == sync) {
            self.model.apply(step);
            match step {
                Step::Put(number, _) => database.put(&self.name, &self.model.documents[number]),
                Step::Update(number, value) => {
                    if let Some(document) = self.model.documents.get(number) {
                        let fields =
                            doc! {"updated": value, "version": document.get("version"), CURSOR: document.get(CURSOR)};
                        database.update(&self.name, doc! {"_id": invented::key(*number)}, doc! {"$set": fields});
                    }
                }
                Step::Delete(number) => database.delete(&self.name, &[doc! {"_id": invented::key(*number)}]),
                Step::Recreate => {
                    ["drop", "create"].into_iter().for_each(|it| _ = database.command(doc! {it: &self.name}))
                }
                Step::Replay(back) => self.state = self.old_states.iter().rev().take(back + 1).next_back().cloned(),
                Step::ForgetState => self.state = None,
                Step::ToggleArrays => self.keeps_arrays ^= true,
                Step::Rediscover => self.wants_discovery = true,
                Step::Choose(_) | Step::ToggleExclude => {}
            }
        }
        // An empty collection offers no cursor field.
        self.wants_discovery &= !self.model.documents.is_empty();
    }

    pub fn adopt(&mut self, discovered: &Value) {
        let mut streams = discovered["streams"].as_array().unwrap().iter();
        self.streams.push(streams.find(|stream| stream["name"] == self.name).unwrap().clone());
        self.wants_discovery = false;
    }

    pub fn catalog_entry(&self) -> Value {
        configure(self.streams.last().unwrap(), self.model.mode)
    }

    pub fn source_settings(&self) -> Value {
        json!({"name": self.name, "exclude": self.model.excludes.then_some([PRIVATE])})
    }

    pub fn destination_settings(&self) -> Value {
        json!({"name": self.name, "arrays": if self.keeps_arrays { "json" } else { "tables" }})
    }

    /// Follows a sync that echoed these states, and panics unless the tables equal the model.
    pub fn check(&mut self, states: &[Value], warehouse: &dyn Warehouse) {
        if !self.model.sync() {
            self.old_states.clear();
        }
        self.state = states.iter().rfind(|state| state["stream"]["stream_descriptor"]["name"] == self.name).cloned();
        self.old_states.extend(self.state.clone());
        let table = format!("{}.{}", self.streams[0]["namespace"].as_str().unwrap(), self.name);
        for raw_id in warehouse.select(&["_airbyte_raw_id"], &table).into_iter().flatten().flatten() {
            self.read_with.entry(raw_id).or_insert(self.streams.len() - 1);
        }
        let catalogs = |raw_id: &str| &self.streams[self.read_with[raw_id]]["json_schema"];
        self.model.assert_matches(rebuild_across_catalogs(warehouse, &self.streams[0], &catalogs));
    }
}
