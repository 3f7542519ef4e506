//! The one source of access tokens.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use airbyte_protocol::{Failure, Secret};
use async_trait::async_trait;
use gcp_bigquery_client::auth::Authenticator;
use gcp_bigquery_client::error::BQError;
use gcp_bigquery_client::yup_oauth2::authenticator::{ApplicationDefaultCredentialsTypes, DefaultAuthenticator};
use gcp_bigquery_client::yup_oauth2::{self as oauth, ApplicationDefaultCredentialsFlowOpts};
use google_cloud_auth::credentials::{AccessTokenCredentials, external_account, impersonated};
use serde_json::Value;

use super::Config;
use super::fault::root_cause;

/// BigQuery reads staged files with the caller's token, so the `bigquery` scope alone would not do.
const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Tokens {
    Fixed(Secret),
    Renewed(Arc<DefaultAuthenticator>),
    /// Workload identity federation, or a service account that another identity impersonates.
    Exchanged(AccessTokenCredentials),
}

impl Tokens {
    pub async fn new(config: &Config) -> Result<Self, Failure> {
        let [key, token] = [&config.credentials_json, &config.access_token]
            .map(|secret| secret.as_ref().map(|secret| secret.expose().trim()).filter(|text| !text.is_empty()));
        match (key, token) {
            (Some(_), Some(_)) => Err(Failure::config("Set `credentials_json` or `access_token`, not both.")),
            (None, Some(token)) if token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self::Fixed(token.to_owned().into()))
            }
            (None, Some(_)) => Err(Failure::config("`access_token` must be the token alone, with no spaces.")),
            (Some(key), None) => from_json(key, false).await.ok_or_else(|| {
                Failure::config("`credentials_json` is not a usable key. Give the whole text of a JSON key file.")
            }),
            (None, None) => application_default().await,
        }
    }

    /// Replaces a token that BigQuery has refused. False if there is no other to be had.
    pub async fn renew(&self) -> bool {
        let Self::Renewed(authenticator) = self else { return false };
        matches!(tokio::time::timeout(TIMEOUT, authenticator.force_refreshed_token(&SCOPES)).await, Ok(Ok(_)))
    }
}

#[async_trait]
impl Authenticator for Tokens {
    async fn access_token(&self) -> Result<String, BQError> {
        match self {
            Self::Fixed(token) => Ok(token.expose().to_owned()),
            Self::Renewed(authenticator) => {
                let token = tokio::time::timeout(TIMEOUT, authenticator.token(&SCOPES)).await;
                Ok(token.map_err(|_| BQError::NoToken)??.token().ok_or(BQError::NoToken)?.to_owned())
            }
            Self::Exchanged(credentials) => match tokio::time::timeout(TIMEOUT, credentials.access_token()).await {
                Ok(Ok(token)) => Ok(token.token),
                Ok(Err(error)) if !error.is_transient() => Err(
                    BQError::InvalidApplicationDefaultCredentialsAuthenticator(io::Error::other(root_cause(&error))),
                ),
                _ => Err(BQError::NoToken),
            },
        }
    }
}

/// In Google's order: the file that the environment names, then gcloud's, then the metadata server.
async fn application_default() -> Result<Tokens, Failure> {
    let gcloud = std::env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    let named = std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
    if let Some(path) = named.or(gcloud.filter(|path| path.exists())) {
        let json = std::fs::read_to_string(&path).unwrap_or_default();
        return from_json(&json, true).await.ok_or_else(|| {
            Failure::config(format!(
                "The application default credentials in {} cannot be read or used. Correct the file, or set \
                 `credentials_json`.",
                path.display()
            ))
        });
    }
    let options = ApplicationDefaultCredentialsFlowOpts::default();
    let built = match oauth::ApplicationDefaultCredentialsAuthenticator::builder(options).await {
        ApplicationDefaultCredentialsTypes::InstanceMetadata(builder) => builder.build().await,
        ApplicationDefaultCredentialsTypes::ServiceAccount(builder) => builder.build().await,
    };
    let built = built.map(|authenticator| Tokens::Renewed(Arc::new(authenticator)));
    built.map_err(|error| Failure::config(format!("Found no Google credentials: {error}. Set `credentials_json`.")))
}

/// Federated credentials name files and addresses to read, so only a file on this machine may hold them.
async fn from_json(json: &str, is_local: bool) -> Option<Tokens> {
    let key: Value = serde_json::from_str(json).ok()?;
    let authenticator = match key["type"].as_str()? {
        "service_account" => {
            oauth::ServiceAccountAuthenticator::builder(serde_json::from_value(key).ok()?).build().await
        }
        "authorized_user" => {
            oauth::AuthorizedUserAuthenticator::builder(serde_json::from_value(key).ok()?).build().await
        }
        "external_account" if is_local => {
            let builder = external_account::Builder::new(key).with_scopes(SCOPES);
            return builder.build_access_token_credentials().ok().map(Tokens::Exchanged);
        }
        "impersonated_service_account" if is_local => {
            let builder = impersonated::Builder::new(key).with_scopes(SCOPES);
            return builder.build_access_token_credentials().ok().map(Tokens::Exchanged);
        }
        _ => return None,
    };
    Some(Tokens::Renewed(Arc::new(authenticator.ok()?)))
}
