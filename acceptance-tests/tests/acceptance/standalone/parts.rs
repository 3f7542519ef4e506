//! Shards and windows of one collection.

use bson::{DateTime, Document, doc};
use serde_json::json;
use test_support::s3::Bucket;
use test_support::shared;

use super::engines::json_lines;
use super::{Project, numbered, terminate};
use crate::warehouse::{Lake, Postgres, Warehouse};

on_every_engine!(a_window_replaces_itself_and_nothing_else, an_overwrite_of_the_whole_replaces_the_parts);

/// Fields that discovery misses appear in every range, so that the shards compete to add them.
fn drifting(count: i32) -> Vec<Document> {
    let document = |key: i32| match key % 50 {
        1 => doc! {"_id": key, "n": 0.5, format!("late{}", key % 7): key, "list": [{"deep": [key]}]},
        2 => doc! {"_id": format!("text{key}"), "n": key},
        _ => doc! {"_id": key, "n": key, "items": [{"sku": "a"}, {"sku": "b"}]},
    };
    (0..count).map(document).collect()
}

/// The records of each shard.
fn run_at_once(project: &Project, shards: u32) -> Vec<u64> {
    let start = |number| project.command(&format!("sync --json --shard {number}/{shards}")).spawn();
    let running: Vec<_> = (1..=shards).map(start).collect();
    let results = running.into_iter().map(|running| running.finish().succeeded().messages().remove(0));
    results.map(|result| result["streams"][0]["records"].as_u64().unwrap()).collect()
}

fn copies_in_shards(project: &mut Project, count: i32, shards: u32) {
    let documents = drifting(count);
    project.database.insert("orders", &documents);
    (project.pipeline["source"]["checkpoint_records"], project.pipeline["source"]["discover_sample_size"]) =
        (100.into(), 10.into());
    let records = run_at_once(project, shards);
    assert!(records.iter().sum::<u64>() == count as u64 && !records.contains(&0), "{records:?}");
    project.assert_verified(count as u64);

    project.database.delete("orders", &[&documents[..3], &documents[documents.len() - 2..]].concat());
    run_at_once(project, shards);
    project.assert_verified(count as u64 - 5);
    let parts = project.json("status").1["streams"][0]["parts"].take();
    assert!(parts.as_array().unwrap().iter().all(|part| part["is_complete"] == true), "{parts}");
}

#[test]
fn four_shards_at_once_give_the_tables_of_one_run() {
    let warehouse = Postgres::new();
    let (mut sharded, whole) = (Project::new(&warehouse), Project::new(&warehouse));
    copies_in_shards(&mut sharded, 2_000, 4);
    whole.database.insert("orders", &sharded.database.documents("orders"));
    whole.sync("sync");

    let contents = |project: &Project| {
        let own = "- '{_airbyte_raw_id,_airbyte_extracted_at,_ab_merged_at,_ab_position}'::text[]";
        ["orders", "orders__items", "orders__list", "orders__list__deep"].map(|table| {
            warehouse.select(&[&format!("to_jsonb(t) {own}")], &format!("{} AS t ORDER BY 1", project.table(table)))
        })
    };
    assert!(contents(&sharded) == contents(&whole));
    sharded.command("rebuild").run().succeeded();
    assert!(contents(&sharded) == contents(&whole));
    sharded.command("purge orders --key 1000").run().succeeded();
    assert_eq!(sharded.count(&warehouse, "orders"), 1_994);
}

#[test]
fn shards_share_one_manifest_of_parquet_files() {
    let lake = Lake::new();
    let mut project = Project::new(&lake);
    copies_in_shards(&mut project, 600, 4);
    assert_eq!(project.count(&lake, "orders"), 595);
}

#[test]
fn shards_of_json_lines_are_followed_and_never_doubled() {
    let bucket = Bucket::create();
    let mut project = Project::to(json_lines(&bucket));
    copies_in_shards(&mut project, 600, 4);
    for (command, cure) in [("sync", "skip_history_until"), ("sync --shard 1/3", "Use the same shards")] {
        let refused = project.command(command).run();
        assert!(refused.code == Some(1) && refused.stderr.contains(cure), "{}", refused.stderr);
    }
    project.pipeline["collections"] = json!([{"name": "orders", "source": {"skip_history_until": "now"}}]);
    project.sync("sync");
    project.database.insert("orders", &numbered(-1..0));
    assert_eq!(project.sync("sync"), [1]);
    project.assert_verified(596);
}

