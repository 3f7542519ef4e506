//! Each line that the reader would pass on is observed. Its cleaned copy is JSON, and the schema can be stored.
#![no_main]

use serde::de::IgnoredAny;
use serde_json::json;
use warehouse_sql::dialect::{Dialect, DuckDb, Postgres};
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::{Contract, Observer, Unreadable};
use warehouse_sql::plan::Planner;
use warehouse_sql::schema::{ArrayMode, Expected, Rules, Schema};

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn observe(records: &[&str], dialect: &dyn Dialect, is_mongodb: bool) {
    let of = |bson_type, json_type| json!({"bson_type": bson_type, "type": json_type});
    let time = json!({"bson_type": "date", "type": "string", "format": "date-time"});
    let properties = json!({"a": of("decimal", "number"), "b": of("double", "integer"), "c": time, "_ab_cdc_cursor": of("long", "integer")});
    let mut stream = json!({"properties": properties});
    if is_mongodb {
        stream["mongodb"] = json!({"format": 1, "fields": []});
    }
    let (expected, key) = (Expected::of_stream(&stream), vec![vec!["_id".into()]]);
    let contract = Contract { expected, is_mongodb, key, cursor: vec!["c".into()] };
    let (table_names, maps) = (TableNames::default(), ["m".to_owned()]);
    let rules = Rules {
        limits: dialect.limits(),
        arrays: ArrayMode::Tables,
        maps: &maps,
        overrides: &[],
        keeps_history: false,
        computed: &[],
        table_names: &table_names,
    };
    let mut schema = Schema::new("c".into());
    let mut observer = Observer::new(&mut schema, &contract, rules);
    for record in records {
        match observer.observe(&mut schema, record) {
            Ok(observed) => assert!(observed.cleaned.as_deref().is_none_or(is_json), "{observed:?}"),
            Err(fault) => return assert_eq!(fault, Unreadable::TooDeep),
        }
    }
    let stored = schema.to_json();
    assert_eq!(Schema::from_json(&stored).unwrap().to_json(), stored);
    for table in Planner::new(dialect, "shop", &schema).merged_tables() {
        let names: std::collections::HashSet<_> = table.columns.iter().map(|it| it.name.to_lowercase()).collect();
        assert!(names.len() == table.columns.len() && !table.create(dialect).contains('\0'));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let records: Vec<_> = text.lines().map(str::trim).filter(|line| line.starts_with('{') && is_json(line)).collect();
    if !records.is_empty() {
        observe(&records, &Postgres, true);
        observe(&records, &DuckDb { catalog: String::new() }, text.len().is_multiple_of(2));
    }
});
