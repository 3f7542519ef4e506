//! Compares a dataset's relational tables with its mirror.

use std::collections::BTreeMap;

use airbyte_protocol::Failure;
use serde::Serialize;
use warehouse_sql::relational::{Loader, Notice};

use super::report::{Outcome, Standing, about};
use super::survey::{Survey, counts};
use crate::config::Config;
use crate::engine::{Session, Warehouse, texts};

/// Past this many in one table, the rest wait for the next `verify`.
const MAX_FAULTS: usize = 100_000;
const MAX_SET_ASIDE: usize = 10;

#[derive(Serialize)]
pub struct Audit {
    pub stream: String,
    /// For the whole collection.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Changes that the mirror has, and the tables not yet.
    pub queued: u64,
    /// By key: missing, extra or different.
    pub faults: BTreeMap<String, String>,
    /// The reasons for some of the rows that are set aside, by key.
    pub reasons: BTreeMap<String, String>,
    /// The fields that the application's tables have no column for.
    pub unmapped: Vec<String>,
}

/// `is_wanted` chooses streams by name.
pub fn audit(
    warehouse: &dyn Warehouse,
    config: &Config,
    database: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Audit>, Failure> {
    let (survey, mut session) = (Survey::of(config, database), warehouse.connect()?);
    let (session, books) = (session.as_mut(), &survey.books);
    // The session ends without a commit.
    session.begin()?;
    session.execute(&[books.settings()])?;
    let Some(plan) = survey.current_plan(session)? else {
        return Err(Failure::config(format!("{database} has no relational tables yet. Run `sync` first.")));
    };
    session.execute(&plan.begin())?;
    let (standing, queued) = (Standing::read(session, books)?, counts(session, &books.count_changed())?);
    let mut audits = Vec::new();
    for root in plan.roots().filter(|root| is_wanted(root.stream())) {
        let unmapped = plan.notices.iter().filter_map(|notice| match notice {
            Notice::Unmapped { stream, paths, .. } if stream == root.stream() => Some(paths.clone()),
            _ => None,
        });
        let mut audit = Audit {
            stream: root.stream().to_owned(),
            outcome: standing.outcome(session, root, Some(root.count_read(true)))?,
            queued: queued.get(root.label()).copied().unwrap_or(0),
            faults: BTreeMap::new(),
            reasons: BTreeMap::new(),
            unmapped: unmapped.flatten().collect(),
        };
        root.family()
            .try_for_each(|loader| audit.compare(session, loader).map_err(|failure| about(loader, failure)))?;
        audits.push(audit);
    }
    Ok(audits)
}

impl Audit {
    fn compare(&mut self, session: &mut dyn Session, loader: Loader<'_>) -> Result<(), Failure> {
        for [key, fault] in session.query(&loader.compare(MAX_FAULTS))?.into_iter().map(texts) {
            // An element that is missing makes its document different.
            self.faults.entry(key).or_insert(if loader.label() == loader.root() { fault } else { "different".into() });
        }
        let set_aside = session.query(&loader.list_set_aside(MAX_SET_ASIDE))?;
        self.reasons.extend(set_aside.into_iter().map(texts).map(|[key, reason]| (key, reason)));
        Ok(())
    }
}
