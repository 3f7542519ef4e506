//! Black-box tests: documents go from a real MongoDB through both executables into each real engine.

/// Makes a test for each engine from each named `fn(&dyn Warehouse)`.
macro_rules! on_every_engine {
    ($($test:ident),+ $(,)?) => {
        on_every_engine!(@engine duckdb, DuckDb, $($test),+);
        on_every_engine!(@engine postgres, Postgres, $($test),+);
    };
    (@engine $module:ident, $engine:ident, $($test:ident),+) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(&crate::warehouse::$engine::new());
            })+
        }
    };
}

mod cases;
mod change_streams;
mod checker;
mod database;
mod interruptions;
mod invented;
mod lake;
mod migration;
mod round_trip;
mod scenario;
mod standalone;
mod warehouse;
