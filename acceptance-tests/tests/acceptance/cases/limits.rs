//! The largest inputs that MongoDB allows, or that users bring.

use bson::{Bson, bson, doc};

use crate::checker::{Datum, assert_same};
use crate::database::Database;
use crate::scenario::{CHANGES, Scenario};
use crate::warehouse::Warehouse;

/// What the server stores, counting the document itself. Its manual promises 100.
const DEEPEST: usize = 180;

on_every_engine!(the_deepest_nesting_is_kept);

/// Sends each value once in a first load and once as a change.
fn assert_kept(warehouse: &dyn Warehouse, values: &[(&str, Bson)]) {
    let database = Database::new();
    let document = |key: i32, value: &Bson| doc! {"_id": key, "a": value};
    values.iter().for_each(|(name, value)| database.insert(name, &[document(1, value)]));
    let mut scenario = Scenario::new(&database, warehouse, CHANGES);
    scenario.sync();
    values.iter().for_each(|(name, value)| database.insert(name, &[document(2, value)]));
    scenario.sync();
    for (name, value) in values {
        let expected = [1, 2].map(|key| Datum::of_document(&document(key, value)));
        assert_same(scenario.in_warehouse(name), expected.into(), name);
    }
}

fn nested(wrap: fn(Bson) -> Bson) -> Bson {
    (1..DEEPEST).fold(Bson::from("bottom"), |inner, _| wrap(inner))
}

fn the_deepest_nesting_is_kept(warehouse: &dyn Warehouse) {
    assert_kept(
        warehouse,
        &[("objects", nested(|inner| bson!({"a": inner}))), ("arrays", nested(|inner| bson!([inner])))],
    );
}

mod full {
    use super::*;

    on_every_engine!(the_largest_document_is_kept, a_million_elements_are_kept, two_thousand_collections_are_kept);

    fn the_largest_document_is_kept(warehouse: &dyn Warehouse) {
        let length = (16 << 20) - doc! {"_id": 1, "a": ""}.to_vec().unwrap().len();
        // JSON spells this character in six bytes.
        assert_kept(warehouse, &[("plain", "x".repeat(length).into()), ("escaped", "\u{1}".repeat(length).into())]);
    }

    fn a_million_elements_are_kept(warehouse: &dyn Warehouse) {
        assert_kept(warehouse, &[("numbers", Vec::from_iter(0..1_000_000).into())]);
    }

    fn two_thousand_collections_are_kept(warehouse: &dyn Warehouse) {
        let database = Database::new();
        let write = |key: i32| (0..2_000).for_each(|n| database.insert(&format!("c{n}"), &[doc! {"_id": key, "n": n}]));
        write(1);
        let mut scenario = Scenario::new(&database, warehouse, CHANGES);
        scenario.sync();
        write(2);
        scenario.sync();
        warehouse.keeping_open(&mut || {
            for n in 0..2_000 {
                assert_eq!(scenario.column("n", &format!("c{n}")), [1, 2].map(|_| Some(n.to_string())));
            }
        });
    }
}
