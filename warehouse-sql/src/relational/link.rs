//! Spells a reference as its parent's key is spelled, so that the two join as text.

use record_format::tags;

use super::table::Value;
use super::{cast, coalesce, literal};
use crate::dialect::{Postgres, literal_list};
use crate::schema::Kind;

const OBJECT_ID: &str = "^[0-9a-f]{24}$";
const UUID: &str = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";

/// The stream that a reference points at.
pub(super) struct Parent<'a> {
    pub namespace: &'a str,
    pub stream: &'a str,
    pub pinned: Option<Kind>,
    /// The streams that the same field points at in other columns.
    pub alternatives: Vec<&'a str>,
}

/// The columns of a DBRef that the mirror has flattened.
#[derive(Default)]
pub(super) struct DbRef {
    pub collection: Option<String>,
    pub database: Option<String>,
    pub id: Vec<Value>,
}

impl Parent<'_> {
    /// The key that a field names, whichever of its columns holds it.
    pub fn key(&self, values: &[Value], flattened: &DbRef) -> String {
        let mut keys: Vec<_> = values.iter().map(|value| self.spell(value)).collect();
        if !flattened.id.is_empty() {
            let id = coalesce(flattened.id.iter().map(|value| self.spell(value)).collect());
            let [collection, database] = [&flattened.collection, &flattened.database]
                .map(|column| cast(column.as_deref().unwrap_or("NULL"), "text"));
            keys.push(self.through_db_ref(&id, &collection, &database));
        }
        cast(&coalesce(keys), "text")
    }

    /// A DBRef to somewhere else becomes a key that nothing has, and so dangles.
    fn through_db_ref(&self, id: &str, collection: &str, database: &str) -> String {
        let (stream, namespace) = (literal(self.stream), literal(self.namespace));
        let alternatives = match self.alternatives.as_slice() {
            [] => String::new(),
            others => format!("WHEN {collection} IN ({}) THEN NULL ", literal_list(&Postgres, others)),
        };
        format!(
            "CASE {alternatives}WHEN {collection} <> {stream} OR {database} <> {namespace} \
             THEN CAST(jsonb_build_object('$ref', {collection}, '$id', {id}, '$db', {database}) AS text) ELSE {id} END"
        )
    }

    fn spell(&self, Value { sql, kind, .. }: &Value) -> String {
        match kind {
            Some(Kind::Long) => self.typed(&cast(sql, "text"), Kind::Long, tags::LONG),
            Some(Kind::Double | Kind::Decimal) => self.number(&cast(sql, "text")),
            Some(Kind::ObjectId) => self.typed(sql, Kind::ObjectId, tags::OBJECT_ID),
            Some(Kind::Uuid) => self.typed(sql, Kind::Uuid, tags::UUID),
            Some(Kind::String) => self.string(sql),
            Some(Kind::Binary(_)) if *kind == self.pinned => sql.clone(),
            Some(Kind::Json) => {
                let id = self.json(&format!("COALESCE({sql} -> '$id', {sql})"));
                self.through_db_ref(&id, &format!("({sql} ->> '$ref')"), &format!("({sql} ->> '$db')"))
            }
            _ => quoted(sql),
        }
    }

    fn json(&self, json: &str) -> String {
        let (text, inside) = (format!("({json} #>> '{{}}')"), |tag| format!("({json} ->> '{tag}')"));
        let wrapped = vec![
            self.typed(&inside(tags::OBJECT_ID), Kind::ObjectId, tags::OBJECT_ID),
            self.typed(&inside(tags::UUID), Kind::Uuid, tags::UUID),
            self.string(&inside(tags::STRING)),
            text.clone(),
        ];
        let (string, number, other) = (self.string(&text), self.number(&text), coalesce(wrapped));
        format!("CASE jsonb_typeof({json}) WHEN 'string' THEN {string} WHEN 'number' THEN {number} ELSE {other} END")
    }

    fn typed(&self, text: &str, kind: Kind, tag: &str) -> String {
        if self.pinned.is_none_or(|pinned| pinned == kind) {
            text.to_owned()
        } else {
            format!("('{{\"{tag}\":\"' || {text} || '\"}}')")
        }
    }

    fn number(&self, text: &str) -> String {
        self.typed(&format!("CAST(trim_scale(CAST({text} AS numeric)) AS text)"), Kind::Long, tags::LONG)
    }

    /// Applications often keep an ObjectId or a UUID as a string.
    fn string(&self, text: &str) -> String {
        let spells = |pattern| format!("CASE WHEN {text} ~* '{pattern}' THEN lower({text}) ELSE {} END", quoted(text));
        match self.pinned {
            Some(Kind::ObjectId) => spells(OBJECT_ID),
            Some(Kind::Uuid) => spells(UUID),
            Some(Kind::String) | None => {
                format!(
                    "CASE WHEN {text} ~ '^([\"[]|[{{]\"|([{{][}}]|true|false|null)$)' THEN {} ELSE {text} END",
                    quoted(text)
                )
            }
            Some(_) => quoted(text),
        }
    }
}

fn quoted(sql: &str) -> String {
    cast(&format!("to_json({sql})"), "text")
}
