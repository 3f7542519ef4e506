//! A stream's saved state, and how a run begins from it.

use std::collections::BTreeSet;

use airbyte_protocol::catalog::{DestinationSyncMode, SyncMode};
use airbyte_protocol::{ConfiguredStream, Failure, command};
use record_format::marks::{MARKS, Marks, Snapshot};
use record_format::scalar_types::ScalarTypes;
use record_format::{CDC_CURSOR, VERSION};
use serde::{Deserialize, Serialize};

use super::bookmark::Bookmark;
use super::seen::Seen;
use crate::raw::Span;
use crate::record::columns;
use crate::selection::Selection;
use crate::server::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    FullRefresh,
    ChangeStream,
    /// Queries on this dotted path.
    Cursor(String),
}

impl Method {
    pub fn of(stream: &ConfiguredStream) -> Self {
        match (stream.sync_mode, stream.cursor().join(".")) {
            (SyncMode::FullRefresh, _) => Self::FullRefresh,
            (_, path) if path.is_empty() || path == CDC_CURSOR => Self::ChangeStream,
            (_, path) => Self::Cursor(path),
        }
    }

    pub fn cursor(&self) -> Option<&str> {
        if let Self::Cursor(path) = self { Some(path) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub marks: Marks,
    pub method: Method,
    /// The [`Selection::fingerprint`] under which the stream was read.
    pub settings: String,
    pub stage: Stage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collection_uuid: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deselected: BTreeSet<String>,
    /// Some of the other fields that records went without, since the catalog lacked them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<String>,
    /// The latest time that a record has carried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangePosition>,
    /// One for each class of type that the cursor field holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bookmarks: Vec<Bookmark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The stream is to be copied from its start.
    Copy,
    /// The stream is to begin with no copy.
    Skip,
    Reading(Pass),
    Idle,
}

/// A planned read: a copy, or a cursor stream's increment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    pub is_copy: bool,
    /// When it was planned. Its queries see at least this time.
    pub time: Time,
    /// The destination can only deduplicate a resumed snapshot by a unique `_id`.
    pub can_resume: bool,
    pub has_records: bool,
    /// What is left to read.
    pub pieces: Vec<Piece>,
    /// The stream's bookmarks once the pass ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bookmarks: Vec<Bookmark>,
}

/// What one worker reads with one query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub number: usize,
    /// Without an order, a piece can only start over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub walk: Option<Walk>,
    /// Limits the cursor field, when the walk is along another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor_span: Option<Span>,
}

/// A read in the order of a field. The span's start moves as it goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Walk {
    pub field: String,
    pub span: Span,
    /// The documents already read that have the span's first value.
    #[serde(default, skip_serializing_if = "Seen::is_empty")]
    pub ties: Seen,
}

/// The first change that has not been read: the one after `passed` of the stream's changes at `time`.
///
/// Unlike a resume token, this stays valid when streams join or leave the change stream that they share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChangePosition {
    pub time: Time,
    pub passed: u64,
}

