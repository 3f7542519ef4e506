//! Raw-only syncs, `normalize`, `rebuild`, and the bounds on raw.

use serde_json::json;

use crate::harness::{Warehouse, assert_refused};

on_every_engine!(
    raw_only_leaves_the_tables_to_normalize,
    normalize_catches_up_on_deletes_and_sweeps in_a_warehouse,
    rebuild_undoes_a_change_by_hand in_a_warehouse,
    compaction_keeps_what_a_rebuild_needs in_a_warehouse,
    a_rebuild_is_refused_once_records_have_expired,
    a_fresh_copy_makes_up_for_expired_records in_a_warehouse,
);

fn raw_only_leaves_the_tables_to_normalize(mut warehouse: Warehouse) {
    warehouse.settings["raw_only"] = true.into();
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]})).overwrite();
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    assert_eq!(warehouse.columns("c"), []);
    warehouse.standalone("normalize").succeeded();
    assert_eq!(warehouse.rows("c__tags", "value"), ["1", "2"]);

    warehouse.write(&stream, &stream.snapshot("b", 2, [3]));
    warehouse.write(&stream, &stream.snapshot("c", 3, [4]));
    let appended = stream.clone().append();
    warehouse.write(&appended, &appended.snapshot("d", 4, [5]));
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2"]);
    for _ in 0..2 {
        warehouse.standalone("normalize").succeeded();
        assert_eq!(warehouse.rows("c__tags", "value"), ["4", "5"]);
    }
}

fn normalize_catches_up_on_deletes_and_sweeps(mut warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}));
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2, 3]));
    let watermark = warehouse.rows("raw.metatable", "watermark");
    warehouse.settings["raw_only"] = true.into();
    warehouse.write(&stream, &stream.snapshot("b", 2, [2, 3, 4]));
    warehouse.write(&stream, &[stream.delete(3, 3)]);
    assert_eq!((warehouse.rows("c", "_id").len(), warehouse.rows("raw.metatable", "watermark")), (3, watermark));

    // An ordinary sync catches up too.
    warehouse.settings["raw_only"] = false.into();
    warehouse.write(&stream, &[stream.version(5, 4, "")]);
    assert_eq!(warehouse.rows("c", "_id"), ["2", "4", "5"]);
}

fn rebuild_undoes_a_change_by_hand(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}));
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2, 3]));
    warehouse.write(&stream, &[stream.snapshot("b", 2, [2, 3]), vec![stream.delete(3, 3)]].concat());
    warehouse.engine.run(&format!("UPDATE {} SET value = 9 WHERE TRUE", warehouse.table("c__tags")));

    assert!(warehouse.standalone("rebuild --only c").succeeded().stdout.contains("is rebuilt from raw"));
    assert_eq!(warehouse.rows("c__tags", "_root_id value"), ["2|2"]);
    assert_refused(&warehouse.standalone("rebuild --only d"), "names d, which the warehouse does not hold");
}

fn compaction_keeps_what_a_rebuild_needs(mut warehouse: Warehouse) {
    warehouse.set(json!({"compact_raw": true, "cdc_deletion_mode": "Soft delete"}));
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long"}));
    for n in 1..=3 {
        warehouse.write(&stream, &[1, 2].map(|id| stream.version(id, n, &format!(r#","n":{n}"#))));
    }
    warehouse.write(&stream, &[stream.delete(2, 4)]);
    assert_eq!(warehouse.rows("raw._airbyte_raw_c", "_airbyte_raw_id").len(), 3);

    warehouse.standalone("rebuild").succeeded();
    assert_eq!(warehouse.rows("c", "_id n _ab_cdc_deleted_at"), ["1|3|NULL", "2|3|2024-05-06 07:08:09+00"]);
}

fn a_rebuild_is_refused_once_records_have_expired(mut warehouse: Warehouse) {
    warehouse.settings["raw_retention_days"] = 1.into();
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    let now = jiff::Timestamp::now().as_millisecond().to_string();
    warehouse.write(&stream, &[stream.version(1, 1, "").replace("1704164645678", &now)]);
    warehouse.standalone("rebuild").succeeded();

    warehouse.settings["raw_retention_days"] = 0.into();
    warehouse.write(&stream, &[stream.version(2, 1, "")]);
    assert_refused(&warehouse.standalone("rebuild"), "Raw no longer holds every record");
    warehouse.write(&stream, &[stream.version(3, 1, "")]);
    assert_eq!(warehouse.rows("c", "_id"), ["1", "2", "3"]);
}

fn a_fresh_copy_makes_up_for_expired_records(mut warehouse: Warehouse) {
    warehouse.set(json!({"raw_retention_days": 0}));
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}));
    warehouse.write(&stream, &stream.snapshot("a", 1, [1, 2]));
    warehouse.set(json!({}));
    warehouse.write(&stream, &stream.snapshot("b", 2, [2, 3]));
    warehouse.standalone("rebuild").succeeded();
    assert_eq!(warehouse.rows("c", "_id"), ["2", "3"]);
}
