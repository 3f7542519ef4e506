//! Work that is spread over a few threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::Failure;

/// A panic ends the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many threads work on one stream's text.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    CORES.min(4)
}

/// Maps items on a few threads, and starts and returns them in their order.
pub fn map<Item: Send, Done: Send>(
    items: impl IntoIterator<Item = Item>,
    threads: usize,
    work: impl Fn(Item) -> Done + Sync,
) -> Vec<Done> {
    let items: Vec<_> = items.into_iter().enumerate().collect();
    let helpers = threads.min(items.len()).saturating_sub(1);
    let (queue, results) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
    let take = || lock(&queue).next();
    let serve = || {
        while let Some((place, item)) = take() {
            let result = work(item);
            lock(&results).push((place, result));
        }
    };
    std::thread::scope(|scope| {
        (0..helpers).for_each(|_| drop(scope.spawn(serve)));
        serve();
    });
    let mut results = std::mem::take(&mut *lock(&results));
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// As [`map`], where a failure stops the items that have not started.
pub fn in_parallel<Item: Send, Done: Send>(
    items: impl IntoIterator<Item = Item>,
    threads: usize,
    work: impl Fn(Item) -> Result<Done, Failure> + Sync,
) -> Result<Vec<Done>, Failure> {
    let has_failed = AtomicBool::new(false);
    let attempt = |item| work(item).inspect_err(|_| has_failed.store(true, Ordering::Relaxed));
    map(items, threads, |item| (!has_failed.load(Ordering::Relaxed)).then(|| attempt(item)))
        .into_iter()
        .flatten()
        .collect()
}
