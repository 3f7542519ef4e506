//! Google's own analyzer checks every shape of statement, and its evaluator the casts that the emulator only imitates.

use std::collections::HashSet;
use std::io::{Seek, Write};

use record_format::marks::DateRange;
use serde_json::json;
use test_support::{bigquery_analyzer, shared};
use warehouse_sql::dialect::bigquery::{Scheduled, StreamBooks};
use warehouse_sql::dialect::{BigQuery, BucketOf, Dialect, JsonPath, Partitioner, Scheme, TableName};
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::{Contract, Observer};
use warehouse_sql::plan::ledger::{Book, Entry, Ledger, Note, Revised};
use warehouse_sql::plan::{Batch, Deletes, Mode, Planner, Reach, Staged, Unfound, Versions};
use warehouse_sql::schema::{ArrayMode, Computed, Digits, Expected, Granularity, Kind, Rules, Schema, SqlType, Wish};

/// Every type, wrappers, siblings, overflow, nested arrays, names that SQL uses, and a delete.
const RICH: [&str; 3] = [
    r#"{"_id":KEY,"n":1,"x":0.5,"ok":true,"select":"s","c":{"$date":"2024-01-02T03:04:05.000Z"},"document":1,"東京":1,"it's":1,"grid":[[1]],"items":[{"element":1,"a":[{"b":2}]}]}"#,
    r#"{"_id":KEY,"n":"one","items":[2],"o":{"a":1},"_ab_extra":{"x":1.5,"d":{"$numberDecimal":"1E-20"},"bin":{"$binary":{"base64":"AQ==","subType":"00"}}}}"#,
    r#"{"_id":KEY,"o":{"2024-01-01":1},"grid":"flat","_ab_cdc_deleted_at":"2024-01-02T03:04:05.000Z"}"#,
];

fn schema(dialect: &BigQuery, key: &str, records: &[&str], wish: &Wish) -> Schema {
    let time = |format, kind| json!({"type": "string", "format": format, "airbyte_type": kind});
    let properties = json!({
        "at": time("date-time", "timestamp_with_timezone"), "local": time("date-time", "timestamp_without_timezone"),
        "day": time("date", ""), "clock": time("time", "time_without_timezone"), "amount": {"type": "number"},
        "_ab_cdc_deleted_at": time("date-time", "timestamp_with_timezone"),
    });
    let expected = Expected::of_stream(&json!({"properties": properties}));
    let contract = Contract { expected, is_mongodb: true, key: vec![vec!["_id".into()]], cursor: Vec::new() };
    let table_names = TableNames::default();
    let mut schema = Schema::new("c".into());
    let rules = Rules {
        limits: dialect.limits(),
        arrays: ArrayMode::Tables,
        maps: &[],
        overrides: &[],
        keeps_history: false,
        computed: &[],
        table_names: &table_names,
    };
    let mut observer = Observer::new(&mut schema, &contract, rules);
    for record in records {
        observer.observe(&mut schema, &record.replace("KEY", key)).unwrap();
    }
    schema.key.is_integer = key == "1";
    schema.order.path = vec![record_format::CDC_CURSOR.into()];
    schema.keep_history(true, rules);
    if schema.top_column("c").is_some() {
        schema.computed = vec![Computed { name: "year".into(), kind: Kind::Long, sql: "EXTRACT(YEAR FROM c)".into() }];
    }
    schema.adopt_layout(schema.layout_for(wish).unwrap());
    schema
}

