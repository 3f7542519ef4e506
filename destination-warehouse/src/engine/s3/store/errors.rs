//! S3's errors as failures, and which of them are worth another try.

use std::error::Error;
use std::time::Duration;

use airbyte_protocol::{Failure, output};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use backon::{ExponentialBuilder, Retryable};

/// About a minute in all.
pub const PATIENT: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(9).with_jitter();
/// For a first contact, so that a wrong address is reported at once, and for tidying up after a failure.
pub const HASTY: ExponentialBuilder = PATIENT.with_max_times(3);

pub const CREDENTIALS_CURE: &str = "Set `access_key_id` and `secret_access_key`, give this process a role, or renew its \
                                    profile, as with `aws sso login`. With `role_arn`, check that the role trusts them.";
/// The code of a request that was never sent, since its credentials could not be renewed.
const NO_CREDENTIALS: &str = "NoCredentials";

/// A request that failed.
#[derive(Debug)]
pub struct Fault {
    /// `None` if no whole answer came.
    pub status: Option<u16>,
    pub code: String,
    message: String,
}

impl Fault {
    pub fn broken(error: impl Error + 'static) -> Self {
        let code = if chain(&error).any(|link| link.is::<CredentialsError>()) { NO_CREDENTIALS } else { "" };
        Self { status: None, code: code.to_owned(), message: causes(&error) }
    }

    pub fn is_missing(&self) -> bool {
        self.status == Some(404) && self.code != "NoSuchBucket"
    }

    fn is_passing(&self) -> bool {
        let codes = ["RequestTimeout", "ConditionalRequestConflict", "InternalError", "SlowDown", "IncompleteBody"];
        matches!(self.status, None | Some(408 | 429 | 500 | 502..=504)) || codes.contains(&self.code.as_str())
    }

    /// `action` is what was tried, such as "write s3://bucket/key".
    pub fn explain(&self, action: &str, own_cure: Option<&str>) -> Failure {
        let says = |cure: &str| format!("Cannot {action}: {}. {cure}", self.message.trim_end_matches('.'));
        match (self.status, self.code.as_str()) {
            (None, NO_CREDENTIALS) => Failure::transient(says(CREDENTIALS_CURE)),
            (None, _) => Failure::transient(says("Check the endpoint, the region and the network, then run again.")),
            _ if self.is_passing() => Failure::transient(says("Run again later.")),
            (Some(507), _) => Failure::system(says("Free some space on the server, then run again.")),
            _ if let Some(cure) = own_cure => Failure::config(says(cure)),
            (_, "NoSuchBucket") => Failure::config(says("Create the bucket, or correct its name.")),
            (_, "ExpiredToken" | "InvalidToken") => {
                Failure::config(says("Give a new `session_token` with its keys, or a role, which renews itself."))
            }
            (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch") => {
                Failure::config(says("Check the access key and its secret."))
            }
            (Some(301 | 307), _) | (_, "AuthorizationHeaderMalformed") => {
                Failure::config(says("Set `s3_bucket_region` to the bucket's region."))
            }
            (Some(416), _) => Failure::config(says(
                "The object is shorter than it was written. Restore it, or send the stream to a new namespace.",
            )),
            (_, "InvalidObjectState") => Failure::config(says("Restore the object from its archive tier.")),
            (Some(403), _) => Failure::config(says(
                "The credentials need to list the bucket, to get, put and delete objects under the path, to list and \
                 abort multipart uploads, and to use the encryption key.",
            )),
            _ if self.is_missing() => Failure::config(says(
                "Restore the object, or send the stream to a new namespace. Keep lifecycle rules off the raw folder.",
            )),
            _ => Failure::config(says(
                "Check that the server has the storage class and the encryption that are set. If it lacks conditional \
                 writes, set `conditional_writes` to false.",
            )),
        }
    }
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for Fault {
    fn from(error: SdkError<E>) -> Self {
        let SdkError::ServiceError(refusal) = &error else { return Self::broken(error) };
        let status = refusal.raw().status().as_u16();
        let message = match (error.code(), error.message()) {
            (Some(code), Some(message)) => format!("{message} ({code})"),
            _ => format!("the server answered {status}"),
        };
        // An answer that began well and cannot be read was cut off.
        let status = Some(status).filter(|status| *status >= 300 || error.code().is_some());
        Self { status, code: error.code().unwrap_or_default().to_owned(), message }
    }
}

pub async fn retry<T, Request: Future<Output = Result<T, Fault>>>(
    backoff: ExponentialBuilder,
    request: impl FnMut() -> Request,
) -> Result<T, Fault> {
    let notify = |fault: &Fault, _| output::warn(format!("Trying the bucket again: {}", fault.message));
    request.retry(backoff).when(Fault::is_passing).notify(notify).await
}

/// The last two links of an error's chain. Those before them only name the SDK's layers.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let links: Vec<_> = chain(error).map(ToString::to_string).collect();
    links[links.len().saturating_sub(2)..].join(": ").trim_end().to_owned()
}

fn chain<'e>(error: &'e (dyn Error + 'static)) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
