//! The HTTP client for services that the operator names: Consul, the collector and Centrifuge's own API. Deliveries
//! have their own, in the Director.

use reqwest::ClientBuilder;
use reqwest::redirect::Policy;
use rustls::ClientConfig;
use url::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    Never,
    /// The one that `HTTPS_PROXY` or `HTTP_PROXY` names.
    FromEnvironment,
}

/// It follows no redirect, which would take a token elsewhere. `tls` is called only for an `https` URL, so that plain
/// HTTP works on a machine without CA certificates.
pub fn client(
    url: &Url,
    proxy: Proxy,
    tls: impl FnOnce() -> Result<ClientConfig, String>,
) -> Result<ClientBuilder, String> {
    let builder = ClientBuilder::new().redirect(Policy::none());
    let builder = if proxy == Proxy::Never { builder.no_proxy() } else { builder };
    Ok(if url.scheme() == "https" { builder.tls_backend_preconfigured(tls()?) } else { builder.tls_certs_only([]) })
}
