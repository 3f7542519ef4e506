//! Messages on a destination's standard input.

mod reader;
pub mod repair;

use std::borrow::Cow;
use std::fmt::Write as _;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use self::reader::{MAX_LINE_MB, Reader};
use crate::output::{self, StreamStatus};
use crate::{Failure, FailureKind, StreamId, json};

/// A record, borrowed from its line.
#[derive(Debug, Deserialize)]
pub struct Record<'a> {
    #[serde(borrow)]
    pub stream: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Option<Text<'a>>,
    /// Valid JSON.
    #[serde(borrow, deserialize_with = "json::text")]
    pub data: &'a str,
    emitted_at: f64,
    #[serde(borrow)]
    pub meta: Option<&'a RawValue>,
    /// Not part of the protocol. `source-mongodb` adds it under the Airbyte platform.
    #[serde(borrow)]
    pub number_formats: Option<&'a RawValue>,
}

/// Serde borrows a `Cow` only where it is a field of its own, not inside an `Option`.
#[derive(Debug, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Record<'_> {
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_ref().map(|text| text.0.as_ref())
    }

    /// PyAirbyte's cache sends seconds. As milliseconds, those would lie in early 1970.
    pub fn emitted_at_millis(&self) -> i64 {
        const END_OF_9999: f64 = 253_402_300_799_999.0;
        let is_seconds = (1e9..1e10).contains(&self.emitted_at);
        (if is_seconds { self.emitted_at * 1e3 } else { self.emitted_at }).clamp(0.0, END_OF_9999) as i64
    }
}

/// A state, kept as received so that its echo holds every key.
#[derive(Clone, Debug)]
pub struct State {
    members: Vec<(String, Box<RawValue>)>,
    /// Set for a STREAM state. Any other state covers all streams.
    pub stream: Option<StreamState>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StreamState {
    pub stream_descriptor: StreamId,
    pub stream_state: Option<Box<RawValue>>,
}

impl State {
    /// The state object, with the number of records that came since the previous state.
    pub fn to_json(&self, records: u64) -> String {
        let mut json = String::from("{");
        for (key, value) in self.members.iter().filter(|(key, _)| key != "destinationStats") {
            let _ = write!(json, "{}:{value},", serde_json::Value::from(key.as_str()));
        }
        let _ = write!(json, r#""destinationStats":{{"recordCount":{records}.0}}}}"#);
        json
    }

    /// The text that it holds in memory.
    pub fn bytes(&self) -> usize {
        let own = self.stream.iter().filter_map(|stream| stream.stream_state.as_ref());
        self.members.iter().map(|(_, value)| value).chain(own).map(|json| json.get().len()).sum()
    }

    /// Tells the platform that everything before this state is durable.
    pub fn echo(&self, records: u64) -> Result<(), Failure> {
        output::lines(format!("{{\"type\":\"STATE\",\"state\":{}}}\n", self.to_json(records)).as_bytes())
    }
}

// By hand, because PyAirbyte repeats a key and a derived parser refuses that.
impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = State;

            fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str("a state object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<State, A::Error> {
                let mut state = State { members: Vec::new(), stream: None };
                while let Some((key, value)) = map.next_entry::<String, Box<RawValue>>()? {
                    if key == "stream" {
                        state.stream = serde_json::from_str(value.get()).map_err(serde::de::Error::custom)?;
                    }
                    state.members.push((key, value));
                }
                Ok(state)
            }
        }

        deserializer.deserialize_map(Members)
    }
}

#[derive(Debug)]
pub enum Message<'a> {
    Record(Record<'a>),
    State(State),
    Status(StreamId, StreamStatus),
    /// How many records the source expects to send.
    Estimate(StreamId, u64),
    /// The source failed, in one stream or as a whole.
    Error(Failure),
    Log {
        level: String,
        message: String,
    },
    /// Nothing that a destination acts on.
    Other,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    record: Option<Record<'a>>,
    state: Option<State>,
    trace: Option<Trace>,
    log: Option<Log>,
}

#[derive(Deserialize)]
struct Trace {
    error: Option<ErrorTrace>,
    stream_status: Option<StatusTrace>,
    estimate: Option<EstimateTrace>,
}

#[derive(Deserialize)]
struct EstimateTrace {
    name: Option<String>,
    namespace: Option<String>,
    row_estimate: Option<f64>,
}

#[derive(Deserialize)]
struct ErrorTrace {
    message: Option<String>,
    failure_type: Option<FailureKind>,
    stream_descriptor: Option<StreamId>,
}

#[derive(Deserialize)]
struct StatusTrace {
    stream_descriptor: StreamId,
    status: StreamStatus,
}

#[derive(Deserialize)]
struct Log {
    level: String,
    message: String,
}

/// Parses one line. The error says what is wrong without quoting the line, which may hold a user's data.
pub fn parse(line: &str) -> Result<Message<'_>, String> {
    if line.trim().is_empty() {
        return Ok(Message::Other);
    }
    let envelope: Envelope<'_> = serde_json::from_str(line).map_err(|error| {
        let is_json = serde_json::from_str::<IgnoredAny>(line).is_ok();
        let fault = if is_json { "lacks a field or has one of the wrong type" } else { "is not valid JSON" };
        format!("{fault} (at character {})", error.column())
    })?;
    match (envelope.kind.as_ref(), envelope.record, envelope.state, envelope.trace, envelope.log) {
        ("RECORD", Some(record), ..) if record.data.starts_with('{') => Ok(Message::Record(record)),
        ("RECORD", ..) => Err("is a RECORD without a `data` object".into()),
        ("STATE", _, Some(state), ..) => Ok(Message::State(state)),
        ("STATE", ..) => Err("is a STATE without a `state`".into()),
        ("TRACE", _, _, Some(Trace { error: Some(error), .. }), _) => {
            let (kind, message) =
                (error.failure_type.unwrap_or(FailureKind::System), error.message.unwrap_or_default());
            Ok(Message::Error(Failure { kind, message, stream: error.stream_descriptor }))
        }
        ("TRACE", _, _, Some(Trace { stream_status: Some(trace), .. }), _) => {
            Ok(Message::Status(trace.stream_descriptor, trace.status))
        }
        (
            "TRACE",
            _,
            _,
            Some(Trace { estimate: Some(EstimateTrace { name: Some(name), namespace, row_estimate }), .. }),
            _,
        ) => Ok(Message::Estimate(StreamId { namespace, name }, row_estimate.unwrap_or(0.0) as u64)),
        ("LOG", .., Some(Log { level, message })) => Ok(Message::Log { level, message }),
        _ => Ok(Message::Other),
    }
}
