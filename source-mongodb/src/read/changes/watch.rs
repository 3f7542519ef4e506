//! The command that opens a change stream.

use std::collections::BTreeMap;

use bson::{RawArrayBuf, RawBson, RawDocumentBuf, rawdoc};

use crate::config::{CaptureMode, Config};
use crate::discover::offer::Offer;
use crate::raw;
use crate::selection::Projection;
use crate::server::{Collection, Cursor, Server, Time};

const BATCH_EVENTS: u32 = 4000;
/// All that is read of an event, beside its document. Leaving out `updateDescription` can halve its size.
const EVENT_FIELDS: [&str; 5] = ["operationType", "clusterTime", "ns", "to", "documentKey"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Collection,
    Database,
    Cluster,
}

impl Scope {
    pub fn narrowest(collections: &[&Collection]) -> Self {
        match collections {
            [first, rest @ ..] if rest.iter().any(|other| other.database != first.database) => Self::Cluster,
            [first, rest @ ..] if rest.iter().any(|other| other.name != first.name) => Self::Database,
            _ => Self::Collection,
        }
    }
}

/// How a changed document is read.
#[derive(Clone, PartialEq, Eq)]
pub enum Documents {
    /// It comes in the event.
    Attached(Projection),
    /// The event has only its key, and the stream's own query fetches it. So any filter, projection or pipeline runs
    /// on the server, while all such streams still share one change stream.
    Fetched,
}

impl Documents {
    pub fn of(config: &Config, offer: &Offer) -> Self {
        let selection = &offer.selection;
        let may_project = selection.projection.is_empty() || config.update_capture_mode == CaptureMode::PostImage;
        match may_project && selection.filter.is_empty() && !selection.has_pipeline() {
            true => Self::Attached(selection.projection.clone()),
            false => Self::Fetched,
        }
    }
}

pub struct Watch<'a> {
    pub scope: Scope,
    pub documents: Documents,
    /// At least one.
    pub collections: Vec<&'a Collection>,
    /// Asks for no events in the first reply, which is the only one that `defaultMaxTimeMS` limits.
    pub skips_first_batch: bool,
}

impl Watch<'_> {
    /// The change stream's first event is the first at or after `start`.
    pub fn open(&self, server: &Server, config: &Config, start: Time) -> Cursor {
        let mut options = vec![rawdoc! {"startAtOperationTime": start.timestamp()}];
        if self.scope == Scope::Cluster {
            options.push(rawdoc! {"allChangesForCluster": true});
        }
        let mut kept: Vec<&str> = EVENT_FIELDS.into();
        let mut projecting = Vec::new();
        if let Documents::Attached(projection) = &self.documents {
            let is_lookup = config.update_capture_mode == CaptureMode::Lookup;
            options.push(rawdoc! {"fullDocument": if is_lookup { "updateLookup" } else { "whenAvailable" }});
            kept.push("fullDocument");
            projecting = projection.stages("fullDocument.", &EVENT_FIELDS);
        }
        let mut stages = vec![rawdoc! {"$changeStream": raw::merged(&options)}];
        if self.scope != Scope::Collection {
            stages.push(rawdoc! {"$match": self.namespaces()});
        }
        stages.push(rawdoc! {"$project": crate::selection::flags(kept, 1)});
        stages.extend(projecting);

        let first = self.collections[0];
        let (database, target) = match self.scope {
            Scope::Collection => (&*first.database, RawBson::String(first.name.clone())),
            Scope::Database => (&*first.database, RawBson::Int32(1)),
            Scope::Cluster => ("admin", RawBson::Int32(1)),
        };
        let batch_size = config.batch_size.unwrap_or(BATCH_EVENTS);
        let first_batch_size = if self.skips_first_batch { 0 } else { i64::from(batch_size) };
        let command = rawdoc! {"aggregate": target, "cursor": {"batchSize": first_batch_size}};
        server.watch(database, raw::merged([&command, &raw::list("pipeline", &stages)]), batch_size)
    }

    /// `$out` renames a temporary collection over its target, which then appears only in `to`.
    fn namespaces(&self) -> RawDocumentBuf {
        let mut by_database: BTreeMap<&str, RawArrayBuf> = BTreeMap::new();
        for collection in &self.collections {
            by_database.entry(&collection.database).or_default().push(collection.name.as_str());
        }
        let mut choices = vec![rawdoc! {"operationType": "invalidate"}];
        for (database, names) in by_database {
            choices.push(rawdoc! {"ns.db": database, "ns.coll": {"$in": names.clone()}});
            choices.push(rawdoc! {"to.db": database, "to.coll": {"$in": names}});
        }
        raw::list("$or", &choices)
    }
}
