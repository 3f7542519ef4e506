//! The script that merges a raw-only stream by itself.

use serde_json::json;

use crate::harness::{BigQuery, Warehouse};

fn run_script(warehouse: &Warehouse) -> impl Fn() + '_ {
    let script = warehouse.standalone("sql --scheduled").succeeded().stdout;
    move || drop(warehouse.engine.run(&script))
}

#[test]
fn a_script_merges_each_load_once_and_keeps_the_metatable() {
    let mut warehouse = Warehouse::new(BigQuery::new());
    warehouse.set(json!({"raw_only": true}));
    let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]}));
    warehouse.write(&stream, &[stream.snapshot("a", 1, [1, 2]), vec![stream.delete(9, 2)]].concat());
    let run = run_script(&warehouse);
    run();
    warehouse.write(&stream, &[stream.version(1, 3, r#","tags":[7]"#), stream.delete(2, 3)]);
    run();
    run();

    assert_eq!(warehouse.rows("c__tags", "_root_id value"), ["1|7"]);
    assert_eq!(warehouse.rows("raw.metatable", "watermark"), warehouse.rows("raw.metatable", "last_load"));
}

mod full {
    use super::*;

    #[test]
    fn a_script_and_normalize_share_one_watermark() {
        let mut warehouse = Warehouse::new(BigQuery::new());
        warehouse.set(json!({"raw_only": true}));
        let stream = warehouse.collection("c", json!({"_id": "long", "tags": ["long"]})).overwrite();
        warehouse.write(&stream, &stream.snapshot("a", 1, [1]));
        let run = run_script(&warehouse);
        run();
        warehouse.write(&stream, &stream.snapshot("b", 2, [2]));
        run();
        let appended = stream.clone().append();
        warehouse.write(&appended, &appended.snapshot("c", 3, [3]));
        warehouse.standalone("normalize").succeeded();
        run();
        assert_eq!(warehouse.rows("c", "_id"), ["2", "3"]);
    }

    #[test]
    fn a_script_finds_rows_in_partitions_of_time_and_stops_at_a_new_field() {
        let mut warehouse = Warehouse::new(BigQuery::new());
        warehouse.set(json!({"raw_only": true, "partition_by": "at", "history": true}));
        let stream = warehouse.collection("c", json!({"_id": "long", "at": "date"}));
        let version =
            |position, month: u8| stream.version(1, position, &format!(r#","at":"2024-0{month}-02T00:00:00.000Z""#));
        warehouse.write(&stream, &[version(1, 1)]);
        let script = warehouse.standalone("sql --scheduled").succeeded().stdout;
        warehouse.engine.run(&script);
        warehouse.write(&stream, &[version(2, 5)]);
        warehouse.engine.run(&script);
        assert_eq!(
            (warehouse.rows("c", "at"), warehouse.rows("c_history", "at").len()),
            (vec!["2024-05-02 00:00:00+00".into()], 2)
        );

        warehouse.write(&stream, &[stream.version(2, 3, r#","_ab_extra":{"late":1}"#)]);
        let query = json!({"query": script, "useLegacySql": false});
        let reply = BigQuery::new().call(reqwest::Method::POST, "queries", Some(query));
        assert!(reply.to_string().contains("Replace this script"), "{reply}");
    }
}
