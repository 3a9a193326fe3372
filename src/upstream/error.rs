use std::error::Error;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

use crate::agui::{Reason, Violation};
use crate::credentials::CredentialError;
use crate::memory::Shortage;

/// What became of the run's input. It decides whether a retry is safe and whether an approval has been used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    NotSent,
    /// The upstream answered with a status that says that it did nothing.
    Refused,
    /// The upstream may have acted on it.
    Unknown,
    /// The upstream no longer waits for these answers, so no later resume could succeed either.
    Pointless,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {detail}", reason.name())]
pub struct UpstreamError {
    /// All that the client is told.
    pub reason: Reason,
    /// The upstream's own words, or the cause. Only for the log.
    pub detail: String,
    pub delivery: Delivery,
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
    /// The upstream has said that the same request would fail again.
    pub is_final: bool,
    /// What came back could not be read as HTTP, which may be the fault of this one address.
    pub is_not_http: bool,
}

impl UpstreamError {
    pub fn new(reason: Reason, detail: impl Display) -> Self {
        Self {
            reason,
            detail: detail.to_string(),
            delivery: Delivery::Unknown,
            status: None,
            retry_after: None,
            is_final: false,
            is_not_http: false,
        }
    }

    /// A library's error says little without the errors behind it.
    pub(super) fn caused_by(reason: Reason, error: &dyn Error) -> Self {
        let causes: Vec<String> =
            std::iter::successors(Some(error), |&cause| cause.source()).map(ToString::to_string).collect();
        Self::new(reason, causes.join(": "))
    }

    pub(super) fn unreachable(error: &dyn Error) -> Self {
        Self::caused_by(Reason::Unreachable, error)
    }

    /// A response's head is invalid or over a limit. That is no outage, since something has answered.
    pub(super) fn not_http(error: &dyn Error) -> Self {
        Self { is_not_http: true, ..Self::caused_by(Reason::Malformed, error) }
    }

    /// A failure that the upstream reported inside its answer.
    pub fn reported(detail: impl Display) -> Self {
        Self::new(Reason::UpstreamFailed, detail)
    }

    pub fn truncated() -> Self {
        Self::new(Reason::Truncated, "the answer ended without its end marker")
    }

    /// For a failure in a request that comes before the one that carries the input.
    pub fn not_sent(self) -> Self {
        if self.delivery == Delivery::Pointless {
            return self;
        }
        Self { delivery: Delivery::NotSent, ..self }
    }

    /// `detail` is the response's body, from which an adapter may work out a finer reason.
    pub(super) fn refusal(status: StatusCode, headers: &HeaderMap, body: String) -> Self {
        let reason = match status.as_u16() {
            401 | 403 => Reason::UpstreamAuth,
            402 => Reason::QuotaExhausted,
            404 => Reason::UpstreamNotFound,
            408 | 504 => Reason::Timeout,
            409 => Reason::UpstreamBusy,
            413 => Reason::ContextTooLong,
            429 => Reason::RateLimited,
            503 | 529 => Reason::Overloaded,
            ..500 => Reason::Rejected,
            _ => Reason::UpstreamFailed,
        };
        // Any other status may come from a proxy that passed the request on, or from a server that failed halfway.
        let did_nothing = matches!(status.as_u16(), 301 | 302 | 307 | 308 | 400..=498 | 501 | 503 | 505 | 529);
        Self {
            delivery: if did_nothing { Delivery::Refused } else { Delivery::Unknown },
            status: Some(status),
            retry_after: retry_after(headers),
            is_final: headers
                .get("x-should-retry")
                .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"false")),
            ..Self::new(reason, body)
        }
    }

    /// Whether the same request could fare better later or at another address.
    pub fn is_transient(&self) -> bool {
        match self.reason {
            Reason::Unreachable | Reason::Truncated | Reason::RateLimited | Reason::Overloaded | Reason::Timeout => {
                true
            }
            Reason::UpstreamFailed => self.status.is_some(),
            Reason::Malformed => self.is_not_http,
            _ => false,
        }
    }

    /// Whether something in the request could be the cause. Model servers object with all of these statuses, and
    /// inside a stream, where there is none.
    pub fn may_be_refusal(&self) -> bool {
        let status = self.status.map(|status| status.as_u16());
        match self.reason {
            Reason::ContextTooLong | Reason::ContentFilter => true,
            Reason::Rejected => status.is_none_or(|status| status >= 400),
            Reason::UpstreamFailed => matches!(status, None | Some(500)) && !self.is_final,
            Reason::UpstreamAuth => status == Some(403),
            Reason::UpstreamNotFound => status == Some(404),
            _ => false,
        }
    }

    /// What an operator should change, for a failed probe.
    pub fn advice(&self) -> String {
        let status = self.status.map(|status| format!("HTTP {}", status.as_u16())).unwrap_or_default();
        match self.reason {
            Reason::Unreachable | Reason::Timeout | Reason::Truncated if self.status.is_none() => {
                format!("not reachable ({}); check `url` and that the server is running", self.detail)
            }
            Reason::UpstreamAuth | Reason::UpstreamNotFound if self.status.is_none() => self.detail.clone(),
            Reason::UpstreamAuth => {
                format!("the credential was refused ({status}); check `api_key_env`, `api_key_file` or `credentials`")
            }
            Reason::UpstreamNotFound => format!("nothing is served at that address ({status}); check `url` and `kind`"),
            Reason::Malformed => {
                format!("the answer is not what this kind expects ({}); check `url` and `kind`", self.detail)
            }
            _ if self.status.is_some_and(|status| status.is_redirection()) => {
                format!("the server redirects ({status}), which is never followed; set `url` to the final address")
            }
            _ => format!("the server answered {status}; see its log"),
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let seconds = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    header("retry-after-ms").and_then(|text| seconds(text, 0.001)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
    })
}

impl From<serde_json::Error> for UpstreamError {
    fn from(error: serde_json::Error) -> Self {
        // serde's message for a wrong type quotes the value, which may be conversation content.
        let what = if error.is_data() { "JSON of an unexpected shape" } else { "invalid JSON" };
        Self::new(Reason::Malformed, format_args!("{what} at byte {}", error.column()))
    }
}

impl From<Violation> for UpstreamError {
    fn from(violation: Violation) -> Self {
        let reason = if matches!(violation, Violation::NoRoom(_)) { Reason::OutputTooLarge } else { Reason::Malformed };
        Self::new(reason, violation)
    }
}

impl From<CredentialError> for UpstreamError {
    fn from(error: CredentialError) -> Self {
        Self::new(Reason::UpstreamAuth, error).not_sent()
    }
}

impl From<Shortage> for UpstreamError {
    fn from(shortage: Shortage) -> Self {
        Self::new(Reason::OutputTooLarge, shortage)
    }
}
