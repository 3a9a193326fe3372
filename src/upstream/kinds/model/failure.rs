//! Works out why a provider failed. Many say so only in prose, so this goes by phrases.

use crate::agui::Reason;
use crate::upstream::UpstreamError;

const PHRASES: &[(Reason, &[&str])] = &[
    (
        Reason::ContextTooLong,
        &[
            "context_length_exceeded",
            "exceed_context_size",
            "prompt is too long",
            "prompt too long",
            "maximum context length",
            "contextwindowexceeded",
            "exceeds the context window",
        ],
    ),
    (Reason::QuotaExhausted, &["insufficient_quota", "credit balance is too low"]),
    (Reason::ContentFilter, &["content_filter", "content_policy_violation"]),
    (Reason::RateLimited, &["rate_limit", "\"code\":429"]),
    (Reason::Overloaded, &["overloaded"]),
    (Reason::UpstreamNotFound, &["model_not_found"]),
];

/// A failure that arrived inside a stream. `error` is its JSON.
pub fn reported(error: &str) -> UpstreamError {
    UpstreamError::new(reason_in(error).unwrap_or(Reason::UpstreamFailed), error)
}

pub fn filtered() -> UpstreamError {
    UpstreamError::new(Reason::ContentFilter, "the provider stopped the answer")
}

/// Sharpens the reason that an error's status gave.
pub(super) fn refine(mut error: UpstreamError) -> UpstreamError {
    if error.status.is_some() && error.reason != Reason::UpstreamAuth {
        error.reason = reason_in(&error.detail).unwrap_or(error.reason);
    }
    error
}

pub(super) fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn reason_in(text: &str) -> Option<Reason> {
    PHRASES.iter().find(|(_, phrases)| mentions(text, phrases)).map(|(reason, _)| *reason)
}
