//! Which servers' certificates are accepted.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// A certificate that the operator lists, here or among the system's, is trusted as an issuer, and also as a server's own.
#[derive(Debug)]
pub struct Trust {
    roots: RootCertStore,
    system: &'static Roots,
    listed: Vec<Vec<u8>>,
    /// Whether a server that shows a listed certificate must also be named in it.
    checks_listed_names: bool,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    /// Certificates are DER.
    pub fn only(listed: &[Vec<u8>]) -> Result<Self, String> {
        Self::new(&NO_ROOTS, listed)
    }

    pub fn system_and(listed: &[Vec<u8>]) -> Result<Self, String> {
        Self::new(&SYSTEM_ROOTS, listed)
    }

    fn new(system: &'static Roots, listed: &[Vec<u8>]) -> Result<Self, String> {
        let mut roots = system.store.clone();
        for root in listed {
            roots.add(root.as_slice().into()).map_err(|error| format!("a certificate cannot be used: {error}"))?;
        }
        let provider = Arc::new(aws_lc_rs::default_provider());
        Ok(Self { roots, system, listed: listed.to_vec(), checks_listed_names: true, provider })
    }

    /// For a client that has the server's very certificate, and calls it by an address such as 127.0.0.1.
    pub(super) fn under_any_name(self) -> Self {
        Self { checks_listed_names: false, ..self }
    }

    /// On HTTP/2 one source's hanging requests would use up the streams that all sources share.
    pub fn http1_client(self) -> Result<ClientConfig, String> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.dangerous();
        let mut config = builder.with_custom_certificate_verifier(Arc::new(self)).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) =
            (ParsedCertificate::try_from(shown)?, &self.provider.signature_verification_algorithms);
        let is_listed =
            self.listed.iter().any(|listed| **listed == **shown) || self.system.certificates.contains(shown);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms.all) {
            // The dates are checked before either of these.
            Err(Error::InvalidCertificate(fault)) if is_listed && lacks_only_an_issuer(&fault) => {}
            chained => chained?,
        }
        match verify_server_name(&parsed, name) {
            Err(_) if is_listed && !self.checks_listed_names => {}
            // `openssl req -x509` writes no alternative names unless it is told to.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { expected, presented }))
                if is_listed && presented.is_empty() =>
            {
                if let Some(common) = common_name(shown).filter(|common| !covers(common, &name.to_str())) {
                    return Err(CertificateError::NotValidForNameContext { expected, presented: vec![common] }.into());
                }
            }
            named => named?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// `openssl req -x509` marks its certificate as an issuer's, which a server's own may not be in a chain.
fn lacks_only_an_issuer(fault: &CertificateError) -> bool {
    match fault {
        CertificateError::Other(other) => matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)),
        // Another issuer of the same name gives these, as Debian's own certificate for `localhost` does.
        CertificateError::BadSignature | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            true
        }
        other => *other == CertificateError::UnknownIssuer,
    }
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    /// The object identifier 2.5.4.3 in DER. A string's tag and length follow; a common name has at most 64 letters.
    const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
    let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
    let subject = parsed.subject();
    let at = subject.windows(COMMON_NAME.len()).rposition(|bytes| bytes == COMMON_NAME)?;
    let [_tag, length, text @ ..] = &subject[at + COMMON_NAME.len()..] else { return None };
    Some(String::from_utf8_lossy(text.get(..usize::from(*length)).unwrap_or(text)).into_owned())
}

fn covers(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (_, rest))) => domain.eq_ignore_ascii_case(rest),
        None => pattern.eq_ignore_ascii_case(host),
    }
}

#[derive(Debug)]
struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

static NO_ROOTS: Roots = Roots { certificates: Vec::new(), store: RootCertStore { roots: Vec::new() } };

static SYSTEM_ROOTS: LazyLock<Roots> = LazyLock::new(|| {
    let (found, mut store) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    store.add_parsable_certificates(found.certs.iter().cloned());
    if store.is_empty() {
        tracing::warn!(errors = ?found.errors, "the system has no root certificates; only the config's are trusted");
    }
    Roots { certificates: found.certs, store }
});
