use tempfile::TempDir;

use crate::shared;

/// Runs statements in a Spark of their own, with its default settings, and gives their rows as lines like `1|a|NULL`.
pub fn spark_sql(statements: &str) -> Vec<String> {
    let (tools, folder) = (shared::lake_reader_tools(), TempDir::with_prefix("spark-").unwrap());
    let mut spark = tools.command("spark-sql");
    spark.current_dir(&folder).env("JAVA_HOME", tools.folder().join("../lib/jvm")).env("TZ", "UTC");
    spark.env("PYSPARK_DRIVER_PYTHON", tools.folder().join("python")).env("SPARK_LOCAL_IP", "127.0.0.1");
    spark.args(["--silent", "--conf", "spark.ui.enabled=false", "--conf", "spark.sql.catalogImplementation=in-memory"]);
    let output = spark.args(["-e", statements]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(|line| line.replace('\t', "|")).collect()
}
