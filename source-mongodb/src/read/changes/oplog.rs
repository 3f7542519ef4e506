//! How far back the oplog reaches, which is how long a saved position stays valid.

use std::time::Duration;

use airbyte_protocol::output;
use bson::rawdoc;
use jiff::SignedDuration;

use crate::server::{Collection, Deployment, Server, Service, Time};

/// Tried in turn by a user who may not read the oplog.
const PROBED_MINUTES: [u64; 7] = [7 * 24 * 60, 3 * 24 * 60, 24 * 60, 6 * 60, 60, 10, 1];
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
/// The lowest `change_stream_log_retention_duration`. A client cannot read the actual value.
const DOCUMENTDB_MIN_RETENTION: Duration = Duration::from_hours(1);

pub struct Oplog {
    /// A lower bound. `None` if nothing could be learned.
    reach: Option<Duration>,
}

impl Oplog {
    pub fn measure(server: &Server, collection: &Collection) -> Self {
        if server.service == Service::AmazonDocumentDb {
            return Self { reach: Some(DOCUMENTDB_MIN_RETENTION) };
        }
        let reach = server.now().ok().and_then(|now| {
            let by_probing = || {
                PROBED_MINUTES.map(Duration::from_mins).into_iter().find(|age| reaches(server, collection, now, *age))
            };
            oldest_entry(server)
                .map(|oldest| Duration::from_secs(now.seconds.saturating_sub(oldest.seconds).into()))
                .or_else(by_probing)
        });
        Self { reach }
    }

    pub fn report(&self) {
        match self.reach.and_then(|reach| SignedDuration::try_from(reach).ok()) {
            Some(reach) => output::info(format!(
                "The oplog reaches back at least {reach:#}. At this rate of writes, that is the time left for the next \
                 run to start before history is lost."
            )),
            None => output::warn(
                "The oplog reaches back less than a minute, or cannot be measured. History may soon be lost.",
            ),
        }
    }

    /// How long the change stream may go unread.
    pub fn safe_pause(&self, longest: Duration) -> Duration {
        (self.reach.unwrap_or_default() / 4).max(SHORTEST_PAUSE).min(longest)
    }
}

fn oldest_entry(server: &Server) -> Option<Time> {
    if server.deployment != Deployment::ReplicaSet {
        return None;
    }
    let find = rawdoc! {"find": "oplog.rs", "sort": {"$natural": 1}, "projection": {"ts": 1}, "limit": 1};
    Time::of(server.documents("local", &find).ok()?.first()?.get().get("ts")?)
}

/// A change stream fails at once if its start is gone. Otherwise it starts scanning, and the time limit stops that.
fn reaches(server: &Server, collection: &Collection, now: Time, age: Duration) -> bool {
    let start = Time::at_second(i64::from(now.seconds) - age.as_secs() as i64);
    let command = rawdoc! {
        "aggregate": collection.name.as_str(), "cursor": {"batchSize": 1}, "maxTimeMS": 200,
        "pipeline": [{"$changeStream": {"startAtOperationTime": start.timestamp()}}, {"$project": {"_id": 1}}],
    };
    // A router opens its shards' cursors with its first reply, and only reads from them for the second.
    let replies = if server.deployment == Deployment::Sharded { 3 } else { 1 };
    let failure = server.watch(&collection.database, command, 1).take(replies).find_map(Result::err);
    failure.is_none_or(|error| error.is_timeout())
}
