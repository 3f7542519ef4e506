//! What tests need around S3: a bucket to look into, readers of the lake, a faulty network, and Redshift's stand-in.

mod bucket;
mod faults;
mod lake;
mod redshift;
mod spark;
mod trino;

pub use self::bucket::Bucket;
pub use self::faults::{Fault, faulty};
pub use self::lake::LakeReader;
pub use self::redshift::RedshiftStandIn;
pub use self::spark::spark_sql;
pub use self::trino::TrinoServer;
