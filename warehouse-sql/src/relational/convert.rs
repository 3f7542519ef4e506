//! Gives a value the type of its column. A conversion that would change the value fails instead.

use super::shape::{Attribute, Form};
use super::table::Value;
use super::{Books, cast, literal};
use crate::schema::Kind;

const TIMESTAMP: &str = "timestamp with time zone";

impl Books {
    /// `sql` is where the value is now.
    pub(super) fn convert(&self, sql: &str, from: &Value, to: &Attribute) -> String {
        if from.sql_type == to.sql_type {
            return sql.to_owned();
        }
        let loose = self.loosen(sql, from, to);
        let bare = cast(&loose, &to.bare_type);
        let converted = cast(&bare, &to.sql_type);
        let mut checks = Vec::new();
        if to.has_modifier {
            checks.push(format!("{} = {bare}", cast(&converted, &to.bare_type)));
        }
        if let Some(exact) = exact_type(&to.bare_type) {
            checks.push(format!("{} = {}", cast(&cast(&bare, "text"), &exact), cast(&loose, &exact)));
        }
        if let Some(pattern) = required_form(&to.bare_type).map(literal) {
            checks.push(match to.form() {
                Form::Array => format!("(SELECT bool_and(element ~ {pattern}) FROM unnest({loose}) AS element)"),
                _ => format!("{loose} ~ {pattern}"),
            });
        }
        if to.bare_type == "money" {
            checks.push(format!("{} = {}", cast(&bare, "numeric"), cast(&loose, "numeric")));
        }
        if checks.is_empty() {
            return converted;
        }
        let reason = literal(&format!("the column {} of the type {} would change the value", to.name, to.sql_type));
        let (is_kept, refuse) = (checks.join(" AND "), self.name("_ab_refuse"));
        format!("CASE WHEN CASE WHEN NOT ({is_kept}) THEN {refuse}({reason}) ELSE TRUE END THEN {converted} END")
    }

    /// A form that the column's type parses. Parsing refuses what a cast would round, such as 1.5 for an integer.
    fn loosen(&self, sql: &str, from: &Value, to: &Attribute) -> String {
        let is_json = from.sql_type == "jsonb";
        let json = if is_json { sql.to_owned() } else { format!("to_jsonb({sql})") };
        let unpack = |function| format!("{}({json}, {})", self.name(function), literal(&to.name));
        let is_integer = matches!(to.bare_type.as_str(), "smallint" | "integer" | "bigint");
        match (to.form(), from.kind) {
            (Form::Json, _) => json,
            (Form::Array, _) => unpack("_ab_array"),
            (Form::Hstore, _) => unpack("_ab_hstore"),
            (_, Some(Kind::Binary(_))) if to.bare_type == "bytea" => format!("decode({sql}, 'base64')"),
            (_, Some(Kind::Double | Kind::Decimal)) if is_integer => {
                cast(&format!("trim_scale({})", cast(&cast(sql, "text"), "numeric")), "text")
            }
            _ if is_json => format!("{}({sql})", self.name("_ab_text")),
            _ => cast(sql, "text"),
        }
    }
}

/// For a type whose parser guesses, as with `01/02/03` or `today`: how a value must start.
fn required_form(bare_type: &str) -> Option<&'static str> {
    match bare_type.trim_end_matches("[]") {
        "date" | "timestamp without time zone" | TIMESTAMP => Some("^[0-9]{4,}-[0-9]{2}-[0-9]{2}"),
        "time with time zone" => Some("^[0-9]{1,2}:[0-9]{2}"),
        "time without time zone" => Some("^[0-9]{1,2}:[0-9:.]+ ?([aApP][mM])?$"),
        _ => None,
    }
}

/// For a type whose parser drops part of a value in silence: one whose parser does not.
fn exact_type(bare_type: &str) -> Option<String> {
    let element = bare_type.trim_end_matches("[]");
    let exact = match element {
        "real" | "double precision" => "numeric",
        "date" | "timestamp without time zone" => TIMESTAMP,
        _ => return None,
    };
    Some(format!("{exact}{}", &bare_type[element.len()..]))
}
