//! What the tests that break things share with the debug executables and with `cargo xtask torture`.

use std::fs::File;
use std::io::Write;

/// `NAME:N` kills a debug build of the destination when it reaches that point for the Nth time.
pub const FAIL_POINT: &str = "FAIL_POINT";
/// In the order in which a load passes them. Only an engine whose raw is loaded from files reaches `sent`.
pub const FAIL_POINTS: [&str; 7] =
    ["received", "observed", "sent", "before_commit", "in_commit", "after_commit", "echoed"];
/// Shortens the time for which a debug build of the destination waits on a silent connection.
pub const PATIENCE_SECONDS: &str = "FAIL_PATIENCE_SECONDS";

pub const SEED: &str = "TEST_SEED";
/// Names a file that gains a line for each thing that was survived.
pub const TALLY: &str = "TEST_TALLY";

pub fn seed() -> u64 {
    std::env::var(SEED).map_or(1, |seed| seed.parse().expect("the seed is a number"))
}

pub fn tally(survived: &str) {
    if let Some(path) = std::env::var_os(TALLY) {
        let file = File::options().append(true).open(path);
        file.and_then(|mut file| file.write_all(format!("{survived}\n").as_bytes())).expect("the tally can be written");
    }
}
