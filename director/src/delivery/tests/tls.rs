//! Which certificates are trusted, and how the others are explained.

use centrifuge_schemas::credentials::ClientIdentity;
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

#[tokio::test]
async fn a_client_certificate_is_shown_and_a_new_one_closes_the_connections_of_the_old() {
    let [server, old, new] = [(); 3].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let (provider, mut roots) =
        (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), rustls::RootCertStore::empty());
    roots.add_parsable_certificates([old.cert.der().clone(), new.cert.der().clone()]);
    let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    let config =
        config.with_client_cert_verifier(verifier.unwrap()).with_single_cert(vec![server.cert.der().clone()], key);
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, newest) =
        (format!("https://localhost:{}", listener.local_addr().unwrap().port()), new.cert.der().clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = match acceptor.accept(stream).into_fallible().await {
                Ok(stream) => stream,
                Err((_, mut refused)) => {
                    // Closing with the request unread would reset the connection before the alert is read.
                    drop(refused.read_to_end(&mut Vec::new()).await);
                    continue;
                }
            };
            let status = if stream.get_ref().1.peer_certificates().unwrap()[0] == newest { 202 } else { 201 };
            tokio::spawn(async move {
                while let Ok(1..) = stream.read(&mut [0; 4096]).await {
                    stream
                        .write_all(format!("HTTP/1.1 {status} Fine\r\ncontent-length: 0\r\n\r\n").as_bytes())
                        .await
                        .unwrap();
                }
            });
        }
    });
    let transport = HttpTransport::new(1024);
    let deliver = async |shown: Option<&rcgen::CertifiedKey<KeyPair>>| {
        let identity =
            shown.map(|it| ClientIdentity { chain: it.cert.pem().into(), key: it.signing_key.serialize_pem().into() });
        let delivery = Delivery { extra_roots: vec![server.cert.der().to_vec()], ..Delivery::default() };
        let crm = DestinationSettings { url: Some(url.clone()), identity, delivery, ..Default::default() };
        let settings = Settings { destinations: [("crm".into(), crm.into())].into(), ..Settings::default() };
        transport.deliver(attempt(Destination::Named("crm".into()), None, &settings.into())).await
    };
    assert_eq!([deliver(Some(&old)).await.status, deliver(Some(&new)).await.status], [Some(201), Some(202)]);
    let refused = deliver(None).await;
    assert!(
        refused.verdict == Verdict::Retry && refused.error.as_ref().unwrap().contains("client_cert"),
        "{refused:?}"
    );
}
