//! Bounds the bytes that wait for a worker or are being written.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use airbyte_protocol::threads::lock;

pub struct Budget {
    limit: usize,
    used: Mutex<usize>,
    freed: Condvar,
}

/// Gives its bytes back when dropped.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: Mutex::new(0), freed: Condvar::new() })
    }

    /// Waits for room. A share above the limit waits until it is alone.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Share {
        let used = lock(&self.used);
        let is_full = |used: &mut usize| *used > 0 && *used + bytes > self.limit;
        *self.freed.wait_while(used, is_full).unwrap_or_else(PoisonError::into_inner) += bytes;
        Share { budget: Arc::clone(self), bytes }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *lock(&self.budget.used) -= self.bytes;
        self.budget.freed.notify_all();
    }
}
