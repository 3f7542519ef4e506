//! What went wrong, sorted as Google's table of errors sorts it, and in words for the user.

use airbyte_protocol::Failure;
use gcp_bigquery_client::error::{BQError, NestedResponseError};
use gcp_bigquery_client::model::error_proto::ErrorProto;
use gcp_bigquery_client::yup_oauth2;
use warehouse_sql::plan::ledger::FENCED;

/// The `reason` of a fault that BigQuery did not report itself.
const UNREACHABLE: &str = "unreachable";
const LOGIN: &str = "login";
const LOCAL: &str = "local";

/// Ends the message about a missing permission.
pub const GRANT_ROLES: &str = "The roles BigQuery Job User and BigQuery Data Editor have all that a sync needs.";

/// Phrases of the errors that are found in a statement before it reads a record, and so quote none.
const STATEMENT_ERRORS: [&str; 14] = [
    "syntax error",
    "unrecognized name",
    "not found inside",
    "function not found",
    "type not found",
    "no matching signature",
    "is ambiguous",
    "invalid cast from",
    "which cannot be inserted into",
    "cannot be assigned to",
    "is not present in table",
    "must be qualified with a dataset",
    "neither grouped nor aggregated",
    "was recently deleted",
];

#[derive(Clone, Debug)]
pub struct Fault {
    /// The HTTP status, or 0.
    pub status: u16,
    pub reason: String,
    pub message: String,
    pub job: Option<String>,
}

impl Fault {
    fn new(status: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { status, reason: reason.to_owned(), message: message.into(), job: None }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(0, UNREACHABLE, message)
    }

    pub fn of_job(id: &str, error: &ErrorProto) -> Self {
        let [reason, message] = [&error.reason, &error.message].map(|text| text.as_deref().unwrap_or_default());
        Self { job: Some(id.to_owned()), ..Self::new(0, reason, message) }
    }

    /// A reply that is not in Google's form, such as a proxy's.
    pub fn of_status(status: u16) -> Self {
        Self::new(status, "", format!("HTTP status {status}"))
    }

    /// Whether the same request, or the same job under a new id, may work in a moment.
    pub fn is_passing(&self) -> bool {
        match self.reason.as_str() {
            UNREACHABLE | "backendError" | "internalError" | "rateLimitExceeded" | "tableUnavailable" => true,
            "jobBackendError" | "jobInternalError" | "jobRateLimitExceeded" => true,
            // Only its text tells that a statement lost to another on the same table.
            _ if self.message.contains("due to concurrent update") => true,
            // A rate refills within seconds, unlike a daily quota.
            "quotaExceeded" => self.message.to_lowercase().contains("rate limit"),
            "notImplemented" => false,
            _ => matches!(self.status, 408 | 429 | 500 | 502..=504),
        }
    }

    /// Whether another job made the same table or column at the same moment.
    pub fn is_collision(&self) -> bool {
        let message = self.message.to_lowercase();
        self.reason == "duplicate" || ["already exists", "duplicate key"].iter().any(|phrase| message.contains(phrase))
    }

    pub fn is_fenced(&self) -> bool {
        self.job.is_some() && self.message.contains(FENCED)
    }

    pub fn is_denied(&self) -> bool {
        self.reason == "accessDenied"
    }
}

impl From<NestedResponseError> for Fault {
    fn from(error: NestedResponseError) -> Self {
        let reason = error.errors.first().and_then(|first| first.get("reason")).map_or("", String::as_str);
        Self::new(error.code.try_into().unwrap_or(0), reason, &error.message)
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        if error.is_decode() {
            return Self::unreachable("the reply was not BigQuery's");
        }
        // An upload's address is a secret of sorts.
        Self::unreachable(root_cause(&error.without_url()))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::new(0, LOCAL, error.to_string())
    }
}

impl From<BQError> for Fault {
    fn from(error: BQError) -> Self {
        match error {
            BQError::ResponseError { error } => error.error.into(),
            BQError::RequestError(error) => error.into(),
            BQError::YupAuthError(yup_oauth2::Error::AuthError(error)) => Self::new(0, LOGIN, error.to_string()),
            // Its text could quote the reply that holds the token.
            BQError::YupAuthError(yup_oauth2::Error::JSONError(_)) | BQError::NoToken => {
                Self::unreachable("no access token came from the credentials")
            }
            BQError::YupAuthError(error) => {
                Self::unreachable(format!("no access token came from the credentials: {}", root_cause(&error)))
            }
            BQError::InvalidApplicationDefaultCredentialsAuthenticator(error) => Self::new(0, LOGIN, error.to_string()),
            other => Self::new(0, "client", other.to_string()),
        }
    }
}

/// Only messages about access, limits, names and syntax are shown: the others can quote a record.
impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let message = fault.message.lines().next().unwrap_or_default().trim_end_matches('.');
        let job = fault.job.as_ref().map(|job| format!(" The job is {job}.")).unwrap_or_default();
        let config = |cure: &str| Self::config(format!("BigQuery: {message}. {cure}{job}"));
        let says = |phrase| message.to_lowercase().contains(phrase);
        match fault.reason.as_str() {
            _ if fault.is_fenced() => crate::engine::fenced(),
            UNREACHABLE => Self::transient(format!(
                "Cannot reach Google Cloud: {message}. Check the network, the credentials and any endpoint setting, then \
                 run again."
            )),
            _ if fault.is_passing() => {
                Self::transient(format!("BigQuery kept failing: {message}. Run again later.{job}"))
            }
            LOGIN => Self::config(format!("Google refused the credentials: {message}. Check that the key is active.")),
            LOCAL => Self::no_disk(message),
            _ if fault.status == 401 => Self::config(
                "BigQuery refused the access token, which may have expired. Give a new one, or a service account's key.",
            ),
            "accessDenied" => config(GRANT_ROLES),
            "billingTierLimitExceeded" | "resourcesExceeded" => config(
                "The merge is too heavy for on-demand pricing. Exclude fields at the source, or use a reservation. The \
                 records are safe in raw.",
            ),
            "bytesBilledLimitExceeded" => {
                config("Raise `maximum_bytes_billed`. The records are safe in raw, and the next sync merges them.")
            }
            "billingNotEnabled" => config("Turn on billing for the project: the sandbox has no MERGE."),
            _ if says("too many partitions") || (says("partition modifications") && says("transaction")) => config(
                "Give the stream a `partition_by` with a coarser `partition_granularity`, or keep its arrays as JSON in \
                 a new namespace. The records are safe in raw.",
            ),
            "quotaExceeded" => Self::transient(format!(
                "BigQuery: {message}. Run again once the quota has refilled, and sync less often or raise the quota.{job}"
            )),
            _ if says("query is too large") => {
                config("Exclude fields at the source, or keep the stream's arrays as JSON in a new namespace.")
            }
            "notFound" | "accessNotConfigured" => config("Check `project_id` and `dataset_location`."),
            "stopped" => Self::transient(format!("A BigQuery job was cancelled or timed out. Run again.{job}")),
            _ if fault.job.is_none() => config("Check the `warehouse` settings."),
            reason => {
                let is_shown = STATEMENT_ERRORS.into_iter().any(says);
                let cause =
                    if is_shown { message.replace(". ", "; ") } else { "the job history has the message".into() };
                Self::system(format!(
                    "The BigQuery job {} failed ({reason}): {cause}. Raw data is safe. Undo any change made by hand to \
                     this stream's tables, or else report this.",
                    fault.job.as_deref().unwrap_or_default()
                ))
            }
        }
    }
}

pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