#[test]
fn a_stopped_shard_goes_on_by_itself() {
    let warehouse = Postgres::new();
    let mut project = Project::new(&warehouse);
    project.database.insert("orders", &numbered(0..2_000));
    let second = project.sync("sync --shard 2/2")[0];
    let (code, result) = project.json("verify");
    assert_eq!((code, result["streams"][0]["faults"].as_object().unwrap().len() as u64), (1, 2_000 - second));
    assert_eq!(project.json("status --max-lag 1h").0, 1);
    (project.pipeline["source"]["max_documents_per_second"], project.pipeline["source"]["checkpoint_records"]) =
        (100.into(), 50.into());
    let running = project.command("sync --shard 1/2").spawn();
    let landed = format!("{}_raw.metatable WHERE part = 'shard 1/2' AND records_landed > 0", project.database.name);
    while warehouse.select(&["part"], &landed).is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    terminate(running);

    project.pipeline["source"]["max_documents_per_second"] = json!(null);
    assert!(project.sync("sync --shard 1/2")[0] < 2_000 - second);
    project.assert_verified(2_000);
}

#[test]
fn a_follower_outlives_shards_that_start_beside_it() {
    let warehouse = Postgres::new();
    let mut project = Project::new(&warehouse);
    project.pipeline["collections"] = json!([{"name": "orders", "source": {"skip_history_until": "now"}}]);
    project.database.insert("orders", &drifting(300));
    let mut follower = project.command("sync --follow --json").spawn();
    follower.next_message().unwrap();
    std::thread::scope(|scope| {
        let shards = scope.spawn(|| run_at_once(&project, 3));
        for round in (0..).take_while(|_| !shards.is_finished()) {
            project.database.update(
                "orders",
                doc! {"_id": round % 300},
                doc! {"$set": {format!("new{}", round % 20): round}},
            );
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
    });
    terminate(follower).succeeded();
    project.sync("sync");
    project.assert_verified(300);
}

/// Two documents on each of the first days of 1970.
fn daily(days: i64) -> Vec<Document> {
    (0..days * 2).map(|key| doc! {"_id": key, "at": DateTime::from_millis(key * 43_200_000), "tags": [key]}).collect()
}

fn a_window_replaces_itself_and_nothing_else(warehouse: &dyn Warehouse) {
    for (mode, kind) in [("dedup", json!(null)), ("dedup", json!("text")), ("append", json!(null))] {
        let (mut project, documents) = (Project::new(warehouse), daily(2));
        project.pipeline["collections"] = json!([{"name": "orders", "mode": mode, "source": {"date_field": "at"}}]);
        project.pipeline["collections"][0]["destination"] =
            json!({"columns": [{"field": "at", "name": "day", "type": kind}]});
        project.database.insert("orders", &documents);
        let (first, second) = ("sync --end 1970-01-02", "sync --start 1970-01-02 --end 1970-01-03T00:00:00Z");
        assert_eq!((project.sync(first), project.sync(second)), (vec![2], vec![2]));

        project.database.delete("orders", &documents[1..3]);
        assert_eq!(project.sync(second), [1]);
        let keys = warehouse.select(&["_root_id"], &format!("{} ORDER BY 1", project.table("orders__tags"))).concat();
        assert_eq!(keys, ["0", "1", "3"].map(|key| Some(key.to_owned())), "{mode}");
    }
}

fn an_overwrite_of_the_whole_replaces_the_parts(warehouse: &dyn Warehouse) {
    let (mut project, documents) = (Project::new(warehouse), daily(2));
    project.pipeline["collections"] = json!([{"name": "orders", "mode": "overwrite"}]);
    project.database.insert("orders", &documents);
    project.sync("sync --date-field at --end 1970-01-02");
    assert!(project.command("sync --date-field at --end 1970-01-03").run().stderr.contains("may share documents"));
    assert!(project.command("sync --end 1970-01-03").run().stderr.contains("Add --date-field"));

    project.database.delete("orders", &documents[..1]);
    project.sync("sync");
    project.command("rebuild").run().succeeded();
    assert_eq!(project.count(warehouse, "orders"), 3);
}

mod full {
    use super::*;

    #[test]
    fn shards_run_at_once_into_bigquery() {
        copies_in_shards(&mut Project::to(json!({"warehouse": shared::bigquery()})), 120, 2);
    }
}
