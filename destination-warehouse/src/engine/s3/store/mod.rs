//! Objects in a bucket, on S3 or any server that speaks its protocol.

mod bucket;
mod config;
mod errors;
mod gzip;
mod journal;
mod login;
mod upload;

use airbyte_protocol::Failure;

pub use self::bucket::{Bucket, Condition, Service};
pub use self::config::{Config, StorageClass};
pub use self::gzip::GzipFile;
pub use self::journal::Journal;

/// How many small requests are under way at once.
pub const REQUESTS: usize = 8;

/// Fails if a stored JSON document has a version that this release does not read.
pub fn refuse_newer(json: &[u8], newest: u32) -> Result<(), Failure> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    if serde_json::from_slice(json).is_ok_and(|Versioned { format }| format > newest) {
        return Err(Failure::config("A newer release wrote this bucket's files. Upgrade destination-warehouse."));
    }
    Ok(())
}
