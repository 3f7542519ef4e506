//! Black-box tests of the source, on real servers.

mod bad_input;
mod changes;
mod connection_strings;
mod cursors;
mod deployments;
mod discovery;
mod faults;
mod fixture;
mod formats;
mod full;
mod managed_services;
mod platform;
mod scans;
mod settings;
mod slips;
mod time_limits;
mod tls;
mod values;