/// The tables' definitions, then the statements that use them.
fn stream_statements(dialect: &BigQuery, schema: &Schema) -> Vec<String> {
    let planner = Planner::new(dialect, "shop", schema);
    let tables = [planner.merged_tables(), planner.history_tables()].concat();
    let mut all = planner.create_raw_table();
    all.extend(tables.iter().map(|table| table.create(dialect)));
    let batch = Batch { floor: Some("it's\n".into()), ..Batch::of(1, 2) };
    let scattered = [None, Some(1), Some(5)].into_iter().chain((10..20).map(Some)).collect();
    let found = Staged { found: scattered, bound_for: [Some(30)].into(), has_deletes: schema.has_deletes };
    for mode in [Deletes::Hard, Deletes::Soft, Deletes::Mark].map(Mode::Dedup).into_iter().chain([Mode::Append]) {
        let merge = planner.pruned_merge(&batch, mode, "run").unwrap();
        let surveyed = merge.survey_keys().map(|_| merge.reach(vec![vec![Some("1".into()), Some("2".into())]]));
        all.extend(merge.direct().into_iter().chain(merge.survey_keys()));
        for reach in [Reach::Nowhere, surveyed.unwrap_or(Reach::Anywhere)] {
            all.extend([merge.stage(&reach)].into_iter().chain(merge.survey_stage(&reach)));
        }
        all.extend([merge.apply(&found), merge.apply(&Staged::default()), vec![merge.drop_stage()]].concat());
    }
    for deletes in [Deletes::Hard, Deletes::Mark] {
        let time = Some("2024-01-02T00:00:00Z".to_owned());
        let range = DateRange { path: vec!["c".into()], start: time.clone(), end: time };
        for unfound in [None, Some(range)].map(|range| Unfound { position: "p".into(), range, part: None }) {
            all.extend(planner.sweep(&unfound, deletes).into_iter().chain([planner.count_sweep(&unfound, deletes)]));
        }
    }
    for versions in [Versions::All, Versions::NewestSince("p")] {
        all.extend(schema.table_ids().map(|table| planner.scan(table, versions).sql));
    }
    all.extend([planner.read_raw(1, 2), planner.list_loads(), planner.last_load_before("2024-01-02T00:00:00Z")]);
    all.extend(
        [planner.adopt_loads(&[1], "run"), planner.clear_part(), planner.purge_keys(&["1".into()], |_| true)].concat(),
    );
    all.extend(planner.recompute().into_iter().chain([planner.scan_original_records(1, 2)]));
    all.extend([planner.scan_raw(1, 2), planner.count_rows(), planner.flagged_rows(1)]);
    all.extend(planner.clear().into_iter().chain([
        planner.discard(1, 2),
        planner.count_raw(1, 2),
        planner.discard_repeats(1, 2, Mode::Dedup(Deletes::Mark)),
    ]));
    let mut seen = HashSet::new();
    all.retain(|sql| seen.insert(sql.clone()));
    all.extend(
        planner.add_versions(&batch).into_iter().chain([planner.close_versions(Mode::Dedup(Deletes::Mark), Some("p"))]),
    );
    let defined = || tables.iter().cloned().chain([planner.raw_table()]);
    let has = |table: &TableName, column: &str| {
        defined().any(|it| it.name == *table && it.columns.iter().any(|it| it.name == column))
    };
    all.extend([planner.refresh_versions(), planner.purge_field("c", has)].concat());
    let modes = [Mode::Append, Mode::Dedup(Deletes::Mark)];
    all.extend(
        modes.map(|mode| Scheduled { planner, dialect, mode, setup: Vec::new(), watermark: 0 }.script().unwrap()),
    );
    all
}

