//! Looks at each record once before it lands: learns the schema, and finds its key, its position and its oddities.

pub mod cells;
mod convert;
pub mod digest;
mod edits;
mod entries;
mod erase;
mod key;
mod number;
mod position;
mod scanner;
mod scout;
mod sizes;
mod skim;
mod time;
mod value;
mod walk;

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use record_format::{CDC_CURSOR, CDC_DELETED_AT, EXTRA, ID, tags};

pub use self::erase::without_field;
pub use self::key::to_json as key_to_json;
pub use self::scanner::{MAX_NESTING, Unreadable};
use self::scanner::{Scanner, find};
pub use self::scout::{Foresight, Scout};
use self::value::Reading;
use self::walk::Walk;
use crate::names::Naming;
use crate::schema::{Expected, Growth, Kind, NodeId, ROOT_TABLE, Rules, Schema};

/// Stored positions start with a digit.
pub const AFTER_ALL_POSITIONS: &str = "z";
/// Under the 2,704 bytes of a Postgres B-tree entry.
pub(crate) const MAX_BTREE_KEY_BYTES: usize = 2600;

/// What a catalog says of a stream's records.
#[derive(Clone, Debug)]
pub struct Contract {
    pub expected: Expected,
    /// Whether our source made the catalog, so that records follow its format.
    pub is_mongodb: bool,
    pub key: Vec<Vec<String>>,
    pub cursor: Vec<String>,
}

impl Contract {
    /// Whether records carry the server's own order, which a sweep relies on.
    pub fn has_positions(&self) -> bool {
        self.is_mongodb && self.expected.at(&[CDC_CURSOR.to_owned()]).is_some()
    }
}

/// How many values of each field its own column does not hold as they came.
pub type Flags = BTreeMap<(NodeId, FlagReason), u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlagReason {
    /// It is whole in the sibling column of this kind.
    Sibling(Kind),
    /// The engine could not hold part of it, or a repeated name hid it. It is whole in raw.
    Altered,
    /// No column was left for it. It is whole in raw.
    NoRoom,
    /// It is longer than the engine takes in a value, or than is left of a row. It is whole in raw.
    TooLong,
}

/// What lands beside a record's text.
#[derive(Debug)]
pub struct Observed<'a> {
    pub key: Option<Cow<'a, str>>,
    /// Whether the record has no value for any part of the key. An `_id` of null is a value.
    pub lacks_key: bool,
    pub position: String,
    /// The cursor field's JSON.
    pub cursor: Option<Cow<'a, str>>,
    pub is_deleted: bool,
    /// The copy that the SQL reads, where it cannot read the record itself.
    pub cleaned: Option<String>,
    pub flags: Flags,
    pub has_overflow: bool,
}

/// A field that the observer picks out of each record.
#[derive(Clone)]
struct Watch {
    /// Which watched top-level field holds it, and the path below that.
    top: usize,
    below: Vec<String>,
    declared: Option<Kind>,
}

impl Watch {
    fn text<'a>(&self, found: &[Option<&'a str>]) -> Option<&'a str> {
        find(found[self.top]?, &self.below)
    }
}

#[derive(Clone)]
pub struct Observer<'r> {
    rules: Rules<'r>,
    reading: Reading<'r>,
    watched: Vec<String>,
    key: Vec<Watch>,
    order: Option<Watch>,
    cursor: Option<Watch>,
    deleted_at: Option<Watch>,
    objects: u64,
    /// A cursor's JSON and its position. All the documents of one query share them.
    last_position: (String, String),
}

impl<'r> Observer<'r> {
    /// Brings the schema in line with this run's catalog.
    pub fn new(schema: &mut Schema, contract: &Contract, rules: Rules<'r>) -> Self {
        adopt_key(schema, contract);
        let order = if contract.has_positions() { vec![CDC_CURSOR.to_owned()] } else { contract.cursor.clone() };
        if schema.order.path != order {
            schema.order.epoch += 1;
            schema.order.path.clone_from(&order);
            schema.is_dirty = true;
        }
        let mut fields = contract.expected.clone();
        if let Expected::Object(members) = &mut fields {
            members.retain(|name, _| match name.as_str() {
                ID => !schema.key.is_id,
                EXTRA => !contract.is_mongodb,
                CDC_CURSOR => !contract.is_mongodb || schema.naming != Naming::Native,
                _ => true,
            });
        }
        if rules.limits.has_columns() {
            schema.seed(&fields, rules);
        }

        let mut watched = Vec::new();
        let mut watch = |path: &[String]| {
            let (name, below) = path.split_first()?;
            let top = watched.iter().position(|known| known == name).unwrap_or_else(|| {
                watched.push(name.clone());
                watched.len() - 1
            });
            Some(Watch { top, below: below.to_vec(), declared: contract.expected.kind_at(path) })
        };
        Self {
            rules,
            reading: Reading { limits: rules.limits, has_wrappers: contract.is_mongodb },
            key: contract.key.iter().filter_map(|path| watch(path)).collect(),
            order: watch(&order),
            cursor: watch(&contract.cursor),
            deleted_at: watch(&[CDC_DELETED_AT.to_owned()]),
            watched,
            objects: 0,
            last_position: Default::default(),
        }
    }

