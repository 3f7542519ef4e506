//! Holds the field paths of a stream's settings against its documents. To the server a mistyped path is only an
//! absent field, so `exclude` would let the value through, and a cursor or a date range would match nothing.

mod outline;

use std::collections::BTreeSet;

use airbyte_protocol::{output, slips};
use bson::{RawDocumentBuf, rawdoc};
use record_format::ID;
use record_format::declared::Discovery;
use serde_json::Value;

use crate::discover::offer::Offer;
use crate::error::{Error, Result, code, retrying};
use crate::raw;
use crate::selection::{Query, is_within};
use crate::server::{Server, Time};

/// Taken from each end of the collection.
const SAMPLED_DOCUMENTS: u32 = 100;
const TIME_LIMIT_MILLIS: i32 = 20_000;

/// `schema` is the catalog's. A cursor or date field that it declares need not be in any document now.
pub fn check(server: &Server, offer: &Offer, cursor: Option<&str>, schema: &Value) -> Result<()> {
    let (selection, settings) = (&offer.selection, &offer.selection.settings);
    let declared = |path: &str| path.split('.').fold(schema, |schema, name| &schema["properties"][name]);
    // Discovery lists the configured cursor with no type where no sampled document has it.
    let is_own_catalog = Discovery::of(schema).is_some();
    let is_unsampled = |property: &Value| if is_own_catalog { &property["bson_type"] } else { property }.is_null();
    let cursor = cursor.filter(|field| is_unsampled(declared(field)));
    let date_field =
        selection.dates.as_ref().map(|dates| &*dates.field).filter(|field| declared(field)["bson_type"] != "date");
    let lists = [("exclude", &settings.exclude), ("hash", &settings.hash), ("include", &settings.include)];
    if cursor.is_none() && date_field.is_none() && !settings.hides_fields() {
        return Ok(());
    }

    let probe = Probe { server, offer, now: server.now()? };
    if let Some(field) = cursor {
        let fault = format!("No document has the cursor field {field:?}, so nothing new would ever be read.");
        probe.require(field, &rawdoc! {"$exists": true}, &fault, "Choose another cursor.")?;
    }
    if let Some(field) = date_field {
        let fault = format!("No document has a date in {field:?}, so `start` and `end` would match nothing.");
        probe.require(field, &rawdoc! {"$type": "date"}, &fault, "Correct `date_field`, or use a `filter`.")?;
    }
    if settings.hides_fields() {
        let known = probe.paths()?;
        for (setting, paths) in lists {
            probe.judge(setting, paths.as_deref().unwrap_or_default(), &known)?;
        }
    }
    Ok(())
}

struct Probe<'a> {
    server: &'a Server,
    offer: &'a Offer,
    now: Time,
}