/// New columns, and each change of type.
fn repairs(dialect: &BigQuery) -> Vec<String> {
    let schema = schema(dialect, r#""a""#, &RICH, &Wish::default());
    let mut table = Planner::new(dialect, "shop", &schema).merged_tables().remove(0);
    let mut older = table.clone();
    older.columns.retain(|column| !["ok", "select"].contains(&column.name.as_str()));
    for column in &mut older.columns {
        match column.name.as_str() {
            "_id" | "x" => column.sql_type = SqlType::Long,
            "d" => column.sql_type = SqlType::Decimal(Digits::default()),
            _ => {}
        }
    }
    let retyped = table.columns.iter_mut().find(|column| column.name == "document").unwrap();
    (retyped.sql_type, retyped.is_chosen, retyped.set_aside_as) = (SqlType::Text, true, Some("before".into()));
    let repair = table.repair(dialect, Some(&older.as_existing(dialect))).statements;
    assert_eq!(repair.len(), 5);
    repair.into_iter().flat_map(|statement| [older.create(dialect), statement]).collect()
}

fn book_statements(dialect: &BigQuery) -> Vec<String> {
    let books = StreamBooks { dialect, raw_dataset: "shop_raw", table_name: "" };
    let mut all = vec![books.definition().create(dialect)];
    all.extend(Book::ALL.map(|book| books.create_shared(book).1));
    all.extend([Book::Loads, Book::Tables, Book::Columns, Book::SchemaChanges].map(|book| books.add(book)));
    all.extend([books.fence(None, "", 0), books.fence(Some("a"), "", 1), books.update_other_parts("a", 2)].concat());
    all.push(books.store());
    let [raw_dataset, namespace, stream, table_name, part, writer] = Default::default();
    let progress = Revised { revision: 0, cells: Vec::new() };
    let entry = Entry {
        raw_dataset,
        namespace,
        stream,
        table_name,
        part,
        writer,
        progress,
        schema: None,
        notes: Vec::new(),
        is_deferred: false,
    };
    let widen = Note::Change {
        book: Book::Columns,
        cells: vec![("type", "double".into())],
        matching: entry.part_key()[..1].into(),
    };
    let ledger = Ledger { dialect, raw_dataset: "shop_raw" };
    all.extend([widen, Note::ForgetLoads { after: 1 }].iter().filter_map(|note| ledger.note(&entry, note)));
    all
}

/// Queries, each with the text that it must give.
fn values(dialect: &BigQuery) -> Vec<(String, Option<&'static str>)> {
    let read = |json: &str, sql_type| {
        let document = dialect.parse_json(&dialect.literal(&format!(r#"{{"$a.b [東]":{json}}}"#)));
        dialect.typed(&JsonPath::new(document).member("$a.b [東]"), sql_type)
    };
    let same_double = |text: &str| format!("{} = {text}", read(text, SqlType::Double));
    let decimal = |whole, scale| SqlType::Decimal(Digits { whole, scale });
    let month = Scheme::Time(SqlType::Timestamp, Granularity::Month);
    let cases = [
        (read("-9223372036854775808", SqlType::Long), Some("-9223372036854775808")),
        (read(r#""7""#, SqlType::Long), Some("7")),
        (same_double("0.30000000000000004"), Some("true")),
        (same_double("1.7976931348623157e308"), Some("true")),
        (same_double("5e-324"), Some("true")),
        (read(r#""NaN""#, SqlType::Double), Some("nan")),
        (read(r#""-Infinity""#, SqlType::Double), Some("-inf")),
        (read("123456789012.345", decimal(12, 3)), Some("123456789012.345")),
        (read("9223372036854775807", decimal(19, 0)), Some("9223372036854775807")),
        (read("-19.90", decimal(2, 30)), Some("-19.9")),
        (read("0.0000001", decimal(0, 7)), Some("0.0000001")),
        (read("100000000000000000000000", decimal(24, 0)), Some("100000000000000000000000")),
        (
            read(r#""0.12345678901234567890123456789012345678""#, decimal(0, 38)),
            Some("0.12345678901234567890123456789012345678"),
        ),
        (read(r#""a\u0000\n'\\😀""#, SqlType::Text), Some("a\0\n'\\😀")),
        (read("true", SqlType::Bool), Some("true")),
        (read("null", SqlType::Text), None),
        (format!("{} IS NULL", read("null", SqlType::Json)), Some("true")),
        (read(r#""0001-01-01T00:00:00.000Z""#, SqlType::Timestamp), Some("0001-01-01 00:00:00+00")),
        (read(r#""2024-01-02T03:04:05+02:00""#, SqlType::Timestamp), Some("2024-01-02 01:04:05+00")),
        (read(r#""2024-01-02T03:04:05.123456""#, SqlType::LocalTimestamp), Some("2024-01-02 03:04:05.123456")),
        (read(r#""03:04:05""#, SqlType::Time), Some("03:04:05")),
        (dialect.bucket(BucketOf::ObjectId("'650000000000000000000001'")), Some("2537")),
        (dialect.bucket(BucketOf::ObjectId("'ffffffff0000000000000001'")), Some("570")),
        (dialect.bucket(BucketOf::ObjectId("'{\"a\":1}'")), Some("0")),
        (dialect.bucket(BucketOf::Integer("'-9223372036854775808'", 4_000)), Some("3328")),
        (dialect.ordinal(month, "TIMESTAMP '1969-12-31 23:59:59'"), Some("-1")),
        (dialect.lowest(month, -1).unwrap(), Some("1969-12-01 00:00:00+00")),
    ];
    cases.into_iter().map(|(sql, text)| (format!("SELECT {}", dialect.cast(&sql, SqlType::Text)), text)).collect()
}

#[test]
fn google_accepts_every_statement_and_reads_values_as_we_expect() {
    let dialect = BigQuery { project: "my-project".into() };
    let by = |field: &str, granularity| Wish {
        partition_by: Some((field.into(), granularity)),
        cluster_by: vec!["amount".into()],
    };
    let (object_id, plain) = (r#"{"$oid":"650000000000000000000001"}"#, [r#"{"_id":KEY}"#]);
    let mut statements = book_statements(&dialect);
    for (key, records, wish) in [
        (object_id, &RICH[..], Wish::default()),
        ("1", &RICH[2..], Wish::default()),
        (r#""a""#, &plain, Wish::default()),
        (r#""a""#, &RICH[..1], by("at", Granularity::Month)),
        ("1", &RICH[2..], by("day", Granularity::Day)),
        ("1", &plain, by("day", Granularity::Year)),
        (object_id, &plain, by("local", Granularity::Day)),
    ] {
        statements.extend(stream_statements(&dialect, &schema(&dialect, key, records, &wish)));
    }
    statements.extend(repairs(&dialect));
    let mistake = "SELECT absent FROM `my-project`.`shop`.`c`";
    statements.push(mistake.into());

    let mut input = tempfile::tempfile().unwrap();
    input.write_all(json!({"statements": statements, "values": values(&dialect)}).to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = bigquery_analyzer(&shared::bigquery_tools()).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let faults: Vec<String> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(faults.len() == 1 && faults[0].ends_with(mistake), "{}", faults.join("\n\n"));
}
