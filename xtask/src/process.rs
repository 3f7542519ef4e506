use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the project")
}

/// Runs a command in the project's root, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.current_dir(project_root()).status().with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// The same, but returns what the command printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    command.current_dir(project_root()).stderr(Stdio::inherit());
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let last_line = printed.lines().next_back().unwrap_or_default();
    ensure!(output.status.success(), "{program} failed ({})\n{last_line}", output.status);
    Ok(printed.into_owned())
}

/// From here on Ctrl-C ends only the child processes, so that the servers' folders are still deleted.
pub fn outlive_ctrl_c() -> Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::new(AtomicBool::new(false)))?;
    Ok(())
}
