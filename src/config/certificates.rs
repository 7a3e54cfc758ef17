//! Certificates and keys, checked when the config is read and not at the first handshake.

use std::sync::Arc;

use centrifuge_cluster::tls::chain;
use centrifuge_schemas::keys::{KeyError, Result, at, join};
use centrifuge_schemas::parse;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{Error, RootCertStore, ServerConfig};

use super::document::Document;

/// A certificate chain and its key, as PEM.
pub type Identity = (Vec<u8>, Vec<u8>);

/// The files that two keys of `table` name, each given with its name. Each needs the other.
pub fn identity(document: &mut Document, table: &str, pair: [(&str, Option<&str>); 2]) -> Result<Option<Identity>> {
    let mut read = |name, path| {
        let key = join(table, name);
        document.file(&key, path).and_then(|bytes| pem(&bytes)).map_err(at(&key))
    };
    match pair {
        [(_, None), (_, None)] => Ok(None),
        [(certificate, Some(one)), (key, Some(other))] => Ok(Some((read(certificate, one)?, read(key, other)?))),
        [(given, Some(_)), (missing, None)] | [(missing, None), (given, Some(_))] => {
            Err(KeyError::new(&join(table, missing), format!("it is required with {given}")))
        }
    }
}

/// The certificates in the file that `key` names, if it is given, as DER.
pub fn file(document: &mut Document, key: &str, path: Option<&str>) -> Result<Option<Vec<Vec<u8>>>> {
    path.map(|path| roots(&document.file(key, path)?)).transpose().map_err(at(key))
}

/// The file as plain PEM text, however it was encoded.
fn pem(bytes: &[u8]) -> Result<Vec<u8>, String> {
    parse::text(bytes).map(|text| text.as_bytes().to_vec()).map_err(|_| "the file is not PEM text".to_owned())
}

/// The certificates of a PEM file, or the one of a DER file, which is what Windows exports by default.
pub fn roots(bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    const DER_SEQUENCE: &[u8] = &[0x30, 0x82];
    let roots = if bytes.starts_with(DER_SEQUENCE) { vec![bytes.to_vec().into()] } else { chain(&pem(bytes)?)? };
    for (index, root) in roots.iter().enumerate() {
        let damaged = |error| format!("certificate {} of the file cannot be used: {error}", index + 1);
        RootCertStore::empty().add(root.clone()).map_err(damaged)?;
    }
    Ok(roots.iter().map(|root| root.to_vec()).collect())
}

/// For a listener with this chain and key, both PEM.
pub fn server(certificate: &[u8], key: &[u8]) -> Result<ServerConfig, String> {
    let chain = chain(certificate).map_err(|cause| format!("tls_cert: {cause}"))?;
    let key =
        PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls_key: the file holds no unencrypted PEM private key")?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let paired = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = paired.map_err(|error| match error {
        Error::InconsistentKeys(_) => "tls_key does not go with tls_cert: it is another certificate's key".to_owned(),
        Error::InvalidCertificate(_) => {
            "tls_cert: the certificate is damaged or of version 1; make it again with a subject alternative name".into()
        }
        _ => "tls_key: the key is not RSA of 2048 bits or more, ECDSA or Ed25519".to_owned(),
    })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
