//! Pruning never changes a result. DuckDB, which prunes nothing, says what the result is.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::{BigQuery, DuckDb, Stream, Warehouse, assert_fails};

const KEYS: u32 = 14;
const TIMES: [&str; 7] = [
    r#""2020-01-31T23:59:59.999Z""#,
    r#""2020-02-01T00:00:00.000Z""#,
    r#""2024-12-31T00:00:00.000Z""#,
    r#""1950-06-15T00:00:00.000Z""#,
    r#""9999-12-31T23:59:59.999Z""#,
    "null",
    r#"{"$string":"soon"}"#,
];

/// A key's JSON. The keys lie in many partitions, and the last is of another type.
fn key(bson_type: &str, number: u32) -> String {
    match bson_type {
        _ if number == KEYS - 1 && bson_type != "long" => "7".into(),
        "objectId" => format!(r#""{:08x}0000000000000001""#, 1_600_000_000 + number.pow(3) * 50_000),
        "long" => ((i64::from(number) - 3).pow(3) * 20_000).to_string(),
        _ => format!(r#""key-{number}""#),
    }
}

/// Random inserts, updates, deletes and stale replays, in a few syncs.
fn pruned_and_unpruned_agree(seed: u64, syncs: i64, bson_type: &str, mut settings: Value) {
    settings["name"] = "c".into();
    let mut warehouses = [Warehouse::new(BigQuery::new()), Warehouse::new(DuckDb::new())];
    warehouses.iter_mut().for_each(|warehouse| warehouse.settings["streams"] = json!([settings]));
    let mut random = Rng::with_seed(seed);
    for sync in 0..syncs {
        let mut record = |version| {
            let (id, position) = (key(bson_type, random.u32(..KEYS)), sync * 10 + random.i64(-15..10));
            let items: Vec<_> = (0..random.u8(..3)).map(|index| json!({"parts": [sync, version, index]})).collect();
            let rest = match random.u8(..4) {
                0 => r#""_ab_cdc_deleted_at":"2024-05-06T07:08:09.000Z""#.to_owned(),
                _ => format!(r#""at":{},"v":{sync}{version},"items":{}"#, random.choice(TIMES).unwrap(), json!(items)),
            };
            format!(r#"{{"_id":{id},"_ab_cdc_cursor":{position},{}}}"#, rest.replace(r#""v":0"#, r#""v":"#))
        };
        let records: Vec<_> = (10..28).map(&mut record).collect();
        let [pruned, unpruned] = warehouses.each_ref().map(|warehouse| {
            let fields = json!({"_id": bson_type, "at": "date", "v": "long", "items": [{"parts": ["long"]}]});
            warehouse.load(&warehouse.collection("c", fields), &records.iter().map(String::as_str).collect::<Vec<_>>());
            [
                warehouse.rows("c", "_id at v _ab_position _ab_cdc_deleted_at"),
                warehouse.rows("c__items__parts", "_root_id _parent_index _index value"),
            ]
        });
        assert!(!unpruned[1].is_empty());
        assert_eq!(pruned, unpruned, "seed {seed}, sync {sync}, {bson_type} keys, {settings}");
    }
}

#[test]
fn object_id_keys() {
    pruned_and_unpruned_agree(1, 3, "objectId", json!({}));
}

#[test]
fn a_partition_field_that_changes_or_is_null() {
    pruned_and_unpruned_agree(2, 3, "string", json!({"partition_by": "at"}));
}

mod full {
    use super::*;

    #[test]
    fn every_layout_with_hard_and_soft_deletes() {
        let by = |granularity| json!({"partition_by": "at", "partition_granularity": granularity, "cluster_by": ["v"]});
        let layouts = [("objectId", json!({})), ("long", json!({})), ("string", json!({}))];
        let by_field = [("objectId", by("day")), ("long", by("month")), ("string", by("year"))];
        for (seed, (bson_type, mut settings)) in (10..).step_by(2).zip(layouts.into_iter().chain(by_field)) {
            pruned_and_unpruned_agree(seed, 4, bson_type, settings.clone());
            settings["cdc_deletion_mode"] = "Soft delete".into();
            pruned_and_unpruned_agree(seed + 1, 4, bson_type, settings);
        }
    }

    fn orders(warehouse: &Warehouse) -> Stream {
        warehouse
            .collection("c", json!({"_id": "long", "paid": {"At": "date"}, "n": "long", "x": "double", "a": ["long"]}))
    }

    #[test]
    fn an_empty_collection_gets_its_partitions_with_its_first_documents() {
        let (mut warehouse, engine) = (Warehouse::new(BigQuery::new()), BigQuery::new());
        warehouse.settings["streams"] = json!([{"name": "c", "partition_by": "at"}]);
        let stream = warehouse.collection("c", json!({"_id": "long"}));
        warehouse.write(&stream, &stream.snapshot("a", 1, []));
        warehouse
            .write(&stream, &[stream.version(1, 2, r#","_ab_extra":{"at":{"$date":"2024-01-02T00:00:00.000Z"}}"#)]);
        assert_eq!(engine.describe(&warehouse.namespace, "c")["timePartitioning"]["field"], "at");
        assert_eq!(warehouse.rows("c", "_id"), ["1"]);
    }

    #[test]
    fn tables_get_the_layout_that_the_settings_name_and_keep_it() {
        let (mut warehouse, engine) = (Warehouse::new(BigQuery::new()), BigQuery::new());
        let stream = orders(&warehouse);
        let mut write = |mut settings: Value| {
            settings["name"] = "c".into();
            warehouse.settings["streams"] = json!([settings]);
            warehouse.try_write(&stream, &[stream.version(1, 1, r#","n":1,"a":[1]"#), stream.state(json!({}))])
        };
        assert_fails(&write(json!({"partition_by": "absent"})), "config_error", "absent, which has no column");
        assert_fails(&write(json!({"partition_by": "_ab_cdc_deleted_at"})), "config_error", "a field of the documents");
        assert_fails(&write(json!({"partition_by": "n"})), "config_error", "needs a date");
        assert_fails(&write(json!({"partition_granularity": "day"})), "config_error", "needs a `partition_by`");
        let hourly = json!({"partition_by": "paid.At", "partition_granularity": "hour"});
        assert_fails(&write(hourly), "config_error", "day, month or year");
        assert_fails(&write(json!({"cluster_by": ["x"]})), "config_error", "cannot use x");
        write(json!({"partition_by": "paid.At", "partition_granularity": "year", "cluster_by": ["n"]})).succeeded();
        warehouse.write(&stream, &[stream.version(2, 1, r#","n":0.5"#)]);
        assert_eq!(warehouse.rows("c", "n n__as_double"), ["1|NULL", "NULL|0.5"]);

        let namespace = warehouse.namespace.clone();
        let layout = |table| {
            let table = engine.describe(&namespace, table);
            json!([
                table["timePartitioning"]["field"],
                table["timePartitioning"]["type"],
                table["clustering"]["fields"]
            ])
        };
        assert_eq!(layout("c"), json!(["paid__at", "YEAR", ["n", "_id"]]));
        assert_eq!(layout("c__a"), json!(["_ab_partition_value", "YEAR", ["_root_id"]]));
        let listed = engine.call(reqwest::Method::GET, &format!("datasets/{namespace}/tables"), None);
        assert_eq!(listed["tables"].as_array().unwrap().len(), 2);

        warehouse.settings = json!({});
        let idle = [stream.state(json!({}))];
        assert_fails(&warehouse.try_write(&stream, &idle), "config_error", "or drop c, c__a from");
        for table in ["c", "c__a"] {
            warehouse.engine.run(&format!("DROP TABLE {}", warehouse.table(table)));
        }
        warehouse.write(&stream, &idle);
        assert_eq!(warehouse.rows("c__a", "_root_id _ab_bucket"), ["1|0"]);
        assert_eq!(layout("c")[2], json!(["_id"]));
    }
}
