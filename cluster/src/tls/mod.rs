//! The client's side of TLS, for endpoints, Directors and the API: whom it trusts, and what its failures mean.

mod errors;
mod identity;
mod trust;

pub use errors::explain;
pub use identity::{chain, client_certificate};
pub use trust::Trust;

/// Where a command finds the API's certificate.
pub const API_SETTING: &str = "this command's api.tls_cert (or CENTRIFUGE__API__TLS_CERT)";

/// For a command that calls the API. `certificates` are those of `api.tls_cert`, as DER.
pub fn api_client(certificates: &[Vec<u8>]) -> Result<rustls::ClientConfig, String> {
    Trust::system_and(certificates)?.under_any_name().http1_client()
}
