//! Change streams. Streams share as few of them as the user's privileges allow, since each is a pass over the oplog.

mod feed;
mod follower;
mod oplog;
mod watch;

use feed::Feed;
pub use oplog::Oplog;
use watch::{Documents, Scope, Watch};

use super::stream::{Run, Stream};
use crate::config::{CaptureMode, Config, Recovery};
use crate::discover::offer::Offer;
use crate::error::{Error, Result, Retries, code, retrying};
use crate::server::{Collection, Server, Service, Time};

/// Fails if the stream cannot be read by change streams.
pub fn check_availability(server: &Server, config: &Config, offer: &Offer) -> Result<()> {
    match server.service {
        // They are enabled collection by collection, and a wider change stream might omit a disabled one in silence.
        Service::AmazonDocumentDb => retrying(|| probe(server, config, offer)),
        _ => require_support(server, config, offer),
    }
}

fn require_support(server: &Server, config: &Config, offer: &Offer) -> Result<()> {
    let cure = "Choose another cursor field, or full refresh.";
    if let Some(reason) = server.explain_missing_change_streams() {
        return Err(Error::config(format!("{reason} {cure}")));
    }
    if !offer.is_keyed() {
        return Err(Error::config(format!(
            "Views, time series and pipelines with their own key have no change streams. {cure}"
        )));
    }
    if config.update_capture_mode == CaptureMode::PostImage && offer.collection.has_post_images == Some(false) {
        return Err(Error::config(format!(
            "`update_capture_mode` is Post Image, but the collection keeps none. Set it to Lookup, or on MongoDB 6.0 \
             and later run: db.runCommand({{collMod: {}, changeStreamPreAndPostImages: {{enabled: true}}}})",
            serde_json::json!(offer.collection.name)
        )));
    }
    Ok(())
}

/// Opens a collection's change stream, as `read` does when no wider one is allowed.
pub fn probe(server: &Server, config: &Config, offer: &Offer) -> Result<()> {
    require_support(server, config, offer)?;
    let watch = Watch {
        scope: Scope::Collection,
        documents: Documents::of(config, offer),
        collections: vec![&offer.collection],
        skips_first_batch: false,
    };
    let first = watch.open(server, config, server.now()?.next()).next().transpose();
    first.map(drop).map_err(|error| explain_refusal(error, &offer.collection))
}

/// Says what to grant or enable, if `error` is a refusal of the change stream on `collection`.
fn explain_refusal(error: Error, collection: &Collection) -> Error {
    if !error.is_change_stream_disabled() {
        return error.needing("changeStream", collection);
    }
    Error::config(format!(
        "Change streams are not enabled for {collection}. Run: db.adminCommand({{modifyChangeStreams: 1, database: {}, \
         collection: {}, enable: true}})",
        serde_json::json!(collection.database),
        serde_json::json!(collection.name)
    ))
}

/// Streams that one change stream serves.
struct Group<'a> {
    scope: Scope,
    documents: Documents,
    streams: Vec<&'a Stream<'a>>,
}

/// Prints every change up to the server's present time.
pub fn catch_up<'a>(run: &Run<'_>, streams: &[&'a Stream<'a>]) {
    let Some(target) = streams.iter().find_map(|stream| stream.attempt(|| run.server.get_catch_up_target())) else {
        return;
    };
    let mut groups: Vec<Group<'a>> = Vec::new();
    for stream in streams {
        let latest = stream.ledger().state.latest;
        if latest > Some(target) {
            stream.attempt(|| run.server.now_from(latest));
        }
        let documents = Documents::of(run.config, &stream.offer);
        match groups.iter_mut().find(|group| group.documents == documents) {
            Some(group) => group.streams.push(stream),
            None => groups.push(Group { scope: Scope::Cluster, documents, streams: vec![stream] }),
        }
    }
    while let Some(group) = groups.pop() {
        groups.extend(group.follow(run, target));
    }
}

impl<'a> Group<'a> {
    /// Returns narrower groups if the server refuses this one.
    fn follow(mut self, run: &Run<'_>, target: Time) -> Vec<Self> {
        let (mut retries, mut skips_first_batch) = (Retries::new(), false);
        loop {
            self.streams.retain(|stream| stream.is_live() && stream.ledger().state.changes.is_some());
            let Some(start) = self.start() else { return Vec::new() };
            let collections: Vec<_> = self.streams.iter().map(|stream| &stream.offer.collection).collect();
            self.scope = self.scope.min(Scope::narrowest(&collections));
            let watch = Watch { scope: self.scope, documents: self.documents.clone(), collections, skips_first_batch };
            let error = match Feed::new(run, &self.streams, &watch).read(start, target) {
                Ok(true) => return Vec::new(),
                Ok(false) => continue,
                Err(error) => error,
            };
            if self.start() > Some(start) {
                retries = Retries::new();
            }
            let is_refused = error.is_unauthorized()
                || error.is_change_stream_disabled()
                || error.code().is_some_and(|it| code::REFUSED_REQUEST.contains(&it));
            if error.is_history_lost() {
                self.lose_history();
            } else if is_refused && self.scope != Scope::Collection {
                return self.narrowed();
            } else if error.code() == Some(code::TOO_LARGE) && self.documents != Documents::Fetched {
                airbyte_protocol::output::warn(
                    "A change is too large for a change stream, so documents are fetched by _id, as they are now.",
                );
                self.documents = Documents::Fetched;
            } else if error.is_timeout() && !skips_first_batch {
                skips_first_batch = true;
            } else if let Err(error) = retries.pause(error) {
                for stream in &self.streams {
                    stream.attempt(|| Err::<(), _>(explain_refusal(error.clone(), &stream.offer.collection)));
                }
            }
        }
    }

    fn start(&self) -> Option<Time> {
        self.streams.iter().filter_map(|stream| stream.ledger().state.changes).map(|position| position.time).min()
    }

    /// Only the streams that are furthest behind are known to have lost theirs. The others try again.
    fn lose_history(&self) {
        let start = self.start();
        for stream in self.streams.iter().filter(|stream| stream.ledger().state.changes.map(|it| it.time) == start) {
            stream.attempt(|| match stream.run.config.invalid_cdc_cursor_position_behavior {
                Recovery::CopyAfresh => stream.restart("the oplog no longer reaches back to its position"),
                Recovery::Fail => Err(Error::config(
                    "The oplog no longer reaches back to the stream's position, so changes were lost. To copy afresh, \
                     set `invalid_cdc_cursor_position_behavior` to \"Re-sync data\", or clear the stream's state. To \
                     avoid this, sync more often, or enlarge the oplog (in Amazon DocumentDB, raise \
                     `change_stream_log_retention_duration`).",
                )),
            });
        }
    }

    fn narrowed(mut self) -> Vec<Self> {
        let scope = if self.scope == Scope::Cluster { Scope::Database } else { Scope::Collection };
        let key = |stream: &&'a Stream<'a>| {
            let collection = &stream.offer.collection;
            (&collection.database, (scope == Scope::Collection).then_some(&collection.name))
        };
        self.streams.sort_by_key(key);
        let parts = self.streams.chunk_by(|left, right| key(left) == key(right));
        parts.map(|part| Self { scope, documents: self.documents.clone(), streams: part.to_vec() }).collect()
    }
}
