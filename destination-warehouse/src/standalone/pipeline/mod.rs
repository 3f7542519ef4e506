//! A pipeline: the two connectors' configs, and how each collection is synced.

mod choices;
mod file;
mod scalars;

use std::path::Path;

use airbyte_protocol::catalog::Stream;
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, Failure, StreamId, config, output, slips};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::choices::{Choice, Mode, Rule};
use self::file::File;
use super::source::Source;
use crate::config::Config;

/// # Pipeline
#[derive(Deserialize, JsonSchema)]
struct Keys {
    /// The config of source-mongodb.
    source: Map<String, Value>,
    /// The config of destination-warehouse. Without it, tables go to DuckDB in warehouse.duckdb.
    #[serde(default)]
    destination: Map<String, Value>,
    /// How collections are synced. The first entry that matches counts; the others are followed by change streams.
    #[serde(default)]
    collections: Vec<Choice>,
    /// A folder, from this file, in which each YAML or JSON file is one more entry of `collections`.
    collections_folder: Option<String>,
}

pub struct Pipeline {
    source: Value,
    pub destination: Config,
    rules: Vec<Rule>,
    /// The collections that a command is limited to, if it is.
    only: Vec<String>,
    file: Option<File>,
}

/// The JSON Schema of a pipeline file, for editors.
pub fn json_schema() -> Result<Value, Failure> {
    let mut schema = airbyte_protocol::spec::connection_specification::<Keys>();
    let specs = [("source", Source::spec()?), ("destination", crate::config::spec())];
    for (key, mut spec) in specs {
        schema["properties"][key] = spec["connectionSpecification"].take();
        schema["properties"][key].as_object_mut().and_then(|config| config.shift_remove("$schema"));
    }
    Ok(schema)
}

/// The source's config for a connection string. Its path names the database, so the log-in's is in `authSource`.
pub fn source_for(connection_string: &str) -> Result<Value, Failure> {
    let after_login =
        connection_string.split_once("://").map_or("", |(_, rest)| rest).rsplit('@').next().unwrap_or_default();
    let database = after_login.split('?').next().and_then(|address| address.split_once('/')).map(|(_, name)| name);
    let database = database.filter(|name| !name.is_empty()).ok_or_else(|| {
        Failure::config("The connection string names no database. Put it after the host: mongodb://localhost/shop.")
    })?;
    let database_config = json!({
        "cluster_type": "SELF_MANAGED_REPLICA_SET", "connection_string": connection_string, "databases": [database],
    });
    Ok(json!({"database_config": database_config}))
}

impl Pipeline {
    pub fn load(argument: &str) -> Result<Self, Failure> {
        if argument.contains("://") {
            let (source, destination) = (source_for(argument)?, config::parse(json!({}))?);
            return Ok(Self { source, destination, rules: Vec::new(), only: Vec::new(), file: None });
        }
        let file = File::read(Path::new(argument))?;
        let value = file.value()?;
        if let Some(unknown) = value.as_object().into_iter().flatten().map(|(key, _)| key).find(|key| !is_key(key)) {
            let meant = slips::nearest(unknown, KEYS.into_iter())
                .map_or(format!("Choose from {}.", KEYS.join(", ")), |it| format!("Did you mean `{it}`?"));
            return Err(file.explain(Failure::config(format!("`{unknown}` is not a key of a pipeline. {meant}")), ""));
        }
        let mut keys: Keys = config::parse(value).map_err(|failure| file.explain(failure, ""))?;
        for (index, choice) in keys.collections.iter().enumerate() {
            choice.check().map_err(|failure| {
                let message = failure.message.replace("`streams.0.", &format!("`collections.{index}.destination."));
                file.explain(Failure { message, ..failure }, "")
            })?;
        }
        if let Some(folder) = &keys.collections_folder {
            keys.collections.splice(0..0, choices::read_folder(&file.beside(folder))?);
        }
        for choice in &mut keys.collections {
            choice.add_settings(&mut keys.source, &mut keys.destination)?;
        }
        Ok(Self {
            source: keys.source.into(),
            destination: config::parse(keys.destination.into())
                .map_err(|failure| file.explain(failure, "destination"))?,
            rules: keys.collections.into_iter().map(Rule::new).collect::<Result<_, _>>()?,
            only: Vec::new(),
            file: Some(file),
        })
    }

