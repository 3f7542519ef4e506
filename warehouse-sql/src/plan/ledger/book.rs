//! The bookkeeping tables, and their columns.

use crate::schema::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Book {
    /// A row per stream: its learned schema.
    Streams,
    /// A row per part of a stream: its watermark, state and totals.
    Metatable,
    /// A row per load, publish, sweep and clear.
    Loads,
    /// The map from paths to names, for people.
    Tables,
    Columns,
    SchemaChanges,
}

impl Book {
    pub const ALL: [Self; 6] =
        [Self::Streams, Self::Metatable, Self::Loads, Self::Tables, Self::Columns, Self::SchemaChanges];

    pub fn name(self) -> &'static str {
        self.layout().0
    }

    pub fn columns(self) -> &'static [(&'static str, SqlType)] {
        self.layout().1
    }

    pub(super) fn layout(self) -> (&'static str, &'static [(&'static str, SqlType)]) {
        use SqlType::{Bool, Long, Text, Timestamp};
        match self {
            Self::Streams => (
                "streams",
                &[
                    ("stream", Text),
                    ("table_name", Text),
                    ("namespace", Text),
                    ("revision", Long),
                    ("writer", Text),
                    ("learned", Text),
                ],
            ),
            Self::Metatable => (
                "metatable",
                &[
                    ("stream", Text),
                    ("table_name", Text),
                    ("namespace", Text),
                    ("part", Text),
                    ("watermark", Long),
                    ("last_load", Long),
                    ("highest_cursor", Text),
                    ("records_landed", Long),
                    ("records_merged", Long),
                    ("values_flagged", Long),
                    ("synced_at", Timestamp),
                    ("merged_at", Timestamp),
                    ("revision", Long),
                    ("writer", Text),
                    ("state", Text),
                    ("progress", Text),
                ],
            ),
            Self::Loads => (
                "loads",
                &[
                    ("stream", Text),
                    ("table_name", Text),
                    ("part", Text),
                    ("load_number", Long),
                    ("kind", Text),
                    ("records", Long),
                    ("bytes", Long),
                    ("snapshot_id", Text),
                    ("committed_at", Timestamp),
                    ("schema_revision", Long),
                    ("declared", Text),
                    ("state", Text),
                    ("detail", Text),
                    ("writer", Text),
                ],
            ),
            Self::Tables => {
                ("tables", &[("stream", Text), ("table_name", Text), ("parent_table", Text), ("path", Text)])
            }
            Self::Columns => (
                "columns",
                &[
                    ("stream", Text),
                    ("table_name", Text),
                    ("column_name", Text),
                    ("path", Text),
                    ("type", Text),
                    ("is_sibling", Bool),
                ],
            ),
            Self::SchemaChanges => (
                "schema_changes",
                &[
                    ("stream", Text),
                    ("table_name", Text),
                    ("column_name", Text),
                    ("change", Text),
                    ("type", Text),
                    ("changed_at", Timestamp),
                ],
            ),
        }
    }
}
