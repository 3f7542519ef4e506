//! `check`: a small sync's every kind of request, on a table of its own.

use std::sync::Arc;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::{Dialect, TableName};
use warehouse_sql::plan::Planner;
use warehouse_sql::schema::Schema;

use super::Shared;
use super::fault::GRANT_ROLES;
use super::session::Client;
use crate::engine::{RawLoad, RawRow, Session};

pub fn run(shared: &Arc<Shared>, probe_table: &TableName) -> Result<(), Failure> {
    let (api, dialect, mut session) = (&shared.api, &shared.dialect, Client::new(Arc::clone(shared)));
    let mut table = Planner::new(dialect, "", &Schema::new(String::new())).raw_table();
    table.name = probe_table.clone();
    table.storage.expires = true;
    let name = dialect.table(&table.name);
    let run = |session: &mut Client, statements: &[String]| session.execute(statements).and_then(|()| session.commit());

    let dataset = &probe_table.dataset;
    let opened = shared.runtime.block_on(api.open_dataset(dataset, true, false));
    needs(&format!("open the dataset {dataset}"), "bigquery.datasets.get, datasets.create and tables.list", opened)?;
    needs("run a job", "bigquery.jobs.create", session.query("SELECT 'probe'"))?;
    needs("create a table", "bigquery.tables.create", run(&mut session, &[table.create(dialect)]))?;
    let used = (|| {
        let described = shared.runtime.block_on(api.columns(&table.name));
        needs("describe a table", "bigquery.tables.get", described.map_err(Failure::from))?;
        needs("load a table", "bigquery.tables.updateData", session.append(&table, &probe()))?;
        needs("read a table", "bigquery.tables.getData", session.has_rows(dialect, &table.name))?;
        let change =
            ["BEGIN TRANSACTION".into(), format!("DELETE FROM {name} WHERE TRUE"), "COMMIT TRANSACTION".into()];
        needs("change rows", "bigquery.tables.updateData", run(&mut session, &change))?;
        let alter = dialect.add_columns(&table.name, &["probe INT64".into()]);
        needs("add a column", "bigquery.tables.update", run(&mut session, &alter))
    })();
    let dropped = needs("drop a table", "bigquery.tables.delete", run(&mut session, &[format!("DROP TABLE {name}")]));
    used.and(dropped)
}

fn needs<T>(action: &str, permission: &str, result: Result<T, Failure>) -> Result<(), Failure> {
    let explain = |failure: Failure| {
        let cause =
            if failure.message.contains(GRANT_ROLES) { format!(", which takes {permission}") } else { String::new() };
        Failure { message: format!("Could not {action}{cause}. {}", failure.message), ..failure }
    };
    result.map(drop).map_err(explain)
}

fn probe() -> RawLoad<'static> {
    let row = RawRow {
        id: uuid::Uuid::nil(),
        extracted_at_micros: 0,
        is_deleted: false,
        key: None,
        position: "".into(),
        meta: "{}".into(),
        data: "{}",
        cleaned: None,
    };
    RawLoad { number: 0, part: "", generation: 0, writer: "", offset: 0, rows: vec![row] }
}
