//! Calls to BigQuery, each with retries. Nothing here is billed.

use std::sync::Arc;
use std::time::Duration;

use airbyte_protocol::testing::patience;
use airbyte_protocol::{Failure, output};
use backon::{ExponentialBuilder, Retryable};
use gcp_bigquery_client::Client;
use gcp_bigquery_client::client_builder::ClientBuilder;
use gcp_bigquery_client::model::dataset::Dataset;
use gcp_bigquery_client::model::table_data_list_response::TableDataListResponse;
use gcp_bigquery_client::model::table_row::TableRow;
use gcp_bigquery_client::table::ListOptions;
use gcp_bigquery_client::tabledata::ListQueryParameters;
use serde_json::Value;
use warehouse_sql::dialect::TableName;
use warehouse_sql::names;
use warehouse_sql::plan::Existing;

use super::auth::Tokens;
use super::config::{Config, DEFAULT_ENDPOINT, DEFAULT_RETRY_TIMEOUT};
use super::fault::Fault;
use crate::engine::Row;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(240);

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub http: reqwest::Client,
    pub tokens: Tokens,
    pub endpoint: String,
    pub project: String,
    pub location: String,
    pub maximum_bytes_billed: Option<u64>,
    pub retry_timeout: Duration,
    /// Labels this process's jobs.
    pub run: String,
}

