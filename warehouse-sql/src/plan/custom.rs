//! The SQL that users write: their own columns, statements around the merge, and templates in place of ours.

use super::normalise::Select;
use super::{Batch, Planner, lines};
use crate::names::MERGED_AT;
use crate::schema::{Computed, ROOT_TABLE};

/// The bounds where there are no partitions.
pub(super) const ANYWHERE: &str = "TRUE";

const COMMON: [&str; 5] = ["table", "raw_table", "key", "watermark", "new_watermark"];
const IN_NORMALISE: [&str; 3] = ["default", "records", "partitions"];
const IN_MERGE: [&str; 3] = ["stage", "columns", "partitions"];

pub(super) static NO_TEMPLATES: Templates =
    Templates { before: Vec::new(), after: Vec::new(), normalise: None, merge: None };

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Templates {
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub normalise: Option<String>,
    pub merge: Option<String>,
}

impl Templates {
    /// Says which variable is unknown, if one is.
    pub fn check(&self) -> Result<(), String> {
        let hooks = |setting, texts| std::iter::zip(std::iter::repeat((setting, &[][..])), texts);
        let all = hooks("before_merge", &self.before).chain(hooks("after_merge", &self.after));
        let all = all.chain(self.normalise.iter().map(|text| (("normalize_sql", &IN_NORMALISE[..]), text)));
        let all = all.chain(self.merge.iter().map(|text| (("merge_sql", &IN_MERGE[..]), text)));
        for ((setting, own), text) in all {
            let known = [&COMMON[..], own].concat();
            if let Some(unknown) = pieces(text).filter_map(|(_, name)| name).find(|name| !known.contains(name)) {
                return Err(format!(
                    "`{setting}` has no variable {{{{{unknown}}}}}. Choose from {}.",
                    known.join(", ")
                ));
            }
        }
        Ok(())
    }
}

/// Each run of plain text, with the name of the variable that follows it.
fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(template);
    std::iter::from_fn(move || {
        let text = rest?;
        let variable = text.match_indices("{{").find_map(|(at, _)| {
            let (name, after) = text[at + 2..].split_once("}}")?;
            let name = name.trim();
            let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            is_name.then_some((&text[..at], name, after))
        });
        rest = variable.map(|(.., after)| after);
        Some(variable.map_or((text, None), |(before, name, _)| (before, Some(name))))
    })
}

/// The text without its last semicolon, and such that a comment cannot swallow what follows.
fn closed(sql: &str) -> String {
    let sql = sql.trim().trim_end_matches(';');
    if sql.lines().last().is_some_and(|line| line.contains("--")) { format!("{sql}\n") } else { sql.to_owned() }
}

impl Planner<'_> {
    pub fn before_merge(&self, batch: &Batch) -> Vec<String> {
        self.templates.before.iter().map(|template| self.fill(template, batch, &[])).collect()
    }

    pub fn after_merge(&self, batch: &Batch) -> Vec<String> {
        self.templates.after.iter().map(|template| self.fill(template, batch, &[])).collect()
    }

    /// Works out the computed columns of the rows that are there.
    pub fn recompute(&self) -> Option<String> {
        let set = |column: &Computed| format!("{} = {}", self.dialect.quote(&column.name), self.computed(column));
        let assignments = self.schema.computed.iter().map(set).chain([format!("{MERGED_AT} = {}", self.dialect.now())]);
        let update = format!("UPDATE {} SET{}\nWHERE TRUE", self.aliased_table(ROOT_TABLE), lines(assignments));
        (!self.schema.computed.is_empty()).then_some(update)
    }

    /// As [`Self::select_rows`], with the user's template and columns.
    pub(super) fn rows(&self, batch: &Batch, records: &str, is_staging: bool, partitions: &str) -> Select {
        let Select { mut sql, mut columns } = self.select_rows(records, is_staging);
        if self.dialect.takes_typed_rows() || (self.templates.normalise.is_none() && self.schema.computed.is_empty()) {
            return Select { sql, columns };
        }
        if let Some(template) = &self.templates.normalise {
            sql = self.fill(
                template,
                batch,
                &std::iter::zip(IN_NORMALISE, [&sql, records, partitions]).collect::<Vec<_>>(),
            );
        }
        let mut selected = if is_staging { vec!["_ab_typed.*".to_owned()] } else { columns.clone() };
        for column in &self.schema.computed {
            columns.push(self.dialect.quote(&column.name));
            selected.push(format!("{} AS {}", self.computed(column), self.dialect.quote(&column.name)));
        }
        Select { sql: format!("SELECT{}\nFROM (\n{sql}\n) AS _ab_typed", lines(selected)), columns }
    }

    /// The user's statement that writes the staged rows to the stream's own table.
    pub(super) fn custom_merge(
        &self,
        batch: &Batch,
        stage: &str,
        columns: &[String],
        partitions: &str,
    ) -> Option<String> {
        let (template, columns) = (self.templates.merge.as_ref()?, columns.join(", "));
        Some(self.fill(template, batch, &std::iter::zip(IN_MERGE, [stage, &columns, partitions]).collect::<Vec<_>>()))
    }

    fn computed(&self, column: &Computed) -> String {
        self.dialect.cast(&format!("({})", closed(&column.sql)), column.sql_type())
    }

    /// In one pass, so that a name which looks like a variable stays a name.
    fn fill(&self, template: &str, batch: &Batch, own: &[(&str, &str)]) -> String {
        let (raw, key) = (self.dialect.table(&self.raw_table().name), self.schema.key.column());
        let (table, [after, through]) = (self.final_table(ROOT_TABLE), batch.ends());
        let values: Vec<_> =
            std::iter::zip(COMMON, [&table, &raw, key, &after, &through]).chain(own.iter().copied()).collect();
        let value = |name| values.iter().find(|(known, _)| Some(*known) == name).map_or("", |(_, value)| *value);
        let template = closed(template);
        pieces(&template).flat_map(|(text, name)| [text, value(name)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_in_braces_is_a_variable() {
        let found: Vec<_> = pieces("'{{1},{2}}' {{ table }}{{key}} {{").collect();
        assert_eq!(found, [("'{{1},{2}}' ", Some("table")), ("", Some("key")), (" {{", None)]);
    }
}
