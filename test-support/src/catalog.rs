use serde_json::{Value, json};

/// Airbyte's sync modes. The incremental ones name their cursor field, with dots between nested names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncMode {
    FullRefreshOverwrite,
    FullRefreshAppend,
    FullRefreshDedup,
    IncrementalAppend(&'static str),
    IncrementalDedup(&'static str),
}

impl SyncMode {
    pub fn cursor(self) -> Option<&'static str> {
        if let Self::IncrementalAppend(cursor) | Self::IncrementalDedup(cursor) = self { Some(cursor) } else { None }
    }
}

/// A configured catalog that selects every stream of a discovered one.
pub fn select_all(discovered: &Value, mode: SyncMode) -> Value {
    let streams = discovered["streams"].as_array().expect("a catalog has streams");
    json!({"streams": streams.iter().map(|stream| configure(stream, mode)).collect::<Vec<_>>()})
}

/// A configured catalog's entry for a discovered stream.
pub fn configure(stream: &Value, mode: SyncMode) -> Value {
    let write = match mode {
        SyncMode::FullRefreshOverwrite => "overwrite",
        SyncMode::FullRefreshAppend | SyncMode::IncrementalAppend(_) => "append",
        SyncMode::FullRefreshDedup | SyncMode::IncrementalDedup(_) => "append_dedup",
    };
    json!({
        "stream": stream,
        "sync_mode": if mode.cursor().is_some() { "incremental" } else { "full_refresh" },
        "destination_sync_mode": write,
        "cursor_field": mode.cursor().into_iter().flat_map(|path| path.split('.')).collect::<Vec<_>>(),
        "primary_key": [["_id"]],
    })
}
