//! What happens to one collection and its stream between syncs.

use bson::{Bson, Document};
use fastrand::Rng;
use test_support::SyncMode;

use crate::invented;
use crate::scenario::{CHANGES, CURSOR, DEDUP};

pub const SYNCS: usize = 3;
/// Few, so that steps meet on the same documents.
const KEYS: i32 = 8;

pub const APPENDING_MODES: &[SyncMode] =
    &[SyncMode::FullRefreshOverwrite, SyncMode::FullRefreshAppend, SyncMode::IncrementalAppend(CURSOR)];
pub const ALL_MODES: &[SyncMode] =
    &[CHANGES, CHANGES, DEDUP, SyncMode::FullRefreshDedup, APPENDING_MODES[0], APPENDING_MODES[1], APPENDING_MODES[2]];

#[derive(Clone, Debug)]
pub enum Step {
    Put(i32, Document),
    Update(i32, Bson),
    Delete(i32),
    /// Drops the collection and makes it again.
    Recreate,
    /// Goes back this many states, or to the oldest one that was read with the same settings.
    Replay(usize),
    ForgetState,
    Choose(SyncMode),
    ToggleExclude,
    ToggleArrays,
    Rediscover,
}

#[derive(Clone, Debug)]
pub struct History {
    pub seed: u64,
    pub mode: SyncMode,
    /// Each step, after the number of the sync that it precedes.
    pub steps: Vec<(usize, Step)>,
}

impl History {
    pub fn invent(seed: u64, modes: &[SyncMode]) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut steps: Vec<_> = (0..rng.u8(1..6)).map(|_| (0, put(rng))).collect();
        for sync in 1..SYNCS {
            steps.extend((0..rng.u8(..9)).map(|_| (sync, step(rng, modes))));
        }
        Self { seed, mode: *rng.choice(modes).unwrap(), steps }
    }

    pub fn has_long_decimal(&self) -> bool {
        self.steps.iter().any(|(_, step)| match step {
            Step::Put(_, document) => document.to_string().contains(invented::LONG_DECIMAL),
            Step::Update(_, value) => value.to_string().contains(invented::LONG_DECIMAL),
            _ => false,
        })
    }

    /// The same history less one step. The first stays, since discovery needs a document.
    pub fn shorter(&self) -> Vec<Self> {
        let without = |at| Self { steps: [&self.steps[..at], &self.steps[at + 1..]].concat(), ..*self };
        (1..self.steps.len()).map(without).collect()
    }
}

fn put(rng: &mut Rng) -> Step {
    let number = rng.i32(0..KEYS);
    Step::Put(number, invented::small_document(rng, number))
}

fn step(rng: &mut Rng, modes: &[SyncMode]) -> Step {
    match rng.u8(..32) {
        0 => Step::Recreate,
        1..=3 => Step::Replay(rng.usize(1..SYNCS)),
        4 => Step::ForgetState,
        5 | 6 => Step::Choose(*rng.choice(modes).unwrap()),
        7 => Step::ToggleExclude,
        8 => Step::ToggleArrays,
        9 | 10 => Step::Rediscover,
        11..=15 => Step::Delete(rng.i32(0..KEYS)),
        16..=20 => Step::Update(rng.i32(0..KEYS), invented::any_value(rng)),
        _ => put(rng),
    }
}
