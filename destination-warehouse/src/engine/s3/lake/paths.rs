//! Where a table's files go.

use airbyte_protocol::Failure;
use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

use super::config::Config;
use crate::config::Granularity;
use crate::engine::s3::raw::{file_name, format_time};
use crate::stream::Target;

const TABLE_FOLDER: &str = "${NAMESPACE}/${STREAM_NAME}/";
/// The folders' names, which readers turn into columns.
pub const PARTITION_COLUMNS: &[&str] = &["partition_hour", "partition_date", "partition_month", "partition_year"];
/// What Hive, Spark, Athena and DuckDB read as NULL.
const NO_DATE: &str = "__HIVE_DEFAULT_PARTITION__";
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const HOUR_MILLIS: i64 = 3_600_000;

/// The start of a folder's span of time, in milliseconds. `None` for the rows that lack their partition field.
pub type Partition = Option<i64>;

#[derive(Debug, PartialEq)]
enum Piece {
    Text(String),
    Namespace,
    Table,
    Date(Granularity),
    /// A `strftime` format for the file's time of extraction.
    Clock(&'static str),
    Epoch,
    Uuid,
    SyncId,
}

pub struct Paths {
    pub format: String,
    pieces: Vec<Piece>,
}

/// What a file's key is made from.
pub struct Naming<'a> {
    pub target: &'a Target,
    pub table: &'a str,
    pub partition: Partition,
    pub extracted_at: i64,
    pub load: i64,
    pub extension: &'a str,
}

impl Paths {
    /// `own` is a stream's partition size.
    pub fn new(config: &Config, own: Option<Granularity>) -> Result<Self, Failure> {
        if let Some(format) = config.s3_path_format.as_deref().filter(|format| !format.is_empty()) {
            let paths = Self::parse(format)?;
            if config.format().is_typed() && !paths.pieces.contains(&Piece::Table) {
                return Err(Failure::config("`s3_path_format` needs ${STREAM_NAME}, to keep Parquet tables apart."));
            }
            if own.is_some() && own != paths.unit() {
                return Err(Failure::config(
                    "`s3_path_format` and this stream's `partition_granularity` disagree. Remove one of them.",
                ));
            }
            return Ok(paths);
        }
        let partition = match own.or(config.partition_granularity).unwrap_or(Granularity::Day) {
            Granularity::Hour => "partition_date=${YEAR}-${MONTH}-${DAY}/partition_hour=${HOUR}/",
            Granularity::Day => "partition_date=${YEAR}-${MONTH}-${DAY}/",
            Granularity::Month => "partition_month=${YEAR}-${MONTH}/",
            Granularity::Year => "partition_year=${YEAR}/",
        };
        Self::parse(&[TABLE_FOLDER, partition].concat())
    }

    fn parse(format: &str) -> Result<Self, Failure> {
        if format.split('/').any(|folder| matches!(folder, "." | "..")) {
            return Err(Failure::config("`s3_path_format` cannot leave the bucket's path. Remove its dots."));
        }
        let (mut pieces, mut rest) = (Vec::new(), format);
        while let Some((text, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').unwrap_or(("", after));
            let variable = match name {
                "NAMESPACE" => Piece::Namespace,
                "STREAM_NAME" => Piece::Table,
                "YEAR" => Piece::Date(Granularity::Year),
                "MONTH" => Piece::Date(Granularity::Month),
                "DAY" => Piece::Date(Granularity::Day),
                "HOUR" => Piece::Date(Granularity::Hour),
                "MINUTE" => Piece::Clock("%M"),
                "SECOND" => Piece::Clock("%S"),
                "MILLISECOND" => Piece::Clock("%3f"),
                "EPOCH" => Piece::Epoch,
                "UUID" => Piece::Uuid,
                "SYNC_ID" => Piece::SyncId,
                _ => {
                    return Err(Failure::config(format!(
                        "`s3_path_format` has the unknown variable ${{{name}}}. The setting's description lists them."
                    )));
                }
            };
            pieces.extend([Piece::Text(text.to_owned()), variable]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self { format: format.to_owned(), pieces })
    }

    /// The finest unit in the path. `None` if it has no date.
    pub fn unit(&self) -> Option<Granularity> {
        self.pieces.iter().filter_map(|piece| if let Piece::Date(unit) = piece { Some(*unit) } else { None }).min()
    }

    pub fn partition(&self, millis: i64) -> Partition {
        let floor = |span: i64| millis.div_euclid(span) * span;
        let first_day = match self.unit()? {
            Granularity::Hour => return Some(floor(HOUR_MILLIS)),
            Granularity::Day => return Some(floor(24 * HOUR_MILLIS)),
            Granularity::Month => in_utc(millis)?.date().first_of_month(),
            Granularity::Year => in_utc(millis)?.date().first_of_year(),
        };
        Some(first_day.duration_since(EPOCH.date()).as_secs() * 1000)
    }

    pub fn key(&self, naming: &Naming<'_>) -> String {
        let start = naming.partition.and_then(in_utc);
        let piece = |piece: &Piece| match (piece, start) {
            (Piece::Text(text), _) => text.clone(),
            (Piece::Namespace, _) => naming.target.dataset.clone(),
            (Piece::Table, _) => naming.table.to_owned(),
            (Piece::Date(_), None) => NO_DATE.to_owned(),
            (Piece::Date(Granularity::Year), Some(start)) => format!("{:04}", start.year()),
            (Piece::Date(Granularity::Month), Some(start)) => format!("{:02}", start.month()),
            (Piece::Date(Granularity::Day), Some(start)) => format!("{:02}", start.day()),
            (Piece::Date(Granularity::Hour), Some(start)) => format!("{:02}", start.hour()),
            (Piece::Clock(format), _) => format_time(naming.extracted_at, format),
            (Piece::Epoch, _) => naming.extracted_at.to_string(),
            (Piece::Uuid, _) => uuid::Uuid::new_v4().to_string(),
            (Piece::SyncId, _) => naming.target.job.sync_id.unwrap_or(0).to_string(),
        };
        let path = self.pieces.iter().map(piece).collect::<String>();
        let path = path.replace(&[NO_DATE; 3].join("-"), NO_DATE).replace(&[NO_DATE; 2].join("-"), NO_DATE);
        let key = path + &file_name(naming.extracted_at, naming.load, naming.extension);
        key.split('/').filter(|name| !name.is_empty()).collect::<Vec<_>>().join("/")
    }
}

/// The last day of 9999 is past what a `Timestamp` holds, but is a common stand-in for "never".
fn in_utc(millis: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_millis(millis)).ok()
}
