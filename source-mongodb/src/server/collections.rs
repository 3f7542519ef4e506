//! What the server says about collections. A user with few privileges is told less, so most of it is optional.

use bson::{RawDocumentBuf, rawdoc};

use super::{FRESHEST, Server};
use crate::error::{Error, Result};
use crate::raw::{self, OwnedValue, Value, kind};

#[derive(Clone, Debug)]
pub struct Collection {
    pub database: String,
    pub name: String,
    /// False for views and time series, which have no unique `_id` and no change streams.
    pub is_plain: bool,
    /// The collection that a view reads.
    pub view_on: Option<String>,
    /// Changes when the collection is replaced.
    pub uuid: Option<String>,
    pub is_capped: bool,
    /// It has a default collation, or the user may not see whether it has.
    pub may_collate: bool,
    pub collation: Option<OwnedValue>,
    pub has_post_images: Option<bool>,
    /// Set on a clustered or time-series collection that expires its documents.
    pub expires: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub documents: u64,
    pub bytes: u64,
}

pub struct Index(OwnedValue);

impl Index {
    pub fn expires(&self) -> bool {
        self.0.get().get("expireAfterSeconds").is_some()
    }

    /// Whether it holds every value of this field, in order.
    pub fn orders(&self, field: &str) -> bool {
        let index = self.0.get();
        let first_key = index.get("key").and_then(|keys| keys.members().next()?.ok());
        first_key.is_some_and(|(name, order)| name == field.as_bytes() && order.number().is_some())
            && index.get("partialFilterExpression").is_none()
            && !is_true(index.get("hidden"))
    }

    /// Whether it orders strings as the queries on `collection` do. If not, it cannot serve a range of strings.
    pub fn matches_collation(&self, collection: &Collection) -> bool {
        let collation = self.0.get().get("collation");
        let collation = collation.filter(|it| it.get("locale").is_none_or(|locale| locale.text() != b"simple"));
        collation == collection.collation.as_ref().map(OwnedValue::get)
    }
}

fn is_true(value: Option<Value<'_>>) -> bool {
    value.is_some_and(|value| value.kind == kind::BOOL && value.bytes == [1])
}

impl std::fmt::Display for Collection {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.database, self.name)
    }
}

impl Server {
    /// The collections that the user may see, by name.
    pub fn collections(&self, database: &str) -> Result<Vec<Collection>> {
        let mut collections = self.list(database, rawdoc! {})?;
        collections
            .retain(|collection| !collection.name.starts_with("system.") && !collection.name.starts_with("enxcol_."));
        collections.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(collections)
    }

    /// Reading a collection that does not exist would succeed, with no documents.
    pub fn collection(&self, database: &str, name: &str) -> Result<Collection> {
        self.list(database, rawdoc! {"name": name})?.pop().ok_or_else(|| {
            Error::config(format!(
                "The collection {database}.{name} does not exist, or the user lacks the `find` privilege on it. \
                 Create it, grant that, or remove the stream from the catalog."
            ))
        })
    }

    fn list(&self, database: &str, filter: RawDocumentBuf) -> Result<Vec<Collection>> {
        let command = rawdoc! {"listCollections": 1, "filter": filter, "cursor": {}};
        let entries = match self.documents_on(&FRESHEST, database, &command) {
            Err(error) if error.is_unauthorized() => {
                let names_only = rawdoc! {"nameOnly": true, "authorizedCollections": true};
                self.documents_on(&FRESHEST, database, &raw::merged([&command, &names_only]))
            }
            entries => entries,
        };
        let entries = entries.map_err(|error| error.needing("listCollections", format!("the database {database}")))?;
        let describe = |entry: Value<'_>| {
            Some(Collection {
                database: database.to_owned(),
                name: String::from_utf8(entry.get("name")?.text().to_vec()).ok()?,
                is_plain: entry.get("type").is_none_or(|kind| kind.text() == b"collection"),
                view_on: entry.at("options.viewOn").map(|name| String::from_utf8_lossy(name.text()).into_owned()),
                uuid: entry.at("info.uuid").and_then(Value::uuid).map(|uuid| uuid.to_string()),
                is_capped: is_true(entry.at("options.capped")),
                may_collate: entry.get("options").is_none_or(|options| options.get("collation").is_some()),
                collation: entry.at("options.collation").map(Value::to_owned),
                has_post_images: entry.get("options").map(|it| is_true(it.at("changeStreamPreAndPostImages.enabled"))),
                expires: entry.at("options.expireAfterSeconds").is_some(),
            })
        };
        Ok(entries.iter().filter_map(|entry| describe(entry.get())).collect())
    }

    pub fn indexes(&self, collection: &Collection) -> Option<Vec<Index>> {
        let command = rawdoc! {"listIndexes": collection.name.as_str(), "cursor": {}};
        Some(self.documents(&collection.database, &command).ok()?.into_iter().map(Index).collect())
    }

    /// An estimate. The bytes are 0 where the user may not read statistics, and both are 0 for a view.
    pub fn size(&self, collection: &Collection) -> Size {
        if !collection.is_plain {
            return Size::default();
        }
        let number = |document: Value<'_>, path| document.at(path).and_then(Value::number).unwrap_or(0.0) as u64;
        let statistics = rawdoc! {"aggregate": collection.name.as_str(), "cursor": {}, "pipeline": [
            {"$collStats": {"storageStats": {}}},
            {"$project": {"storageStats.count": 1, "storageStats.size": 1}},
        ]};
        if let Ok(shards) = self.documents(&collection.database, &statistics) {
            let sum = |path| shards.iter().map(|shard| number(shard.get(), path)).sum();
            return Size { documents: sum("storageStats.count"), bytes: sum("storageStats.size") };
        }
        let count = self.command(&collection.database, &rawdoc! {"count": collection.name.as_str()});
        Size { documents: count.map_or(0, |reply| number((&reply).into(), "n")), bytes: 0 }
    }
}
