//! What tests can change in a debug build. A release build ignores these variables.

use std::time::Duration;

pub fn variable(name: &str) -> Option<String> {
    if cfg!(debug_assertions) { std::env::var(name).ok() } else { None }
}

/// How long to wait on a silent connection.
pub fn patience(usual: Duration) -> Duration {
    variable("FAIL_PATIENCE_SECONDS").and_then(|seconds| seconds.parse().ok()).map_or(usual, Duration::from_secs)
}
