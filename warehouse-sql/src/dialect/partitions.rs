//! The fragments of an engine that bills for what it scans, and so needs partitions and literal bounds.

use crate::schema::{Granularity, SqlType};

/// Where a table's rows lie. An engine without a [`Partitioner`] ignores it.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub partition: Option<PartitionDef>,
    pub cluster_by: Vec<String>,
    /// Whether the engine should drop the table if a run leaves it behind.
    pub expires: bool,
    /// Whether it is one of the books, whose text columns hold whole documents.
    pub is_book: bool,
}

#[derive(Clone, Debug)]
pub struct PartitionDef {
    pub column: String,
    pub scheme: Scheme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A partition for each value that [`Partitioner::bucket`] gives.
    Buckets,
    /// A partition for each run of load numbers.
    Loads,
    Time(SqlType, Granularity),
}

/// What a bucket is worked out from.
#[derive(Clone, Copy, Debug)]
pub enum BucketOf<'a> {
    /// The text of a key. Any text has a bucket.
    ObjectId(&'a str),
    /// The text of a key, and the number of buckets.
    Integer(&'a str, u32),
    /// A count of bytes.
    Offset(&'a str),
}

pub trait Partitioner {
    /// What follows a table's name and columns in its definition.
    fn storage(&self, storage: &Storage) -> String;

    fn bucket(&self, of: BucketOf<'_>) -> String;

    /// The number of the partition that holds this value. Neighbours have consecutive numbers.
    fn ordinal(&self, scheme: Scheme, value: &str) -> String;

    /// The lowest value in the partition with this number, as a literal. `None` past the last one.
    fn lowest(&self, scheme: Scheme, ordinal: i64) -> Option<String>;

    /// The lowest value in the partition that holds this value.
    fn start(&self, scheme: Scheme, value: &str) -> String;

    /// The same for the partition whose number an expression gives.
    fn start_of_ordinal(&self, scheme: Scheme, ordinal: &str) -> String;
}
