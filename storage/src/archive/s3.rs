//! The archive on S3, or on a store that speaks its API.

use std::error::Error;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Builder, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_types::service_config::ServiceConfigKey;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use centrifuge_schemas::archive::PREFIX;
use centrifuge_schemas::causes;
use futures_util::FutureExt;
use md5::{Digest, Md5};
use tokio::sync::OnceCell;

use super::store::{Archive, Listed};
use crate::retry::within;
use crate::{Result, StorageError};

/// The SDK sets no limit on a request. This one lets the largest object up a slow link.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// For a request with its retries, and for downloading a body.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(45);
/// The key that checks try. It is outside `v1/`, so no replay reads it.
const PROBE_KEY: &str = "check";

struct S3Archive {
    location: String,
    bucket: String,
    /// Empty, or ends in `/`.
    prefix: String,
    endpoint: Option<String>,
    /// Made at first use, because finding the region and the way to name the bucket can take requests.
    connection: OnceCell<Connection>,
}

struct Connection {
    client: Client,
    /// Whether the store is at an address other than AWS's usual one.
    is_custom: bool,
}

/// `place` is `bucket/prefix`.
pub(super) fn open(place: &str, endpoint: Option<&str>) -> Result<Arc<dyn Archive>> {
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_')) {
        return Err(StorageError::Invalid("the URL has no valid bucket; archive.url is s3://bucket/prefix".into()));
    }
    let prefix: String = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
    Ok(Arc::new(S3Archive {
        location: format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned(),
        bucket: bucket.to_owned(),
        prefix,
        endpoint: endpoint.map(parse_endpoint).transpose()?,
        connection: OnceCell::new(),
    }))
}

impl S3Archive {
    async fn connection(&self) -> Result<&Connection> {
        self.connection.get_or_try_init(|| Box::pin(self.connect())).await
    }

    async fn client(&self) -> Result<&Client> {
        Ok(&self.connection().await?.client)
    }

    async fn connect(&self) -> Result<Connection> {
        // The region of the machine that this runs on says nothing about another store.
        let stated = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
        let shared = load(stated.or_else(ProfileFileRegionProvider::new())).await;
        let Some(endpoint) = self.endpoint.clone().or_else(|| configured_endpoint(&shared)) else {
            let client = Client::new(&load(RegionProviderChain::default_provider()).await);
            return Ok(Connection { client, is_custom: false });
        };
        // Other stores seldom have AWS's newer checksums.
        let config = Builder::from(&shared)
            .endpoint_url(&endpoint)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        let client = |in_path| Client::from_conf(config.clone().force_path_style(in_path).build());
        let client = if has_domain(&endpoint) {
            self.choose_addressing(client(true), client(false)).await?
        } else {
            client(true)
        };
        Ok(Connection { client, is_custom: true })
    }

    /// Most stores take the bucket in the path, and have no host name for it. Some take only the host name, and each of
    /// those says so with an error code of its own.
    async fn choose_addressing(&self, in_path: Client, in_host: Client) -> Result<Client> {
        let list = |client: &Client| client.list_objects_v2().bucket(&self.bucket).prefix(&self.prefix).max_keys(1);
        let Err(refusal) = list(&in_path).send().await else { return Ok(in_path) };
        if refusal.raw_response().is_none_or(|reply| reply.status().is_server_error()) {
            return Err(self.error("", &refusal));
        }
        match list(&in_host).send().await {
            Ok(_) => Ok(in_host),
            Err(second) if asks_for_host(&refusal) => Err(self.error("", &second)),
            Err(_) => Err(self.error("", &refusal)),
        }
    }

    /// An object that is gone, or is in cold storage, is refused only after the right to read it was found.
    async fn try_reading(&self, key: &str) -> Result<()> {
        match self.client().await?.get_object().bucket(&self.bucket).key(self.key(key)).send().await {
            Err(error) if !matches!(error.code(), Some("NoSuchKey" | "InvalidObjectState")) => {
                Err(name_missing_right("s3:GetObject", self.error(key, &error)))
            }
            _ => Ok(()),
        }
    }

