//! `verify`, `status` and `schema` where the tables or raw are files, and on BigQuery's emulator.

use bson::{Document, doc};
use fastrand::Rng;
use serde_json::json;
use test_support::s3::Bucket;
use test_support::shared;

use super::{Project, numbered};
use crate::invented;
use crate::warehouse::{Lake, Redshift, Warehouse};

pub fn json_lines(bucket: &Bucket) -> serde_json::Value {
    let mut lake = bucket.settings();
    lake["type"] = "s3".into();
    json!({"warehouse": lake})
}

fn awkward() -> Vec<Document> {
    let mut rng = Rng::with_seed(11);
    (0..40).map(|number| invented::document(&mut rng, number)).collect()
}

/// Copies documents, and then their changes.
fn follows_and_verifies(mut project: Project, mut all: Vec<Document>) -> Project {
    project.pipeline["destination"]["streams"] = json!([{"name": "orders", "copy_to_children": ["n"]}]);
    all.push(
        doc! {"_id": "plain", "n": 1, "items": [{"sku": "a"}], "at": bson::DateTime::from_millis(-1), "x": 0.1 + 0.2},
    );
    project.database.insert("orders", &all);
    project.sync("sync");
    project.database.delete("orders", &all[..2]);
    project.database.update("orders", doc! {"_id": "plain"}, doc! {"$set": {"n": 2}});
    let (code, result) = project.json("verify");
    assert_eq!((code, &result["streams"][0]["changed_since_sync"]), (0, &json!(3)), "{result}");

    project.sync("sync");
    project.assert_verified(all.len() as u64 - 2);
    assert_eq!(project.json("status").1["streams"][0]["runs"][0]["records"], 3);
    assert_eq!(project.json("schema").0, 0);
    project
}

fn repairs(project: &Project, key: &str, fault: &str) {
    let (code, result) = project.json("verify");
    assert_eq!((code, &result["streams"][0]["faults"][key]), (1, &json!(fault)), "{result}");
    project.command("verify --repair").run().succeeded();
    assert_eq!(project.json("verify").0, 0);
}

#[test]
fn redshift_is_verified_with_its_copied_columns() {
    let warehouse = Redshift::new();
    let project = follows_and_verifies(Project::new(&warehouse), awkward());
    warehouse.execute(&format!("UPDATE {} SET _root_n = NULL", project.table("orders__items")));
    assert_eq!(project.json("verify --repair").1["repaired"], true);
    project.assert_verified(39);
}

#[test]
fn parquet_is_verified_by_each_keys_newest_version() {
    follows_and_verifies(Project::new(&Lake::new()), awkward());
}

#[test]
fn json_lines_are_verified_by_each_keys_newest_record() {
    let bucket = Bucket::create();
    follows_and_verifies(Project::to(json_lines(&bucket)), awkward());
}

#[test]
fn a_lost_file_is_found_and_made_good() {
    for (format, mode) in [("JSONL", "append"), ("JSONL", "overwrite"), ("Parquet", "append"), ("Parquet", "overwrite")]
    {
        let bucket = Bucket::create();
        let mut project = Project::to(json_lines(&bucket));
        project.pipeline["destination"]["warehouse"]["format"] = json!({"format_type": format});
        project.pipeline["collections"] = json!([{"name": "orders", "mode": mode}]);
        project.database.insert("orders", &numbered(0..2));
        project.sync("sync");
        bucket.keys(&format!("{}/orders/", project.database.name)).iter().for_each(|key| bucket.delete(key));
        repairs(&project, "1", "missing");
    }
}

mod full {
    use super::*;

    #[test]
    fn bigquery_is_verified() {
        follows_and_verifies(Project::to(json!({"warehouse": shared::bigquery()})), numbered(0..3));
    }
}