    /// `json` is a record's data, which a JSON parser has accepted.
    pub fn observe<'a>(&mut self, schema: &mut Schema, json: &'a str) -> Result<Observed<'a>, Unreadable> {
        let mut walk = Walk {
            scanner: Scanner::new(json),
            schema,
            rules: self.rules,
            reading: self.reading,
            objects: &mut self.objects,
            watched: &self.watched,
            found: vec![None; self.watched.len()],
            edits: edits::Edits::default(),
            flags: Flags::new(),
            has_overflow: false,
            row_bytes: 0,
        };
        walk.record()?;
        let Walk { found, edits, flags, has_overflow, .. } = walk;
        let text = |watch: &Option<Watch>| watch.as_ref()?.text(&found).filter(|json| *json != "null");
        let is_deleted = text(&self.deleted_at).is_some_and(|json| json != r#""""#);
        if is_deleted && !schema.has_deletes {
            (schema.has_deletes, schema.is_dirty) = (true, true);
        }
        let order = text(&self.order).unwrap_or("null");
        if self.last_position.0 != order {
            let declared = self.order.as_ref().and_then(|watch| watch.declared);
            self.last_position =
                (order.to_owned(), position::of_json(schema.order.epoch, order, declared, self.reading));
        }
        let position = self.last_position.1.clone();
        let lacks_key =
            self.key.iter().all(|watch| watch.text(&found).is_none_or(|json| json == "null" && !schema.key.is_id));
        let key = self.key(schema, &found)?;
        let (cursor, cleaned) = (text(&self.cursor).map(Cow::Borrowed), edits.finish(json));
        Ok(Observed { key, lacks_key, position, cursor, is_deleted, cleaned, flags, has_overflow })
    }

    /// Text that sorts as the values of the cursor field do.
    pub fn cursor_rank(&self, json: &str) -> String {
        position::of_json(0, json, self.cursor.as_ref().and_then(|watch| watch.declared), self.reading)
    }

    /// The position of a record with the cursor of this rank. `None` where the cursor does not order the records.
    pub fn position_at_rank(&self, schema: &Schema, rank: &str) -> Option<String> {
        (!self.reading.has_wrappers).then(|| position::in_epoch(schema.order.epoch, rank))
    }

    fn key<'a>(&self, schema: &mut Schema, found: &[Option<&'a str>]) -> Result<Option<Cow<'a, str>>, Unreadable> {
        let field = |watch: &Watch| (watch.text(found).unwrap_or("null"), watch.declared);
        let text = match self.key.as_slice() {
            [] => return Ok(None),
            [only] => {
                let (json, declared) = field(only);
                schema.is_dirty |= schema.key.pinned.is_none();
                let (text, is_plain) = key::single(json, declared, &mut schema.key.pinned, self.reading)?;
                if is_plain && text.len() >= 10 && schema.key.pinned == Some(Kind::Long) && !schema.key.is_sparse {
                    (schema.key.is_sparse, schema.is_dirty) = (true, true);
                }
                if schema.key.is_integer && !is_plain {
                    (schema.key.is_integer, schema.is_dirty) = (false, true);
                    schema.growth.push(Growth::Widened { table: ROOT_TABLE, column: ID.into(), to: Kind::String });
                }
                text
            }
            several => key::composite(several.iter().map(field), self.reading)?.into(),
        };
        if text.len() > MAX_BTREE_KEY_BYTES && !schema.key.has_long_keys {
            (schema.key.has_long_keys, schema.is_dirty) = (true, true);
        }
        Ok(Some(text))
    }
}

/// The date at a path of names in a record or in Extended JSON, in milliseconds. One without a zone counts as UTC.
pub fn time_at(json: &str, path: &[String]) -> Option<i64> {
    let below = |json, name: &str| find(json, &[name.to_owned()]);
    let value = find(json, path).or_else(|| find(below(json, EXTRA)?, path))?;
    let value = below(value, tags::DATE).unwrap_or(value);
    if let Some(millis) = below(value, tags::LONG) {
        return millis.trim_matches('"').parse().ok();
    }
    let text = value.strip_prefix('"')?.strip_suffix('"')?;
    text.parse().map(Timestamp::as_millisecond).ok().or_else(|| {
        let since = text.trim_end_matches('Z').parse::<DateTime>().ok()?.duration_since(date(1970, 1, 1).into());
        since.as_millis().try_into().ok()
    })
}

/// If `token` is a JSON string with half of a surrogate pair, returns it with U+FFFD for each of those.
pub fn repair_surrogates(token: &str) -> Option<String> {
    let text = Scanner::new(token).string().ok().filter(|text| text.has_lone_surrogate)?;
    Some(format!("\"{}\"", text.repair(true)))
}

/// The stored position of a record whose `_ab_cdc_cursor` is `value`.
pub fn stored_position(schema: &Schema, value: i64) -> String {
    position::of_integer(schema.order.epoch, value)
}

fn adopt_key(schema: &mut Schema, contract: &Contract) {
    let is_new = schema.growth.contains(&Growth::Table(ROOT_TABLE));
    if !is_new && schema.key.paths == contract.key {
        return;
    }
    let key = &mut schema.key;
    key.paths.clone_from(&contract.key);
    key.pinned = contract.key.first().and_then(|path| contract.expected.kind_at(path)).map(key::pin);
    if is_new {
        key.is_id = contract.is_mongodb && contract.key == [[ID]];
        key.is_integer = key.is_id && key.pinned == Some(Kind::Long);
    }
    schema.is_dirty = true;
}
