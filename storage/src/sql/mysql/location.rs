//! A MySQL URL, as the options to connect with.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::RootCertStore;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use url::Url;

use crate::{Result, StorageError};

/// As sqlx spells them. It ignores any other, and so would connect without the protection that one asks for.
const OPTIONS: [&str; 10] = [
    "ssl-mode",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "tls-sni-servername",
    "socket",
    "charset",
    "collation",
    "time-zone",
    "statement-cache-capacity",
];
const FILES: [&str; 3] = ["ssl-ca", "ssl-cert", "ssl-key"];

/// As PEM. sqlx has only its own list of public CAs, and gives up at a certificate that it cannot use.
static SYSTEM_ROOTS: LazyLock<String> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs.into_iter();
    let usable = roots.filter(|root| RootCertStore::empty().add(root.clone()).is_ok());
    let pem =
        |root| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(root));
    usable.map(pem).collect()
});

fn invalid(cause: &str) -> StorageError {
    StorageError::Invalid(format!("the MySQL URL {cause}"))
}

/// The server's `host:port`, and how to connect to it.
pub(super) fn parse(text: &str) -> Result<(String, MySqlConnectOptions)> {
    let mut url =
        parse_url(text).map_err(|cause| invalid(&format!("{cause}; write mysql://user:password@host:port")))?;
    let pairs = url.query_pairs().map(|(name, value)| option(&name, &value)).collect::<Result<Vec<_>>>()?;
    let mut given = BTreeSet::new();
    if let Some((twice, _)) = pairs.iter().find(|(name, _)| !given.insert(*name)) {
        return Err(invalid(&format!("has {twice} twice")));
    }
    if given.contains("ssl-cert") != given.contains("ssl-key") {
        return Err(invalid("needs both ssl-cert and ssl-key, or neither"));
    }
    url.query_pairs_mut().clear().extend_pairs(&pairs);
    let mut options =
        MySqlConnectOptions::from_url(&url).map_err(|_| invalid("has an option with an invalid value"))?;
    let stated = given.contains("ssl-mode").then(|| options.get_ssl_mode());
    let mode = ssl_mode(stated, given.contains("ssl-ca"), is_local(&options))?;
    if matches!(mode, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity) && !given.contains("ssl-ca") {
        options = options.ssl_ca_from_pem(SYSTEM_ROOTS.clone().into_bytes());
    }
    Ok((format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(3306)), options.ssl_mode(mode)))
}

/// The credentials are split off first, so that a password with `#`, `/` or `@` works without being encoded.
fn parse_url(text: &str) -> std::result::Result<Url, String> {
    let rest = text.trim().split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("mysql"));
    let (_, rest) = rest.ok_or("does not begin with mysql://")?;
    let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = credentials.split_once(':').map_or((credentials, None), |(a, b)| (a, Some(b)));
    let mut url = Url::parse(&format!("mysql://{place}")).map_err(|error| format!("is invalid ({error})"))?;
    url.set_username(user).and(url.set_password(password)).map_err(|()| "has no host")?;
    // Each JobDB is a database of its own.
    url.set_path("");
    Ok(url)
}

/// Other clients write `sslMode` or `ssl_mode`, and `verify-ca`.
fn option(name: &str, value: &str) -> Result<(&'static str, String)> {
    let plain = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
    let Some(known) = OPTIONS.into_iter().find(|known| plain(known) == plain(name)) else {
        return Err(invalid(&format!("has the unknown option {name:?}; the options are {}", OPTIONS.join(", "))));
    };
    let value = if known == "ssl-mode" { value.replace('-', "_") } else { value.to_owned() };
    if known == "ssl-mode" && value.parse::<MySqlSslMode>().is_err() {
        return Err(invalid("has an ssl-mode other than verify_identity, verify_ca, required, preferred or disabled"));
    }
    // sqlx also takes the PEM text itself.
    if FILES.contains(&known) && !value.trim().starts_with("-----BEGIN") {
        std::fs::read(&value).map_err(|error| invalid(&format!("has an {known} that cannot be read: {error}")))?;
    }
    Ok((known, value))
}

fn is_local(options: &MySqlConnectOptions) -> bool {
    let host = options.get_host();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    options.get_socket().is_some()
        || host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// The password and every payload cross this connection, so only the URL's own word makes it less safe.
fn ssl_mode(stated: Option<MySqlSslMode>, has_ca: bool, is_local: bool) -> Result<MySqlSslMode> {
    match stated {
        None if !is_local => Ok(MySqlSslMode::VerifyIdentity),
        None | Some(MySqlSslMode::Required) if has_ca => Ok(MySqlSslMode::VerifyCa),
        None => Ok(MySqlSslMode::Preferred),
        Some(MySqlSslMode::Preferred | MySqlSslMode::Disabled) if has_ca => {
            Err(invalid("has an ssl-ca that its ssl-mode would not use; leave one of them out"))
        }
        Some(mode) => Ok(mode),
    }
}
