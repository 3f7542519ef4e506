//! Logging in, `check`, and staging in GCS. The proxy stands in for Google's token endpoint and for the bucket.

use std::fs;

use serde_json::{Value, json};
use test_support::{Connector, Invocation, shared};

use super::proxy::{Action, Request};
use super::{appended, behind_proxy, watched};
use crate::harness::Warehouse;

fn check(warehouse: &Warehouse) -> Invocation {
    let mut config = warehouse.config();
    config["default_schema"] = warehouse.namespace.clone().into();
    Connector::destination().command("check").config(&config)
}

/// The message of a check that failed.
fn refusal(check: Invocation) -> Option<String> {
    let outcome = check.run().succeeded();
    assert!(!outcome.stdout.contains("hunter2") && !outcome.stderr.contains("hunter2"));
    let status = outcome.payloads("connectionStatus").remove(0);
    (status["status"] != "SUCCEEDED").then(|| status["message"].as_str().unwrap().to_owned())
}

fn service_account_key(address: &str) -> String {
    let made = shared::tools().command("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap();
    let key = String::from_utf8(made.stdout).unwrap();
    json!({"type": "service_account", "client_email": "sync@example.com", "private_key": key, "token_uri": format!("{address}/token")})
        .to_string()
}

#[test]
fn a_key_logs_in_and_an_expired_token_is_replaced() {
    let (warehouse, proxy) =
        behind_proxy(|address| json!({"access_token": null, "credentials_json": service_account_key(address)}));
    let (mut issued, mut uses) = (0, 0);
    proxy.set(move |request| {
        if request.path == "/token" {
            (issued, uses) = (issued + 1, 0);
            let token = json!({"access_token": format!("token-{issued}"), "token_type": "Bearer", "expires_in": 3600});
            return Action::Reply(200, token.to_string());
        }
        uses += 1;
        let is_valid = uses <= 3 && request.headers["authorization"] == format!("Bearer token-{issued}");
        if is_valid { Action::Pass } else { Action::error(401, "authError", "Invalid Credentials") }
    });
    assert_eq!(refusal(check(&warehouse)), None);
    assert!(proxy.take().iter().filter(|request| request.path == "/token").count() > 2);
}

#[test]
fn default_credentials_come_from_the_named_file() {
    let key = tempfile::NamedTempFile::new().unwrap();
    let (warehouse, proxy) = behind_proxy(|address| {
        fs::write(&key, service_account_key(address)).unwrap();
        json!({"access_token": null})
    });
    proxy.set(|_| Action::Reply(400, r#"{"error":"invalid_grant","error_description":"Key was disabled"}"#.into()));
    let refused = refusal(check(&warehouse).env("GOOGLE_APPLICATION_CREDENTIALS", key.path())).unwrap();
    assert!(refused.contains("Google refused the credentials") && refused.contains("disabled"), "{refused}");
}

#[test]
fn wrong_settings_are_named() {
    for (settings, phrase) in [
        (json!({"credentials_json": "hunter2"}), "not both"),
        (
            json!({"access_token": null, "credentials_json": r#"{"type":"service_account","private_key":"hunter2"}"#}),
            "not a usable key",
        ),
        (json!({"access_token": "Bearer hunter2"}), "the token alone"),
        (json!({"endpoint": "http://me:hunter2@127.0.0.1"}), "`endpoint` must be an address"),
        (json!({"project_id": "a/../b"}), "project_id"),
    ] {
        let (warehouse, proxy) = behind_proxy(|_| settings);
        let refused = refusal(check(&warehouse)).unwrap();
        assert!(refused.contains(phrase) && proxy.take().is_empty(), "{refused}");
    }
    let (warehouse, proxy) = watched();
    proxy.set(|_| Action::error(401, "authError", "Invalid Credentials"));
    assert!(refusal(check(&warehouse)).unwrap().contains("may have expired"));
    proxy.set(|_| {
        Action::Reply(200, r#"{"datasetReference":{"projectId":"p","datasetId":"d"},"location":"EU"}"#.into())
    });
    assert!(refusal(check(&warehouse)).unwrap().contains("is in EU, not US"));
    for setting in ["defaultTableExpirationMs", "defaultCollation"] {
        proxy.set(move |_| Action::Reply(200, json!({"location": "US", setting: "1"}).to_string()));
        assert!(refusal(check(&warehouse)).unwrap().contains(setting));
    }
}

#[test]
fn check_names_the_permission_that_is_missing() {
    let (warehouse, proxy) = watched();
    fn says(request: &Request, start: &str) -> bool {
        request.sql().is_some_and(|sql| sql.starts_with(start))
    }
    type IsDenied = fn(&Request) -> bool;
    let cases: [(&str, IsDenied); 7] = [
        ("datasets.create", |request| request.method == "POST"),
        ("jobs.create", |request| request.job().is_some()),
        ("tables.create", |request| says(request, "CREATE")),
        ("tables.updateData", |request| request.path.starts_with("/upload")),
        ("tables.getData", |request| request.path.contains("/data?")),
        ("tables.update.", |request| says(request, "ALTER")),
        ("tables.delete", |request| says(request, "DROP")),
    ];
    for (permission, is_denied) in cases {
        let denied = Action::error(403, "accessDenied", "Access Denied");
        proxy.set(move |request| if is_denied(request) { denied.clone() } else { Action::Pass });
        let refused = refusal(check(&warehouse)).unwrap();
        assert!(refused.contains(permission) && refused.contains("BigQuery Data Editor"), "{refused}");
    }
}

#[test]
fn records_can_be_staged_in_a_bucket() {
    let bucket = test_support::unique_name("bucket");
    let staging = |address: &str| -> Value {
        let key = json!({"credential_type": "HMAC_KEY", "hmac_key_access_id": "GOOG1", "hmac_key_secret": "hunter2"});
        json!({"method": "GCS Staging", "gcs_bucket_name": bucket, "gcs_bucket_path": "/sync/", "credential": key, "gcs_endpoint": address})
    };
    let (warehouse, proxy) = behind_proxy(|address| json!({"loading_method": staging(address)}));
    let folder = shared::bigquery_gcs_folder().join(&bucket).join("sync");
    fs::create_dir_all(&folder).unwrap();
    let (prefix, objects, mut is_first) = (format!("/{bucket}/sync/"), folder.clone(), true);
    proxy.set(move |request| {
        let Some(name) = request.path.strip_prefix(&prefix).and_then(|rest| rest.split('?').next()) else {
            return Action::Pass;
        };
        assert!(request.headers["authorization"].contains("Credential=GOOG1/"));
        assert!(!request.headers.keys().any(|header| header.contains("checksum")));
        match request.method.as_str() {
            _ if std::mem::take(&mut is_first) => return Action::Reply(503, String::new()),
            "PUT" => fs::write(objects.join(name), &request.body).unwrap(),
            _ => fs::remove_file(objects.join(name)).unwrap(),
        }
        Action::Reply(200, String::new())
    });
    let stream = appended(&warehouse);
    warehouse.write(&stream, &[stream.version(1, 1, "")]);
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
    let mut loads = proxy.take().into_iter().filter_map(|request| Some(request.job()?["configuration"]["load"].take()));
    let raw = loads.find(|load| load["destinationTable"]["tableId"] == "_airbyte_raw_c").unwrap();
    assert!(raw["sourceUris"][0].as_str().unwrap().starts_with(&format!("gs://{bucket}/sync/")));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);

    let denied = Action::Reply(403, "<Error><Code>AccessDenied</Code></Error>".into());
    proxy.set(move |request| if request.method == "PUT" { denied.clone() } else { Action::Pass });
    assert!(refusal(check(&warehouse)).unwrap().contains("storage.objects.create"));
}

/// BigQuery refuses a job whose label has a capital, and the emulator does not.
#[test]
fn labels_have_no_capitals() {
    let (mut warehouse, proxy) = watched();
    warehouse.settings["layout"] = "airbyte".into();
    let stream = warehouse.foreign("lineItems", json!({}));
    warehouse.write(&stream, &[stream.state(json!({"at": 1}))]);
    let job = proxy.take().iter().filter_map(Request::job).next_back().unwrap();
    assert_eq!(job["configuration"]["labels"]["stream"], "lineitems");
}

#[test]
fn federated_and_impersonated_credentials_are_exchanged_for_a_token() {
    let directory = tempfile::tempdir().unwrap();
    let [subject, credentials] = ["subject.json", "credentials.json"].map(|name| directory.path().join(name));
    fs::write(&subject, r#"{"id_token":"subject-token"}"#).unwrap();
    let (warehouse, proxy) = behind_proxy(|_| json!({"access_token": null}));
    let address = format!("http://127.0.0.1:{}", proxy.port);
    let federated = json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{address}/exchange"),
        "credential_source": {"file": subject, "format": {"type": "json", "subject_token_field_name": "id_token"}},
    });
    let user = json!({
        "type": "authorized_user", "client_id": "id", "client_secret": "hunter2", "refresh_token": "hunter2",
        "token_uri": format!("{address}/refresh"),
    });
    let impersonated = json!({
        "type": "impersonated_service_account", "source_credentials": user,
        "service_account_impersonation_url": format!("{address}/serviceAccounts/sync@example.com:generateAccessToken"),
    });
    proxy.set(|request| {
        let issue = |token| {
            let token_type = "urn:ietf:params:oauth:token-type:access_token";
            json!({"access_token": token, "issued_token_type": token_type, "token_type": "Bearer", "expires_in": 3600})
        };
        let bearer = request.headers.get("authorization").map_or("", String::as_str);
        let reply = match request.path.as_str() {
            "/exchange" if String::from_utf8_lossy(&request.body).contains("=subject-token") => issue("final"),
            "/refresh" => issue("user"),
            _ if bearer == "Bearer user" => json!({"accessToken": "final", "expireTime": "2100-01-01T00:00:00Z"}),
            _ if bearer == "Bearer final" => return Action::Pass,
            _ => return Action::Reply(400, r#"{"error":"invalid_grant"}"#.into()),
        };
        Action::Reply(200, reply.to_string())
    });
    let check_with = |json: &Value| {
        fs::write(&credentials, json.to_string()).unwrap();
        refusal(check(&warehouse).env("GOOGLE_APPLICATION_CREDENTIALS", &credentials))
    };
    assert_eq!([&federated, &impersonated].map(check_with), [None, None]);
    fs::write(&subject, r#"{"id_token":"hunter2"}"#).unwrap();
    assert!(check_with(&federated).unwrap().contains("Google refused the credentials"));
}

#[test]
fn check_tests_the_datasets_of_a_catalog() {
    let (warehouse, proxy) = watched();
    let (stream, dataset_path) = (appended(&warehouse), format!("/datasets/{}", warehouse.namespace));
    let denied = Action::error(403, "accessDenied", "Access Denied");
    proxy.set(move |request| if request.path.ends_with(&dataset_path) { denied.clone() } else { Action::Pass });
    let check = Connector::destination().command("check").config(&warehouse.config());
    let refused = refusal(check.catalog(&json!({"streams": [stream.entry]}))).unwrap();
    assert!(refused.contains(&format!("open the dataset {},", warehouse.namespace)), "{refused}");
}
