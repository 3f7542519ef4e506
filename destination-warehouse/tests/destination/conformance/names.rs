//! Names stay names, and two fields never share one.

use serde_json::{Value, json};

use crate::harness::{Warehouse, lines};

on_every_engine!(
    the_airbyte_layout_has_the_official_shape outside_redshift,
    awkward_field_names_all_load,
    colliding_names_get_stable_suffixes,
    two_streams_never_share_a_table,
    namespaces_are_normalised_and_default,
    hostile_names_stay_names_at_every_level,
);

fn awkward_field_names_all_load(warehouse: Warehouse) {
    let long = "n".repeat(300);
    let names = [
        "",
        "$p",
        "a.b",
        "a_b",
        "p!x",
        "p%x",
        "userId",
        "userid",
        "USERID",
        "select",
        "xmin",
        "_airbyte_raw_id",
        "_ab_key",
        "_ab_extra",
        "_ab_cdc_deleted_at",
        "$as_string",
        "$field_1",
        "$overflow",
        "*",
        "1st",
        "東京",
        "a\\b",
        "a\nb",
        "document",
        "x'); DROP TABLE c; --",
        "\"",
        "$$",
        "_partition_id",
        "_index",
        &long,
        &format!("{long}2"),
    ];
    let extra: Value = names.iter().zip(100..).map(|(name, value)| (*name, value)).collect();
    let stream = warehouse.collection("c", json!({"_id": "long"}));
    warehouse.write(&stream, &[stream.version(1, 1, &format!(r#","_ab_extra":{extra}"#))]);

    let columns = warehouse.rows("raw.columns", "column_name");
    let columns: Vec<_> = columns.into_iter().filter(|column| column != "_ab_cdc_deleted_at").collect();
    let mut values: Vec<_> = warehouse.rows("c", &columns.join(" "))[0].split('|').map(String::from).collect();
    values.sort();
    assert_eq!(values, (100..100 + names.len()).map(|value| value.to_string()).collect::<Vec<_>>());
}

fn colliding_names_get_stable_suffixes(warehouse: Warehouse) {
    let fields =
        json!({"_id": "long", "p%x": "long", "p!x": "long", "orderTotal": "long", "a": {"b": "long"}, "a.b": "long"});
    warehouse
        .load(&warehouse.collection("c", fields), &[r#"{"_id":1,"p%x":2,"p!x":1,"orderTotal":5,"a":{"b":3},"a.b":4}"#]);
    let fields = warehouse.fields("c");
    assert_eq!(fields[..5], ["_id", "a__b", "a_b", "order_total", "p_x"]);
    assert_eq!(warehouse.rows("c", &fields.join(" ")), ["1|3|4|5|1|2"]);

    // The map outlives a catalog that no longer has the first of the two.
    warehouse.load(&warehouse.collection("c", json!({"_id": "long", "p%x": "long"})), &[r#"{"_id":1,"p%x":9}"#]);
    assert_eq!(warehouse.rows("c", &format!("p_x {}", fields[5])).last().unwrap(), "NULL|9");
}

fn two_streams_never_share_a_table(warehouse: Warehouse) {
    let streams = ["orders", "Orders", "orders'; --"]
        .map(|name| warehouse.collection(name, json!({"_id": "long", "items": ["long"]})));
    let records: Vec<_> =
        (0..).zip(&streams).map(|(id, stream)| stream.version(id, 1, &format!(r#","items":[{id}]"#))).collect();
    warehouse.command(&streams.each_ref()).stdin(lines(&records)).run().succeeded();

    let tables = warehouse.rows("raw.tables", "table_name");
    let contents =
        |table: &String| warehouse.rows(table, if table.contains("items") { "value" } else { "_id" }).concat();
    let mut contents: Vec<_> = tables.iter().map(contents).collect();
    contents.sort();
    assert_eq!(contents, ["0", "0", "1", "1", "2", "2"]);
}

fn namespaces_are_normalised_and_default(mut warehouse: Warehouse) {
    let (mut plain, mut awkward) = (warehouse.foreign("c", json!({})), warehouse.foreign("c", json!({})));
    plain.entry["stream"]["namespace"] = Value::Null;
    awkward.entry["stream"]["namespace"] = format!("{}-Big \"Shop\"", warehouse.namespace).into();
    warehouse.settings["default_schema"] = warehouse.namespace.clone().into();
    let input = lines(&[plain.record(r#"{"id":1}"#), awkward.record(r#"{"id":2}"#)]);
    warehouse.command(&[&plain, &awkward]).stdin(input).run().succeeded();

    assert_eq!(warehouse.rows("c", "id"), ["1"]);
    warehouse.namespace += "_big_shop";
    assert_eq!(warehouse.rows("c", "id"), ["2"]);
}

fn hostile_names_stay_names_at_every_level(mut warehouse: Warehouse) {
    let hostile = "/../../x`\"'; DROP TABLE c; -- /* $$ $1 ? {0} ${YEAR} %s %2F *[0] \n\\";
    let name = |word: &str| format!("{word}{hostile}");
    let mut stream = warehouse.collection(&name("c"), json!({"_id": "long", name("list"): [{name("n"): "long"}]}));
    stream.entry["stream"]["namespace"] = name(&warehouse.namespace).into();
    // The second run must find the first one's books by these names.
    for id in [1, 2] {
        let record =
            json!({"_id": id, name("list"): [{name("n"): id}], "_ab_extra": {name("o"): {name("s"): hostile}}});
        warehouse.write(&stream, &[stream.record(&record.to_string()), stream.state(json!({"at": hostile}))]);
    }

    warehouse.namespace += "_x_drop_table_c_1_0_year_s_2f_0";
    let tables = warehouse.rows("raw.tables", "table_name");
    let columns = tables.iter().flat_map(|table| warehouse.fields(table));
    let is_plain = |name: &String| name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric());
    assert!(tables.iter().cloned().chain(columns).all(|name| is_plain(&name)));
    let last_column = |table: &str| warehouse.rows(table, warehouse.fields(table).last().unwrap());
    assert_eq!(tables.iter().map(|table| last_column(table)).collect::<Vec<_>>(), [[hostile; 2], ["1", "2"]]);
}

fn the_airbyte_layout_has_the_official_shape(mut warehouse: Warehouse) {
    warehouse.settings["layout"] = "airbyte".into();
    let fields = json!({"_id": "long", "orderTotal": "long", "ordertotal": "long", "ship to": {"postCode": "string"}, "items": [{"n": "long"}]});
    let stream = warehouse.collection("lineItems", fields);
    let rest =
        r#","orderTotal":5,"ordertotal":6,"ship to":{"postCode":"a"},"items":[{"n":1}],"_ab_extra":{"newOne":{"a":1}}"#;
    warehouse.write(&stream, &[stream.version(1, 8, rest)]);
    warehouse.write(&stream, &[stream.version(1, 9, rest)]);

    let columns = "_id orderTotal ship_to items newOne _ab_cdc_cursor";
    let newest = warehouse.rows("lineItems", columns).split_off(usize::from(!warehouse.engine.deduplicates()));
    assert_eq!(newest, [r#"1|5|{"postCode":"a"}|[{"n":1}]|{"a":1}|9"#]);
    assert_eq!(warehouse.fields("lineItems").len(), 6);
    warehouse.settings["layout"] = "native".into();
    crate::harness::assert_fails(
        &warehouse.try_write(&stream, &[stream.version(1, 9, "")]),
        "config_error",
        "other `layout`",
    );
}
