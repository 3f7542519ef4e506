//! Jobs under ids of our own. BigQuery accepts an id once, so a repeated request never runs anything twice.

use std::collections::HashMap;
use std::fs::File;
use std::time::Duration;

use airbyte_protocol::{Failure, output};
use backon::BackoffBuilder;
use gcp_bigquery_client::model::get_query_results_parameters::GetQueryResultsParameters;
use gcp_bigquery_client::model::job::Job;
use gcp_bigquery_client::model::job_configuration::JobConfiguration;
use gcp_bigquery_client::model::job_configuration_load::JobConfigurationLoad;
use gcp_bigquery_client::model::job_configuration_query::JobConfigurationQuery;
use gcp_bigquery_client::model::job_reference::JobReference;
use gcp_bigquery_client::model::query_parameter::QueryParameter;
use gcp_bigquery_client::model::query_parameter_type::QueryParameterType;
use gcp_bigquery_client::model::query_parameter_value::QueryParameterValue;
use gcp_bigquery_client::model::table_field_schema::TableFieldSchema;
use gcp_bigquery_client::model::table_reference::TableReference;
use gcp_bigquery_client::model::table_schema::TableSchema;
use warehouse_sql::plan::TableDef;
use warehouse_sql::schema::SqlType;

use super::api::{Api, announce_retry, texts, unless_missing};
use super::fault::Fault;
use crate::engine::{Cost, Row};

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);
const RUN_LABEL: &str = "run";

/// A job, before it has an id.
pub struct Work<'a> {
    configuration: JobConfiguration,
    /// What a load uploads.
    body: Option<&'a File>,
}

/// The ids of the tries of one piece of work: the stem, then a number that rises once a try is known to be over.
pub struct JobIds {
    stem: String,
    attempt: u32,
}

pub enum Outcome {
    Done,
    /// Another run has used the id, and its job did not fail.
    Taken,
}

impl JobIds {
    /// Ids that every run would choose for this step, so that only one of them can take it.
    pub fn shared(step: &str) -> Self {
        Self { stem: format!("airbyte_{step}"), attempt: 0 }
    }

    pub fn unique() -> Self {
        Self::shared(&uuid::Uuid::new_v4().simple().to_string())
    }

    pub fn advance(&mut self) {
        self.attempt += 1;
    }

    fn current(&self) -> String {
        format!("{}_{}", self.stem, self.attempt)
    }
}

