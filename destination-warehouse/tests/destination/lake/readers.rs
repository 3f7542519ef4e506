//! Spark, and Trino in Athena's place, read a table's folder as one table.

mod full {
    use serde_json::json;
    use test_support::s3::{TrinoServer, spark_sql};

    use crate::lake::{Lake, parquet};

    const ROWS: [&str; 3] = [
        r#"1|1.0|19.900000000|true|é😀|[1,"x"]|NULL|2023-11-05 06:07:08.009|2023-11-05"#,
        "2|NaN|NULL|NULL|NULL|NULL|NULL|1500-01-02 03:04:05.678|1500-01-02",
        "3|NULL|NULL|NULL|NULL|NULL|new|NULL|NULL",
    ];
    const CHILD_ROWS: [&str; 3] = ["1|0|7", "1|1|8", "3|0|9"];
    const SELECT: &str = "SELECT _id, n, price, ok, address__city, mixed, later, at, partition_date";
    const SELECT_CHILDREN: &str = "SELECT _id, _index, value FROM tags JOIN documents USING (_airbyte_raw_id)";

    /// Three syncs: the second widens `n`, and the third adds `later`.
    fn typed() -> Lake {
        let mut lake = Lake::new(parquet());
        lake.warehouse.set(json!({"partition_by": "at"}));
        let fields = json!({"_id": "long", "at": "date", "price": "decimal", "ok": "bool", "mixed": "json",
                            "address": {"city": "string"}, "tags": ["long"]});
        let stream = lake.warehouse.collection("c", fields).append();
        for data in [
            r#"{"_id":1,"at":"2023-11-05T06:07:08.009Z","price":19.90,"ok":true,"mixed":[1,"x"],"address":{"city":"é😀"},"tags":[7,8],"_ab_extra":{"n":1}}"#,
            r#"{"_id":2,"at":"1500-01-02T03:04:05.678Z","_ab_extra":{"n":{"$numberDouble":"NaN"}}}"#,
            r#"{"_id":3,"tags":[9],"_ab_extra":{"later":"new"}}"#,
        ] {
            lake.warehouse.load(&stream, &[data]);
        }
        lake
    }

    /// One file of several gzip blocks. The collection's name gives a folder that starts as hidden files do.
    fn untyped() -> Lake {
        let mut lake = Lake::new(json!({"file_age_seconds": 600}));
        lake.stream = lake.warehouse.collection("2024", json!({"_id": "long"})).append();
        lake.warehouse.write(&lake.stream, &(0..4).map(|id| lake.large(id)).collect::<Vec<_>>());
        lake
    }

    #[test]
    fn spark_reads_the_lake() {
        let download = |lake: &Lake, table: &str| {
            let folder = format!("shop/{table}/");
            let paths = lake.bucket.keys(&folder).into_iter().map(|key| lake.reader.download(&key));
            paths.max().unwrap().split_inclusive(&folder).next().unwrap().to_owned()
        };
        let (typed, untyped) = (typed(), untyped());
        let rows = spark_sql(&format!(
            "CREATE TEMPORARY VIEW documents USING parquet OPTIONS (path '{}', mergeSchema true);
             CREATE TEMPORARY VIEW tags USING parquet OPTIONS (path '{}', mergeSchema true);
             {SELECT} FROM documents ORDER BY 1;
             {SELECT_CHILDREN} ORDER BY 1, 2;
             SELECT COUNT(*), SUM(_airbyte_data._id) FROM json.`{}`",
            download(&typed, "c"),
            download(&typed, "c__tags"),
            download(&untyped, "_2024")
        ));
        assert_eq!(rows, [&ROWS[..], &CHILD_ROWS, &["4|6"]].concat());
    }

    #[test]
    fn trino_reads_the_lake() {
        let (trino, typed, untyped) = (TrinoServer::start().unwrap(), typed(), untyped());
        let define = |name: &str, (lake, folder, format): (&Lake, &str, &str), columns: &str| {
            trino.query(&format!(
                "CREATE TABLE {name} ({columns}, partition_date date) WITH (format = '{format}', \
                 external_location = 's3://{}/shop/{folder}/', partitioned_by = ARRAY['partition_date'])",
                lake.bucket.name()
            ));
            trino.query(&format!("CALL system.sync_partition_metadata('lake', '{name}', 'ADD')"));
        };
        let columns = "_airbyte_raw_id varchar, later varchar, _id bigint, n double, price decimal(38, 9), ok boolean, \
                       address__city varchar, mixed varchar, at timestamp";
        define("documents", (&typed, "c", "PARQUET"), columns);
        define("tags", (&typed, "c__tags", "PARQUET"), "_airbyte_raw_id varchar, _index bigint, value bigint");
        define("lines", (&untyped, "_2024", "JSON"), "_airbyte_data row(_id bigint)");

        assert_eq!(trino.query(&format!("{SELECT} FROM documents ORDER BY 1")), ROWS);
        assert_eq!(trino.query(&format!("{SELECT_CHILDREN} ORDER BY 1, 2")), CHILD_ROWS);
        assert_eq!(trino.query("SELECT COUNT(*), SUM(_airbyte_data._id) FROM lines"), ["4|6"]);
    }
}
