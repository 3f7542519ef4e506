use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::runtime::Runtime;

use crate::{shared, unique_name};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static SHARED: LazyLock<Client> = LazyLock::new(|| client(&shared::s3().settings("")));

fn client(settings: &Value) -> Client {
    let text = |name: &str| settings[name].as_str().map(String::from);
    let [id, secret] = ["access_key_id", "secret_access_key"].map(|name| text(name).expect(name));
    let mut config = aws_sdk_s3::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .credentials_provider(Credentials::new(id, secret, text("session_token"), None, "tests"))
        .region(Region::new(text("s3_bucket_region").unwrap_or("us-east-1".into())))
        .force_path_style(true);
    config.set_endpoint_url(text("s3_endpoint"));
    Client::from_conf(config.build())
}

#[derive(Clone)]
pub struct Bucket {
    client: Client,
    name: String,
}

impl Bucket {
    /// A new bucket on the shared server.
    pub fn create() -> Self {
        Self { client: SHARED.clone(), name: unique_name("test").replace('_', "-") }.created()
    }

    pub fn created(self) -> Self {
        RUNTIME.block_on(self.client.create_bucket().bucket(&self.name).send()).unwrap();
        self
    }

    /// The bucket that a destination's settings name.
    pub fn of(settings: &Value) -> Self {
        let is_shared = settings["s3_endpoint"] == shared::s3().url();
        let name = settings["s3_bucket_name"].as_str().unwrap().to_owned();
        Self { client: if is_shared { SHARED.clone() } else { client(settings) }, name }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its settings, with files that close after a second so that no test waits long for a state.
    pub fn settings(&self) -> Value {
        let mut settings = shared::s3().settings(self.name());
        settings["file_age_seconds"] = 1.into();
        settings
    }

    /// The keys that start with `prefix`, sorted.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let pages =
            self.client.list_objects_v2().bucket(self.name()).prefix(prefix).into_paginator().send().try_collect();
        let objects = RUNTIME.block_on(pages).unwrap().into_iter().flat_map(|page| page.contents.unwrap_or_default());
        objects.filter_map(|object| object.key).collect()
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        RUNTIME.block_on(async {
            let object = self.client.get_object().bucket(self.name()).key(key).send().await.expect(key);
            object.body.collect().await.unwrap().to_vec()
        })
    }

    /// A gzip object's text. Only its first member is read, as some readers do.
    pub fn text(&self, key: &str) -> String {
        let mut text = String::new();
        flate2::read::GzDecoder::new(&self.get(key)[..]).read_to_string(&mut text).unwrap();
        text
    }

    /// The lines of a raw file, each as the exact JSON of its fields, less a string's quotes, and with its key put back.
    pub fn lines(&self, key: &str) -> Vec<HashMap<String, String>> {
        let text = |json: &RawValue| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
        let fields = |line| serde_json::from_str::<HashMap<String, &RawValue>>(line).unwrap().into_iter();
        let file = self.text(key);
        let with_key = |mut line: HashMap<String, String>| {
            let id = line["_airbyte_data"].strip_prefix(r#"{"_id":"#).and_then(|rest| rest.split([',', '}']).next());
            if let Some(id) = id.map(|id| id.trim_matches('"').to_owned()) {
                line.entry("_ab_key".into()).or_insert(id);
            }
            line
        };
        file.lines().map(|line| with_key(fields(line).map(|(name, json)| (name, text(json))).collect())).collect()
    }

    pub fn json(&self, key: &str) -> Value {
        serde_json::from_slice(&self.get(key)).unwrap()
    }

    pub fn head(&self, key: &str) -> HeadObjectOutput {
        RUNTIME.block_on(self.client.head_object().bucket(self.name()).key(key).send()).unwrap()
    }

    pub fn put(&self, key: &str, body: impl Into<Vec<u8>>) {
        RUNTIME
            .block_on(self.client.put_object().bucket(self.name()).key(key).body(body.into().into()).send())
            .unwrap();
    }

    pub fn delete(&self, key: &str) {
        RUNTIME.block_on(self.client.delete_object().bucket(self.name()).key(key).send()).unwrap();
    }

    /// How many multipart uploads to this key are unfinished.
    pub fn open_uploads(&self, key: &str) -> usize {
        RUNTIME
            .block_on(self.client.list_multipart_uploads().bucket(self.name()).prefix(key).send())
            .unwrap()
            .uploads()
            .len()
    }
}
