//! Finds credentials, and sets up the client.

use std::sync::Mutex;
use std::time::Duration;

use airbyte_protocol::Failure;
use airbyte_protocol::testing::patience;
use airbyte_protocol::threads::lock;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    Credentials, ProvideCredentials, RequestChecksumCalculation, ResponseChecksumValidation, SharedCredentialsProvider,
};

use super::config::{Config, given, given_secret};
use super::errors;

const DEFAULT_REGION: &str = "us-east-1";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A copy of a large object answers only once it is done.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Login {
    pub client: aws_sdk_s3::Client,
    pub region: String,
    credentials: SharedCredentialsProvider,
}

impl Login {
    pub async fn new(config: &Config) -> Result<Self, Failure> {
        let endpoint = url("s3_endpoint", &config.s3_endpoint)?;
        let region = given(&config.s3_bucket_region).map(String::from).or_else(|| std::env::var("AWS_REGION").ok());
        let region = region.unwrap_or(DEFAULT_REGION.into());
        let mut credentials = own_credentials(config, Region::new(region.clone())).await?;
        if let Some(role) = given(&config.role_arn) {
            let mut sts = aws_config::defaults(BehaviorVersion::latest()).region(Region::new(region.clone()));
            if let Some(url) = url("sts_endpoint", &config.sts_endpoint)?.or(endpoint) {
                sts = sts.endpoint_url(url);
            }
            let sts = sts.credentials_provider(credentials).load().await;
            let mut assume = AssumeRoleProvider::builder(role).session_name(env!("CARGO_PKG_NAME")).configure(&sts);
            if let Some(id) = given_secret(&config.role_external_id) {
                assume = assume.external_id(id);
            }
            credentials = SharedCredentialsProvider::new(assume.build().await);
        }
        let first = fetch(&credentials).await?;
        let timeouts =
            TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_timeout(patience(REQUEST_TIMEOUT));
        let mut settings = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(region.clone()))
            .credentials_provider(starting_with(first, credentials.clone()))
            .timeout_config(timeouts.build())
            // The bucket repeats a request together with the reading of its answer, which the SDK cannot.
            .retry_config(RetryConfig::disabled())
            // Other servers refuse the newer checksums. The signature already covers a request's body.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .force_path_style(endpoint.is_some());
        settings.set_endpoint_url(endpoint.map(String::from));
        Ok(Self { client: aws_sdk_s3::Client::from_conf(settings.build()), region, credentials })
    }

    pub async fn credentials(&self) -> Result<Credentials, Failure> {
        fetch(&self.credentials).await
    }
}

async fn fetch(provider: &SharedCredentialsProvider) -> Result<Credentials, Failure> {
    provider.provide_credentials().await.map_err(|error| {
        Failure::config(format!("Cannot get AWS credentials: {}. {}", errors::causes(&error), errors::CREDENTIALS_CURE))
    })
}

/// Spares a second fetch at the start, since a profile's program can be slow or ask for a code.
fn starting_with(first: Credentials, later: SharedCredentialsProvider) -> impl ProvideCredentials {
    let first = Mutex::new(Some(first));
    provide_credentials_fn(move || {
        let (first, later) = (lock(&first).take(), later.clone());
        async move { if let Some(first) = first { Ok(first) } else { later.provide_credentials().await } }
    })
}

async fn own_credentials(config: &Config, region: Region) -> Result<SharedCredentialsProvider, Failure> {
    match (given_secret(&config.access_key_id), given_secret(&config.secret_access_key)) {
        (Some(id), Some(secret)) => {
            let token = given_secret(&config.session_token).map(String::from);
            Ok(SharedCredentialsProvider::new(Credentials::new(id, secret, token, None, "config")))
        }
        (None, None) => {
            Ok(SharedCredentialsProvider::new(DefaultCredentialsChain::builder().region(region).build().await))
        }
        _ => Err(Failure::config("Set both `access_key_id` and `secret_access_key`, or neither.")),
    }
}

fn url<'a>(name: &str, setting: &'a Option<String>) -> Result<Option<&'a str>, Failure> {
    match given(setting) {
        Some(url) if url.contains('@') || !(url.starts_with("https://") || url.starts_with("http://")) => Err(
            Failure::config(format!("`{name}` must start with https://, or http:// for clear text, and hold no keys.")),
        ),
        url => Ok(url),
    }
}
