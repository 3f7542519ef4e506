//! `verify`, `status`, `schema` and `sql`.

use bson::doc;
use fastrand::Rng;
use serde_json::json;

use super::{Project, numbered};
use crate::invented;
use crate::warehouse::{DuckDb, Postgres, Warehouse};

on_every_engine!(
    verify_names_each_tampered_key_and_repairs_it,
    verify_passes_awkward_documents_and_excuses_later_changes,
    status_shows_rows_lag_and_flagged_values
);

fn verify_names_each_tampered_key_and_repairs_it(warehouse: &dyn Warehouse) {
    let mut project = Project::new(warehouse);
    project.pipeline["collections"] = json!([{"name": "copied", "mode": "overwrite"}]);
    for collection in ["copied", "followed"] {
        project.database.insert(collection, &numbered(0..9));
    }
    project.sync("sync");
    for collection in ["copied", "followed"] {
        let (root, items) = (project.table(collection), project.table(&format!("{collection}__items")));
        let tampering = format!(
            "UPDATE {root} SET n = 99 WHERE _id = 1; DELETE FROM {root} WHERE _id = 2; UPDATE {root} SET _id = 77 WHERE _id = 3;
             UPDATE {items} SET _index = 1 - _index WHERE _root_id = 4; DELETE FROM {items} WHERE _root_id = 5 AND _index = 1;
             INSERT INTO {items} (_root_id, _index) VALUES (88, 0)"
        );
        tampering.split(';').for_each(|sql| warehouse.execute(sql));
    }

    let (code, result) = project.json("verify");
    let faults = json!({"1": "different", "2": "missing", "3": "missing", "4": "different", "5": "different", "77": "extra", "88": "extra"});
    assert_eq!((code, &result["streams"][0]["faults"], &result["streams"][1]["faults"]), (1, &faults, &faults));
    assert!(project.command("verify --repair").run().succeeded().stdout.contains("Repaired 14 keys"));
    assert!(project.command("verify").run().succeeded().stdout.contains("followed: 9 documents, all equal."));
    assert_eq!(project.sync("sync"), [9, 0]);
}

fn verify_passes_awkward_documents_and_excuses_later_changes(warehouse: &dyn Warehouse) {
    let mut project = Project::new(warehouse);
    project.pipeline["collections"] = json!([{"name": "copied", "mode": "overwrite"}, {"name": "soft", "destination": {"cdc_deletion_mode": "Soft delete"}}]);
    let mut rng = Rng::with_seed(7);
    let documents: Vec<_> = (0..120).map(|number| invented::document(&mut rng, number)).collect();
    let collections = ["copied", "followed", "soft"];
    collections.iter().for_each(|name| project.database.insert(name, &documents[..60]));
    project.sync("sync");
    for name in collections {
        project.database.insert(name, &documents[60..]);
        project.database.delete(name, &documents[..5]);
    }
    let summary = || {
        let (code, result) = project.json("verify");
        assert_eq!(code, 0, "{result}");
        result["streams"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stream| stream["changed_since_sync"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(summary(), [65, 65, 65]);
    project.sync("sync");
    assert_eq!(summary(), [0, 0, 0]);
}

fn status_shows_rows_lag_and_flagged_values(warehouse: &dyn Warehouse) {
    let project = Project::new(warehouse);
    project
        .database
        .insert("orders", &[doc! {"_id": 1, "n": 1}, doc! {"_id": 2, "n": 2}, doc! {"_id": 3, "n": "three"}]);
    assert!(project.command("status").run().stderr.contains("Run `sync` first"));
    project.sync("sync");

    let (code, result) = project.json("status --max-lag 1h");
    let stream = &result["streams"][0];
    assert_eq!((code, &stream["rows"], &stream["runs"][0]["records"]), (0, &json!(3), &json!(3)));
    assert_eq!(stream["flagged"], json!([{"key": "3", "field": "n", "reason": "DESTINATION_TYPECAST_ERROR"}]));
    let metatable = format!("{}_raw.metatable", project.database.name);
    warehouse.execute(&format!(
        r#"UPDATE {metatable} SET progress = replace(progress, '"started_at":', '"started_at":1,"was":')"#
    ));
    let late = project.command("status --max-lag 1h").run();
    assert!(late.code == Some(1) && late.stderr.contains("orders is over 1h behind"), "{}", late.stderr);
}

#[test]
fn schema_counts_each_type_of_each_field() {
    let project = Project::new(&DuckDb::new());
    project.database.insert("orders", &[numbered(0..3), vec![doc! {"_id": 9, "n": "nine"}]].concat());
    let stream = project.json("schema --full").1["streams"][0].take();
    let fields = stream["fields"].as_array().unwrap().iter();
    let fields: Vec<_> = fields
        .map(|it| {
            format!("{} {} {}/{} {}", it["path"], it["type"], it["values"], it["rows"], it["column"]).replace('"', "")
        })
        .collect();
    assert_eq!(fields, ["_id long 4/4 _id", "n long 3/4 n", "n string 1/4 n__as_string", "items.sku string 6/6 sku"]);
    assert!(stream["ddl"][1].as_str().unwrap().contains("orders__items"));
    assert_eq!(project.json("schema --sample 2").1["streams"][0]["documents"], 2);
}

#[test]
fn sql_shows_a_first_sync_before_it_has_run() {
    let warehouse = Postgres::new();
    let project = Project::new(&warehouse);
    project.database.insert("orders", &numbered(0..2));
    let sql = project.command("sql").run().succeeded().stdout;
    assert!(sql.contains("CREATE TABLE IF NOT EXISTS") && sql.contains("element ->> 'sku' AS \"sku\""), "{sql}");
    let schemas = warehouse.query(&format!("SELECT to_regnamespace('{}_raw')::text", project.database.name));
    assert_eq!(schemas, [[None]]);
}
