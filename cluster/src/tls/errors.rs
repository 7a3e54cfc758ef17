//! TLS failures in words. The libraries give the names of their enums' variants.

use std::error::Error as StdError;
use std::fmt::Debug;

use centrifuge_schemas::{Timestamp, causes};
use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};

/// How many of a certificate's names an error lists.
const NAMES: usize = 4;
const NOTHING_IN_COMMON: &str = "TLS 1.2 or 1.3 with a modern cipher is needed";

/// `None` unless TLS is the cause. `setting` is where the user can name a certificate to trust.
pub fn explain(error: &(dyn StdError + 'static), setting: &str) -> Option<String> {
    let words = match causes(error).find_map(|cause| cause.downcast_ref())? {
        Error::InvalidCertificate(fault) => format!("the server's certificate {}", certificate(fault, setting)),
        Error::AlertReceived(alert) => format!("the server {}", refusal(*alert)),
        Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            "the server does not speak TLS on this port; its URL may need http://".to_owned()
        }
        Error::InvalidMessage(fault) => format!("the server sent a damaged message ({})", spaced(fault)),
        Error::PeerIncompatible(fault) => format!("the server is too old ({}); {NOTHING_IN_COMMON}", spaced(fault)),
        Error::PeerMisbehaved(fault) => format!("the server broke the protocol ({})", spaced(fault)),
        Error::InappropriateMessage { .. } | Error::InappropriateHandshakeMessage { .. } => {
            "the server sent a message out of turn".to_owned()
        }
        Error::NoCertificatesPresented => "the server showed no certificate".to_owned(),
        Error::General(words) => words.clone(),
        other => spaced(other),
    };
    Some(format!("TLS failed: {words}"))
}

fn certificate(fault: &CertificateError, setting: &str) -> String {
    let untrusted = |why| format!("{why}; to trust it, put it or its issuer's certificate in {setting}");
    match fault {
        CertificateError::UnknownIssuer => {
            untrusted("is from an issuer that is not trusted, or comes without its intermediate certificates")
        }
        CertificateError::BadSignature | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            untrusted("is not signed by the trusted issuer of that name")
        }
        CertificateError::ExpiredContext { not_after, .. } => format!("expired at {}", date(*not_after)),
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}; one of the two clocks may be wrong", date(*not_before))
        }
        CertificateError::NotValidForNameContext { expected, presented } if presented.is_empty() => {
            format!("names no host; it needs {} as a subject alternative name", expected.to_str())
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            let names: Vec<_> = presented.iter().take(NAMES).map(|name| bare(name)).collect();
            let more = if presented.len() > NAMES { " and others" } else { "" };
            format!("is for {}{more}, not for {}", names.join(", "), expected.to_str())
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "is not meant for a server: its extended key usage lacks serverAuth".to_owned()
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. } => {
            "is signed in a way that is not accepted, such as with SHA-1".to_owned()
        }
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                format!("is self-signed or an issuer's own, and not trusted; to trust it, put it in {setting}")
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                "has the obsolete version 1; make it again with a subject alternative name".to_owned()
            }
            _ => format!("cannot be used ({})", spaced(&other.0)),
        },
        other => format!("cannot be used ({})", spaced(other)),
    }
}

fn refusal(alert: AlertDescription) -> String {
    match alert {
        AlertDescription::CertificateRequired | AlertDescription::BadCertificate => {
            "asks for a client certificate, and has got none that it accepts; see client_cert".to_owned()
        }
        AlertDescription::UnknownCA | AlertDescription::CertificateUnknown | AlertDescription::DecryptError => {
            "does not trust the client certificate; see client_cert".to_owned()
        }
        AlertDescription::CertificateExpired | AlertDescription::CertificateRevoked => {
            "says that the client certificate has expired or is revoked".to_owned()
        }
        AlertDescription::UnrecognisedName => "has no certificate for this host's name".to_owned(),
        AlertDescription::NoApplicationProtocol => "does not offer this version of HTTP".to_owned(),
        AlertDescription::ProtocolVersion | AlertDescription::InsufficientSecurity => {
            format!("has no version or cipher in common with Centrifuge; {NOTHING_IN_COMMON}")
        }
        AlertDescription::HandshakeFailure => {
            "refused the handshake; it may want a client certificate, another host's name or an old cipher".to_owned()
        }
        other => format!("broke off ({})", spaced(&other)),
    }
}

fn date(time: UnixTime) -> Timestamp {
    Timestamp::from_micros(i64::try_from(time.as_secs()).unwrap_or(i64::MAX).saturating_mul(1_000_000))
}

/// From `DnsName("example.com")`, as webpki lists names. The text is the server's, so it is kept short and printable.
fn bare(name: &str) -> String {
    let inner = name.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')')).unwrap_or(name);
    inner.trim_matches('"').chars().filter(|c| !c.is_control()).take(80).collect()
}

/// `bad record mac` for the variant `BadRecordMac`.
fn spaced(variant: &impl Debug) -> String {
    let (mut words, mut in_word) = (String::new(), false);
    for letter in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && in_word {
            words.push(' ');
        }
        in_word = !letter.is_ascii_uppercase();
        words.push(letter.to_ascii_lowercase());
    }
    words
}
