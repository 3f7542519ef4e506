//! What the source tells the destination through its states, the only messages besides records that reach it.

use serde::{Deserialize, Serialize};

use crate::scalar_types::ScalarTypes;

/// The key of the [`Marks`] in a stream's state.
pub const MARKS: &str = "marks";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub format: u32,
    /// Names a chain of states. A run that needs nothing from earlier runs starts a new one.
    pub lineage: String,
    /// Rises with each state that follows records or completes a snapshot. A new lineage starts at 0.
    pub number: u64,
    /// True only on a run's first state, where it announces that the run needs everything up to `number`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumes: bool,
    /// On every state from the one that opens a snapshot to the one that completes it, and on no later one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// The last snapshot that completed in this lineage, for a destination that did not sweep it then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_snapshot: Option<Snapshot>,
    /// Set only on a run's first state, and only if this source discovered the catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scalar_types: Option<ScalarTypes>,
}

/// A read of every document of a stream, or of every one in a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: String,
    pub complete: bool,
    /// Every document that the snapshot found has this position or a later one. Unset until its first query.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "position_text")]
    pub position: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<DateRange>,
}

/// The documents whose date at `path` is `start` or later, and before `end`. Both are in RFC 3339.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DateRange {
    pub path: Vec<String>,
    pub start: Option<String>,
    pub end: Option<String>,
}

/// A position does not fit a double, and tools that edit state pass numbers through one.
mod position_text {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(position: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
        position.map(|position| position.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
        Option::<String>::deserialize(deserializer)?
            .map(|text| text.parse().map_err(serde::de::Error::custom))
            .transpose()
    }
}
