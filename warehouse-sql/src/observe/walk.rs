//! One pass over a record: it finds each value's column, and notes where the SQL needs a cleaned copy.
//!
//! After the pass, every value is in a form that its column's cast accepts, so the SQL needs no defensive casts.

use std::borrow::Cow;

use record_format::{maps, tags};

use super::edits::Edits;
use super::number::Number;
use super::scanner::{Scanner, Text, Unreadable};
use super::value::{Reading, Scalar, Value};
use super::{FlagReason, Flags};
use crate::names::Naming;
use crate::schema::{Demand, Kind, NodeId, OVERFLOW_KEY, ROOT, Role, Rules, Schema, Seen, sibling_key};

/// Stands in a cleaned copy where a member was, under a key that no SQL reads.
const REMOVED: &str = r#""$removed":null"#;

pub struct Walk<'a, 'w> {
    pub scanner: Scanner<'a>,
    pub schema: &'w mut Schema,
    pub rules: Rules<'w>,
    pub reading: Reading<'w>,
    /// Numbers the objects that the stream's walks have entered.
    pub objects: &'w mut u64,
    /// The top-level fields whose text the caller wants, and the text of each.
    pub watched: &'w [String],
    pub found: Vec<Option<&'a str>>,
    pub edits: Edits,
    pub flags: Flags,
    pub has_overflow: bool,
    /// The text in the row that is being read, on an engine that limits it.
    pub row_bytes: usize,
}

/// What became of a value.
pub enum Placed {
    Yes,
    /// An object, with those of its members that got no column, as JSON.
    Partly(Vec<String>),
    /// There was no room. The scanner is back at the value.
    No,
}

/// Which object's members are being read.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Top,
    Extra,
    Nested,
}

