//! What a load did to each collection, for people.

use airbyte_protocol::{Failure, output, slips};
use indicatif::HumanCount;
use serde::Serialize;
use warehouse_sql::relational::{Books, Loader, Notice, Stream, dotted};

use super::survey::{Counts, counts};
use crate::engine::{Session, texts};
use crate::stream::count;

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub stream: String,
    pub table: String,
    /// The documents taken from the mirror, and those of them that the table now has as they are.
    pub read: u64,
    pub loaded: u64,
    /// These count all that stand now, in the tables of the stream's arrays too.
    pub set_aside: u64,
    pub dangling: u64,
}

/// The rows that are set aside, and the references that dangle.
pub struct Standing([Counts; 2]);

impl Standing {
    pub fn read(session: &mut dyn Session, books: &Books) -> Result<Self, Failure> {
        Ok(Self([counts(session, &books.count_set_aside())?, counts(session, &books.count_dangling())?]))
    }

    /// `read` is a query from [`Loader::count_read`], unless nothing was read.
    pub fn outcome(
        &self,
        session: &mut dyn Session,
        root: Loader<'_>,
        read: Option<String>,
    ) -> Result<Outcome, Failure> {
        let row = read.map(|query| session.query(&query)).transpose()?.unwrap_or_default().concat();
        let [read, refused] = texts(row).map(|number| number.parse::<u64>().unwrap_or(0));
        let [set_aside, dangling] =
            self.0.each_ref().map(|counts| root.family().filter_map(|it| counts.get(it.label())).sum());
        let (stream, table) = (root.stream().to_owned(), dotted(root.name()));
        Ok(Outcome { stream, table, read, loaded: read.saturating_sub(refused), set_aside, dangling })
    }
}

impl Outcome {
    pub fn is_of(&self, root: Loader<'_>) -> bool {
        self.stream == root.stream()
    }

    pub fn describe(&self) -> String {
        let [read, loaded, set_aside, dangling] =
            [self.read, self.loaded, self.set_aside, self.dangling].map(HumanCount);
        let Self { stream, table, .. } = self;
        format!("{stream}: {read} read, {loaded} loaded into {table}, {set_aside} set aside, {dangling} dangling.")
    }

    pub(super) fn log(&self, books: &Books) {
        let (stream, [set_aside, dangling]) = (&self.stream, books.listings());
        output::info(self.describe());
        if self.set_aside > 0 {
            output::warn(format!(
                "{stream}: {} set aside. {set_aside} has each key and reason. Mend the documents, or mend the tables \
                 and run `sync --retry`.",
                count(self.set_aside, "row")
            ));
        }
        if self.dangling > 0 {
            let references = count(self.dangling, "reference");
            output::warn(format!("{stream}: no parent for {references}. {dangling} lists them."));
        }
    }
}

pub fn warn(notice: &Notice) {
    output::warn(match notice {
        Notice::Unmapped { stream, table, paths } => format!(
            "{stream}: {table} has no column for {}. In `fields`, give each a `column`, or `omit` it.",
            paths.join(", ")
        ),
        Notice::UnknownField { stream, path, known } => {
            let meant = slips::nearest(path, known.iter().map(String::as_str));
            let hint = meant.map(|meant| format!(" Did you mean {meant}?")).unwrap_or_default();
            format!("{stream}: the settings name {path}, which no document has had a value in.{hint}")
        }
    });
}

/// A parent's collection may be yet to come, but a mistyped name would leave every reference dangling.
pub fn check_parents(streams: &[Stream], coming: &[String]) -> Result<(), Failure> {
    let known = || streams.iter().map(|stream| &stream.name).chain(coming).map(String::as_str);
    for stream in streams {
        for parent in
            stream.settings.references.iter().map(|it| &it.stream).filter(|it| known().all(|name| name != *it))
        {
            let fault = format!("{}: `references` names {parent}, which has not been synced.", stream.id());
            match slips::nearest(parent, known()) {
                Some(meant) => return Err(Failure::config(format!("{fault} Did you mean {meant}?"))),
                None => output::warn(fault),
            }
        }
    }
    Ok(())
}

pub fn about(loader: Loader<'_>, failure: Failure) -> Failure {
    Failure { message: format!("{}: {}", dotted(loader.name()), failure.message), ..failure }
}
