//! Output for people: bars on a terminal, plain lines elsewhere, or JSON. Warnings go to standard error.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use airbyte_protocol::StreamId;
use airbyte_protocol::output::{self, Level};
use airbyte_protocol::threads::lock;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::relational::Outcome;
use crate::stream::Report;
use crate::write::Watcher;

const BAR: &str = "{prefix:30!} {bar:24} {human_pos}/{human_len} {per_sec:>14} {eta} left";
const COUNTER: &str = "{prefix:30!} {human_pos} {per_sec:>14}";

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    is_json: bool,
    /// Hidden unless standard error is a terminal.
    bars: MultiProgress,
    streams: Mutex<HashMap<String, ProgressBar>>,
    reports: Mutex<Vec<Report>>,
    warned: Mutex<HashSet<String>>,
    is_following: AtomicBool,
    shares: AtomicU32,
}

impl Console {
    /// Takes over the connector's log.
    pub fn install(is_json: bool) -> Self {
        let (streams, reports, warned, is_following) = Default::default();
        let console = Self(Arc::new(Shared {
            is_json,
            bars: MultiProgress::new(),
            streams,
            reports,
            warned,
            is_following,
            shares: 1.into(),
        }));
        let presenter = console.clone();
        output::present_with(move |level, text| presenter.log(level, text));
        console
    }

    /// From now on, streams with nothing new are not worth a line.
    pub fn follow(&self) {
        self.0.is_following.store(true, Ordering::Relaxed);
    }

    /// The run reads one of this many equal shares of each collection. 0 is a share of unknown size.
    pub fn expect_share(&self, shares: u32) {
        self.0.shares.store(shares, Ordering::Relaxed);
    }

    /// A line of text, unless the output is JSON.
    pub fn say(&self, text: impl Display) {
        if !self.0.is_json {
            self.print(text);
        }
    }

    /// The result, if the output is JSON.
    pub fn conclude(&self, result: &impl Serialize) {
        if self.0.is_json {
            self.print(serde_json::json!(result));
        }
    }

    /// Takes the bars down, and gives what each stream reported, by name.
    pub fn take_reports(&self) -> Vec<Report> {
        lock(&self.0.streams).drain().for_each(|(_, bar)| bar.finish_and_clear());
        let mut reports = std::mem::take(&mut *lock(&self.0.reports));
        reports.sort_by(|a, b| a.stream.cmp(&b.stream));
        reports
    }

    /// A closed pipe, as after `| head`, is no reason to stop a sync.
    fn print(&self, text: impl Display) {
        let _ = self.0.bars.suspend(|| writeln!(std::io::stdout(), "{text}"));
    }

    fn log(&self, level: Level, text: &str) {
        let from_source = text.strip_prefix("source: ");
        let is_idle = self.0.is_following.load(Ordering::Relaxed)
            && [": no records for ", ": 0 read, "].iter().any(|it| text.contains(it));
        match level {
            Level::Info if from_source.is_some() || is_idle => {}
            Level::Info => self.say(text),
            Level::Warn if lock(&self.0.warned).insert(text.to_owned()) => {
                let _ = self.0.bars.suspend(|| writeln!(std::io::stderr(), "warning: {}", from_source.unwrap_or(text)));
            }
            Level::Warn => {}
        }
    }

    fn bar(&self, stream: &StreamId) -> ProgressBar {
        let new =
            || self.0.bars.add(ProgressBar::no_length().with_style(style(COUNTER)).with_prefix(stream.to_string()));
        lock(&self.0.streams).entry(stream.to_string()).or_insert_with(new).clone()
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

impl Watcher for Console {
    fn expects(&self, stream: &StreamId, records: u64) {
        if let Some(records) = records.checked_div(self.0.shares.load(Ordering::Relaxed).into()) {
            self.bar(stream).with_style(style(BAR)).set_length(records);
        }
    }

    fn landed(&self, stream: &StreamId, records: u64) {
        if records > 0 {
            self.bar(stream).inc(records);
        }
    }

    fn finished(&self, report: Report) {
        lock(&self.0.streams).remove(&report.stream).inspect(|bar| bar.finish_and_clear());
        lock(&self.0.reports).push(report);
    }

    fn loaded(&self, outcome: Outcome) {
        if let Some(report) = lock(&self.0.reports).iter_mut().find(|report| report.stream == outcome.stream) {
            report.relational = Some(outcome);
        }
    }
}

/// Lines up rows of cells under their first row.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A name or key from a document, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|letter| if letter.is_control() { letter.escape_default().collect() } else { vec![letter] })
        .collect()
}