impl Probe<'_> {
    /// Refuses a collection that has documents, but none whose field meets the condition.
    fn require(&self, field: &str, condition: &RawDocumentBuf, fault: &str, cure: &str) -> Result<()> {
        let has_any = |filter: RawDocumentBuf| {
            let name = self.offer.collection.name.as_str();
            self.finds(&rawdoc! {"find": name, "filter": filter, "projection": {"_id": 1}, "limit": 1})
        };
        // In this order, a first document that arrives between the two queries is no fault.
        if has_any(rawdoc! {})? != Some(true) || has_any(raw::single(field, condition))? != Some(false) {
            return Ok(());
        }
        let known = self.paths()?;
        let meant = near_miss(field, &known).filter(|meant| *meant != field);
        let cure = meant.map_or(cure.to_owned(), |meant| format!("Did you mean {meant:?}?"));
        Err(Error::config(format!("{fault} {cure}")))
    }

    /// Refuses a near miss of a field that the list leaves uncovered, and warns of any other path that is not known.
    fn judge(&self, setting: &str, paths: &[String], known: &BTreeSet<String>) -> Result<()> {
        for path in paths.iter().filter(|path| !known.contains(*path)) {
            let meant = path.split([',', ';']).filter_map(|part| near_miss(part, known));
            let is_covered = |meant: &&str| paths.iter().any(|listed| is_within(meant, listed));
            let meant: Vec<_> = meant.filter(|meant| !is_covered(meant)).map(|meant| format!("{meant:?}")).collect();
            let fault = format!("`{setting}` holds {path:?}, which matches no field in a sample of the documents.");
            if meant.is_empty() {
                output::warn(format!("{}: {fault} Check its spelling.", self.offer.id));
            } else if !self.is_anywhere(path)? {
                return Err(Error::config(format!("{fault} Write {}, or remove it.", meant.join(", "))));
            }
        }
        Ok(())
    }

    /// Whether a document outside the sample has the path. A query follows an array index, but a projection does not.
    fn is_anywhere(&self, path: &str) -> Result<bool> {
        if path.split('.').skip(1).any(is_index) {
            return Ok(false);
        }
        let has_path = rawdoc! {"$match": raw::single(path, &rawdoc! {"$exists": true})};
        let stages = [has_path, rawdoc! {"$limit": 1}, rawdoc! {"$project": {"found": {"$literal": true}}}];
        Ok(self.finds(&self.offer.selection.inspect(&Query::default(), &stages))? == Some(true))
    }

    /// `None` if the server could not tell in time.
    fn finds(&self, command: &RawDocumentBuf) -> Result<Option<bool>> {
        match self.server.documents(&self.offer.collection.database, &self.limited(command)) {
            Err(error) if is_beyond_server(&error) => Ok(None),
            found => Ok(Some(!found?.is_empty())),
        }
    }

    /// The paths of the oldest and the newest documents, or of a pipeline's results for them.
    fn paths(&self) -> Result<BTreeSet<String>> {
        let sorts = if self.offer.collection.is_plain { vec![Some((ID, -1)), Some((ID, 1))] } else { vec![None] };
        let mut paths = BTreeSet::new();
        for sort in sorts {
            let query = Query { sort, limit: Some(SAMPLED_DOCUMENTS), ..Query::default() };
            let command = self.limited(&self.offer.selection.inspect(&query, &[outline::stage()]));
            let sampled = retrying(|| {
                for batch in self.server.open(&self.offer.collection.database, command.clone(), None) {
                    batch?.documents()?.into_iter().for_each(|found| outline::add_paths(found, "", &mut paths));
                }
                Ok::<_, Error>(())
            });
            sampled.or_else(|error| if is_beyond_server(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(paths)
    }

    fn limited(&self, command: &RawDocumentBuf) -> RawDocumentBuf {
        self.server.seeing(self.now, &raw::merged([command, &rawdoc! {"maxTimeMS": TIME_LIMIT_MILLIS}]))
    }
}

fn is_beyond_server(error: &Error) -> bool {
    let is_beyond = |it| code::REFUSED_REQUEST.contains(&it) || code::OVER_LIMIT.contains(&it);
    error.code().is_some_and(is_beyond)
}

fn is_index(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'*')
}

/// The known path that was probably meant by another notation, a column's name, or a path with too few or many steps.
fn near_miss<'a>(typed: &str, known: &'a BTreeSet<String>) -> Option<&'a str> {
    let dotted = typed.replace("__", ".");
    let names: Vec<_> = dotted.split(['.', '[', ']', '/']).map(str::trim).filter(|name| !is_index(name)).collect();
    let (path, known) = (names.join("."), || known.iter().map(String::as_str));
    let ends_with = |long: &str, short: &str| long.to_lowercase().ends_with(&format!(".{}", short.to_lowercase()));
    slips::nearest(typed, known())
        .or_else(|| slips::nearest(&path, known()))
        .or_else(|| known().find(|known| ends_with(known, &path)))
        .or_else(|| known().filter(|known| ends_with(&path, known)).max_by_key(|known| known.len()))
}
