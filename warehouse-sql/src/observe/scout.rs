//! Observes records ahead of their turn, on a copy of the schema, so that another thread can do it.
//!
//! Most records teach the schema nothing, and what is observed of such a record depends only on the schema.

use super::{Observed, Observer};
use crate::names::TableNames;
use crate::schema::{Rules, Schema};

pub struct Scout<'r> {
    observer: Observer<'r>,
    schema: Schema,
}

/// What was observed of a load's first records, and the schema for which that holds.
pub struct Foresight {
    schema: String,
    records: Vec<Observed<'static>>,
}

impl<'r> Scout<'r> {
    pub fn new(observer: &Observer<'r>, schema: &Schema) -> Self {
        Self { observer: observer.clone(), schema: schema.clone() }
    }

    /// Stops before the first record that is unreadable or changes the schema.
    pub fn look<'a>(self, records: impl Iterator<Item = &'a str>) -> Foresight {
        let (mut schema, unshared) = (self.schema, TableNames::default());
        // The copy must not use up the name of a new child table.
        let mut observer = Observer { rules: Rules { table_names: &unshared, ..self.observer.rules }, ..self.observer };
        let before = schema.to_json();
        schema.is_dirty = false;
        let observe = |json| observer.observe(&mut schema, json).ok().filter(|_| !schema.is_dirty);
        Foresight { schema: before, records: records.map_while(observe).map(Observed::into_owned).collect() }
    }
}

impl Foresight {
    /// Nothing, if the schema has changed since.
    pub fn under(self, schema: &Schema) -> Vec<Observed<'static>> {
        if self.schema == schema.to_json() { self.records } else { Vec::new() }
    }
}

impl Observed<'_> {
    fn into_owned(self) -> Observed<'static> {
        let Self { key, lacks_key, position, cursor, is_deleted, cleaned, flags, has_overflow } = self;
        let [key, cursor] = [key, cursor].map(|text| text.map(|text| text.into_owned().into()));
        Observed { key, lacks_key, position, cursor, is_deleted, cleaned, flags, has_overflow }
    }
}
