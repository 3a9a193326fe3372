//! Why a request gets an HTTP error. This is the one table from causes to statuses and codes.

use std::borrow::Cow;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::agui::InvalidInput;
use crate::memory::Shortage;
use crate::store::{ReadError, StoreError};

macro_rules! causes {
    ($($variant:ident $status:ident $code:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $($variant,)*
        }

        impl Cause {
            pub const CODES: &[&str] = &[$($code,)*];

            pub fn status_and_code(self) -> (StatusCode, &'static str) {
                match self { $(Self::$variant => (StatusCode::$status, $code),)* }
            }
        }
    };
}

causes! {
    InvalidInput UNPROCESSABLE_ENTITY "INVALID_INPUT",
    Unauthenticated UNAUTHORIZED "UNAUTHORIZED",
    Forbidden FORBIDDEN "FORBIDDEN",
    NotFound NOT_FOUND "NOT_FOUND",
    MethodNotAllowed METHOD_NOT_ALLOWED "METHOD_NOT_ALLOWED",
    BodyTimeout REQUEST_TIMEOUT "REQUEST_TIMEOUT",
    ThreadBusy CONFLICT "THREAD_BUSY",
    AlreadyDecided CONFLICT "ALREADY_DECIDED",
    RunIdUsed CONFLICT "RUN_ID_USED",
    WrongAgent CONFLICT "WRONG_AGENT",
    Erased CONFLICT "BEING_ERASED",
    TooLarge PAYLOAD_TOO_LARGE "PAYLOAD_TOO_LARGE",
    UnsupportedMediaType UNSUPPORTED_MEDIA_TYPE "UNSUPPORTED_MEDIA_TYPE",
    RateLimited TOO_MANY_REQUESTS "RATE_LIMITED",
    QueueFull TOO_MANY_REQUESTS "QUEUE_FULL",
    TooManyRuns TOO_MANY_REQUESTS "TOO_MANY_RUNS",
    BudgetSpent TOO_MANY_REQUESTS "TOKEN_BUDGET_SPENT",
    ShareSpent TOO_MANY_REQUESTS "TOO_MUCH_AT_ONCE",
    Overloaded SERVICE_UNAVAILABLE "OVERLOADED",
    Draining SERVICE_UNAVAILABLE "SHUTTING_DOWN",
    StoreUnavailable SERVICE_UNAVAILABLE "STORE_UNAVAILABLE",
    KeysUnavailable SERVICE_UNAVAILABLE "KEYS_UNAVAILABLE",
    UpstreamUnavailable SERVICE_UNAVAILABLE "UPSTREAM_UNAVAILABLE",
    Internal INTERNAL_SERVER_ERROR "INTERNAL",
}

impl Cause {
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
    pub fn erased() -> Self {
        Cause::Erased.because("your data is being erased, or was while this request was under way; try again")
    }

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