impl ChangePosition {
    pub fn at(time: Time) -> Self {
        Self { time, passed: 0 }
    }
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl State {
    pub fn parse(saved: &serde_json::Value) -> Result<Self, Failure> {
        let cure = "Clear the stream's state to copy it afresh.";
        if saved[MARKS]["format"].as_u64().is_some_and(|format| format > VERSION.into()) {
            return Err(Failure::config(format!(
                "A newer version of this connector saved the state. Upgrade. Or: {cure}"
            )));
        }
        Self::deserialize(saved)
            .map_err(|_| Failure::config(format!("The saved state is damaged, or another connector's. {cure}")))
    }

    /// The columns of the catalog that earlier records went without.
    pub fn newly_selected(&self, stream: &ConfiguredStream) -> BTreeSet<String> {
        let is_listed = |name: &&String| stream.stream.json_schema["properties"].get(name).is_some();
        self.deselected.union(&self.left_out).filter(is_listed).cloned().collect()
    }

    /// Whether the stream needs one snapshot because release 0.1.0 synced it under the Airbyte platform, where the
    /// destination kept the rows that a snapshot did not find. That release stored no `last_snapshot`. A cursor stream
    /// gets none, since it keeps the rows of deleted documents on purpose.
    pub fn needs_upgrade_snapshot(&self, stream: &ConfiguredStream, selection: &Selection) -> bool {
        command::is_under_platform()
            && self.method == Method::ChangeStream
            && stream.destination_sync_mode == DestinationSyncMode::AppendDedup
            && selection.skip_history.is_none()
            && self.marks.snapshot.as_ref().is_none_or(|snapshot| snapshot.complete)
            && self.marks.last_snapshot.is_none()
    }

    /// The first state of a run. `selection` is `None` when the config is bad and nothing will be read.
    pub fn begin(saved: Option<Self>, stream: &ConfiguredStream, selection: Option<&Selection>) -> Self {
        let method = Method::of(stream);
        let deselected =
            columns::deselected(stream, &saved.as_ref().map(|it| it.deselected.clone()).unwrap_or_default());
        let settings = selection.map(|selection| selection.fingerprint.clone());
        let skips =
            selection.is_some_and(|selection| selection.skip_history.is_some()) && method != Method::FullRefresh;
        let is_unchanged =
            |saved: &Self| saved.method == method && settings.as_ref().is_none_or(|it| *it == saved.settings);
        // A second copy would double the rows of an appended stream.
        let may_refill = !skips && stream.destination_sync_mode != DestinationSyncMode::Append;
        let continues = |saved: &Self| match &saved.stage {
            _ if saved.method != method => false,
            _ if selection.is_none() && method != Method::FullRefresh => true,
            _ if may_refill && !saved.newly_selected(stream).is_empty() => false,
            _ if selection.is_some_and(|selection| saved.needs_upgrade_snapshot(stream, selection)) => false,
            Stage::Reading(pass) if pass.is_copy => {
                is_unchanged(saved) && pass.has_records && pass.can_resume && columns::has_id(stream)
            }
            Stage::Reading(_) | Stage::Idle => method != Method::FullRefresh && (is_unchanged(saved) || skips),
            Stage::Copy | Stage::Skip => false,
        };
        let scalar_types = ScalarTypes::from_schema(&stream.stream.json_schema);
        match saved {
            Some(mut state) if continues(&state) => {
                state.marks.scalar_types = scalar_types;
                state.marks.resumes = state.marks.number > 0;
                state.marks.snapshot.take_if(|snapshot| snapshot.complete);
                if selection.is_some() {
                    state.left_out = &state.left_out - &state.newly_selected(stream);
                } else {
                    state.left_out.extend(state.newly_selected(stream));
                }
                Self { deselected, settings: settings.unwrap_or(state.settings), ..state }
            }
            saved => {
                // A copy that lost history made necessary is not skipped: that would jump to the present.
                let owes_copy = saved.as_ref().is_some_and(|saved| is_unchanged(saved) && saved.stage != Stage::Skip);
                let mut state = Self {
                    marks: Marks {
                        format: VERSION,
                        lineage: new_id(),
                        number: 0,
                        resumes: false,
                        snapshot: None,
                        last_snapshot: None,
                        scalar_types,
                    },
                    latest: saved.and_then(|saved| saved.latest).filter(|_| method != Method::FullRefresh),
                    method,
                    settings: settings.unwrap_or_default(),
                    stage: Stage::Skip,
                    collection_uuid: None,
                    deselected,
                    left_out: BTreeSet::new(),
                    changes: None,
                    bookmarks: Vec::new(),
                };
                if !skips || owes_copy {
                    state.start_copy(selection);
                }
                state
            }
        }
    }

    /// An incremental stream's date range answers only for itself, so that ranges can be read one after another.
    pub fn start_copy(&mut self, selection: Option<&Selection>) {
        let dates = selection.and_then(|selection| selection.dates.as_ref());
        let range = dates.filter(|_| self.method != Method::FullRefresh).map(|dates| dates.mark());
        self.marks.snapshot = Some(Snapshot { id: new_id(), complete: false, position: None, range });
        self.stage = Stage::Copy;
        self.collection_uuid = None;
        self.changes = None;
        self.bookmarks.clear();
    }

    /// What a fresh start means for the table, as the end of a warning.
    pub fn copy_note(&self) -> &'static str {
        match (&self.stage, &self.marks.snapshot) {
            (Stage::Copy, Some(Snapshot { range: Some(_), .. })) => {
                "it is copied afresh from `start` to `end`, and rows outside that range stay as they are"
            }
            (Stage::Copy, _) => "it is copied afresh",
            _ => "it is not copied, and older rows stay as they are",
        }
    }

    /// Whether it is reading every document, in a snapshot that must not hold any twice.
    pub fn is_copying_whole(&self) -> bool {
        self.marks.snapshot.as_ref().is_some_and(|snapshot| snapshot.range.is_none())
    }

    /// Lists at most `budget` document hashes in all. A document whose hash is dropped may be printed again.
    pub fn truncate_hashes(&mut self, mut budget: usize) {
        if let Stage::Reading(pass) = &mut self.stage {
            let walks = pass.pieces.iter_mut().filter_map(|piece| piece.walk.as_mut());
            walks.for_each(|walk| walk.ties.truncate(&mut budget));
            pass.bookmarks.iter_mut().for_each(|bookmark| bookmark.seen.truncate(&mut budget));
        }
        self.bookmarks.iter_mut().for_each(|bookmark| bookmark.seen.truncate(&mut budget));
    }

    pub fn pass(&mut self) -> Option<&mut Pass> {
        if let Stage::Reading(pass) = &mut self.stage { Some(pass) } else { None }
    }
}
