//! Each value reaches a column of its own type, unchanged.

use serde_json::json;

use crate::harness::Warehouse;

on_every_engine!(
    declared_bson_types_get_their_columns,
    undeclared_values_are_typed_by_their_wrappers_and_never_by_their_text,
    doubles_keep_their_special_values,
    decimals_keep_every_digit,
    a_decimal_past_the_engines_range_stays_whole,
    a_date_or_string_that_no_column_can_hold_is_flagged_and_kept,
    nuls_lone_surrogates_and_long_strings_load outside_redshift,
    the_first_of_two_fields_with_one_name_wins,
    airbyte_types_from_another_source_round_trip,
    another_sources_formats_are_read_as_the_declared_type,
    a_bare_nan_loads_and_is_flagged,
    upstream_changes_and_job_ids_are_kept,
);
by_default_on_stand_ins!(declared_bson_types_get_their_columns);

fn declared_bson_types_get_their_columns(warehouse: Warehouse) {
    let fields = json!({
        "_id": "objectId", "n": "long", "x": "double", "price": "decimal", "ok": "bool", "at": "date", "zip": "string",
        "token": "uuid", "blob": "binData", "address": {"postCode": "string"}, "never": "date",
    });
    let data =
        r#"{"_id":"650000000000000000000001", "n":9223372036854775807,"x":0.1,"price":123456789012.345,"ok":true,
        "at":"2024-01-02T03:04:05.678Z","zip":"00123","token":"3b241101-e2bb-4255-8caf-4136c566a962","blob":"AQ==",
        "address":{"postCode":"a\n\"é\u2028😀"}}"#
            .replace("\n ", " ");
    warehouse.load(&warehouse.collection("orders", fields), &[&data]);

    let columns = "_id n x price ok at zip token blob address__post_code never";
    let types: Vec<_> = columns.split(' ').map(|column| warehouse.column_type("orders", column).unwrap()).collect();
    assert_eq!(types.join(" "), "text integer double decimal bool timestamp text text text text timestamp");
    let row = "650000000000000000000001|9223372036854775807|0.1|123456789012.345|true|2024-01-02 03:04:05.678+00|00123|\
               3b241101-e2bb-4255-8caf-4136c566a962|AQ==|a\n\"é\u{2028}😀|NULL";
    assert_eq!(warehouse.rows("orders", columns), [row]);
    assert_eq!(
        warehouse.rows("orders", "_airbyte_extracted_at _airbyte_meta"),
        [r#"2024-01-02 03:04:05.678+00|{"changes":[]}"#]
    );
    assert_eq!(warehouse.rows("raw._airbyte_raw_orders", "_airbyte_data _ab_cleaned"), [format!("{data}|NULL")]);
    assert_eq!(
        warehouse.rows("orders", "_airbyte_raw_id"),
        warehouse.rows("raw._airbyte_raw_orders", "_airbyte_raw_id")
    );
    assert!(matches!(warehouse.rows("orders", "_airbyte_raw_id")[0].as_bytes()[14], b'4' | b'8'));
}

fn undeclared_values_are_typed_by_their_wrappers_and_never_by_their_text(warehouse: Warehouse) {
    let data = r#"{"_id":1,"_ab_extra":{"at":{"$date":"2024-01-02T03:04:05.000Z"},"text":"2024-01-02T03:04:05.000Z",
        "owner":{"$oid":"650000000000000000000001"},"price":{"$numberDecimal":"19.90"},"n":5,"x":5.0,
        "blob":{"$binary":{"base64":"AQ==","subType":"03"}},"tick":{"$timestamp":{"t":1,"i":2}},"own":{"$$oid":"mine"}}}"#;
    warehouse.load(&warehouse.collection("c", json!({"_id": "long"})), &[&data.replace('\n', "")]);

    let columns = "at text owner price n x blob tick own__oid";
    let types: Vec<_> = columns.split(' ').map(|column| warehouse.column_type("c", column).unwrap()).collect();
    assert_eq!(types.join(" "), "timestamp text text decimal integer double text json text");
    let row = r#"2024-01-02 03:04:05+00|2024-01-02T03:04:05.000Z|650000000000000000000001|19.9|5|5.0|AQ==|{"$timestamp":{"i":2,"t":1}}|mine"#;
    assert_eq!(warehouse.rows("c", columns), [row]);
    assert!(warehouse.flagged("c").is_empty());
}

