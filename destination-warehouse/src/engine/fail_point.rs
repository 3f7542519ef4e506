//! Lets tests kill a debug build at a chosen step.

use std::sync::atomic::{AtomicU32, Ordering};

use airbyte_protocol::testing::variable;
use nix::sys::signal::{self, Signal};

/// With `FAIL_POINT=NAME:N`, the process dies on its Nth time here.
pub fn reach(name: &str) {
    static TIMES: AtomicU32 = AtomicU32::new(1);
    if let Some(chosen) = variable("FAIL_POINT")
        && let Some(time) = chosen.strip_prefix(name)
        && time == format!(":{}", TIMES.fetch_add(1, Ordering::Relaxed))
    {
        let _ = signal::raise(Signal::SIGKILL);
    }
}
