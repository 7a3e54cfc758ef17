//! Which certificates are trusted, and how the others are explained.

use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio_rustls::TlsAcceptor;

use super::*;

/// An attempt on `localhost`, which shows a certificate as `openssl req -x509` makes it, after `adjust`.
async fn outcome(is_listed: bool, adjust: fn(&mut CertificateParams)) -> Outcome {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "localhost");
    adjust(&mut params);
    let certificate = params.self_signed(&key).unwrap().der().clone();
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        let mut stream = acceptor.accept(listener.accept().await?.0).await?;
        assert_ne!(stream.read(&mut [0; 4096]).await?, 0);
        stream.write_all(b"HTTP/1.1 204 Fine\r\n\r\n").await?;
        stream.shutdown().await
    });
    let mut settings = allowing_loopback();
    settings.delivery.extra_roots.extend(is_listed.then(|| certificate.to_vec()));
    HttpTransport::new(1024).deliver(to_host(url, &Arc::new(settings))).await
}

fn name(params: &mut CertificateParams, name: &str) {
    params.subject_alt_names = CertificateParams::new([name.to_owned()]).unwrap().subject_alt_names;
}

#[tokio::test]
async fn an_endpoints_own_certificate_can_be_trusted() {
    assert_eq!(outcome(true, |_| {}).await.status, Some(204));
    assert_eq!(outcome(true, |params| name(params, "localhost")).await.status, Some(204));
    assert_eq!(outcome(true, |params| params.is_ca = IsCa::NoCa).await.status, Some(204));
}

#[tokio::test]
async fn a_certificate_that_is_refused_is_explained() {
    let for_clients = |params: &mut CertificateParams| {
        (params.is_ca, params.extended_key_usages) = (IsCa::NoCa, vec![ExtendedKeyUsagePurpose::ClientAuth]);
    };
    for (outcome, words) in [
        (outcome(false, |_| {}).await, "self-signed"),
        (outcome(false, |params| params.is_ca = IsCa::NoCa).await, "put it or its issuer's certificate in ca_file"),
        (outcome(true, |params| name(params, "other.test")).await, "is for other.test, not for localhost"),
        (outcome(true, |params| params.distinguished_name.push(DnType::CommonName, "x")).await, "is for x, not for"),
        (outcome(true, |params| params.not_after = date_time_ymd(2001, 2, 3)).await, "expired at 2001-02-03"),
        (outcome(true, |params| params.not_before = date_time_ymd(3001, 2, 3)).await, "not valid before 3001-02-03"),
        (outcome(true, for_clients).await, "not meant for a server"),
    ] {
        assert!(
            outcome.failure == Some(Failure::Tls) && outcome.error.as_ref().unwrap().contains(words),
            "{outcome:?}"
        );
    }
}
