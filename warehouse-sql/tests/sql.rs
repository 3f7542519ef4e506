//! Snapshots of the SQL that each dialect gets. Review a change with `INSTA_UPDATE=always`, then `git diff`.

use serde_json::json;
use warehouse_sql::dialect::{Authority, BigQuery, Dialect, DuckDb, Postgres, Redshift};
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::{Contract, Observer, stored_position};
use warehouse_sql::plan::ledger::{Book, Ledger};
use warehouse_sql::plan::{Batch, Deletes, Mode, Planner, Reach, Scale, Staged, Survey, Unfound};
use warehouse_sql::schema::{ArrayMode, Expected, ROOT_TABLE, Rules, Schema, SqlType, Wish};

/// Nested objects and arrays, a field that discovery missed, a value of the wrong type, and a delete.
const RECORDS: [&str; 3] = [
    r#"{"_id":"650000000000000000000001","total":19.90,"address":{"postCode":"00123"},"items":[{"sku":"a","taxes":[0.2]}]}"#,
    r#"{"_id":"650000000000000000000002","total":{"$string":"free"},"_ab_extra":{"paidAt":{"$date":"2024-01-02T03:04:05.000Z"}}}"#,
    r#"{"_id":"650000000000000000000001","_ab_cdc_deleted_at":"2024-01-02T03:04:05.000Z"}"#,
];

fn orders(dialect: &dyn Dialect) -> Schema {
    let of = |bson_type| json!({"bson_type": bson_type});
    let object = |properties| json!({"bson_type": "object", "properties": properties});
    let array = |items| json!({"bson_type": "array", "items": items});
    let properties = json!({
        "_id": of("objectId"), "total": of("decimal"), "address": object(json!({"postCode": of("string")})),
        "items": array(object(json!({"sku": of("string"), "taxes": array(of("double"))}))),
        "_ab_cdc_cursor": of("long"), "_ab_cdc_deleted_at": of("date"),
    });
    let expected = Expected::of_stream(&json!({"properties": properties, "mongodb": {"format": 1, "fields": []}}));
    let contract = Contract { expected, is_mongodb: true, key: vec![vec!["_id".into()]], cursor: Vec::new() };
    let table_names = TableNames::default();
    let rules = Rules {
        limits: dialect.limits(),
        arrays: ArrayMode::Tables,
        maps: &[],
        overrides: &[],
        keeps_history: false,
        computed: &[],
        table_names: &table_names,
    };
    let mut schema = Schema::new("orders".into());
    let mut observer = Observer::new(&mut schema, &contract, rules);
    for record in RECORDS {
        observer.observe(&mut schema, record).unwrap();
    }
    schema
}

fn script(dialect: &dyn Dialect) -> String {
    let schema = orders(dialect);
    let planner = Planner::new(dialect, "shop", &schema);
    let batch = Batch::of(4, 6);
    let survey = Survey { has_repeated_keys: true, has_deletes: true, may_overlap: true };
    let tables = planner.merged_tables().into_iter().map(|table| table.create(dialect));
    let steps = [
        ("Tables", planner.create_raw_table().into_iter().chain(tables).chain(planner.key_indexes()).collect()),
        ("Survey a batch", vec![planner.survey(&batch), planner.overlap("65a", "65b")]),
        ("Merge it", planner.merge(&batch, Mode::Dedup(Deletes::Hard), survey)),
        ("Or append it", planner.merge(&batch, Mode::Append, survey)),
        ("Sweep", planner.sweep(&Unfound::before(&stored_position(&schema, 1_704_164_645_000_000_001)), Deletes::Hard)),
        ("Clear", planner.clear()),
    ];
    titled(&steps)
}

fn titled(steps: &[(&str, Vec<String>)]) -> String {
    let step = |(title, statements): &(_, Vec<_>)| format!("-- {title}\n\n{};\n", statements.join(";\n\n"));
    steps.iter().map(step).collect::<Vec<_>>().join("\n")
}

#[test]
fn bigquery() {
    let dialect = &BigQuery { project: "acme".into() };
    let mut schema = orders(dialect);
    schema.adopt_layout(schema.layout_for(&Wish::default()).unwrap());
    let planner = Planner::new(dialect, "shop", &schema);
    let batch = Batch::of(4, 6);
    let merge = planner.pruned_merge(&batch, Mode::Dedup(Deletes::Hard), "run").unwrap();
    let found = [2120, 2577].into_iter().chain(2930..2940).map(Some).collect();
    let staged = Staged { found, has_deletes: true, ..Staged::default() };
    let reach = Reach::Within(staged.found.clone());
    let tables = planner.merged_tables().into_iter().map(|table| table.create(dialect));
    insta::assert_snapshot!(titled(&[
        ("Tables", planner.create_raw_table().into_iter().chain(tables).collect()),
        ("Stage a batch", vec![merge.survey_keys().unwrap(), merge.stage(&reach), merge.survey_stage(&reach).unwrap()]),
        ("Merge it", merge.apply(&staged)),
        ("Clear", planner.clear()),
    ]));
}

#[test]
fn duckdb() {
    insta::assert_snapshot!(script(&DuckDb { catalog: "warehouse".into() }));
}

#[test]
fn redshift() {
    let dialect = &Redshift { varchar_bytes: 256 };
    let schema = orders(dialect);
    let planner = Planner::new(dialect, "shop", &schema);
    let (tables, typed) = (planner.merged_tables(), planner.typed_table(ROOT_TABLE));
    let copy = dialect.copy(&typed, "s3://acme/0.manifest", "eu-west-1", &Authority::Role("arn:aws:iam::1:role/copy"));
    let (batch, root) = (Batch::of(4, 6), &tables[0]);
    let survey = Survey { has_repeated_keys: true, has_deletes: true, may_overlap: true };
    let ledger = Ledger { dialect, raw_dataset: "shop_raw" };
    let widen = vec![
        dialect.widen(&root.name, "address__post_code", 300),
        dialect.change_type(root, "total", SqlType::Double),
        dialect.change_type(root, "_id", SqlType::Key),
    ];
    insta::assert_snapshot!(titled(&[
        (
            "Tables",
            tables.iter().chain([&ledger.definition(Book::Streams)]).map(|table| table.create(dialect)).collect()
        ),
        ("Widen a text, a number and a key", widen),
        ("Load typed rows", vec![dialect.create_typed(&typed, |_| 24), copy]),
        ("Merge them", planner.merge(&batch, Mode::Dedup(Deletes::Hard), survey)),
        ("Sweep, with soft deletes", planner.sweep(&Unfound::before("001p5"), Deletes::Mark)),
    ]));
}

#[test]
fn postgres() {
    insta::assert_snapshot!(script(&Postgres));
}

#[test]
fn postgres_with_a_large_batch() {
    let schema = orders(&Postgres);
    let planner = Planner::new(&Postgres, "shop", &schema);
    let later = Batch { scale: Scale::Large, ..Batch::of(4, 6) };
    let first = Batch { scale: Scale::FirstAndLarge, ..later.clone() };
    let survey = Survey::ALL_NEW;
    insta::assert_snapshot!(titled(&[
        ("Before and after", planner.spread(&first).concat()),
        ("Fill new tables", planner.merge(&first, Mode::Append, survey)),
        ("Or look for a shared key", vec![planner.shared_key(&later)]),
        ("And add to them", planner.merge(&later, Mode::Append, survey)),
    ]));
}
