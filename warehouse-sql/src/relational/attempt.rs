//! Writes staged rows in bulk, and narrows down to the single rows that the table refuses.

use super::books::{REFUSED, SET_ASIDE};
use super::{Loader, literal};

/// Holds a table's rows on their way in or out, numbered in `n`.
pub(super) const STAGE: &str = "_ab_rows";
/// Picks the staged rows of one attempt, which are called `staged`.
pub(super) const IN_ATTEMPT: &str = "staged.n >= _ab_first AND staged.n < _ab_first + _ab_size";

#[derive(Clone, Copy)]
pub(super) enum Action {
    Write,
    Delete,
}

impl Action {
    pub fn literal(self) -> &'static str {
        match self {
            Self::Write => "'write'",
            Self::Delete => "'delete'",
        }
    }
}

impl Loader<'_> {
    /// `rows` is a query in the order of writing, and `columns` are more to work out in that order.
    pub(super) fn stage(&self, rows: &str, columns: &str) -> Vec<String> {
        vec![
            format!(
                "CREATE TEMP TABLE {STAGE} AS\nSELECT row_number() OVER () AS n, *{columns} FROM (\n{rows}\n) AS staged"
            ),
            format!("CREATE INDEX ON {STAGE} (n)"),
            format!("ANALYZE {STAGE} (n, key, place, id)"),
        ]
    }

    /// Sets aside, all at once, the staged rows that are sure to be refused.
    pub(super) fn refuse(&self, action: Action, condition: &str, code: &str, reason: &str) -> String {
        format!(
            "WITH refused AS (DELETE FROM {STAGE} AS staged WHERE {condition} RETURNING key, place)\n\
             INSERT INTO {} SELECT {}, key, place, {}, '{code}', {} FROM refused",
            self.books().name(SET_ASIDE),
            literal(self.label()),
            action.literal(),
            literal(reason)
        )
    }

    /// Runs statements on a range of rows that doubles after a success and shrinks after a failure.
    pub(super) fn attempt(&self, action: Action, statements: &[String]) -> String {
        let code = format!(
            "DECLARE
  _ab_first bigint := 1;
  _ab_size bigint := 1024;
  _ab_context text;
  _ab_last bigint := (SELECT max(n) FROM {STAGE});
BEGIN
  WHILE _ab_first <= _ab_last LOOP
    BEGIN
{};
      _ab_first := _ab_first + _ab_size;
      _ab_size := least(_ab_size * 2, 65536);
    EXCEPTION WHEN integrity_constraint_violation OR data_exception OR plpgsql_error OR program_limit_exceeded THEN
      IF _ab_size > 1 THEN
        _ab_size := greatest(_ab_size / 8, 1);
      ELSE
        GET STACKED DIAGNOSTICS _ab_context = PG_EXCEPTION_CONTEXT;
        INSERT INTO {} SELECT {}, key, place, {}, SQLSTATE, CASE
          WHEN SQLSTATE = '{REFUSED}' THEN SQLERRM
          WHEN SQLSTATE LIKE 'P0%' OR _ab_context LIKE '%RAISE%' THEN 'a trigger refused the row'
          WHEN SQLSTATE LIKE '23%' THEN SQLERRM
          ELSE 'a value does not fit its column'
        END, SQLERRM FROM {STAGE} WHERE n = _ab_first;
        _ab_first := (SELECT min(n) FROM {STAGE} WHERE n > _ab_first);
      END IF;
    END;
  END LOOP;
END",
            statements.join(";\n"),
            self.books().name(SET_ASIDE),
            literal(self.label()),
            action.literal(),
        );
        format!("DO {}", literal(&code))
    }
}
