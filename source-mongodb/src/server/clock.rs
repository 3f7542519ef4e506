//! The server's time, which orders the versions of a document.

use std::time::{Duration, Instant};

use airbyte_protocol::output;
use bson::Timestamp;
use serde::{Deserialize, Serialize};

use super::Server;
use crate::error::{Error, Result, retrying};
use crate::raw::{Malformed, Value, kind};

/// An idle replica set advances its cluster time with a no-op write every 10 to 20 seconds.
const LONGEST_IDLE: Duration = Duration::from_secs(25);

/// A cluster time. On a standalone server it is the clock, with nanoseconds as the increment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time {
    pub seconds: u32,
    pub increment: u32,
}

impl Time {
    pub fn at_second(seconds: i64) -> Self {
        Self { seconds: seconds.clamp(1, u32::MAX.into()) as u32, increment: 0 }
    }

    pub fn of(value: Value<'_>) -> Option<Self> {
        let bits = u64::from_le_bytes(value.fixed());
        (value.kind == kind::TIMESTAMP).then_some(Self { seconds: (bits >> 32) as u32, increment: bits as u32 })
    }

    /// A resume token is hex text that starts with a type byte and its cluster time.
    pub fn of_resume_token(token: Value<'_>) -> Option<Self> {
        let digits = std::str::from_utf8(token.get("_data")?.text().strip_prefix(b"82")?.get(..16)?).ok()?;
        Self::of(Value { kind: kind::TIMESTAMP, bytes: &u64::from_str_radix(digits, 16).ok()?.to_le_bytes() })
    }

    pub fn next(self) -> Self {
        Self { increment: self.increment.saturating_add(1), ..self }
    }

    pub fn position(self) -> i64 {
        record_format::position(self.seconds, self.increment)
    }

    pub fn millis(self) -> i64 {
        i64::from(self.seconds) * 1000
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp { time: self.seconds, increment: self.increment }
    }
}

impl Server {
    pub fn now(&self) -> Result<Time> {
        let hello = retrying(|| self.hello())?;
        let operation_time = Value::from(&hello).get("operationTime").and_then(Time::of);
        if self.has_cluster_time() {
            return Ok(operation_time.ok_or(Malformed)?);
        }
        // Azure DocumentDB sends `localTime` as an integer, and Cosmos DB may send none.
        let local_time = Value::from(&hello).get("localTime").filter(|it| matches!(it.kind, kind::DATE | kind::INT64));
        let millis = local_time.map(|time| i64::from_le_bytes(time.fixed())).or(operation_time.map(Time::millis));
        let millis = millis.unwrap_or_else(output::now_millis);
        // Where there are change events, nanoseconds would outrank their increments.
        let nanos = if self.has_change_events() { 0 } else { millis.rem_euclid(1000) * 1_000_000 };
        Ok(Time { increment: nanos as u32, ..Time::at_second(millis / 1000) })
    }

    /// Returns a time at or after every write so far. Without a cluster time, that is the end of the current second.
    pub fn get_catch_up_target(&self) -> Result<Time> {
        self.now().map(|now| if self.has_cluster_time() { now } else { Time { increment: u32::MAX, ..now } })
    }

    /// Waits until [`Self::now`] is after every change so far, which takes up to a second without a cluster time.
    pub fn wait_for_later_time(&self) -> Result<()> {
        if self.has_change_events() && !self.has_cluster_time() {
            self.now_from(Some(self.get_catch_up_target()?))?;
        }
        Ok(())
    }

    fn has_change_events(&self) -> bool {
        self.explain_missing_change_streams().is_none()
    }

    /// The time now, and never before `earliest`: a record with an older position would lose to rows that it replaces.
    pub fn now_from(&self, earliest: Option<Time>) -> Result<Time> {
        let started = Instant::now();
        loop {
            let now = self.now()?;
            let Some(earliest) = earliest.filter(|earliest| *earliest > now) else { return Ok(now) };
            if !self.has_change_events() {
                return Ok(earliest);
            }
            let is_far_ahead = u64::from(earliest.seconds - now.seconds) > 4 * LONGEST_IDLE.as_secs();
            if is_far_ahead || started.elapsed() > LONGEST_IDLE {
                return if earliest == now.next() { Ok(now) } else { Err(state_is_ahead()) };
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

fn state_is_ahead() -> Error {
    Error::config(
        "The saved state is ahead of the server's cluster time, so it comes from another or a restored server. Check \
         `connection_string`, or clear the stream's state and table to copy afresh.",
    )
}
