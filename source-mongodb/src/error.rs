//! What can go wrong, whether trying again helps, and what the user is told.

use std::time::Duration;

use airbyte_protocol::{Failure, output};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use mongodb::error::{CommandError, ErrorKind};

use crate::raw::Malformed;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const READ_PREFERENCE_HINT: &str = "Check that one matches `read_preference`, or `readPreference` in \
    `connection_string`. With secondaryPreferred, the primary is read where there is no secondary.";

/// The server's error codes that decide what happens next.
pub mod code {
    pub const UNAUTHORIZED: i32 = 13;
    pub const NO_MATCHING_MEMBER: i32 = 133;
    pub const CAPPED_POSITION_LOST: i32 = 136;
    /// Atlas's Free and Flex tiers give this code for every refusal of their own.
    pub const ATLAS_ERROR: i32 = 8000;
    pub const TIME_LIMIT_EXCEEDED: i32 = 50;
    pub const TOO_LARGE: i32 = 10334;
    /// MaxTimeMSExpired, ExceededMemoryLimit and BSONObjectTooLarge.
    pub const OVER_LIMIT: [i32; 3] = [TIME_LIMIT_EXCEEDED, 146, TOO_LARGE];
    /// CappedPositionLost, ChangeStreamFatalError and ChangeStreamHistoryLost.
    pub const HISTORY_LOST: [i32; 3] = [CAPPED_POSITION_LOST, 280, 286];
    /// Elections, shutdowns, network faults between servers, stale routing, overload and killed cursors.
    pub const PASSING: [i32; 34] = [
        6, 7, 43, 63, 89, 91, 133, 134, 150, 175, 189, 202, 234, 237, 262, 358, 402, 407, 433, 449, 450, 453, 462, 471,
        473, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436, 16500,
    ];
    /// The server could not parse or does not support a request, so its message quotes no document.
    pub const REFUSED_REQUEST: [i32; 8] = [2, 9, 59, 115, 168, 303, ATLAS_ERROR, 40324];
}

#[derive(Clone, Debug)]
pub enum Error {
    Server(mongodb::error::Error),
    /// Ends one stream.
    Stream(Failure),
    /// Ends the run: nobody reads the output, or the server is gone.
    Run(Failure),
}

impl Error {
    pub fn config(message: impl Into<String>) -> Self {
        Self::Stream(Failure::config(message))
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::Stream(Failure::transient(message))
    }

    fn kind(&self) -> Option<&ErrorKind> {
        if let Self::Server(error) = self { Some(&error.kind) } else { None }
    }

    pub fn code(&self) -> Option<i32> {
        if let Some(ErrorKind::Command(error)) = self.kind() { Some(error.code) } else { None }
    }

    /// For the services that give one code several meanings.
    fn matches_reply(&self, code: i32, phrase: &str) -> bool {
        matches!(self.kind(), Some(ErrorKind::Command(error)) if error.code == code && error.message.contains(phrase))
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(code::UNAUTHORIZED) || self.matches_reply(code::ATLAS_ERROR, "not allowed to do action")
    }

    /// Whether Amazon DocumentDB refused a change stream because nobody has enabled it for that scope.
    pub fn is_change_stream_disabled(&self) -> bool {
        self.matches_reply(code::CAPPED_POSITION_LOST, "modifyChangeStreams")
    }

    pub fn is_history_lost(&self) -> bool {
        self.code().is_some_and(|code| code::HISTORY_LOST.contains(&code)) && !self.is_change_stream_disabled()
    }

    /// Whether the server stopped an operation at its own `maxTimeMS`, or at the cluster's `defaultMaxTimeMS`.
    pub fn is_timeout(&self) -> bool {
        self.code() == Some(code::TIME_LIMIT_EXCEEDED)
    }

    fn is_unreachable(&self) -> bool {
        use ErrorKind::{ConnectionPoolCleared, DnsResolve, Io, ProxyConnect, ServerSelection};
        matches!(
            self.kind(),
            Some(
                Io(_) | ConnectionPoolCleared { .. } | ServerSelection { .. } | DnsResolve { .. } | ProxyConnect { .. }
            )
        )
    }

    pub fn is_certificate_rejected(&self) -> bool {
        self.is_unreachable() && self.kind().is_some_and(|kind| kind.to_string().contains("certificate verify failed"))
    }

    pub fn is_passing(&self) -> bool {
        let is_resumable = matches!(self, Self::Server(error) if error.contains_label("ResumableChangeStreamError"));
        is_resumable || self.is_unreachable() || self.code().is_some_and(|code| code::PASSING.contains(&code))
    }

