//! How a collection is synced.

use std::path::Path;

use airbyte_protocol::catalog::{DestinationSyncMode, Stream, SyncMode};
use airbyte_protocol::{ConfiguredStream, Failure, StreamId, config, output};
use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::file::File;

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Choice {
    /// orders, shop.orders, or a pattern such as tmp_*.
    pub name: String,
    /// Without it: dedup where there are change streams or a cursor, and otherwise overwrite.
    pub mode: Option<Mode>,
    /// The dotted path of a field to query for new and changed documents, in place of change streams.
    cursor: Option<String>,
    /// The dotted paths that identify a row, in place of _id.
    key: Option<Vec<String>>,
    /// This collection's entry in the source's `streams`, without the name.
    source: Option<Map<String, Value>>,
    /// This collection's entry in the destination's `streams`, without the name.
    destination: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Dedup,
    Append,
    Overwrite,
    AppendCopies,
    Skip,
}

pub struct Rule {
    pub choice: Choice,
    pattern: GlobMatcher,
}

impl Rule {
    pub fn new(choice: Choice) -> Result<Self, Failure> {
        // A collection may have brackets or braces in its name.
        let pattern = choice.name.split('*').map(globset::escape).collect::<Vec<_>>().join("*").replace("**", "*");
        let pattern = Glob::new(&pattern.replace('\\', "[\\\\]")).map_err(|error| {
            Failure::config(format!("A name in `collections` is not a pattern: {error}. Correct it."))
        })?;
        Ok(Self { choice, pattern: pattern.compile_matcher() })
    }

    pub fn matches(&self, id: &StreamId) -> bool {
        self.pattern.is_match(&id.name) || self.pattern.is_match(id.to_string())
    }
}

impl Choice {
    /// Checks the entry's `destination` on its own, as the first of `streams`.
    pub fn check(&self) -> Result<(), Failure> {
        let Some(mut settings) = self.destination.clone() else { return Ok(()) };
        settings.insert("name".into(), self.name.as_str().into());
        config::parse::<crate::config::Config>(json!({"streams": [settings]})).map(drop)
    }

    /// Moves the entry's settings into the connectors' `streams`.
    pub fn add_settings(
        &mut self,
        source: &mut Map<String, Value>,
        destination: &mut Map<String, Value>,
    ) -> Result<(), Failure> {
        // `discover` checks a range of dates before it is told of the cursor.
        if let (Some(settings), Some(cursor)) = (&mut self.source, &self.cursor)
            && (settings.contains_key("start") || settings.contains_key("end"))
        {
            settings.entry("date_field").or_insert_with(|| cursor.as_str().into());
        }
        for (settings, config) in [(self.source.take(), source), (self.destination.take(), destination)] {
            let Some(mut settings) = settings else { continue };
            if self.name.contains('*') {
                return Err(Failure::config(format!(
                    "The entry {:?} of `collections` is a pattern, so it cannot hold `source` or `destination`. Give \
                     each collection its own entry.",
                    self.name
                )));
            }
            settings.insert("name".into(), self.name.as_str().into());
            let streams = config.entry("streams").or_insert(Value::Null);
            if streams.is_null() {
                *streams = json!([]);
            }
            streams.as_array_mut().into_iter().for_each(|streams| streams.push(settings.clone().into()));
        }
        Ok(())
    }
}

/// An entry from each file, by file name. That name is the collection's, unless the file gives another.
pub fn read_folder(folder: &Path) -> Result<Vec<Choice>, Failure> {
    let unreadable =
        |error| Failure::config(format!("Cannot read {}: {error}. Correct `collections_folder`.", folder.display()));
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
    let mut paths: Vec<_> = entries.iter().map(std::fs::DirEntry::path).collect();
    paths.retain(|path| {
        path.extension().is_some_and(|ending| ["yml", "yaml", "json"].iter().any(|it| ending.eq_ignore_ascii_case(it)))
    });
    // macOS and editors leave hidden files beside the real ones.
    paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        let file = File::read(path)?;
        let mut entry = Some(file.value()?).filter(|entry| !entry.is_null()).unwrap_or(json!({}));
        if let Some(entry) = entry.as_object_mut() {
            entry.entry("name").or_insert(path.file_stem().unwrap_or_default().to_string_lossy().into());
        }
        // As an entry of a list, where an unknown key is an error.
        let entries: Result<Vec<Choice>, _> = config::parse(json!([entry]));
        entries.map_err(|failure| file.explain(Failure { message: failure.message.replace("`0.", "`"), ..failure }, ""))
    };
    Ok(paths.iter().map(read).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// `None` if the collection is skipped.
pub fn configure(
    stream: Stream,
    choice: Option<&Choice>,
    can_dedup: bool,
) -> Result<Option<ConfiguredStream>, Failure> {
    let default = Choice::default();
    let choice = choice.unwrap_or(&default);
    let path = |dotted: &String| dotted.split('.').map(String::from).collect::<Vec<_>>();
    let has_cursor = choice.cursor.is_some() || stream.default_cursor_field.is_some();
    let has_key = choice.key.is_some() || stream.source_defined_primary_key.is_some();
    let prefers_changes = stream.supported_sync_modes.iter().flatten().next() == Some(&SyncMode::Incremental);
    let mode = match choice.mode {
        Some(mode) => mode,
        None if choice.cursor.is_some() || (has_cursor && prefers_changes) => {
            if has_key && can_dedup {
                Mode::Dedup
            } else {
                Mode::Append
            }
        }
        None => {
            output::warn(format!(
                "{} cannot be followed by change streams and has no cursor, so each sync overwrites it in full. A \
                 pipeline file can give it a `cursor`, or `mode: overwrite`.",
                stream.id()
            ));
            Mode::Overwrite
        }
    };
    let (sync_mode, destination_sync_mode) = match mode {
        Mode::Skip => return Ok(None),
        Mode::Dedup | Mode::Append if !has_cursor => {
            return Err(Failure::config("It has no change streams. Give it a `cursor`, or `mode: overwrite`."));
        }
        Mode::Dedup => (SyncMode::Incremental, DestinationSyncMode::AppendDedup),
        Mode::Append => (SyncMode::Incremental, DestinationSyncMode::Append),
        Mode::Overwrite => (SyncMode::FullRefresh, DestinationSyncMode::Overwrite),
        Mode::AppendCopies => (SyncMode::FullRefresh, DestinationSyncMode::Append),
    };
    Ok(Some(ConfiguredStream {
        stream,
        sync_mode,
        destination_sync_mode,
        cursor_field: choice.cursor.as_ref().map(path),
        primary_key: choice.key.as_ref().map(|key| key.iter().map(path).collect()),
        generation_id: None,
        minimum_generation_id: None,
        sync_id: None,
    }))
}
