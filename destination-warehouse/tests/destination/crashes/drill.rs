//! The same kind of sync over and over: a snapshot that resumes, brings a new column and replaces rows, then changes.

use serde_json::json;
use test_support::{Invocation, Outcome};

use crate::harness::{Stream, Warehouse, lines, sorted};

pub struct Drill<'a> {
    warehouse: &'a Warehouse,
    stream: Stream,
    is_dedup: bool,
    round: i64,
}

impl<'a> Drill<'a> {
    /// One for each way in which the engine can replace rows.
    pub fn all(warehouse: &'a Warehouse) -> impl Iterator<Item = Self> {
        [false, true].into_iter().filter(|is_dedup| !is_dedup || warehouse.engine.deduplicates()).map(move |is_dedup| {
            let name = if is_dedup { "merged" } else { "replaced" };
            let stream = warehouse.collection(name, json!({"_id": "long", "round": "long", "tags": ["long"]}));
            let drill =
                Self { warehouse, stream: if is_dedup { stream } else { stream.overwrite() }, is_dedup, round: 1 };
            warehouse.write(&drill.stream, &drill.input(0));
            drill
        })
    }

    /// Runs the next sync as `disturb` has it. If that fails, its tables must be whole, and one more run must mend it.
    pub fn sync(&mut self, disturb: impl FnOnce(Invocation) -> Invocation) -> Outcome {
        self.round += 1;
        let outcome = disturb(self.warehouse.command(&[&self.stream])).stdin(lines(&self.input(0))).run();
        let (old, new) = (rows_of(self.round - 1), rows_of(self.round));
        if outcome.code != Some(0) {
            let unswept = sorted(new.iter().chain(&old[..1]).cloned());
            let found = self.rows();
            let is_whole = found == sorted(old) || found == sorted(new.clone()) || (self.is_dedup && found == unswept);
            assert!(is_whole, "{found:?} after {outcome:?}");
            let number = |state: &serde_json::Value| state["stream"]["stream_state"]["marks"]["number"].as_u64();
            let echoed = outcome.states().iter().filter_map(number).max().unwrap_or(0);
            self.warehouse.write(&self.stream, &self.input(echoed as usize));
        }
        assert_eq!(self.rows(), sorted(new), "after {outcome:?}");
        outcome
    }

    /// What the source sends when it goes on from the state with this number.
    fn input(&self, from: usize) -> Vec<String> {
        let (stream, round, id) = (&self.stream, self.round, &format!("s{}", self.round));
        let fields = format!(r#","round":{round},"tags":[{round}],"_ab_extra":{{"new{round}":true}}"#);
        let version = |offset: i64, step: i64| stream.version(round + offset, round * 10 + step, &fields);
        let last_key = if self.is_dedup { 2 } else { 3 };
        let rest = [0, 1, last_key].map(|offset| version(offset, 0));
        let after = match self.is_dedup {
            true => vec![
                stream.marks(id, 2, true, json!(null)),
                version(3, 1),
                stream.delete(round + 2, round * 10 + 2),
                stream.marks(id, 3, false, json!(null)),
            ],
            false => vec![stream.marks(id, 2, true, json!({"id": id, "complete": true}))],
        };
        let parts = [
            vec![stream.within(id, 0), version(0, 0), stream.within(id, 1)],
            [&[stream.resume(id, 1)], &rest[..], &[stream.complete(id, 2, round * 10)]].concat(),
            after,
        ];
        parts[from.min(2)..].concat()
    }

    /// Each key and round, once the child rows are seen to agree.
    fn rows(&self) -> Vec<String> {
        let table = self.stream.entry["stream"]["name"].as_str().unwrap();
        let rows = self.warehouse.rows(table, "_id round");
        assert_eq!(self.warehouse.rows(&format!("{table}__tags"), "_root_id value"), rows);
        rows
    }
}

/// The first is the one that the next round does not have.
fn rows_of(round: i64) -> Vec<String> {
    [0, 1, 3].map(|offset| format!("{}|{round}", round + offset)).into()
}