    pub fn source(&self) -> Source<'_> {
        Source { config: &self.source }
    }

    pub fn databases(&self) -> impl Iterator<Item = &str> {
        let config = &self.source["database_config"];
        config["databases"].as_array().into_iter().flatten().chain(config.get("database")).filter_map(Value::as_str)
    }

    /// Those that have a stream in the catalog.
    pub fn databases_in(&self, catalog: &ConfiguredCatalog) -> Vec<String> {
        let has_stream = |name: &&str| catalog.streams.iter().any(|it| it.stream.namespace.as_deref() == Some(name));
        self.databases().filter(has_stream).map(String::from).collect()
    }

    pub fn skips(&self, id: &StreamId) -> bool {
        let is_wanted = self.only.is_empty() || self.only.iter().any(|name| id.is_called(name));
        !is_wanted || self.choice(id).is_some_and(|choice| choice.mode == Some(Mode::Skip))
    }

    pub fn narrow(&mut self, collections: &[String]) {
        (self.only, self.destination.is_narrowed) = (collections.to_vec(), !collections.is_empty());
    }

    /// Fails if the command was limited to a collection that is not among these.
    pub fn check_only(&self, known: &[StreamId], which: &str) -> Result<(), Failure> {
        match self.only.iter().find(|name| !known.iter().any(|id| id.is_called(name))) {
            Some(name) => Err(Failure::config(format!("The command names {name}, which {which}. Check the name."))),
            None => Ok(()),
        }
    }

    /// Every collection that the source offers now, as the pipeline chooses to sync it.
    pub fn catalog(&self) -> Result<ConfiguredCatalog, Failure> {
        let explain = |failure| match &self.file {
            Some(file) => file.explain(failure, "source"),
            None => failure,
        };
        let offered = self.source().discover().map_err(explain)?;
        self.check_names(&offered)?;
        let mut streams = Vec::new();
        for stream in offered.into_iter().filter(|stream| !self.skips(&stream.id())) {
            let id = stream.id();
            streams.extend(
                choices::configure(stream, self.choice(&id), self.destination.warehouse.can_dedup())
                    .map_err(|failure| failure.in_stream(&id))?,
            );
        }
        self.check_only(&streams.iter().map(ConfiguredStream::id).collect::<Vec<_>>(), "this pipeline does not sync")?;
        if streams.is_empty() {
            return Err(Failure::config("The pipeline skips every collection. Give one a `mode` other than skip."));
        }
        Ok(ConfiguredCatalog { streams })
    }

    fn choice(&self, id: &StreamId) -> Option<&Choice> {
        self.rules.iter().find(|rule| rule.matches(id)).map(|rule| &rule.choice)
    }

    /// A mistyped name would leave its collection to the defaults, even one that was to be skipped.
    fn check_names(&self, offered: &[Stream]) -> Result<(), Failure> {
        let ids: Vec<_> = offered.iter().map(Stream::id).collect();
        let spellings: Vec<_> = ids.iter().flat_map(|id| [id.name.clone(), id.to_string()]).collect();
        for rule in self.rules.iter().filter(|rule| !ids.iter().any(|id| rule.matches(id))) {
            let fault = format!("The entry {:?} of `collections` matches no collection.", rule.choice.name);
            match slips::nearest(&rule.choice.name, spellings.iter().map(String::as_str)) {
                Some(meant) => return Err(Failure::config(format!("{fault} Did you mean {meant:?}?"))),
                None => output::warn(fault),
            }
        }
        Ok(())
    }
}

const KEYS: [&str; 4] = ["source", "destination", "collections", "collections_folder"];

fn is_key(key: &str) -> bool {
    KEYS.contains(&key) || key == "$schema"
}
