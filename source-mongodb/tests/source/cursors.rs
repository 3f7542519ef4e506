//! Incremental streams on a cursor field.

use bson::oid::ObjectId;
use bson::{Bson, DateTime, doc};
use serde_json::json;

use crate::fixture::*;

const NONE: [i64; 0] = [];

#[test]
fn ties_late_commits_and_updates_arrive_once_for_every_cursor_type() {
    let kinds: [fn(i32) -> Bson; 5] = [
        |n| DateTime::from_millis(1_700_000_000_000 + i64::from(n)).into(),
        |n| (i64::MAX - 100 + i64::from(n)).into(),
        |n| (f64::from(n) / 2.0).into(),
        |n| format!("v{n:03}").into(),
        |n| ObjectId::parse_str(format!("65000000{n:016x}")).unwrap().into(),
    ];
    for (value, is_indexed) in kinds.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let shop = Shop::new();
        let document = |id: i32, n| doc! {"_id": id, "meta": {"at": value(n)}};
        shop.insert(
            "c",
            [document(1, 10), document(2, 20), doc! {"_id": 3}, doc! {"_id": 4, "meta": {"at": [value(90)]}}],
        );
        if is_indexed {
            shop.index("c", "meta.at");
        }
        let mut connection = shop.connect(&["c"], Some("meta.at"));
        let first = connection.sync();
        assert_eq!(ids(&first), [1, 2, 3, 4]);
        assert_mentions(&first.logs(), "2 documents have no date");
        assert_eq!(first.logs().contains(r#"getCollection("c").createIndex({"meta.at":1})"#), !is_indexed);
        assert_eq!(ids(&connection.sync()), NONE);

        shop.insert("c", [document(5, 20), document(6, 19), document(7, 21)]);
        shop.set("c", 2, doc! {"same_cursor": true});
        assert_eq!(ids(&connection.sync()), [2, 5, 6, 7]);
        assert_eq!(ids(&connection.sync()), NONE);
    }
}

#[test]
fn documents_below_the_lookback_are_not_read_again() {
    let shop = Shop::new().with(json!({"streams": [{"name": "c", "lookback_seconds": 60}]}));
    shop.insert(
        "c",
        [doc! {"_id": 1, "at": date("2024-01-01T00:00:00Z")}, doc! {"_id": 2, "at": date("2024-01-01T00:02:00Z")}],
    );
    let mut connection = shop.connect(&["c"], Some("at"));
    connection.sync();
    shop.set("c", 1, doc! {"unseen": true});
    shop.insert("c", [doc! {"_id": 3, "at": date("2024-02-02T00:00:00Z")}]);
    assert_eq!(ids(&connection.sync()), [3]);
    shop.delete("c", 3);
    assert_eq!(ids(&connection.sync()), NONE);
}

#[test]
fn each_type_in_the_field_has_its_own_bookmark_and_a_future_date_hides_nothing() {
    let shop = Shop::new();
    shop.insert("c", [doc! {"_id": 1, "at": date("2999-01-01T00:00:00Z")}, doc! {"_id": 2, "at": "2024"}]);
    let mut connection = shop.connect(&["c"], Some("at"));
    connection.sync();
    shop.insert("c", [doc! {"_id": 3, "at": DateTime::now()}, doc! {"_id": 4, "at": "2025"}, doc! {"_id": 5, "at": 7}]);
    assert_eq!(ids(&connection.sync()), [3, 4, 5]);
}

#[test]
fn more_ties_than_a_state_can_list_are_neither_repeated_nor_lost() {
    let shop = Shop::new();
    let tied = |id| doc! {"_id": id, "at": date("2024-01-01T00:00:00Z")};
    shop.insert("c", (0..6000).map(tied));
    shop.index("c", "at");
    let mut connection = shop.connect(&["c"], Some("at"));
    assert!(connection.sync().states().last().unwrap().to_string().len() < 60_000);
    for _ in 0..2 {
        assert_eq!(ids(&connection.sync()), NONE);
    }
    shop.insert("c", [tied(-1)]);
    assert!(ids(&connection.sync()).contains(&-1));
    assert_eq!(ids(&connection.sync()), NONE);
}

#[test]
fn a_first_load_and_an_increment_resume_among_ties() {
    for is_indexed in [true, false] {
        let shop = Shop::new().with(json!({"batch_size": 2, "checkpoint_records": 2}));
        let document = |id: i32| doc! {"_id": id, "version": id / 5};
        shop.insert("c", (0..7).map(document));
        if is_indexed {
            shop.index("c", "version");
        }
        let mut connection = shop.connect(&["c"], Some("version"));
        assert_eq!(ids_of(&connection.sync_in_steps()), (0..7).collect::<Vec<_>>());
        shop.insert("c", (7..24).map(document));
        assert_eq!(ids_of(&connection.sync_in_steps()), (7..24).collect::<Vec<_>>());
    }
}

#[test]
fn the_id_as_cursor_warns_that_it_sees_inserts_only() {
    let shop = Shop::new();
    shop.insert("c", numbered(0..2));
    let mut connection = shop.connect(&["c"], Some("_id"));
    assert_mentions(&connection.sync().logs(), "only inserts are seen");
    shop.insert("c", numbered(2..3));
    assert_eq!(ids(&connection.sync()), [2]);
}

#[test]
fn a_time_series_is_read_by_its_time_field() {
    let shop = Shop::new();
    shop.run(doc! {"create": "c", "timeseries": {"timeField": "at"}});
    shop.insert(
        "c",
        [doc! {"_id": 1, "at": date("2024-01-01T00:00:00Z")}, doc! {"_id": 1, "at": date("2024-01-02T00:00:00Z")}],
    );
    assert_eq!(shop.discover().len(), 1);
    let mut connection = shop.connect(&["c"], Some("at"));
    assert_eq!(ids(&connection.sync()), [1, 1]);
    shop.insert("c", [doc! {"_id": 2, "at": date("2024-01-03T00:00:00Z")}]);
    assert_eq!(ids(&connection.sync()), [2]);
    assert_mentions(&only_error(&shop.connect(&["c"], CHANGES).read().run(), "config_error"), "no change streams");
}

#[test]
fn another_cursor_or_a_replaced_collection_is_copied_afresh() {
    let shop = Shop::new();
    shop.insert("c", [doc! {"_id": 1, "a": 5, "b": 5}]);
    let mut connection = shop.connect(&["c"], Some("a"));
    connection.sync();
    shop.run(doc! {"drop": "c"});
    shop.insert("c", [doc! {"_id": 2, "a": 1, "b": 1}]);
    for cursor in ["a", "b"] {
        connection.catalog["streams"][0]["cursor_field"] = json!([cursor]);
        shop.insert("advances_the_cluster_time", [doc! {}]);
        let outcome = connection.sync();
        assert_eq!(ids(&outcome), [2]);
        assert!(completed_snapshot(&outcome).is_some());
    }
}

#[test]
fn a_later_insert_with_no_cursor_is_reported() {
    let shop = Shop::new();
    shop.insert("c", [doc! {"_id": 1, "at": 1}]);
    let mut connection = shop.connect(&["c"], Some("at"));
    connection.sync();
    assert!(!connection.sync().logs().contains("newest"));
    shop.insert("c", [doc! {"_id": 2}, doc! {"_id": 3, "at": null}]);
    assert_mentions(&connection.sync().logs(), "2 of the newest documents");
}

#[test]
fn a_string_cursor_under_a_collation_repeats_nothing() {
    let cases = [
        (doc! {"locale": "en", "strength": 2}, ["a", "B", "c", "C", "d", "E", "f", "G"]),
        (doc! {"locale": "en", "numericOrdering": true}, ["7", "8", "9", "10", "11", "20", "100", "101"]),
    ];
    for ((collation, values), lookback) in cases.iter().flat_map(|case| [(case, 2), (case, 1000)]) {
        let shop = Shop::new().with(json!({"streams": [{"name": "c", "lookback_documents": lookback}]}));
        shop.run(doc! {"create": "c", "collation": collation});
        if lookback == 2 {
            shop.index("c", "at");
        }
        let mut connection = shop.connect(&["c"], Some("at"));
        for added in [0..4_i64, 4..6, 6..8] {
            shop.insert("c", added.clone().map(|id| doc! {"_id": id, "at": values[id as usize]}));
            assert_eq!(ids(&connection.sync()), added.collect::<Vec<_>>());
            assert_eq!(ids(&connection.sync()), NONE);
        }
    }
}

#[test]
fn an_index_with_another_collation_does_not_count_for_a_string_cursor() {
    let shop = Shop::new();
    shop.insert("c", [doc! {"_id": 1, "text": "a", "number": 1}]);
    for field in ["text", "number"] {
        let index = doc! {"key": {field: 1}, "name": field, "collation": {"locale": "fr"}};
        shop.run(doc! {"createIndexes": "c", "indexes": [index]});
    }
    assert_mentions(&shop.connect(&["c"], Some("text")).sync().logs(), "text has no index");
    assert!(!shop.connect(&["c"], Some("number")).sync().logs().contains("has no index"));
}
