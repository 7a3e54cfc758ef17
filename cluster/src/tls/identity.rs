//! A client's own certificate.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

pub fn chain(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| "the file holds no whole PEM certificate".to_owned())
}

/// For a client that shows this chain, both PEM.
pub fn client_certificate(certificate: &[u8], key: &[u8]) -> Result<SingleCertAndKey, String> {
    let chain = chain(certificate).map_err(|cause| format!("client_cert: {cause}"))?;
    let key =
        PrivateKeyDer::from_pem_slice(key).map_err(|_| "client_key: the file holds no unencrypted PEM private key")?;
    let pair = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider());
    pair.map(Into::into).map_err(|error| format!("client_key does not go with client_cert: {error}"))
}
