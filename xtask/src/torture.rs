use std::collections::BTreeMap;
use std::fs;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use test_support::{Tools, torture};

use crate::cargo::{Cargo, Profile};
use crate::test;

/// Runs the tests in modules named `torture`, and prints what they survived.
pub fn run(tools: &Tools, cargo: &Cargo, seed: Option<u32>) -> Result<()> {
    let executables = cargo.build(Profile::Dev)?;
    let seed = seed.unwrap_or(SystemTime::now().duration_since(UNIX_EPOCH)?.subsec_nanos());
    let tally = cargo.find_target_directory()?.join("torture.txt");
    fs::write(&tally, "")?;
    let mut command = cargo.on_product("test");
    command.args(["--tests", "--no-fail-fast", "--", "torture::"]);
    command.env(torture::SEED, seed.to_string()).env(torture::TALLY, &tally);

    let started = Instant::now();
    let result = test::with_servers(tools, &executables, command);
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    fs::read_to_string(tally)?.lines().for_each(|line| *counts.entry(line.to_owned()).or_default() += 1);
    println!("Survived with seed {seed}, in {} seconds:", started.elapsed().as_secs());
    counts.iter().for_each(|(survived, count)| println!("{count:>7}  {survived}"));
    result.with_context(|| format!("repeat this run with `cargo xtask torture --seed {seed}`"))
}
