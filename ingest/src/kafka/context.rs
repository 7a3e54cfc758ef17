//! What librdkafka reports on the side. It repeats itself many times a second while a broker is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::msk::MskIam;

/// Lets a lasting problem be logged now and then.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    const EVERY: Duration = Duration::from_secs(30);

    pub fn due(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= Self::EVERY);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

/// Keeps a client's latest complaint, because a call that fails says only that it timed out.
#[derive(Clone, Default)]
pub struct Context(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    /// From TLS or SASL. It says more than that some other broker is away.
    refusal: Option<(Instant, String)>,
    complaint: Option<(Instant, String)>,
    all_down: Option<Instant>,
    msk_iam: Option<MskIam>,
}

impl Context {
    /// librdkafka repeats a complaint at least this often while it holds.
    const FRESH: Duration = Duration::from_secs(60);

    /// `error`, with what lies behind it.
    pub fn explain(&self, error: &KafkaError) -> String {
        let error = error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
        self.because(error)
    }

    /// `symptom`, with what lies behind it.
    pub fn because(&self, symptom: String) -> String {
        let heard = self.0.lock();
        match heard.refusal.iter().chain(&heard.complaint).find(|(at, _)| at.elapsed() < Self::FRESH) {
            Some((_, cause)) => format!("{symptom}: {cause}"),
            None => symptom,
        }
    }

    pub fn sign_with(&self, msk_iam: &MskIam) {
        self.0.lock().msk_iam = Some(msk_iam.clone());
    }

    /// Whether every broker has failed at once, at `moment` or later.
    pub fn all_down_since(&self, moment: Instant) -> bool {
        self.0.lock().all_down.is_some_and(|at| at >= moment)
    }
}

impl AsRef<Self> for Context {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// With OIDC, librdkafka fetches tokens itself.
    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let msk_iam = self.0.lock().msk_iam.clone();
        let token = msk_iam.ok_or("OAUTHBEARER needs sasl.oauthbearer.method = \"oidc\", or kafka.auth")?.token();
        Ok(token
            .map_err(|cause| cause.to_string())
            .inspect_err(|cause| self.0.lock().refusal = Some((Instant::now(), cause.clone())))?)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            // A broker that hangs up, or never finishes a handshake, is reported in no other way.
            (RDKafkaLogLevel::Warning | RDKafkaLogLevel::Info, "FAIL") => {
                tracing::debug!(facility, "{message}");
                self.0.lock().complaint = Some((Instant::now(), cause_in(message)));
            }
            // Other failures come again as errors, and one set of properties serves consumers and producers alike.
            (_, "FAIL" | "CONFWARN")
            | (RDKafkaLogLevel::Notice | RDKafkaLogLevel::Info | RDKafkaLogLevel::Debug, _) => {
                tracing::debug!(facility, "{message}");
            }
            _ => tracing::warn!(facility, "Kafka client: {message}"),
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        let (mut heard, now) = (self.0.lock(), Instant::now());
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::PartitionEOF) => {}
            Some(RDKafkaErrorCode::AllBrokersDown) => heard.all_down = Some(now),
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL) => {
                heard.refusal = Some((now, reason.to_owned()));
            }
            _ => heard.complaint = Some((now, reason.to_owned())),
        }
    }
}

impl ConsumerContext for Context {}

/// The cause in a `FAIL` line, which begins with the name of librdkafka's thread.
fn cause_in(line: &str) -> String {
    let cause = line.split_once("]: ").map_or(line, |(_, cause)| cause);
    let lasted_ms = || cause.rsplit_once("(after ")?.1.split_once("ms")?.0.parse::<u64>().ok();
    if cause.contains("Disconnected") && lasted_ms().is_some_and(|ms| ms < 5_000) {
        format!("{cause}; a broker that hangs up this soon may want another security.protocol")
    } else {
        cause.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::cause_in;

    #[test]
    fn only_an_early_hang_up_points_to_the_security_protocol() {
        let early = cause_in("[thrd:k:1/1]: k:1/1: Disconnected: closed by peer (after 3ms in state UP)");
        assert!(early.starts_with("k:1/1: Disconnected") && early.ends_with("security.protocol"), "{early}");
        for other in [
            "k:1/1: Disconnected: closed by peer (after 86000ms in state UP, 1 identical error(s) suppressed)",
            "k:1/1: Connection setup timed out in state CONNECT (after 1000ms in state CONNECT)",
        ] {
            assert_eq!(cause_in(&format!("[thrd:k:1/1]: {other}")), other);
        }
    }
}
