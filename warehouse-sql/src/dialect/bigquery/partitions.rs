//! BigQuery's partitions. One job may change at most 4,000 of them, so buckets wrap around at that number.

use jiff::civil::Date;
use jiff::{Span, ToSpan};

use super::BigQuery;
use crate::dialect::{BucketOf, Dialect, Partitioner, Scheme, Storage};
use crate::schema::{Granularity, SqlType};

const BUCKETS: u32 = 4_000;
/// Three days: five years make 600 partitions, and a bucket is used again after 32 years.
const SECONDS_IN_BUCKET: u32 = 3 * 86_400;
const KEYS_IN_BUCKET: u32 = 65_536;
const BYTES_IN_BUCKET: u32 = 64 << 20;
/// A table has at most 10,000 partitions. Later loads share one more, where clustering still finds them.
const LOAD_PARTITIONS: u32 = 9_999;
const LOADS_IN_PARTITION: u32 = 100;

impl Partitioner for BigQuery {
    fn storage(&self, storage: &Storage) -> String {
        let partition = storage.partition.as_ref().map(|partition| {
            let column = self.quote(&partition.column);
            let ranges =
                |count, width| format!("RANGE_BUCKET({column}, GENERATE_ARRAY(0, {}, {width}))", count * width);
            let expression = match partition.scheme {
                Scheme::Buckets => ranges(BUCKETS, 1),
                Scheme::Loads => ranges(LOAD_PARTITIONS, LOADS_IN_PARTITION),
                Scheme::Time(..) => self.start(partition.scheme, &column),
            };
            format!("\nPARTITION BY {expression}")
        });
        let columns: Vec<_> = storage.cluster_by.iter().map(|column| self.quote(column)).collect();
        let cluster = (!columns.is_empty()).then(|| format!("\nCLUSTER BY {}", columns.join(", ")));
        // A dataset with a default expiry is refused too, since NULL may not override it.
        let options = match (storage.expires, storage.partition.as_ref().map(|partition| partition.scheme)) {
            (true, Some(Scheme::Time(..))) => Some(format!("{EXPIRES}, {KEEPS_PARTITIONS}")),
            (false, Some(Scheme::Time(..))) => Some(KEEPS_PARTITIONS.to_owned()),
            (true, _) => Some(EXPIRES.to_owned()),
            (false, _) => None,
        };
        [partition, cluster, options.map(|options| format!("\nOPTIONS ({options})"))].into_iter().flatten().collect()
    }

    fn bucket(&self, of: BucketOf<'_>) -> String {
        let (number, width, count) = match of {
            BucketOf::ObjectId(key) => {
                (format!("SAFE_CAST(CONCAT('0x', SUBSTR({key}, 1, 8)) AS INT64)"), SECONDS_IN_BUCKET, BUCKETS)
            }
            BucketOf::Integer(key, count) => (format!("SAFE_CAST({key} AS INT64)"), KEYS_IN_BUCKET, count),
            BucketOf::Offset(bytes) => (bytes.to_owned(), BYTES_IN_BUCKET, BUCKETS),
        };
        format!("COALESCE(ABS(MOD(DIV({number}, {width}), {count})), 0)")
    }

    fn ordinal(&self, scheme: Scheme, value: &str) -> String {
        let year = format!("EXTRACT(YEAR FROM {value})");
        match scheme {
            Scheme::Buckets | Scheme::Loads => value.to_owned(),
            Scheme::Time(_, Granularity::Day) => format!("UNIX_DATE(CAST({value} AS DATE))"),
            Scheme::Time(_, Granularity::Month) => format!("({year} - 1970) * 12 + EXTRACT(MONTH FROM {value}) - 1"),
            Scheme::Time(_, Granularity::Year) => format!("{year} - 1970"),
        }
    }

    fn lowest(&self, scheme: Scheme, ordinal: i64) -> Option<String> {
        let Scheme::Time(sql_type, granularity) = scheme else { return Some(ordinal.to_string()) };
        let unit: Span = match granularity {
            Granularity::Day => 1.day(),
            Granularity::Month => 1.month(),
            Granularity::Year => 1.year(),
        };
        let day = Date::constant(1970, 1, 1).checked_add(unit.checked_mul(ordinal).ok()?).ok()?;
        Some(format!("{} '{day}'", self.type_name(sql_type)))
    }

    fn start(&self, scheme: Scheme, value: &str) -> String {
        match scheme {
            Scheme::Buckets | Scheme::Loads | Scheme::Time(SqlType::Date, Granularity::Day) => value.to_owned(),
            Scheme::Time(sql_type, unit) => format!("{}_TRUNC({value}, {})", self.type_name(sql_type), keyword(unit)),
        }
    }

    fn start_of_ordinal(&self, scheme: Scheme, ordinal: &str) -> String {
        let Scheme::Time(sql_type, unit) = scheme else { return ordinal.to_owned() };
        self.cast(&format!("DATE_ADD(DATE '1970-01-01', INTERVAL {ordinal} {})", keyword(unit)), sql_type)
    }
}

fn keyword(unit: Granularity) -> String {
    format!("{unit:?}").to_uppercase()
}

const EXPIRES: &str = "expiration_timestamp = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 1 DAY)";
const KEEPS_PARTITIONS: &str = "partition_expiration_days = NULL";