impl<'a> Walk<'a, '_> {
    pub fn record(&mut self) -> Result<(), Unreadable> {
        if self.scanner.peek() != b'{' {
            return Err(Unreadable::Malformed);
        }
        if !self.rules.limits.has_columns() {
            return self.skim();
        }
        let overflow = self.members(ROOT, Place::Top)?;
        self.close_row(ROOT, &overflow);
        Ok(())
    }

    /// Reads an object, and gives the members that got no column.
    fn members(&mut self, object: NodeId, place: Place) -> Result<Vec<String>, Unreadable> {
        *self.objects += 1;
        let serial = *self.objects;
        let mut overflow = Vec::new();
        self.scanner.enter()?;
        while self.scanner.has_next() {
            let (start, mark) = (self.scanner.at, self.edits.mark());
            let key = self.scanner.key()?;
            let (spelled, before_value) = (key.decode(), self.scanner.clone());
            if place == Place::Top && self.top_level_field(&spelled, &mut overflow)? {
                continue;
            }
            let node = self.member(object, &spelled, place);
            if let Some(node) = node.filter(|node| self.schema.node(*node).last_object == serial) {
                // MongoDB's queries see the first of two fields with one name.
                self.scanner.skip()?;
                self.edits.replace(start..self.scanner.at, REMOVED.into());
                self.flag(node, FlagReason::Altered);
                continue;
            }
            let placed = match node {
                Some(node) => {
                    self.enter_field(node, serial, place);
                    let wanted = self.schema.node(node).key();
                    if wanted != spelled {
                        self.edits.replace(start..before_value.at, format!("{}:", serde_json::Value::from(wanted)));
                    }
                    self.value(node)?
                }
                None => Placed::No,
            };
            match placed {
                Placed::Yes => {}
                Placed::Partly(members) => overflow.push(format!("{}:{{{}}}", self.quoted(key), members.join(","))),
                Placed::No => {
                    self.edits.undo(mark);
                    self.scanner = before_value;
                    let json = self.cleaned_json(node.unwrap_or(object))?;
                    overflow.extend((json != "null").then(|| format!("{}:{json}", self.quoted(key))));
                    self.edits.replace(start..self.scanner.at, REMOVED.into());
                }
            }
        }
        Ok(overflow)
    }

    /// Notes a watched field's text. True if the field is one of ours that has no ordinary column, and was read.
    fn top_level_field(&mut self, name: &str, overflow: &mut Vec<String>) -> Result<bool, Unreadable> {
        if let Some(index) = self.watched.iter().position(|watched| watched == name)
            && self.found[index].is_none()
        {
            self.found[index] = Some(self.scanner.clone().skip()?);
        }
        match name {
            record_format::ID if self.schema.key.is_id => self.pass_json(None)?,
            _ if !self.reading.has_wrappers => return Ok(false),
            record_format::CDC_CURSOR if self.schema.naming == Naming::Native => self.pass_json(None)?,
            record_format::EXTRA if self.scanner.peek() == b'{' => overflow.extend(self.members(ROOT, Place::Extra)?),
            record_format::EXTRA => self.pass_json(Some(ROOT))?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The node of a member, which is added if it is new and there is room.
    fn member(&mut self, object: NodeId, key: &str, place: Place) -> Option<NodeId> {
        let name = if self.reading.has_wrappers { tags::unescape_name(key) } else { key };
        if place == Place::Extra && (name.starts_with("_ab_cdc_") || name == record_format::EXTRA) {
            return self.schema.namesake(name, self.rules);
        }
        self.schema.node(object).member(name).or_else(|| {
            let is_data = place == Place::Nested && maps::is_map_key(name);
            if is_data { None } else { self.schema.add_member(object, name, self.rules) }
        })
    }

    fn enter_field(&mut self, node: NodeId, object: u64, place: Place) {
        self.schema.node_mut(node).last_object = object;
        match place {
            Place::Top => self.note(node, |seen| &mut seen.direct),
            Place::Extra => self.note(node, |seen| &mut seen.extra),
            Place::Nested => {}
        }
    }

    fn value(&mut self, node: NodeId) -> Result<Placed, Unreadable> {
        let before = self.scanner.clone();
        let value = self.reading.value(&mut self.scanner, self.schema.node(node).declared)?;
        if self.schema.node(node).role == Role::Unknown {
            self.decide(node, &value)?;
        }
        let is_map = self.schema.node(node).is_map;
        if let Some(limits) = self.rules.limits.text {
            let has_parts = match (&self.schema.node(node).role, &value) {
                (Role::Array(_), Value::Array) => !is_map,
                (role, Value::Object) => is_map || *role == Role::Object,
                _ => false,
            };
            if !has_parts && self.drop_if_too_long(node, &value, &before, limits)? {
                return Ok(Placed::Yes);
            }
        }
        match (&self.schema.node(node).role, value) {
            (_, Value::Null) => Ok(Placed::Yes),
            (role, Value::Object) if !is_map && !holds_objects(role) && self.scanner.is_at_empty_object() => {
                self.note(node, |seen| &mut seen.empty_object);
                self.scanner.skip().map(|_| Placed::Yes)
            }
            (Role::Unknown, _) => self.give_up(before),
            (Role::Column(column), _) if column.kind == Kind::Json => {
                self.scanner = before;
                self.note(node, |seen| &mut seen.plain);
                self.pass_json(Some(node)).map(|()| Placed::Yes)
            }
            (Role::Object, Value::Object) => {
                let overflow = self.members(node, Place::Nested)?;
                Ok(if overflow.is_empty() { Placed::Yes } else { Placed::Partly(overflow) })
            }
            (Role::Array(table), Value::Array) if !is_map => {
                self.elements(self.schema.table(*table).row).map(|()| Placed::Yes)
            }
            (Role::Array(table), Value::Object) if is_map => {
                self.entries(node, self.schema.table(*table).row).map(|()| Placed::Yes)
            }
            (_, Value::Scalar(scalar)) => self.scalar(node, scalar, before),
            (_, Value::Rare(_) | Value::Object | Value::Array) => {
                if !self.schema.accept_in_sibling(node, Demand::Other(Kind::Json), self.rules) {
                    return self.give_up(before);
                }
                let json = self.cleaned_json(node)?;
                Ok(self.move_to_sibling(node, before.at, Kind::Json, &json))
            }
        }
    }

    /// A field's first real value decides what the field becomes.
    fn decide(&mut self, node: NodeId, value: &Value<'a>) -> Result<(), Unreadable> {
        match value {
            Value::Null => {}
            Value::Scalar(scalar) => self.schema.become_column(node, scalar.demand.kind(), self.rules),
            Value::Rare(kind) => self.schema.become_column(node, *kind, self.rules),
            Value::Array => self.schema.become_array(node, self.rules),
            Value::Object if self.schema.become_map(node, self.rules) => {}
            Value::Object => {
                let names: Vec<_> = self.scanner.members()?.into_iter().map(|(key, _)| key.decode()).collect();
                if maps::is_map(names.iter().map(AsRef::as_ref)) {
                    self.schema.become_column(node, Kind::Json, self.rules);
                } else if !names.is_empty() {
                    self.schema.become_object(node, self.rules);
                }
            }
        }
        Ok(())
    }

    fn scalar(&mut self, node: NodeId, scalar: Scalar<'a>, before: Scanner<'a>) -> Result<Placed, Unreadable> {
        let scalar = match (self.schema.node(node).column(), self.schema.node(node).declared) {
            (Some(column), _) if column.is_chosen => self.reading.convert(scalar, column.kind),
            (_, Some(declared)) if !self.reading.has_wrappers => self.reading.coerce(scalar, declared),
            _ => scalar,
        };
        if scalar.is_altered {
            self.flag(node, FlagReason::Altered);
        }
        if self.schema.accept(node, scalar.demand, self.rules.limits) {
            match (scalar.text, scalar.wrapper) {
                (Cow::Owned(text), _) => {
                    self.edits.replace(before.at..self.scanner.at, format!("\"{text}\""));
                    self.note(node, |seen| &mut seen.plain);
                }
                (_, None) => self.note(node, |seen| &mut seen.plain),
                (_, Some(wrapper)) => self.note_wrapper(node, wrapper),
            }
            return Ok(Placed::Yes);
        }
        let kind = scalar.demand.kind();
        let is_holdable = match scalar.demand {
            Demand::Decimal(Some(digits)) => self.rules.limits.holds_decimal(digits),
            Demand::Decimal(None) => self.rules.limits.holds_decimal_nan,
            _ => true,
        };
        if is_holdable && self.schema.accept_in_sibling(node, scalar.demand, self.rules) {
            Ok(self.move_to_sibling(node, before.at, kind, &format!("\"{}\"", scalar.text)))
        } else if kind == Kind::Decimal && self.schema.accept_in_sibling(node, Demand::Other(Kind::Json), self.rules) {
            let json = format!("{{\"{}\":\"{}\"}}", tags::DECIMAL, scalar.text);
            Ok(self.move_to_sibling(node, before.at, Kind::Json, &json))
        } else {
            self.give_up(before)
        }
    }

    fn move_to_sibling(&mut self, node: NodeId, start: usize, kind: Kind, json: &str) -> Placed {
        self.edits.replace(start..self.scanner.at, format!("{{\"{}\":{json}}}", sibling_key(kind)));
        self.flag(node, FlagReason::Sibling(kind));
        Placed::Yes
    }

    fn give_up(&mut self, before: Scanner<'a>) -> Result<Placed, Unreadable> {
        self.scanner = before;
        Ok(Placed::No)
    }

    fn elements(&mut self, element: NodeId) -> Result<(), Unreadable> {
        let outer_bytes = self.row_bytes;
        self.scanner.enter()?;
        while self.scanner.has_next() {
            self.row_bytes = 0;
            if let Placed::Partly(overflow) = self.element(element)? {
                self.close_row(element, &overflow);
            }
        }
        self.row_bytes = outer_bytes;
        Ok(())
    }

    /// Reads a value that has no object to overflow into.
    pub(super) fn element(&mut self, node: NodeId) -> Result<Placed, Unreadable> {
        let placed = self.value(node)?;
        if let Placed::No = placed {
            let start = self.scanner.at;
            self.scanner.skip()?;
            self.edits.replace(start..self.scanner.at, "null".into());
            self.flag(node, FlagReason::NoRoom);
        }
        Ok(placed)
    }

    /// Adds the members without a column to the end of the row's object, which the scanner has just left.
    fn close_row(&mut self, row: NodeId, overflow: &[String]) {
        if let Some(json) = self.overflow(row, overflow) {
            let brace = self.scanner.at - 1;
            self.edits.replace(brace..brace, format!(",\"{OVERFLOW_KEY}\":{json}"));
        }
    }

    /// The object for a row's `_ab_overflow`, if it has one.
    pub(super) fn overflow(&mut self, row: NodeId, members: &[String]) -> Option<String> {
        let json = (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")))?;
        if self.rules.limits.text.is_some_and(|limits| !self.take_room(json.len(), json.len() * 2, limits)) {
            self.flag(row, FlagReason::TooLong);
            return None;
        }
        self.schema.use_overflow(self.schema.node(row).table);
        self.has_overflow = true;
        Some(json)
    }

    /// Reads a value that stays JSON, and gives it as the engine can hold it.
    fn cleaned_json(&mut self, node: NodeId) -> Result<String, Unreadable> {
        let (start, mark) = (self.scanner.at, self.edits.mark());
        self.pass_json(Some(node))?;
        Ok(self.edits.apply(mark, self.scanner.json, start..self.scanner.at))
    }

    /// Reads a value that stays JSON, mending what the engine would refuse or round. `node` is flagged for that.
    fn pass_json(&mut self, node: Option<NodeId>) -> Result<(), Unreadable> {
        let (first, start) = (self.scanner.peek(), self.scanner.at);
        let mended = match first {
            b'"' => self.reading.repaired(self.scanner.string()?),
            b'{' | b'[' => {
                self.scanner.enter()?;
                while self.scanner.has_next() {
                    if first == b'{' {
                        let start = self.scanner.at + 1;
                        let key = self.scanner.key()?;
                        if let Some(repaired) = self.reading.repaired(key) {
                            self.mend(node, start..start + key.raw.len(), repaired);
                        }
                    }
                    self.pass_json(node)?;
                }
                None
            }
            _ => Some(self.scanner.word()?).filter(|word| self.is_too_wide(word)).map(str::to_owned),
        };
        if let Some(text) = mended {
            self.mend(node, start..self.scanner.at, format!("\"{text}\""));
        }
        Ok(())
    }

    fn is_too_wide(&self, word: &str) -> bool {
        let is_number = word.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if !is_number || word.parse::<i64>().is_ok() || (word.len() <= 15 && !word.contains(['e', 'E'])) {
            return false;
        }
        match Number::parse(word) {
            Some(number) if self.rules.limits.holds_wide_json_numbers => {
                !self.rules.limits.holds_decimal(number.digits())
            }
            _ => !self.reading.is_double(word),
        }
    }

    fn mend(&mut self, node: Option<NodeId>, range: std::ops::Range<usize>, text: String) {
        self.edits.replace(range, text);
        node.into_iter().for_each(|node| self.flag(node, FlagReason::Altered));
    }

    fn quoted(&self, key: Text<'_>) -> String {
        format!("\"{}\"", self.reading.repaired(key).as_deref().unwrap_or(key.raw))
    }

    #[inline]
    fn note(&mut self, node: NodeId, fact: impl Fn(&mut Seen) -> &mut bool) {
        if !std::mem::replace(fact(&mut self.schema.node_mut(node).seen), true) {
            self.schema.is_dirty = true;
        }
    }

    fn note_wrapper(&mut self, node: NodeId, wrapper: &str) {
        let wrappers = &mut self.schema.node_mut(node).seen.wrappers;
        if !wrappers.iter().any(|known| known == wrapper) {
            wrappers.push(wrapper.to_owned());
            self.schema.is_dirty = true;
        }
    }

    pub(super) fn flag(&mut self, node: NodeId, reason: FlagReason) {
        *self.flags.entry((node, reason)).or_default() += 1;
    }
}

fn holds_objects(role: &Role) -> bool {
    *role == Role::Object || matches!(role, Role::Column(column) if column.kind == Kind::Json)
}