impl Api {
    /// Statements, with text parameters by name.
    pub fn script(&self, stream: &str, statements: &[String], parameters: Vec<(&str, String)>) -> Work<'static> {
        let parameter = |(name, value): (&str, String)| QueryParameter {
            name: Some(name.to_owned()),
            parameter_type: Some(QueryParameterType { r#type: "STRING".into(), ..Default::default() }),
            parameter_value: Some(QueryParameterValue { value: Some(value), ..Default::default() }),
        };
        let query = JobConfigurationQuery {
            query: statements.join(";\n"),
            use_legacy_sql: Some(false),
            use_query_cache: Some(false),
            maximum_bytes_billed: self.maximum_bytes_billed.map(|bytes| bytes.to_string()),
            parameter_mode: (!parameters.is_empty()).then(|| "NAMED".into()),
            query_parameters: (!parameters.is_empty()).then(|| parameters.into_iter().map(parameter).collect()),
            ..Default::default()
        };
        let configuration = JobConfiguration { query: Some(query), labels: self.labels(stream), ..Default::default() };
        Work { configuration, body: None }
    }

    /// A load of JSON lines into a table that exists.
    pub fn load<'a>(&self, stream: &str, table: &TableDef, source: Source<'a>, replaces: bool) -> Work<'a> {
        let fields = table.columns.iter().map(|column| match column.sql_type {
            SqlType::Long => TableFieldSchema::integer(&column.name),
            SqlType::Bool => TableFieldSchema::bool(&column.name),
            SqlType::Timestamp => TableFieldSchema::timestamp(&column.name),
            _ => TableFieldSchema::string(&column.name),
        });
        let (body, source_uris) = match source {
            Source::Upload(file) => (Some(file), None),
            Source::Gcs(uri) => (None, Some(vec![uri])),
        };
        let load = JobConfigurationLoad {
            destination_table: Some(TableReference::new(&self.project, &table.name.dataset, &table.name.name)),
            schema: Some(TableSchema::new(fields.collect())),
            source_format: Some("NEWLINE_DELIMITED_JSON".into()),
            source_uris,
            create_disposition: Some("CREATE_NEVER".into()),
            write_disposition: Some(if replaces { "WRITE_TRUNCATE" } else { "WRITE_APPEND" }.into()),
            ..Default::default()
        };
        Work {
            configuration: JobConfiguration { load: Some(load), labels: self.labels(stream), ..Default::default() },
            body,
        }
    }

    /// Runs work to its end, at most once, and adds what its tries cost.
    pub async fn run(&self, ids: &mut JobIds, work: &Work<'_>, cost: &mut Cost) -> Result<Outcome, Fault> {
        let mut delays = self.backoff().build();
        loop {
            let id = ids.current();
            let Some(job) = self.submit(&id, work).await? else { return Ok(Outcome::Taken) };
            let job = self.wait(&id, job).await?;
            let labels = job.configuration.as_ref().and_then(|configuration| configuration.labels.as_ref());
            let is_ours = labels.and_then(|labels| labels.get(RUN_LABEL)) == Some(&self.run);
            if is_ours {
                *cost += cost_of(&job);
            }
            match (error_of(&id, &job), is_ours) {
                (None, true) => return Ok(Outcome::Done),
                (None, false) => return Ok(Outcome::Taken),
                (Some(_), false) => {}
                (Some(fault), true) => {
                    let Some(delay) = delays.next().filter(|_| fault.is_passing()) else { return Err(fault) };
                    announce_retry(&fault);
                    tokio::time::sleep(delay).await;
                }
            }
            ids.advance();
        }
    }

    /// Runs work that is this run's alone, and gives the id of its job.
    pub async fn run_once(&self, work: &Work<'_>, cost: &mut Cost) -> Result<String, Fault> {
        let mut ids = JobIds::unique();
        match self.run(&mut ids, work, cost).await? {
            Outcome::Done => Ok(ids.current()),
            Outcome::Taken => Err(Fault::unreachable("a job of ours came back as another's")),
        }
    }

    /// Waits for any job that a killed run left under these ids. True if there was one.
    pub async fn settle(&self, mut ids: JobIds) -> Result<bool, Fault> {
        loop {
            let id = ids.current();
            match unless_missing(self.job(&id).await) {
                Ok(None) => return Ok(ids.attempt > 0),
                Ok(Some(job)) => drop(self.wait(&id, job).await?),
                Err(fault) if fault.is_denied() => return Ok(true),
                Err(fault) => return Err(fault),
            }
            ids.advance();
        }
    }

    /// The rows of a query that has finished.
    pub async fn results(&self, id: &str, mut each: impl FnMut(Row) -> Result<(), Failure>) -> Result<(), Failure> {
        let mut parameters = GetQueryResultsParameters { location: Some(self.location.clone()), ..Default::default() };
        loop {
            let get = async || self.client.job().get_query_results(&self.project, id, parameters.clone()).await;
            let page = self.call(get).await?;
            texts(page.rows).try_for_each(&mut each)?;
            parameters.page_token = page.page_token;
            // Rows that are missing would narrow a merge's bounds.
            if parameters.page_token.is_none() && page.job_complete == Some(true) {
                return Ok(());
            }
        }
    }

    /// The job with this id, whoever made it. `None` if that was an account whose jobs this one may not see.
    async fn submit(&self, id: &str, work: &Work<'_>) -> Result<Option<Job>, Fault> {
        let reference = JobReference {
            job_id: Some(id.to_owned()),
            location: Some(self.location.clone()),
            project_id: Some(self.project.clone()),
        };
        let job =
            Job { job_reference: Some(reference), configuration: Some(work.configuration.clone()), ..Job::default() };
        let submitted = match work.body {
            Some(file) => self.upload(&job, file).await,
            None => self.call(async || self.client.job().insert(&self.project, job.clone()).await).await,
        };
        match submitted {
            Err(fault) if fault.status == 409 => match self.get_accepted_job(id).await {
                Err(fault) if fault.is_denied() => Ok(None),
                found => found.map(Some),
            },
            // The message about a refused statement can quote it.
            Err(fault) if fault.reason == "invalidQuery" => Err(Fault { job: Some(id.to_owned()), ..fault }),
            submitted => submitted.map(Some),
        }
    }

    /// BigQuery ends every job within hours, so this needs no deadline of its own.
    async fn wait(&self, id: &str, mut job: Job) -> Result<Job, Fault> {
        let (mut pause, mut polls) = (FIRST_POLL, 0_u32);
        while job.status.as_ref().and_then(|status| status.state.as_deref()) != Some("DONE") {
            tokio::time::sleep(pause).await;
            (pause, polls) = (SLOWEST_POLL.min(pause * 3 / 2), polls + 1);
            if polls % 100 == 0 {
                output::info(format!("Still waiting for the BigQuery job {id}."));
            }
            job = self.get_accepted_job(id).await?;
        }
        Ok(job)
    }

    async fn job(&self, id: &str) -> Result<Job, Fault> {
        self.call(async || self.client.job().get_job(&self.project, id, Some(&self.location)).await).await
    }

    /// Returns a job that is known to exist. For a moment after it was accepted, BigQuery may still not find it.
    async fn get_accepted_job(&self, id: &str) -> Result<Job, Fault> {
        let get = async || match self.client.job().get_job(&self.project, id, Some(&self.location)).await {
            Ok(job) => Ok(job),
            Err(error) => Err(match Fault::from(error) {
                fault if fault.status == 404 => Fault::unreachable(format!("the job {id} is not visible yet")),
                fault => fault,
            }),
        };
        self.call(get).await
    }

    fn labels(&self, stream: &str) -> Option<HashMap<String, String>> {
        let stream = stream.replace(|character: char| !character.is_ascii(), "-").to_lowercase();
        let labels = [("connector", env!("CARGO_PKG_NAME")), ("stream", &stream), (RUN_LABEL, &self.run)];
        Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }
}

/// Where a load job finds its rows.
pub enum Source<'a> {
    Upload(&'a File),
    Gcs(String),
}

fn error_of(id: &str, job: &Job) -> Option<Fault> {
    Some(Fault::of_job(id, job.status.as_ref()?.error_result.as_ref()?))
}

fn cost_of(job: &Job) -> Cost {
    let Some(query) = job.statistics.as_ref().and_then(|statistics| statistics.query.as_ref()) else {
        return Cost::default();
    };
    let [bytes_processed, bytes_billed] = [&query.total_bytes_processed, &query.total_bytes_billed]
        .map(|bytes| bytes.as_deref().and_then(|bytes| bytes.parse().ok()).unwrap_or(0));
    Cost { bytes_processed, bytes_billed }
}
