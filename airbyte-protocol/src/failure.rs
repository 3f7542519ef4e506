//! Failures as the user and the platform see them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::StreamId;

/// Decides what the platform does next: it retries everything but a config error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The user must change something.
    #[serde(rename = "config_error")]
    Config,
    /// Running again may work.
    #[serde(rename = "transient_error")]
    Transient,
    #[serde(rename = "system_error", other)]
    System,
}

/// A message that names the cause and the cure. It never holds a secret or a record's value.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub stream: Option<StreamId>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), stream: None }
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Config, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Transient, message)
    }

    pub fn system(message: impl Into<String>) -> Self {
        Self::new(FailureKind::System, message)
    }

    /// A temporary file could not be made, written or read.
    pub fn no_disk(cause: impl fmt::Display) -> Self {
        Self::system(format!("Cannot use a temporary file: {cause}. Set TMPDIR to a writable folder with free space."))
    }

    pub fn in_stream(self, stream: &StreamId) -> Self {
        Self { stream: Some(stream.clone()), ..self }
    }

    pub fn is_transient(&self) -> bool {
        self.kind == FailureKind::Transient
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.stream {
            Some(stream) => write!(formatter, "{stream}: {}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl std::error::Error for Failure {}

/// Everything that went wrong in one run: a failed stream does not stop the others.
#[derive(Debug)]
pub struct Failures(pub Vec<Failure>);

impl Failures {
    /// Succeeds when there are none.
    pub fn check(failures: Vec<Failure>) -> Result<(), Self> {
        if failures.is_empty() { Ok(()) } else { Err(Self(failures)) }
    }
}

impl From<Failure> for Failures {
    fn from(failure: Failure) -> Self {
        Self(vec![failure])
    }
}
