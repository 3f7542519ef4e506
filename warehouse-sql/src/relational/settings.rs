//! What users choose about a stream's relational tables.

use serde::Serialize;

use super::Shapes;
use super::shape::Form;
use crate::dialect::TableName;
use crate::names::Naming;
use crate::schema::Expected;

/// Fields are named by their dotted paths, which pass through arrays.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Settings {
    /// The application's table. Without one, we make the table.
    #[serde(skip)]
    pub into: Option<TableName>,
    pub fields: Vec<Field>,
    pub references: Vec<Reference>,
    pub array_tables: Vec<ArrayTable>,
    /// Whether deletes are soft, so that rows show when their documents went.
    pub keeps_deleted: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Field {
    pub path: String,
    pub column: Option<String>,
    /// A type as SQL spells it, which Postgres has confirmed to be one.
    pub sql_type: Option<String>,
    pub is_omitted: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Reference {
    pub path: String,
    pub stream: String,
    pub column: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ArrayTable {
    pub path: String,
    #[serde(skip)]
    pub into: Option<TableName>,
    pub parent_column: Option<String>,
    pub index_column: Option<String>,
}

impl Settings {
    pub(super) fn field(&self, path: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.path == path)
    }

    pub(super) fn array_table(&self, path: &str) -> Option<&ArrayTable> {
        self.array_tables.iter().find(|table| table.path == path)
    }

    pub(super) fn omits(&self, path: &str) -> bool {
        self.fields.iter().any(|field| field.is_omitted && (field.path == path || is_below(path, &field.path)))
    }

    /// Every path that a setting names.
    pub(super) fn paths(&self) -> impl Iterator<Item = &String> {
        let (fields, references) = (self.fields.iter().map(|it| &it.path), self.references.iter().map(|it| &it.path));
        fields.chain(references).chain(self.array_tables.iter().map(|it| &it.path))
    }

    /// The application's tables that the stream loads.
    pub fn existing_tables(&self) -> impl Iterator<Item = &TableName> {
        self.into.iter().chain(self.array_tables.iter().flat_map(|table| &table.into))
    }

    /// The objects and arrays that each go to one column, so that the mirror must keep them whole.
    pub fn whole_fields(&self, expected: &Expected, shapes: &Shapes) -> Vec<String> {
        let mut declared = Vec::new();
        list(expected, "", &[], self.into.as_ref(), self, &mut declared);
        // A field that the catalog lacks is taken to be in the stream's own table.
        let lacking = self.fields.iter().filter(|field| declared.iter().all(|it| it.path != field.path));
        let lacking: Vec<_> = lacking.map(|field| Declared::lacking(&field.path, self.into.as_ref())).collect();
        let is_whole = |it: &Declared<'_>| {
            let field = self.field(&it.path);
            let name = field.and_then(|field| field.column.as_ref()).unwrap_or(&it.column);
            let existing = it.table.and_then(|table| shapes.get(table)?.column(name)).map(|column| column.form());
            let form = field.and_then(|field| field.sql_type.as_deref()).map(Form::of).or(existing);
            let is_unfolded = self.references.iter().any(|to| to.path == it.path || is_below(&to.path, &it.path))
                || self.array_table(&it.path).is_some();
            it.may_unfold && !is_unfolded && form.is_some_and(|form| form != Form::Scalar)
        };
        declared.into_iter().chain(lacking).filter(is_whole).map(|it| it.path).collect()
    }
}

/// A field of the catalog, with the column and the application's table that it would go to.
struct Declared<'a> {
    path: String,
    column: String,
    table: Option<&'a TableName>,
    may_unfold: bool,
}

impl<'a> Declared<'a> {
    fn lacking(path: &str, table: Option<&'a TableName>) -> Self {
        Self { path: path.to_owned(), column: flat_name(&path.split('.').collect::<Vec<_>>()), table, may_unfold: true }
    }
}

fn list<'a>(
    expected: &Expected,
    path: &str,
    in_row: &[&str],
    table: Option<&'a TableName>,
    settings: &'a Settings,
    found: &mut Vec<Declared<'a>>,
) {
    match expected {
        Expected::Array(element) => {
            let table = settings.array_table(path).and_then(|table| table.into.as_ref());
            list(element, path, &[], table, settings, found);
        }
        Expected::Object(members) => {
            for (name, member) in members {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                let (in_row, may_unfold) = ([in_row, &[name.as_str()]].concat(), !matches!(member, Expected::Value(_)));
                list(member, &path, &in_row, table, settings, found);
                found.push(Declared { path, column: flat_name(&in_row), table, may_unfold });
            }
        }
        Expected::Any | Expected::Value(_) => {}
    }
}

/// The column of a field that has none in the mirror, from its path in a row.
pub(super) fn flat_name(path: &[&str]) -> String {
    let names: Vec<_> = path.iter().map(|name| Naming::Native.spell(name)).collect();
    if names.is_empty() { "value".to_owned() } else { names.join("__") }
}

pub(super) fn is_below(path: &str, above: &str) -> bool {
    path.strip_prefix(above).is_some_and(|rest| rest.starts_with('.'))
}
