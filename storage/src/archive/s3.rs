//! The archive on S3, or on a store that speaks its API.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Builder, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::ProvideErrorMetadata;
use bytes::Bytes;
use tokio::sync::OnceCell;

use super::Archive;
use crate::{Result, StorageError};

/// The SDK sets no limit on a request. This one lets the largest object up a slow link.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// For a request with its retries, and for downloading a body.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) struct S3Archive {
    location: String,
    bucket: String,
    /// Empty, or ends in `/`.
    prefix: String,
    endpoint: Option<String>,
    /// Made at first use, because finding the region can take a request.
    client: OnceCell<Client>,
}

impl S3Archive {
    /// `place` is `bucket/prefix`.
    pub fn new(place: &str, endpoint: Option<&str>) -> Result<Self> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_')) {
            return Err(StorageError::Invalid("archive.url has no valid bucket; write s3://bucket/prefix".into()));
        }
        let prefix: String = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        Ok(Self {
            location: format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned(),
            bucket: bucket.to_owned(),
            prefix,
            endpoint: endpoint.map(parse_endpoint).transpose()?,
            client: OnceCell::new(),
        })
    }

    async fn client(&self) -> &Client {
        self.client.get_or_init(|| Box::pin(connect(self.endpoint.as_deref()))).await
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Built from the reply's code and message alone: its raw text can repeat the request's credentials.
    fn error(&self, key: &str, error: &(impl Error + ProvideErrorMetadata)) -> StorageError {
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

    fn unreachable(&self, error: &dyn Error) -> StorageError {
        let causes = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
        let at = self.endpoint.as_ref().map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        StorageError::Unavailable(format!("{}{at}: {}", self.location, causes.collect::<Vec<_>>().join(": ")))
    }
}

fn parse_endpoint(text: &str) -> Result<String> {
    let plain = |url: &url::Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
    let url = url::Url::parse(text).ok().filter(plain).ok_or_else(|| {
        StorageError::Invalid("archive.endpoint must be an http:// or https:// URL without credentials".into())
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

async fn connect(endpoint: Option<&str>) -> Client {
    let timeouts =
        TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).operation_timeout(OPERATION_TIMEOUT);
    // The region of the machine that this runs on says nothing about another store.
    let region = match endpoint {
        Some(_) => RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new()),
        None => RegionProviderChain::default_provider(),
    };
    let loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    let shared = loader.region(region.or_else(Region::new("us-east-1"))).load().await;
    let mut config = Builder::from(&shared);
    if let Some(endpoint) = endpoint.or(shared.endpoint_url()) {
        // Other stores seldom have a host name for each bucket, or AWS's newer checksums.
        config = config
            .endpoint_url(endpoint)
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    }
    Client::from_conf(config.build())
}

#[async_trait]
impl Archive for S3Archive {
    fn location(&self) -> &str {
        &self.location
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        let request = self.client().await.put_object().bucket(&self.bucket).key(self.key(key)).body(body.into());
        request.send().await.map(drop).map_err(|error| self.error(key, &error))
    }

    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>> {
        let request = self.client().await.list_objects_v2().bucket(&self.bucket).prefix(self.key(prefix));
        let mut pages = request.set_start_after(after.map(|key| self.key(key))).into_paginator().send();
        // A page can be empty though more follow.
        while let Some(page) = pages.try_next().await.map_err(|error| self.error(prefix, &error))? {
            let keys = page.contents().iter().filter_map(|object| object.key()?.strip_prefix(&self.prefix));
            // Consoles make empty objects that stand for folders.
            let keys: Vec<_> = keys.filter(|key| !key.is_empty() && !key.ends_with('/')).map(str::to_owned).collect();
            if !keys.is_empty() {
                return Ok(keys);
            }
        }
        Ok(Vec::new())
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        let request = self.client().await.get_object().bucket(&self.bucket).key(self.key(key));
        let object = request.send().await.map_err(|error| self.error(key, &error))?;
        let body = tokio::time::timeout(OPERATION_TIMEOUT, object.body.collect()).await;
        Ok(body.map_err(|error| self.unreachable(&error))?.map_err(|error| self.unreachable(&error))?.into_bytes())
    }

    /// Beginning an upload takes the same right as writing an object, and leaves none.
    async fn check(&self) -> Result<()> {
        self.list("", None).await?;
        let (client, key) = (self.client().await, self.key("check"));
        let begun = client.create_multipart_upload().bucket(&self.bucket).key(&key).send().await;
        let upload = begun.map_err(|error| self.error("check", &error))?.upload_id;
        let abort = client.abort_multipart_upload().bucket(&self.bucket).key(&key).set_upload_id(upload);
        if let Err(error) = abort.send().await {
            tracing::warn!(error = %self.error("check", &error), "could not withdraw the archive's empty trial upload");
        }
        Ok(())
    }
}
