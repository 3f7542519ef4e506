//! BigQuery's documented quotas and restrictions. The emulator has none of them, so these tests read the requests.

use serde_json::{Value, json};
use test_support::{Connector, shared};

use super::proxy::{Action, Proxy, Request};
use super::{appended, is_merge, once, watched};
use crate::harness::{assert_fails, sorted};

fn take_scripts(proxy: &Proxy) -> Vec<String> {
    proxy.take().iter().filter_map(Request::sql).collect()
}

#[test]
fn a_default_partition_expiry_is_refused_where_it_would_delete_rows() {
    let (mut warehouse, proxy) = watched();
    let stream = warehouse.collection("c", json!({"_id": "long", "at": "date"}));
    warehouse.write(&stream, &[stream.state(json!({}))]);
    let dataset_path = format!("/datasets/{}", warehouse.namespace);
    let dataset = Action::Reply(200, json!({"location": "US", "defaultPartitionExpirationMs": "86400000"}).to_string());
    proxy.set(move |request| if request.path.ends_with(&dataset_path) { dataset.clone() } else { Action::Pass });
    warehouse.write(&stream, &[stream.state(json!({}))]);
    warehouse.set(json!({"partition_by": "at"}));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(1, 1, "")]), "config_error", "defaultPartitionExp");
}

#[test]
fn a_users_table_with_a_range_column_or_no_schema_is_ignored() {
    let (warehouse, proxy) = super::behind_proxy(|_| json!({"retry_timeout_seconds": 1}));
    let stream = appended(&warehouse);
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    warehouse.engine.run(&format!("CREATE TABLE {} (n INT64)", warehouse.table("contracts")));
    let reference = json!({"projectId": "p", "datasetId": "d", "tableId": "contracts"});
    let range = json!({"fields": [{"name": "term", "type": "RANGE", "rangeElementType": {"type": "DATE"}}]});
    for table in [json!({"tableReference": reference, "schema": range}), json!({"tableReference": reference})] {
        let reply = Action::Reply(200, table.to_string());
        proxy.set(move |request| if request.path.contains("/tables/contracts") { reply.clone() } else { Action::Pass });
        warehouse.write(&stream, &[stream.state(json!({}))]);
    }
}

#[test]
fn scattered_integer_keys_fill_few_enough_partitions_for_a_hundred_tables() {
    let (warehouse, proxy) = watched();
    let stream = appended(&warehouse);
    warehouse.write(&stream, &(0..1_000).map(|run| stream.version(run * 65_536, 1, "")).collect::<Vec<_>>());
    let mut buckets = warehouse.rows("c", "_ab_bucket");
    buckets.dedup();
    assert_eq!(buckets.len(), 500);

    // A refusal for the rate of a shared table must come before the merge is billed.
    warehouse.write(&stream.clone().overwrite(), &stream.snapshot("a", 2, [1]));
    let merge = proxy.take().into_iter().rfind(is_merge).and_then(|request| request.sql()).unwrap();
    assert!(merge.find("@loads").unwrap() < merge.find("TRUNCATE").unwrap(), "{merge}");
}

#[test]
fn a_retyped_column_is_never_dropped_and_a_clustered_one_is_not_renamed() {
    let (mut warehouse, proxy) = watched();
    let stream = warehouse.collection("c", json!({"_id": "long", "n": "long"})).overwrite();
    let mut write = |column: Value, position: i64| {
        warehouse.set(json!({"cluster_by": ["n"], "history": true, "columns": [column]}));
        let id = &format!("snapshot-{position}");
        let record = stream.version(1, position, r#","n":7"#);
        warehouse.try_write(&stream, &[stream.within(id, 0), record, stream.complete(id, 1, position)])
    };
    write(json!({"field": "n", "type": "integer"}), 1).succeeded();
    write(json!({"field": "n", "type": "text"}), 2).succeeded();
    assert_fails(&write(json!({"field": "n", "type": "text", "name": "m"}), 3), "config_error", "or drop c from");
    assert!(!take_scripts(&proxy).iter().any(|sql| sql.contains("DROP COLUMN") || sql.contains("RENAME COLUMN")));
    assert_eq!((warehouse.column_type("c", "n"), warehouse.rows("c", "n")), (Some("text"), vec!["7".into()]));
    assert_eq!(warehouse.rows("c_history", "n _ab_before_1_n"), ["7|NULL", "NULL|7"]);
}

#[test]
fn a_scheduled_script_stages_in_a_temporary_table() {
    let (mut warehouse, _proxy) = watched();
    warehouse.set(json!({"raw_only": true}));
    let stream = appended(&warehouse);
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    let script = warehouse.standalone("sql --scheduled").succeeded().stdout;
    assert!(script.contains("TEMP TABLE `_ab_stage_") && !script.contains("CREATE OR REPLACE TABLE"), "{script}");
}

#[test]
fn a_shard_stages_once_and_sends_only_its_own_row_when_another_commits_first() {
    let (warehouse, proxy) = watched();
    let documents: Vec<_> = (0..40).map(|id| json!({"_id": id})).collect();
    let insert = serde_json::from_value(json!({"insert": "c", "documents": documents})).unwrap();
    shared::mongodb().command(&warehouse.namespace, insert).unwrap();
    let pipeline =
        json!({"source": shared::mongodb().source_config(&warehouse.namespace), "destination": warehouse.config()});
    let sync =
        |shard| Connector::destination().command("sync").positional_file("p.json", pipeline.to_string()).arg(shard);

    let ((release, held), (notice, is_held)) = (crossbeam_channel::bounded::<()>(0), crossbeam_channel::unbounded());
    proxy.set(once(move |request| is_merge(request) && notice.send(()).is_ok(), Action::Hold(held)));
    let first = sync("--shard=1/2").spawn();
    is_held.recv().unwrap();
    sync("--shard=2/2").run().succeeded();
    drop(release);
    first.finish().succeeded();

    assert_eq!(warehouse.rows("c", "_id"), sorted((0..40).map(|id| id.to_string())));
    let requests = proxy.take();
    let stages = requests.iter().filter_map(Request::sql).filter(|sql| sql.starts_with("CREATE OR REPLACE TABLE"));
    assert_eq!(stages.count(), 2);
    let last_merge = requests.iter().rfind(|request| is_merge(request)).and_then(Request::job).unwrap();
    assert_eq!(last_merge.to_string().matches("next_serial").count(), 1);
    assert_eq!(warehouse.rows("raw.streams", "stream"), ["c"]);
}

mod full {
    use super::*;

    #[test]
    fn a_history_keeps_a_merge_within_a_hundred_tables() {
        let arrays: String = (0..50).map(|index| format!(r#""a{index}":[1],"#)).collect();
        for is_kept_from_start in [true, false] {
            let (mut warehouse, _proxy) = watched();
            let stream = warehouse.collection("c", json!({"_id": "long"}));
            let record = stream.version(1, 1, &format!(r#","_ab_extra":{{{}}}"#, arrays.trim_end_matches(',')));
            warehouse.set(json!({"history": is_kept_from_start}));
            warehouse.write(&stream, &[record]);
            warehouse.set(json!({"history": true}));
            let outcome = warehouse.try_write(&stream, &[stream.state(json!({}))]);
            if is_kept_from_start {
                outcome.succeeded();
                assert_eq!(warehouse.rows("raw.tables", "table_name").len(), 90);
            } else {
                assert_fails(&outcome, "config_error", "may change only 100");
            }
        }
    }
}