    /// Names the privilege in a refusal. The server's own message quotes the whole command, with its values.
    pub fn needing(self, action: &str, resource: impl std::fmt::Display) -> Self {
        if !self.is_unauthorized() {
            return self;
        }
        Self::config(format!(
            "The user lacks the `{action}` privilege on {resource}. Grant it, or the `read` role on the database; \
             if the config has no `username`, add one."
        ))
    }
}

impl From<mongodb::error::Error> for Error {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Server(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Stream(failure)
    }
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Stream(Failure::system("The server sent malformed BSON. Run `validate` on the collection."))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_unauthorized() {
            return Self::config(
                "The user lacks a privilege. Grant the `read` role on the database, or add a missing `username`.",
            );
        }
        let is_unreachable = error.is_unreachable();
        let kind = match error {
            Error::Stream(failure) | Error::Run(failure) => return failure,
            Error::Server(error) => *error.kind,
        };
        match kind {
            ErrorKind::Command(error) => refusal(&error),
            ErrorKind::Authentication { .. } => Self::config(
                "MongoDB refused the log-in. Check `username`, `password`, `auth_source` (the database in which the \
                 user was created) and `auth_mechanism`. In `connection_string`, + is a plus sign, and a space is %20.",
            ),
            ErrorKind::InvalidTlsConfig { message, .. } => Self::config(format!(
                "The TLS settings are not usable: {message}. Give certificates and keys as PEM, and an encrypted \
                     key's password as `tlsCertificateKeyFilePassword`. The system also needs its ca-certificates package."
            )),
            ErrorKind::IncompatibleServer { message, .. } => {
                Self::config(format!("{message}. Use MongoDB 4.4 or later."))
            }
            ErrorKind::InvalidArgument { message, .. } => {
                Self::config(format!("The driver refused a setting: {message}. Correct `connection_string`."))
            }
            kind if is_unreachable => unreachable(&kind.to_string()),
            kind => Self::system(format!("The MongoDB driver failed: {kind}")),
        }
    }
}

fn unreachable(detail: &str) -> Failure {
    if detail.contains("None of the available servers suitable for criteria ReadPreference(Secondary") {
        return Failure::transient(format!("MongoDB has no member to read from. {READ_PREFERENCE_HINT} {detail}"));
    }
    Failure::transient(format!(
        "Cannot reach MongoDB. Check the host and port in `connection_string`, the firewall or IP access list, and \
         whether the server needs `tls=true`. If a replica set's members have names that do not resolve here, add \
         `directConnection=true`. {detail}"
    ))
}

/// Most of the server's messages can quote a document, so only the code is shown.
fn refusal(error: &CommandError) -> Failure {
    let name = format!("error {} {}", error.code, error.code_name);
    let name = name.trim_end();
    let quotes_nothing = !error.message.contains("caused by") && !error.message.contains("error processing query");
    match error.code {
        code::NO_MATCHING_MEMBER => {
            Failure::transient(format!("A shard has no member to read from. {READ_PREFERENCE_HINT}"))
        }
        code::TIME_LIMIT_EXCEEDED => Failure::transient(
            "A query timed out. If the cluster parameter `defaultMaxTimeMS` is set, raise it, or give the user the \
             `bypassDefaultMaxTimeMS` privilege. Otherwise check that a majority of the replica set's data-bearing \
             members is up, then run again.",
        ),
        code if code::PASSING.contains(&code) => {
            Failure::transient(format!("MongoDB kept interrupting the read ({name}). Run again once it is stable."))
        }
        code if code::REFUSED_REQUEST.contains(&code) && quotes_nothing => Failure::config(format!(
            "MongoDB refused a request ({name}): {}. Correct the setting that it names, or leave it out if this \
             server lacks the feature.",
            error.message
        )),
        _ => Failure::config(format!(
            "MongoDB failed a query with {name}; its log has the details. Check the stream's `filter`, `pipeline` \
             or view definition against its documents."
        )),
    }
}

/// Waits out passing faults, for about as long as a slow election takes.
pub struct Retries(ExponentialBackoff);

impl Retries {
    pub fn new() -> Self {
        Self(ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(7).build())
    }

    /// Sleeps before the next attempt, or gives the error back if there is to be none.
    pub fn pause(&mut self, error: Error) -> Result<()> {
        if !error.is_passing() {
            return Err(error);
        }
        let Some(delay) = self.0.next() else {
            return Err(if error.is_unreachable() { Error::Run(error.into()) } else { error });
        };
        let cause = error.code().map_or("the connection was lost".into(), |code| format!("error {code}"));
        output::info(format!("MongoDB interrupted a read ({cause}). Trying again in {delay:.1?}."));
        std::thread::sleep(delay);
        Ok(())
    }
}

pub fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut retries = Retries::new();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => retries.pause(error)?,
        }
    }
}
