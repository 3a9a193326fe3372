//! Why a request gets an HTTP error. This is the one table from causes to statuses and codes.

use std::borrow::Cow;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::agui::InvalidInput;
use crate::memory::Shortage;
use crate::store::{ReadError, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    InvalidInput,
    Unauthenticated,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    BodyTimeout,
    ThreadBusy,
    RunIdUsed,
    WrongAgent,
    TooLarge,
    UnsupportedMediaType,
    RateLimited,
    TooManyRuns,
    BudgetSpent,
    ShareSpent,
    Overloaded,
    Draining,
    StoreUnavailable,
    KeysUnavailable,
    UpstreamUnavailable,
    Internal,
}

impl Cause {
    pub fn status_and_code(self) -> (StatusCode, &'static str) {
        match self {
            Self::InvalidInput => (StatusCode::UNPROCESSABLE_ENTITY, "INVALID_INPUT"),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHORIZED"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "FORBIDDEN"),
            Self::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED"),
            Self::BodyTimeout => (StatusCode::REQUEST_TIMEOUT, "REQUEST_TIMEOUT"),
            Self::ThreadBusy => (StatusCode::CONFLICT, "THREAD_BUSY"),
            Self::RunIdUsed => (StatusCode::CONFLICT, "RUN_ID_USED"),
            Self::WrongAgent => (StatusCode::CONFLICT, "WRONG_AGENT"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "PAYLOAD_TOO_LARGE"),
            Self::UnsupportedMediaType => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "UNSUPPORTED_MEDIA_TYPE"),
            Self::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "RATE_LIMITED"),
            Self::TooManyRuns => (StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_RUNS"),
            Self::BudgetSpent => (StatusCode::TOO_MANY_REQUESTS, "TOKEN_BUDGET_SPENT"),
            Self::ShareSpent => (StatusCode::TOO_MANY_REQUESTS, "TOO_MUCH_AT_ONCE"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "OVERLOADED"),
            Self::Draining => (StatusCode::SERVICE_UNAVAILABLE, "SHUTTING_DOWN"),
            Self::StoreUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "STORE_UNAVAILABLE"),
            Self::KeysUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "KEYS_UNAVAILABLE"),
            Self::UpstreamUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "UPSTREAM_UNAVAILABLE"),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
        }
    }

    pub fn because(self, message: impl Into<Cow<'static, str>>) -> Refusal {
        let refusal = Refusal(Box::new(Details {
            cause: self,
            message: message.into(),
            field: None,
            thread: None,
            headers: HeaderMap::new(),
        }));
        match self.status_and_code().0 {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                refusal.retry_after(Duration::from_secs(1))
            }
            _ => refusal,
        }
    }
}

#[derive(Debug)]
pub struct Refusal(pub Box<Details>);

#[derive(Debug)]
pub struct Details {
    pub cause: Cause,
    pub message: Cow<'static, str>,
    /// The part of the request that is at fault.
    pub field: Option<String>,
    /// The id and the owner of a thread that is not the caller's, for the audit trail.
    pub thread: Option<(String, String)>,
    pub headers: HeaderMap,
}

impl Refusal {
    pub fn retry_after(self, wait: Duration) -> Self {
        self.with_header(header::RETRY_AFTER, whole_seconds(wait).max(1).into())
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.insert(name, value);
        self
    }

    pub fn with_headers(mut self, headers: HeaderMap) -> Self {
        self.0.headers.extend(headers);
        self
    }
}

/// Rounded up, so that a client which waits this long is not refused again.
pub fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0))
}

impl From<InvalidInput> for Refusal {
    fn from(fault: InvalidInput) -> Self {
        let mut refusal = Cause::InvalidInput.because(fault.to_string());
        refusal.0.field = Some(fault.field).filter(|field| !field.is_empty());
        refusal
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "the store is unavailable");
        Cause::StoreUnavailable.because("the gateway cannot reach its store")
    }
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        let cause = match shortage {
            Shortage::TooLarge { .. } => Cause::TooLarge,
            Shortage::Caller { .. } | Shortage::Queue => Cause::ShareSpent,
            Shortage::Process => Cause::Overloaded,
        };
        cause.because(shortage.to_string())
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Store(error) => error.into(),
            ReadError::Shortage(shortage) => shortage.into(),
        }
    }
}
