//! Why a request has no result, and whether the server may have acted on it.

use http::StatusCode;
use serde_json::Value;

use crate::upstream::{Delivery, UpstreamError};

/// Its text is for the operator, and may name addresses.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    NotSent(String),
    /// It was not sent, for want of something that the gateway bounds.
    #[error("{0}")]
    Full(&'static str),
    /// The status says that nothing was done.
    #[error("the server answered HTTP {}{}", status.as_u16(), error.as_ref().map(|it| format!(": {it}")).unwrap_or_default())]
    Refused { status: StatusCode, error: Option<RpcError> },
    /// The server wants a grant of the caller's, or more scope. This is its `WWW-Authenticate`.
    #[error("the server wants an account, which only a caller with a credential can connect")]
    NeedsAccount(String),
    #[error("the server answered: {0}")]
    Error(RpcError),
    /// The server may have acted on it.
    #[error("{0}")]
    Lost(String),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub(super) struct RpcError {
    pub(super) code: i64,
    pub(super) message: String,
    pub(super) data: Value,
}

impl RpcError {
    pub(super) const NO_SUCH_METHOD: i64 = -32601;
    pub(super) const INVALID_PARAMS: i64 = -32602;
    pub(super) const VISIT_A_PAGE: i64 = -32042;

    /// The SDKs' errors for a request of their own that got no answer, which a server in between passes on.
    pub(super) fn is_lost_answer(&self) -> bool {
        let message = self.message.to_ascii_lowercase();
        matches!(self.code, -32000 | -32001 | 408)
            && ["timed out", "timeout", "connection closed"].iter().any(|words| message.contains(words))
    }
}

impl Fault {
    pub(super) fn lost(cause: &str) -> Self {
        Self::Lost(cause.to_owned())
    }

    pub(super) fn of_status(status: StatusCode, error: Option<RpcError>) -> Self {
        // Any other status may come from a proxy that passed the request on, or from a server that failed halfway.
        match status.as_u16() {
            300..=407 | 409..=498 | 501 | 503 | 505 | 529 => Self::Refused { status, error },
            other => Self::Lost(format!("the server answered HTTP {other}")),
        }
    }

    pub(super) fn has_status(&self, statuses: &[u16]) -> bool {
        matches!(self, Self::Refused { status, .. } if statuses.contains(&status.as_u16()))
    }

    /// Whether it says nothing about the session, or about what the server speaks.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self, Self::NotSent(_) | Self::Full(_) | Self::NeedsAccount(_))
            || self.has_status(&[401, 403, 429, 503, 529])
    }
}

impl From<UpstreamError> for Fault {
    fn from(error: UpstreamError) -> Self {
        if error.delivery == Delivery::NotSent { Self::NotSent(error.detail) } else { Self::Lost(error.detail) }
    }
}
