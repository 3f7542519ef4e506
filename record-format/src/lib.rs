//! What `source-mongodb` adds to the Airbyte protocol so that `destination-warehouse` can keep an exact copy.
//! `docs/record-format.md` describes it. Other connectors ignore all of it.

pub mod declared;
pub mod maps;
pub mod marks;
pub mod number_formats;
pub mod scalar_types;
pub mod tags;

/// The version of this format, in catalogs and states.
pub const VERSION: u32 = 1;

/// The key of a document.
pub const ID: &str = "_id";
/// The object field that carries top-level fields which discovery missed, past the platform's filter.
pub const EXTRA: &str = "_ab_extra";
/// With the source's `whole_documents`: the document as text, in canonical Extended JSON.
pub const DOCUMENT: &str = "_ab_document";
/// A record's [`position`]. As a cursor field, it selects change streams.
pub const CDC_CURSOR: &str = "_ab_cdc_cursor";
pub const CDC_UPDATED_AT: &str = "_ab_cdc_updated_at";
pub const CDC_DELETED_AT: &str = "_ab_cdc_deleted_at";

/// Orders the versions of a document. It is a cluster time, or a server's clock with nanoseconds as the increment.
pub fn position(seconds: u32, increment: u32) -> i64 {
    i64::from(seconds) * 1_000_000_000 + i64::from(increment.min(999_999_999))
}
