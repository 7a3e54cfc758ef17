//! Amazon MSK's IAM authentication. Its OAUTHBEARER token is a presigned URL of the action `kafka-cluster:Connect`.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use tokio::runtime::Runtime;
use url::Url;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// As AWS's own signers have it.
const LIFE: Duration = Duration::from_mins(15);
const TIMEOUT: Duration = Duration::from_secs(10);

/// librdkafka asks on threads that have no runtime, and on threads that must not block theirs.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("msk-iam").enable_all().build()
});

/// Signs with the credentials that the AWS tools would use. Its clones share them.
#[derive(Clone)]
pub struct MskIam {
    region: String,
    provider: Arc<Mutex<Option<SharedCredentialsProvider>>>,
}

impl MskIam {
    /// The region is that in the brokers' names, as in `b-1.name.c2.kafka.eu-west-1.amazonaws.com`, or else `fallback`.
    pub fn new(brokers: &str, fallback: Option<&str>) -> Option<Self> {
        let labels = Vec::from_iter(brokers.split(['.', ',', ':']));
        let named = labels.windows(3).find(|labels| labels[0].starts_with("kafka") && labels[2] == "amazonaws");
        Some(Self { region: named.map(|labels| labels[1]).or(fallback)?.to_owned(), provider: Arc::default() })
    }

    /// It blocks.
    pub(super) fn token(&self) -> Result<OAuthToken, Failure> {
        let task = RUNTIME.as_ref().map_err(ToString::to_string)?.spawn(self.clone().credentials());
        let (credentials, now) = (futures_executor::block_on(task)??, SystemTime::now());
        let expiry = credentials.expiry().map_or(now + LIFE, |expiry| expiry.min(now + LIFE));
        let lifetime_ms = i64::try_from(expiry.duration_since(UNIX_EPOCH)?.as_millis())?;
        Ok(OAuthToken {
            token: msk_token(&self.region, credentials, now)?,
            principal_name: "centrifuge".into(),
            lifetime_ms,
        })
    }

    async fn credentials(self) -> Result<Credentials, Failure> {
        let find = async {
            let known = self.provider.lock().clone();
            let provider = match known {
                Some(provider) => provider,
                None => {
                    let config =
                        aws_config::defaults(BehaviorVersion::latest()).region(Region::new(self.region)).load().await;
                    self.provider.lock().insert(config.credentials_provider().ok_or("there is no provider")?).clone()
                }
            };
            Ok::<_, Failure>(provider.provide_credentials().await?)
        };
        let found = tokio::time::timeout(TIMEOUT, find).await.map_err(Failure::from).flatten();
        found.map_err(|error| format!("kafka.auth = \"msk-iam\" finds no AWS credentials: {error}").into())
    }
}

pub fn msk_token(region: &str, credentials: Credentials, time: SystemTime) -> Result<String, Failure> {
    let mut url = Url::parse(&format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"))?;
    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(LIFE));
    let identity = credentials.into();
    let parameters =
        SigningParams::builder().identity(&identity).region(region).name("kafka-cluster").time(time).settings(settings);
    let request = SignableRequest::new("GET", url.as_str(), std::iter::empty(), SignableBody::Bytes(&[]))?;
    let (_, mut added) = sign(request, &parameters.build()?.into())?.into_parts().0.into_parts();
    added.sort_by_key(|(name, _)| *name == "X-Amz-Signature");
    url.query_pairs_mut()
        .extend_pairs(added)
        .append_pair("User-Agent", concat!("centrifuge/", env!("CARGO_PKG_VERSION")));
    Ok(URL_SAFE_NO_PAD.encode(url.as_str()))
}
