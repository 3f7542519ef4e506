//! Child tables follow their documents.

use serde_json::json;

use crate::harness::Warehouse;

on_every_engine!(
    arrays_at_any_depth_become_child_tables,
    child_rows_follow_an_array_that_shrinks_empties_or_changes_type in_a_warehouse,
    elements_of_mixed_types_each_keep_their_place,
    in_append_mode_each_version_keeps_its_own_child_rows,
    arrays_can_stay_json,
);
by_default_on_stand_ins!(elements_of_mixed_types_each_keep_their_place);

fn arrays_at_any_depth_become_child_tables(warehouse: Warehouse) {
    let stream = warehouse.collection("orders", json!({"_id": "long", "items": [{"sku": "string", "price": {"taxes": [{"parts": ["long"]}]}}], "grid": [["long"]]}));
    let data = r#"{"_id":1,"grid":[[1,2],[],null,[3]],"items":[{"sku":"a"},null,{"sku":"c","price":{"taxes":[{"parts":[]},{"parts":[7,8]}]}}]}"#;
    warehouse.load(&stream, &[data, r#"{"_id":2,"items":null}"#]);

    assert_eq!(warehouse.rows("orders__items", "_root_id _index sku"), ["1|0|a", "1|1|NULL", "1|2|c"]);
    assert_eq!(warehouse.rows("orders__items__price__taxes", "_root_id _parent_index _index"), ["1|2|0", "1|2|1"]);
    let parts = warehouse.rows("orders__items__price__taxes__parts", "_parent_index_2 _parent_index _index value");
    assert_eq!(parts, ["2|1|0|7", "2|1|1|8"]);
    assert_eq!(warehouse.rows("orders__grid", "_index"), ["0", "1", "2", "3"]);
    assert_eq!(warehouse.rows("orders__grid__value", "_parent_index _index value"), ["0|0|1", "0|1|2", "3|0|3"]);
}

fn child_rows_follow_an_array_that_shrinks_empties_or_changes_type(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "a": [{"b": ["long"]}]}));
    let steps = [
        (r#","a":[{"b":[1,2]},{"b":[3]}]"#, 2, 3),
        (r#","a":[{"b":[1,2]},{"b":[3]}]"#, 2, 3),
        (r#","a":[{"b":[1]}]"#, 1, 1),
        (r#","a":[]"#, 0, 0),
        (r#","a":[{"b":[1]}]"#, 1, 1),
        ("", 0, 0),
        (r#","a":[{"b":[1]},{"b":"flat"}]"#, 2, 1),
        (r#","a":"text""#, 0, 0),
    ];
    warehouse.write(&stream, &[stream.version(2, 0, r#","a":[{"b":[9]}]"#)]);
    for (position, (rest, elements, nested)) in (1..).zip(steps) {
        warehouse.write(&stream, &[stream.version(1, position, rest)]);
        let counts = ["c__a", "c__a__b"].map(|table| warehouse.rows(table, "_root_id").len() - 1);
        assert_eq!(counts, [elements, nested], "{rest}");
    }
    assert_eq!(warehouse.rows("c", "_id a__as_string"), ["1|text", "2|NULL"]);
}

fn elements_of_mixed_types_each_keep_their_place(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.load(&stream, &[r#"{"_id":1,"_ab_extra":{"a":[{},1,"two",{"x":3},[4],null,{"$date":"2024-01-02T00:00:00.000Z"}],"b":[{"x":1},2]}}"#]);

    let expected = [
        "0|NULL|NULL|NULL|NULL",
        "1|1|NULL|NULL|NULL",
        "2|NULL|two|NULL|NULL",
        r#"3|NULL|NULL|{"x":3}|NULL"#,
        "4|NULL|NULL|[4]|NULL",
        "5|NULL|NULL|NULL|NULL",
        "6|NULL|NULL|NULL|2024-01-02 00:00:00+00",
    ];
    assert_eq!(warehouse.rows("c__a", "_index value value__as_string value__as_json value__as_timestamp"), expected);
    assert_eq!(warehouse.rows("c__b", "_index x value__as_long"), ["0|1|NULL", "1|NULL|2"]);
}

fn in_append_mode_each_version_keeps_its_own_child_rows(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "v": "long", "a": ["long"]})).append();
    warehouse.write(&stream, &[stream.version(1, 1, r#","v":1,"a":[1,1]"#), stream.version(1, 2, r#","v":2,"a":[2]"#)]);
    warehouse.write(&stream, &[stream.version(1, 3, r#","v":3,"a":[3]"#)]);

    let mut children = warehouse.rows("c__a", "_airbyte_raw_id value");
    assert_eq!(children.len(), 4);
    children.dedup();
    assert_eq!(children, warehouse.rows("c", "_airbyte_raw_id v"));
}

fn arrays_can_stay_json(mut warehouse: Warehouse) {
    warehouse.settings = json!({"streams": [{"name": "c", "arrays": "json"}]});
    warehouse.load(&warehouse.collection("c", json!({"_id": "long", "a": ["long"]})), &[r#"{"_id":1,"a":[1,2]}"#]);
    assert_eq!(warehouse.rows("c", "a"), ["[1,2]"]);
    assert!(warehouse.columns("c__a").is_empty());
}