impl Api {
    pub async fn new(config: &Config) -> Result<Self, Failure> {
        let endpoint = endpoint("endpoint", config.endpoint.as_deref(), DEFAULT_ENDPOINT)?;
        let unusable = |error: &dyn std::fmt::Display| Failure::system(format!("Cannot set up HTTPS: {error}"));
        // This fails only when another part has already chosen the same provider.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let http = reqwest::Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(patience(REQUEST_TIMEOUT))
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| unusable(&error))?;
        let tokens = Tokens::new(config).await?;
        let client = ClientBuilder::new()
            .with_v2_base_url(format!("{endpoint}/bigquery/v2"))
            .with_client(http.clone())
            .build_from_authenticator(Arc::new(tokens.clone()))
            .await
            .map_err(|error| unusable(&error))?;
        Ok(Self {
            client,
            http,
            tokens,
            endpoint,
            project: config.project_id.clone(),
            location: config.dataset_location.clone(),
            maximum_bytes_billed: config.maximum_bytes_billed,
            retry_timeout: Duration::from_secs(config.retry_timeout_seconds.unwrap_or(DEFAULT_RETRY_TIMEOUT)),
            run: uuid::Uuid::new_v4().simple().to_string(),
        })
    }

    pub fn backoff(&self) -> ExponentialBuilder {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(32))
            .with_jitter()
            .without_max_times()
            .with_total_delay(Some(self.retry_timeout))
    }

    /// Makes a request that can be repeated, until it succeeds or fails for good.
    pub async fn call<T, E: Into<Fault>>(&self, request: impl AsyncFn() -> Result<T, E>) -> Result<T, Fault> {
        let attempt = || async {
            match request().await.map_err(Into::into) {
                Err(fault) if fault.status == 401 && self.tokens.renew().await => request().await.map_err(Into::into),
                result => result,
            }
        };
        attempt.retry(self.backoff()).when(Fault::is_passing).notify(|fault, _| announce_retry(fault)).await
    }

    /// Creates the dataset if it is missing, and gives the names of its tables.
    pub async fn open_dataset(
        &self,
        name: &str,
        creates: bool,
        has_time_partitions: bool,
    ) -> Result<Vec<String>, Failure> {
        if !name.is_ascii() {
            return Err(Failure::config(format!(
                "BigQuery cannot name a dataset {name}. Send its streams to a namespace of ASCII letters and digits."
            )));
        }
        let datasets = self.client.dataset();
        // The client's own model of a dataset lacks its defaults.
        let Some(found) = self.get_json(&["datasets", name]).await? else {
            if !creates {
                return Ok(Vec::new());
            }
            if name.starts_with('_') {
                output::warn(format!(
                    "BigQuery's console hides the dataset {name}, because its name starts with an underscore. Queries \
                     can read it. To see it, send its streams to a namespace that starts with a letter."
                ));
            }
            let dataset = Dataset::new(&self.project, name).location(&self.location);
            return match self.call(async || datasets.create(dataset.clone()).await).await {
                Err(fault) if fault.status != 409 => Err(fault.into()),
                _ => Ok(Vec::new()),
            };
        };
        let is_set = |setting: &&str| found[setting].as_str().is_some_and(|value| !matches!(value, "" | "0"));
        if let Some(setting) = ["defaultTableExpirationMs", "defaultCollation"].into_iter().find(is_set) {
            return Err(Failure::config(format!(
                "The dataset {name} has {setting} set, which would delete its tables or merge keys that differ in \
                 case. Remove that default. (A project without billing always has an expiry.)"
            )));
        }
        if has_time_partitions && is_set(&"defaultPartitionExpirationMs") {
            return Err(Failure::config(format!(
                "The dataset {name} has defaultPartitionExpirationMs set, which would delete the old rows of a stream \
                 with `partition_by`. Remove that default, or remove `partition_by`."
            )));
        }
        if let Some(location) =
            found["location"].as_str().filter(|location| !location.eq_ignore_ascii_case(&self.location))
        {
            return Err(Failure::config(format!(
                "The dataset {name} is in {location}, not {}. Correct `dataset_location`.",
                self.location
            )));
        }
        let (mut names, mut token) = (Vec::new(), None);
        loop {
            let options =
                || token.iter().cloned().fold(ListOptions::default().max_results(1000), ListOptions::page_token);
            let page = self.call(async || self.client.table().list(&self.project, name, options()).await).await?;
            names.extend(page.tables.into_iter().flatten().map(|table| table.table_reference.table_id));
            token = page.next_page_token;
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    /// `None` if there is no such table.
    pub async fn columns(&self, table: &TableName) -> Result<Option<Existing>, Fault> {
        // The client's own model refuses a table that has no schema, or a type that it does not know.
        let Some(found) = self.get_json(&["datasets", &table.dataset, "tables", &table.name]).await? else {
            return Ok(None);
        };
        let fields = found["schema"]["fields"].as_array().map_or(&[][..], Vec::as_slice);
        if found["timePartitioning"]["expirationMs"].is_string() && fields.iter().any(|it| it["name"] == names::RAW_ID)
        {
            output::warn(format!(
                "The partitions of {}.{} expire, so it loses old rows. Unless that is intended, set its option \
                 partition_expiration_days to NULL, and run `rebuild`.",
                table.dataset, table.name
            ));
        }
        let columns = fields.iter().map(|field| {
            // The API has older names for three types than SQL has.
            let type_name = match field["type"].as_str().unwrap_or_default() {
                "INTEGER" => "INT64".to_owned(),
                "FLOAT" => "FLOAT64".to_owned(),
                "BOOLEAN" => "BOOL".to_owned(),
                other => other.to_owned(),
            };
            (field["name"].as_str().unwrap_or_default().to_lowercase(), type_name)
        });
        Ok(Some(columns.collect()))
    }

    /// Returns the resource at a path below the project, or `None` if it is missing.
    async fn get_json(&self, path: &[&str]) -> Result<Option<Value>, Fault> {
        let url = format!("{}/bigquery/v2/projects/{}/{}", self.endpoint, self.project, path.join("/"));
        let get = async || Ok::<_, Fault>(self.send(self.http.get(&url)).await?.json().await?);
        unless_missing(self.call(get).await)
    }

    /// Every row of a small table, and none if it is missing.
    pub async fn rows(&self, table: &TableName) -> Result<Vec<Row>, Fault> {
        let (mut rows, mut token) = (Vec::new(), None);
        loop {
            let Some(page) = unless_missing(self.page(table, token, None).await)? else { return Ok(rows) };
            rows.extend(texts(page.rows));
            token = page.page_token;
            if token.is_none() {
                return Ok(rows);
            }
        }
    }

    /// A page of rows, or else the first row of one column.
    pub async fn page(
        &self,
        table: &TableName,
        token: Option<String>,
        only: Option<&str>,
    ) -> Result<TableDataListResponse, Fault> {
        let parameters = || ListQueryParameters {
            start_index: None,
            format_options: None,
            max_results: only.map(|_| 1),
            page_token: token.clone(),
            selected_fields: only.map(String::from),
        };
        self.call(async || self.client.tabledata().list(&self.project, &table.dataset, &table.name, parameters()).await)
            .await
    }
}

/// A setting's URL, without a slash at its end.
pub fn endpoint(setting: &str, given: Option<&str>, default: &str) -> Result<String, Failure> {
    let url = reqwest::Url::parse(given.filter(|url| !url.is_empty()).unwrap_or(default)).ok();
    let is_plain = |url: &reqwest::Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    match url.filter(|url| matches!(url.scheme(), "https" | "http") && is_plain(url)) {
        Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        None => Err(Failure::config(format!("`{setting}` must be an address like {default}."))),
    }
}

pub fn announce_retry(fault: &Fault) {
    output::warn(format!("Trying again: {}", fault.message.lines().next().unwrap_or_default()));
}

pub fn unless_missing<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.status == 404 => Ok(None),
        result => result.map(Some),
    }
}

pub fn texts(rows: Option<Vec<TableRow>>) -> impl Iterator<Item = Row> {
    let cells = |row: TableRow| row.columns.into_iter().flatten().map(|cell| cell.value?.as_str().map(String::from));
    rows.into_iter().flatten().map(move |row| cells(row).collect())
}
