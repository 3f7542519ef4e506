//! Black-box tests of `destination-warehouse`, fed with hand-made messages.

mod bad_input;
mod bigquery;
mod conformance;
mod crashes;
mod duckdb;
mod formats;
mod harness;
mod lake;
mod leaks;
mod limits;
mod postgres;
mod redshift;
mod tunnel;