    async fn download(&self, key: &str, range: Option<String>) -> Result<Bytes> {
        let request = self.client().await?.get_object().bucket(&self.bucket).key(self.key(key)).set_range(range);
        let object = request.send().await.map_err(|error| self.error(key, &error))?;
        let body = within(OPERATION_TIMEOUT, &self.location, object.body.collect().map(Ok)).await?;
        Ok(body.map_err(|error| self.unreachable(&error))?.into_bytes())
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Built from the reply's code and message alone: its raw text can repeat the request's credentials.
    fn error(&self, key: &str, error: &(impl Error + ProvideErrorMetadata + 'static)) -> StorageError {
        let Some(code) = error.code() else { return self.unreachable(error) };
        let message = format!("{}: {code}: {}", self.location, error.message().unwrap_or_default().escape_debug());
        match code {
            "NoSuchKey" => StorageError::Missing(format!("{}/{key}", self.location)),
            "NoSuchBucket"
            | "AccessDenied"
            | "InvalidAccessKeyId"
            | "SignatureDoesNotMatch"
            | "InvalidBucketName"
            | "InvalidObjectState" => StorageError::Invalid(message),
            "PermanentRedirect" | "AuthorizationHeaderMalformed" => {
                StorageError::Invalid(format!("{message}; set AWS_REGION to the bucket's region"))
            }
            _ => StorageError::Unavailable(message),
        }
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> StorageError {
        let mut chain: Vec<_> = causes(error).map(ToString::to_string).collect();
        chain.dedup();
        let at = self.endpoint.as_ref().map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        StorageError::Unavailable(format!("{}{at}: {}", self.location, chain.join(": ")))
    }
}

fn parse_endpoint(text: &str) -> Result<String> {
    let plain = |url: &url::Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
    let url = url::Url::parse(text).ok().filter(plain).ok_or_else(|| {
        StorageError::Invalid("archive.endpoint must be an http:// or https:// URL without credentials".into())
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

async fn load(region: RegionProviderChain) -> SdkConfig {
    let timeouts =
        TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).operation_timeout(OPERATION_TIMEOUT);
    let loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    loader.region(region.or_else(Region::new("us-east-1"))).load().await
}

/// From `AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL` or the profile. The SDK finds it too, but does not tell.
fn configured_endpoint(shared: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
    let for_s3 = key.ok().zip(shared.service_config()).and_then(|(key, config)| config.load_config(key));
    for_s3.or_else(|| shared.endpoint_url().map(str::to_owned))
}

/// Whether `BUCKET.HOST` would be the same owner's. For a host such as `minio` it would be someone else's.
fn has_domain(endpoint: &str) -> bool {
    let is_whole = |domain: &str| domain.trim_end_matches('.').contains('.') || domain == "localhost";
    url::Url::parse(endpoint).is_ok_and(|url| url.domain().is_some_and(is_whole))
}

/// Only decides which of two refusals to show.
fn asks_for_host(refusal: &impl ProvideErrorMetadata) -> bool {
    let words = [refusal.code(), refusal.message()].map(Option::unwrap_or_default).concat().to_lowercase();
    ["virtual", "path", "domain"].iter().any(|word| words.contains(word))
}

fn name_missing_right(right: &str, error: StorageError) -> StorageError {
    match error {
        StorageError::Invalid(text) if text.contains("AccessDenied") => {
            StorageError::Invalid(format!("{text}; the credentials need {right}"))
        }
        other => other,
    }
}

#[async_trait]
impl Archive for S3Archive {
    fn location(&self) -> &str {
        &self.location
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        let Connection { client, is_custom } = self.connection().await?;
        // A bucket with Object Lock takes no object without a checksum, and this is the one that every store knows.
        let digest = is_custom.then(|| BASE64_STANDARD.encode(Md5::digest(&body)));
        let request = client.put_object().bucket(&self.bucket).key(self.key(key)).set_content_md5(digest);
        request.body(body.into()).send().await.map(drop).map_err(|error| self.error(key, &error))
    }

    async fn objects(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Listed>> {
        let request = self.client().await?.list_objects_v2().bucket(&self.bucket).prefix(self.key(prefix));
        let mut pages = request.set_start_after(after.map(|key| self.key(key))).into_paginator().send();
        // A page can be empty though more follow.
        while let Some(page) = pages.try_next().await.map_err(|error| self.error(prefix, &error))? {
            let listed = page.contents().iter().filter_map(|object| {
                let key = object.key()?.strip_prefix(&self.prefix)?;
                let size = object.size().unwrap_or_default().unsigned_abs();
                // Consoles make empty objects that stand for folders.
                (!key.is_empty() && !key.ends_with('/')).then(|| Listed { key: key.to_owned(), size })
            });
            let listed: Vec<_> = listed.collect();
            if !listed.is_empty() {
                return Ok(listed);
            }
        }
        Ok(Vec::new())
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        self.download(key, None).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        self.download(key, Some(format!("bytes={}-{}", range.start, range.end.saturating_sub(1)))).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        match self.client().await?.delete_object().bucket(&self.bucket).key(self.key(key)).send().await {
            // AWS says nothing of a missing key, and Google Cloud Storage does.
            Err(error) if error.code() != Some("NoSuchKey") => {
                Err(name_missing_right("s3:DeleteObject", self.error(key, &error)))
            }
            _ => Ok(()),
        }
    }

    /// Beginning an upload takes the same right as writing an object, and leaves none.
    async fn check(&self) -> Result<()> {
        self.list("", None).await.map_err(|error| name_missing_right("s3:ListBucket", error))?;
        let (client, key) = (self.client().await?, self.key(PROBE_KEY));
        // The SDK states no length for an empty POST, and Google Cloud Storage refuses that.
        let begin = client.create_multipart_upload().bucket(&self.bucket).key(&key).customize();
        let begun = begin.mutate_request(|request| drop(request.headers_mut().insert("content-length", "0"))).send();
        let upload =
            begun.await.map_err(|error| name_missing_right("s3:PutObject", self.error(PROBE_KEY, &error)))?.upload_id;
        let abort = client.abort_multipart_upload().bucket(&self.bucket).key(&key).set_upload_id(upload);
        if let Err(error) = abort.send().await {
            tracing::warn!(error = %self.error(PROBE_KEY, &error), "could not withdraw the archive's empty trial upload");
        }
        Ok(())
    }

    async fn check_reading(&self) -> Result<()> {
        if let Some(key) = self.list(PREFIX, None).await?.first() {
            return self.try_reading(key).await;
        }
        match self.try_reading(PROBE_KEY).await {
            // AWS also denies a missing key to one who may read it, but may list only the prefix.
            Err(StorageError::Invalid(_)) => self.put(PROBE_KEY, Bytes::from_static(b"check")).await?,
            outcome => return outcome,
        }
        let outcome = self.try_reading(PROBE_KEY).await;
        if let Err(error) = self.delete(PROBE_KEY).await {
            tracing::debug!(%error, "the trial object stays");
        }
        outcome
    }
}
