//! What every engine must do. Each case is a function of a `Warehouse`, and runs once per engine.

/// Makes a test of each of these cases on each engine. A case can say what it needs that not every engine has:
///
/// - `in_a_warehouse`: append_dedup, or tables that can be changed in place. That leaves out the lake.
/// - `with_raw_in_sql`: a raw table that SQL can change. That leaves out Redshift too.
/// - `outside_redshift`: something that its limits, or its stand-in's, forbid. `redshift.rs` has its side of these.
macro_rules! on_every_engine {
    ($($case:ident $($need:ident)?),* $(,)?) => {
        on_every_engine!(@engine duckdb, crate::harness::DuckDb::new(), $($case)*);
        on_every_engine!(@engine postgres, crate::harness::Postgres::new(), $($case)*);
        mod lake {
            $(on_every_engine!(@lake $case $($need)?);)*
        }
        mod full {
            use super::{$($case),*};
            mod redshift {
                $(on_every_engine!(@redshift $case $($need)?);)*
            }
            on_every_engine!(@engine bigquery, crate::harness::BigQuery::new(), $($case)*);
        }
    };
    (@lake $case:ident $(outside_redshift)?) => {
        on_every_engine!(@case $case, test_support::s3::LakeReader::create());
    };
    (@redshift $case:ident $(in_a_warehouse)?) => {
        on_every_engine!(@case $case, crate::harness::Redshift::new());
    };
    (@case $case:ident, $start:expr) => {
        #[test]
        fn $case() {
            super::$case(crate::harness::Warehouse::new($start));
        }
    };
    (@engine $engine:ident, $start:expr, $($case:ident)*) => {
        mod $engine {
            $(on_every_engine!(@case $case, $start);)*
        }
    };
    (@$engine:ident $case:ident $lacking:ident) => {};
}

/// The stand-ins for BigQuery and Redshift are slow, so only these cases meet them in a default run.
macro_rules! by_default_on_stand_ins {
    ($($case:ident),* $(,)?) => {
        on_every_engine!(@engine bigquery, crate::harness::BigQuery::new(), $($case)*);
        on_every_engine!(@engine redshift, crate::harness::Redshift::new(), $($case)*);
    };
}

mod arrays;
mod columns;
mod dedup;
mod drift;
mod hands;
mod history;
mod large;
mod names;
mod purge;
mod raw;
mod rebuilt_catalog;
mod rivals;
mod settings;
mod snapshots;
mod states;
mod templates;
mod types;
