//! What only BigQuery must do. Most of these tests reach the emulator through a proxy that records and injects faults.

mod access;
mod analyzer;
mod faults;
mod limits;
mod partitions;
pub mod proxy;
mod scheduled;
mod writers;

use std::sync::Arc;

use serde_json::{Value, json};

use self::proxy::{Action, Proxy, Request};
use crate::harness::{BigQuery, Engine, Stream, Warehouse};

/// The emulator, which the connector reaches through a proxy, and the test directly.
struct Proxied {
    engine: BigQuery,
    settings: Value,
}

impl Engine for Proxied {
    fn config(&self) -> Value {
        self.settings.clone()
    }

    fn run(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        self.engine.run(sql)
    }

    fn table(&self, dataset: &str, table: &str) -> String {
        self.engine.table(dataset, table)
    }

    fn columns(&self, dataset: &str, table: &str) -> Vec<(String, String)> {
        self.engine.columns(dataset, table)
    }

    fn as_text(&self, column: &str, type_name: &str) -> String {
        self.engine.as_text(column, type_name)
    }
}

/// `settings` gives more of the `warehouse` settings, from the proxy's address.
fn behind_proxy(settings: impl FnOnce(&str) -> Value) -> (Warehouse, Arc<Proxy>) {
    let proxy = Proxy::start();
    let mut all = test_support::bigquery_settings(proxy.port);
    all["load_interval_seconds"] = 1.into();
    for (key, value) in settings(&format!("http://127.0.0.1:{}", proxy.port)).as_object().unwrap() {
        all[key] = value.clone();
    }
    all.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    (Warehouse::new(Proxied { engine: BigQuery::emulator(), settings: all }), proxy)
}

fn watched() -> (Warehouse, Arc<Proxy>) {
    behind_proxy(|_| json!({}))
}

/// An append stream, in which anything done twice would show.
fn appended(warehouse: &Warehouse) -> Stream {
    warehouse.collection("c", json!({"_id": "long"})).append()
}

fn is_merge(request: &Request) -> bool {
    request.sql().is_some_and(|sql| sql.contains("BEGIN TRANSACTION") && sql.contains("_airbyte_raw_id"))
}

/// Does this to the first request that matches, and passes all others.
fn once(matches: impl Fn(&Request) -> bool + Send + 'static, action: Action) -> impl FnMut(&Request) -> Action + Send {
    let mut action = Some(action);
    move |request| action.take_if(|_| matches(request)).unwrap_or(Action::Pass)
}