fn doubles_keep_their_special_values(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "x": "double"}));
    let values = [r#""NaN""#, r#""-Infinity""#, "-0.0", "5e-324", "1.7976931348623157e308", "0.30000000000000004", "7"];
    let records: Vec<_> = (0..).zip(values).map(|(id, x)| stream.version(id, 1, &format!(r#","x":{x}"#))).collect();
    warehouse.write(&stream, &records);

    let expected =
        ["0|NaN", "1|-inf", "2|-0.0", "3|5e-324", "4|1.7976931348623157e308", "5|0.30000000000000004", "6|7.0"];
    assert_eq!(warehouse.rows("c", "_id x"), expected);
}

fn decimals_keep_every_digit(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "m": {"v": "decimal"}}));
    warehouse.load(
        &stream,
        &[r#"{"_id":1,"m":{"v":19.90}}"#, r#"{"_id":2,"m":{"v":"1.5E+3"}}"#, r#"{"_id":3,"m":{"v":0.0000001}}"#],
    );
    warehouse.load(&stream, &[r#"{"_id":4,"m":{"v":"0.12345678901234567890123"}}"#, r#"{"_id":5,"m":{"v":-7}}"#]);
    assert_eq!(
        warehouse.rows("c", "_id m__v"),
        ["1|19.9", "2|1500", "3|0.0000001", "4|0.12345678901234567890123", "5|-7"]
    );
    assert!(warehouse.flagged("c").is_empty());
}

fn a_decimal_past_the_engines_range_stays_whole(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "v": "decimal"}));
    warehouse.load(&stream, &[r#"{"_id":1,"v":"1E+60"}"#, r#"{"_id":2,"v":"NaN"}"#]);
    if warehouse.flagged("c").is_empty() {
        assert_eq!(warehouse.rows("c", "v"), [format!("1{}", "0".repeat(60)), "NaN".into()]);
    } else {
        assert_eq!(
            warehouse.rows("c", "v v__as_json"),
            [r#"NULL|{"$numberDecimal":"1E+60"}"#, r#"NULL|{"$numberDecimal":"NaN"}"#]
        );
    }
}

fn a_date_or_string_that_no_column_can_hold_is_flagged_and_kept(warehouse: Warehouse) {
    let stream = warehouse.collection("c", json!({"_id": "long", "d": "date", "s": "string"}));
    let data = r#"{"_id":1,"d":{"$date":{"$numberLong":"-62167219200000"}},"s":{"$invalidUtf8":"3P8="}}"#;
    warehouse.load(
        &stream,
        &[data, r#"{"_id":2,"d":"0001-01-01T00:00:00.000Z"}"#, r#"{"_id":3,"d":"9999-12-31T23:59:59.999Z"}"#],
    );

    assert_eq!(warehouse.rows("c", "_id d"), ["1|NULL", "2|0001-01-01 00:00:00+00", "3|9999-12-31 23:59:59.999+00"]);
    assert_eq!(
        warehouse.rows("c", "_id d__as_json s__as_json")[0],
        r#"1|{"$date":{"$numberLong":"-62167219200000"}}|{"$invalidUtf8":"3P8="}"#
    );
    assert_eq!(warehouse.flagged("c"), ["d", "s"]);
    assert!(warehouse.rows("raw._airbyte_raw_c", "_airbyte_data").contains(&data.to_owned()));
}

fn nuls_lone_surrogates_and_long_strings_load(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({"id": {"type": "integer"}}));
    let long = "é".repeat(35_000);
    let nul = r#"{"id":1,"s":"a\u0000b","m":{"1":"\u0000","\u0000":2,"3":3},"k\u0000":1}"#;
    warehouse
        .load(&stream, &[nul, r#"{"id":2,"s":"\ud800 \ud83d\ude00 \\u0000"}"#, &format!(r#"{{"id":3,"s":"{long}"}}"#)]);

    let rows = warehouse.rows("c", "id s k");
    assert_eq!(rows[1..], ["2|\u{fffd} 😀 \\u0000|NULL".to_owned(), format!("3|{long}|NULL")]);
    let (kept, replaced) = (("1|a\0b|1", vec!["s"]), ("1|a\u{fffd}b|1", vec!["m", "s", "s"]));
    let flagged = warehouse.flagged("c");
    assert!(
        [kept, replaced].contains(&(rows[0].as_str(), flagged.iter().map(String::as_str).collect())),
        "{flagged:?}"
    );
    assert!(warehouse.rows("raw._airbyte_raw_c", "_airbyte_data").contains(&nul.to_owned()));
}

fn the_first_of_two_fields_with_one_name_wins(warehouse: Warehouse) {
    warehouse.load(&warehouse.collection("c", json!({"_id": "long", "a": "long"})), &[r#"{"_id":1,"a":1,"a":"two"}"#]);
    assert_eq!(warehouse.rows("c", "a"), ["1"]);
    assert_eq!(warehouse.flagged("c"), ["a"]);
}

fn airbyte_types_from_another_source_round_trip(warehouse: Warehouse) {
    let time =
        |format, airbyte_type| json!({"type": ["null", "string"], "format": format, "airbyte_type": airbyte_type});
    let properties = json!({
        "id": {"type": "number", "airbyte_type": "integer"}, "amount": {"type": "number"},
        "day": {"type": "string", "format": "date"}, "at": time("date-time", "timestamp_with_timezone"),
        "local": time("date-time", "timestamp_without_timezone"), "clock": time("time", "time_without_timezone"),
        "zoned": time("time", "time_with_timezone"), "either": {"oneOf": [{"type": "string"}, {"type": "integer"}]},
    });
    let records = [
        r#"{"id":1,"amount":12345678901234567890.123,"day":"2024-02-29","at":"2024-01-02T03:04:05+02:00","local":"2024-01-02T03:04:05.123456","clock":"03:04:05","zoned":"03:04:05Z","either":"a"}"#,
        r#"{"id":2,"amount":"1.5","day":"2023-02-29","at":"2024-01-02 03:04:05.1234567-11:00","either":{"$date":1}}"#,
        r#"{"id":3,"amount":true,"at":"now"}"#,
    ];
    warehouse.load(&warehouse.foreign("c", properties), &records);

    let expected = [
        r#"1|12345678901234567890.123|2024-02-29|2024-01-02 01:04:05+00|2024-01-02 03:04:05.123456|03:04:05|03:04:05Z|"a""#,
        r#"2|1.5|NULL|2024-01-02 14:04:05.123456+00|NULL|NULL|NULL|{"$date":1}"#,
        "3|NULL|NULL|NULL|NULL|NULL|NULL|NULL",
    ];
    assert_eq!(warehouse.rows("c", "id amount day at local clock zoned either"), expected);
    assert_eq!(
        warehouse.rows("c", "id day__as_string at__as_string amount__as_bool")[1..],
        ["2|2023-02-29|NULL|NULL", "3|NULL|now|true"]
    );
    assert_eq!(warehouse.flagged("c"), ["amount", "at", "at", "day"]);
}

fn upstream_changes_and_job_ids_are_kept(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({"id": {"type": "integer"}, "n": {"type": "integer"}})).generation(3, 0);
    let meta =
        r#""meta":{"changes":[{"field":"big","change":"NULLED","reason":"SOURCE_FIELD_SIZE_LIMITATION"}]},"data""#;
    warehouse.write(&stream, &[stream.record(r#"{"id":1,"n":"x"}"#).replace(r#""data""#, meta)]);

    let changes = r#"[{"change":"NULLED","field":"big","reason":"SOURCE_FIELD_SIZE_LIMITATION"},{"change":"NULLED","field":"n","reason":"DESTINATION_TYPECAST_ERROR"}]"#;
    assert_eq!(
        warehouse.rows("c", "_airbyte_generation_id _airbyte_meta"),
        [format!(r#"3|{{"changes":{changes},"sync_id":7}}"#)]
    );
}

fn another_sources_formats_are_read_as_the_declared_type(warehouse: Warehouse) {
    let properties = json!({"id": {"type": "integer"}, "at": {"type": "string", "format": "date-time"}});
    let times = [
        "2023-05-06 07:08:09.0000001 +02:00",
        "2023-05-06 05:08:09 UTC",
        "2023-05-06 05:08:09 +0000 UTC",
        "2023/05/06 00:08:09 -0500",
        "Sat, 06 May 2023 05:08:09 GMT",
        "05/06/2023 05:08:09",
        "2023-05-06 07:08:09 CST",
    ];
    let records: Vec<_> = times.iter().zip(1..).map(|(at, id)| format!(r#"{{"id":{id}.0,"at":"{at}"}}"#)).collect();
    warehouse.load(&warehouse.foreign("c", properties), &records.iter().map(String::as_str).collect::<Vec<_>>());
    let expected = (1..=7).map(|id| format!("{id}|{}", if id <= 5 { "2023-05-06 05:08:09+00" } else { "NULL" }));
    assert_eq!(warehouse.rows("c", "id at"), expected.collect::<Vec<_>>());
}

fn a_bare_nan_loads_and_is_flagged(warehouse: Warehouse) {
    let stream = warehouse.foreign("c", json!({"id": {"type": "integer"}}));
    warehouse.load(&stream, &[r#"{"id":1,"s":"NaN \" NaN","a":{"b":NaN,"c":[-Infinity]}}"#, r#"{"id":2}"#]);
    assert_eq!(warehouse.rows("c", "id s a__b"), [r#"1|NaN " NaN|NaN"#, "2|NULL|NULL"]);
    assert_eq!(warehouse.flagged("c"), ["a.b", "a.c"]);
}
