//! One transaction that brings a dataset's relational tables up to date with its mirror.

use std::collections::HashSet;

use airbyte_protocol::Failure;
use warehouse_sql::relational::{Books, Loader, Plan};

use super::Audit;
use super::report::{self, Outcome, Standing};
use super::survey::{Status, Survey, Surveyed, counts, refuse_finished};
use crate::engine::{Session, texts};
use crate::stream::parse_progress;

struct Load<'a> {
    session: &'a mut dyn Session,
    books: &'a Books,
    plan: Plan,
    /// The labels of the streams that it has worked on, and of the tables of which it looked at every row.
    worked: HashSet<String>,
    whole: HashSet<String>,
}

/// `coming` names streams that may have no mirror yet. The faulty keys of the `audits` are written again.
pub fn run(
    session: &mut dyn Session,
    survey: &Survey<'_>,
    coming: &[String],
    audits: &[Audit],
) -> Result<Vec<Outcome>, Failure> {
    let books = &survey.books;
    session.begin()?;
    session.execute(&[books.settings(), books.lock_for_load()])?;
    if refuse_finished(session, books)? == Status::Unstarted {
        session.execute(&books.create().into_iter().chain(books.set_replica_identity()).collect::<Vec<_>>())?;
    }
    let plan = prepare(session, survey, coming)?;
    let retries = plan.loaders().filter(|_| survey.config.retry_set_aside).map(|loader| loader.retry());
    let repairs = plan.roots().filter_map(|root| {
        let audit = audits.iter().find(|audit| audit.outcome.is_of(root))?;
        Some(root.queue_keys(&audit.faults.keys().map(String::as_str).collect::<Vec<_>>()))
    });
    session.execute(&plan.begin())?;
    for (query, refusal) in plan.loaders().filter_map(|loader| loader.find_strangers()) {
        if !session.query(&query)?.is_empty() {
            return Err(Failure::config(refusal));
        }
    }
    session.execute(&retries.chain(repairs).collect::<Vec<_>>())?;

    let mut load = Load { session, books, plan, worked: HashSet::new(), whole: HashSet::new() };
    load.settle()?;
    load.retry_conflicts()?;
    let Load { session, plan, worked, whole, .. } = load;
    session.execute(&plan.conclude())?;
    let standing = Standing::read(session, books)?;
    let outcome = |root: Loader<'_>| {
        let read = worked.contains(root.label()).then(|| root.count_read(whole.contains(root.label())));
        standing.outcome(session, root, read)
    };
    let outcomes = plan.roots().map(outcome).collect::<Result<_, _>>()?;
    session.commit().map(|()| outcomes)
}

/// Runs the DDL, and gives a plan that knows the tables as they then are.
fn prepare(session: &mut dyn Session, survey: &Survey<'_>, coming: &[String]) -> Result<Plan, Failure> {
    let Surveyed { mut plan, streams, mut shapes } = loop {
        let surveyed = survey.plan(session)?;
        match surveyed.plan.watch().as_slice() {
            [] => break surveyed,
            // Until a table has its triggers, another run can merge into it, and so change the schema.
            triggers => session.execute(triggers)?,
        }
    };
    for [stream, progress] in session.query(&survey.books.parts())?.into_iter().map(texts) {
        let progress = parse_progress(&progress)?;
        // Its missing rows would be taken for deletes.
        if progress.needs_copy || progress.needs_rebuild {
            return Err(Failure::config(format!(
                "The mirror of {stream} is not whole, so the relational tables stay as they are. Sync that stream."
            )));
        }
    }
    report::check_parents(&streams, coming)?;
    plan.notices.iter().for_each(report::warn);
    let mut definitions = plan.define();
    if !definitions.is_empty() {
        definitions.extend(survey.books.set_replica_identity());
        session.execute(&definitions)?;
        shapes = survey.shapes(session, &streams)?;
    }
    plan.adopt(&shapes);
    Ok(plan)
}

impl Load<'_> {
    fn settle(&mut self) -> Result<(), Failure> {
        while self.load_next_stream()? {}
        if self.worked.is_empty() { Ok(()) } else { self.delete_retired() }
    }

    /// Loads the first stream that has work, which may give others some. False if none has.
    fn load_next_stream(&mut self) -> Result<bool, Failure> {
        let queued = counts(self.session, &self.books.count_changed())?;
        let has_work = |loader: &Loader<'_>| loader.is_whole() || queued.contains_key(loader.root());
        let Some(first) = self.plan.loaders().find(has_work) else { return Ok(false) };
        let labels: Vec<_> = first.family().filter(has_work).map(|loader| loader.label().to_owned()).collect();
        let (keys, close) = (queued.get(first.root()).copied().unwrap_or(0), first.close_batch());
        self.worked.insert(first.root().to_owned());
        self.session.execute(&first.open_batch())?;
        for label in labels {
            let loader = self.plan.loader(&label);
            self.session.execute(&loader.load(keys)).map_err(|failure| report::about(loader, failure))?;
            self.whole.extend(loader.is_whole().then(|| label.clone()));
            self.plan.note_loaded(&label);
        }
        self.session.execute(&[close]).map(|()| true)
    }

    /// Children go first. A chain within one table takes a round for each link.
    fn delete_retired(&mut self) -> Result<(), Failure> {
        let mut waiting = counts(self.session, &self.books.count_undeleted())?;
        while !waiting.is_empty() {
            let loaders: Vec<_> = self.plan.loaders().rev().filter(|it| waiting.contains_key(it.label())).collect();
            self.session.execute(&loaders.iter().flat_map(Loader::unlink_retired).collect::<Vec<_>>())?;
            for loader in loaders {
                self.session.execute(&loader.delete_retired()).map_err(|failure| report::about(loader, failure))?;
            }
            let left = counts(self.session, &self.books.count_undeleted())?;
            if std::mem::replace(&mut waiting, left) == waiting {
                break;
            }
        }
        Ok(())
    }

    /// A unique value may have passed from one document to another, which was written first.
    fn retry_conflicts(&mut self) -> Result<(), Failure> {
        let mut before = u64::MAX;
        loop {
            let conflicts = counts(self.session, &self.books.count_conflicts())?;
            let total = conflicts.values().sum();
            if total == 0 || total >= std::mem::replace(&mut before, total) {
                return Ok(());
            }
            let loaders = self.plan.loaders().filter(|loader| conflicts.contains_key(loader.label()));
            self.session.execute(&loaders.flat_map(|loader| loader.retry_conflicts()).collect::<Vec<_>>())?;
            self.settle()?;
        }
    }
}
