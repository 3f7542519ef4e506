//! Credentials, settings of objects, and mistakes in the config.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use test_support::s3::{Fault, faulty};
use test_support::{S3Address, free_port, shared};

use super::Lake;
use crate::bad_input::{assert_check_passes, refusal};
use crate::bigquery::proxy::{Action, Proxy};
use crate::harness::{assert_fails, lines};

#[test]
fn check_leaves_nothing_behind_and_names_each_mistake() {
    let mut lake = Lake::new(json!({}));
    assert_check_passes(&lake.warehouse.config());
    assert!(lake.bucket.keys("").is_empty());
    for (settings, phrase) in [
        (json!({"secret_access_key": "hunter2"}), "Check the access key"),
        (json!({"secret_access_key": ""}), "Set both"),
        (json!({"s3_bucket_name": "absent"}), "Create the bucket"),
        (json!({"s3_bucket_name": "s3://absent"}), "only the bucket's name"),
        (json!({"s3_bucket_path": "a/../b"}), "plain folder names"),
        (json!({"s3_endpoint": "127.0.0.1:9"}), "must start with https://"),
        (json!({"s3_endpoint": format!("http://127.0.0.1:{}", free_port().unwrap())}), "Check the endpoint"),
        (json!({"s3_path_format": "${WEEK}/"}), "unknown variable ${WEEK}"),
        (json!({"s3_path_format": "${YEAR}/", "format": {"format_type": "Parquet"}}), "needs ${STREAM_NAME}"),
        (json!({"format": {"format_type": "CSV"}}), "must be one of"),
        (json!({"storage_class": "GLACIER_IR"}), "storage class"),
    ] {
        lake.configure(settings);
        let message = refusal(&lake.warehouse.config());
        assert!(message.contains(phrase), "{message}");
    }
}

#[test]
fn keys_come_from_the_environment_and_a_role_can_be_assumed() {
    let mut lake = Lake::new(json!({"access_key_id": null, "secret_access_key": null}));
    let write = |lake: &Lake, id| {
        let command = lake.warehouse.command(&[&lake.stream]).stdin(lines(&[lake.stream.version(id, 1, "")]));
        command
            .env("AWS_ACCESS_KEY_ID", S3Address::ACCESS_KEY)
            .env("AWS_SECRET_ACCESS_KEY", S3Address::SECRET_KEY)
            .run()
    };
    write(&lake, 1).succeeded();

    let role = |sts: String| json!({"role_arn": "arn:aws:iam::123456789012:role/lake", "sts_endpoint": sts});
    lake.configure(role(shared::s3().url()));
    write(&lake, 2).succeeded();
    lake.configure(role(format!("http://127.0.0.1:{}", free_port().unwrap())));
    assert_fails(&write(&lake, 3), "config_error", "Cannot get AWS credentials");
    assert_eq!(lake.ids(), [1, 2]);
}

/// Answers every request with the keys, as the portal of single sign-on would.
fn sign_on_portal() -> Arc<Proxy> {
    let keys = json!({"accessKeyId": S3Address::ACCESS_KEY, "secretAccessKey": S3Address::SECRET_KEY,
                      "expiration": 4_102_444_800_000_i64});
    let portal = Proxy::start();
    portal.set(move |_| Action::Reply(200, json!({"roleCredentials": keys}).to_string()));
    portal
}

#[test]
fn a_profile_can_name_a_program_or_single_sign_on() {
    let lake = Lake::new(json!({"access_key_id": null, "secret_access_key": null}));
    let (home, portal) = (tempfile::tempdir().unwrap(), sign_on_portal());
    let write = |id, profile: &str| {
        fs::write(home.path().join("config"), format!("[profile lake]\n{profile}\n")).unwrap();
        let command = lake.warehouse.command(&[&lake.stream]).stdin(lines(&[lake.stream.version(id, 1, "")]));
        let command = command.env("HOME", home.path()).env("AWS_CONFIG_FILE", home.path().join("config"));
        command.env("AWS_PROFILE", "lake").env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", portal.port)).run()
    };
    let keys = json!({"Version": 1, "AccessKeyId": S3Address::ACCESS_KEY, "SecretAccessKey": S3Address::SECRET_KEY});
    // Like `ssh`, it reads whatever input it is given.
    write(1, &format!("credential_process = cat >/dev/null && echo '{keys}' | tee -a ~/given")).succeeded();
    assert_eq!(fs::read_to_string(home.path().join("given")).unwrap().lines().count(), 1);
    let mut expired = keys.clone();
    expired["Expiration"] = "2020-01-01T00:00:00Z".into();
    let once = write(2, &format!("credential_process = mkdir ~/used && echo '{expired}'"));
    assert_fails(&once, "transient_error", "renew its profile");
    let garbled = write(2, &format!("credential_process = echo '{}'", keys.to_string().replace(':', "=")));
    assert_fails(&garbled, "config_error", "Cannot get AWS credentials");
    assert!(!format!("{garbled:?}").contains(S3Address::SECRET_KEY));

    let sign_on =
        "sso_start_url = http://127.0.0.1/start\nsso_region = eu-west-1\nsso_account_id = 1\nsso_role_name = a";
    assert_fails(&write(3, sign_on), "config_error", "aws sso login");
    // The file is named by the SHA-1 of the start URL.
    let token = home.path().join(".aws/sso/cache/2a76dd796461638ee53abbca9eb0f5261eca1108.json");
    fs::create_dir_all(token.parent().unwrap()).unwrap();
    fs::write(token, r#"{"accessToken":"a","expiresAt":"2100-01-01T00:00:00Z"}"#).unwrap();
    write(4, sign_on).succeeded();
    assert_eq!(lake.ids(), [1, 4]);
}

#[test]
fn everything_is_encrypted_and_only_tables_get_the_storage_class() {
    for format in [Value::Null, json!({"format_type": "Parquet", "compression_codec": "ZSTD"})] {
        let lake = Lake::new(
            json!({"format": format, "storage_class": "REDUCED_REDUNDANCY", "kms_key_id": S3Address::KMS_KEY}),
        );
        lake.warehouse.load(&lake.stream, &[r#"{"_id":1}"#]);
        assert_eq!(lake.files("c").len(), 1);
        for key in lake.bucket.keys("") {
            let object = lake.bucket.head(&key);
            assert_eq!(object.server_side_encryption.unwrap().as_str(), "aws:kms", "{key}");
            assert_eq!(object.storage_class.is_some(), key.starts_with("shop/"), "{key}");
        }
    }
}

#[test]
fn a_bucket_with_object_lock_takes_whole_objects_and_parts() {
    let lake = Lake::new(json!({"s3_endpoint": faulty(|_| Fault::RequireChecksum).url()}));
    lake.warehouse.write(&lake.stream, &(0..16).map(|id| lake.large(id)).collect::<Vec<_>>());
    assert!(lake.bucket.head(&lake.files("c")[0]).content_length > Some(6 << 20));
}

#[test]
fn check_refuses_a_server_that_ignores_conditions_unless_they_are_turned_off() {
    let endpoint = faulty(|_| Fault::IgnoreCondition).url();
    let mut lake = Lake::new(json!({"s3_endpoint": endpoint}));
    assert!(refusal(&lake.warehouse.config()).contains("does not honour If-Match"));
    lake.configure(json!({"s3_endpoint": endpoint, "conditional_writes": false}));
    assert_check_passes(&lake.warehouse.config());
    assert!(lake.bucket.keys("").is_empty());
}
