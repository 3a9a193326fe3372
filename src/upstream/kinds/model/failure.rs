//! Names the reason that the client and the log get for a failure. Many providers give it only in prose, so this goes by
//! phrases. Recovery works whether or not they match.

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
            "exceeds the maximum number of tokens",
            "exceed context limit",
            "input is too long",
            "request too large",
        ],
    ),
    // Gemini and xAI answer a wrong key with 400.
    (
        Reason::UpstreamAuth,
        &["api_key_invalid", "api key not valid", "api key expired", "a valid api key", "incorrect api key"],
    ),
    (Reason::QuotaExhausted, &["insufficient_quota", "credit balance is too low"]),
    (
        Reason::ContentFilter,
        &["content_filter", "content_policy_violation", "contentpolicyviolation", "invalid_prompt"],
    ),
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

/// The failure that a finish reason names. Providers keep adding such reasons, so this goes by their words.
pub fn in_finish_reason(finish_reason: &str) -> Option<Reason> {
    const WORDS: &[(Reason, &[&str])] = &[
        (Reason::Timeout, &["timeout", "timed_out", "time_limit", "deadline"]),
        (Reason::Overloaded, &["overloaded", "insufficient_system_resource"]),
        (Reason::UpstreamFailed, &["error", "fail", "abort", "cancel"]),
    ];
    WORDS.iter().find(|(_, words)| mentions(finish_reason, words)).map(|(reason, _)| *reason)
}

/// An answer with nothing in it, which the provider did not end in the usual way.
pub fn empty(finish_reason: &str) -> UpstreamError {
    UpstreamError::new(Reason::Malformed, format_args!("the answer is empty, and its finish reason is {finish_reason}"))
}

/// Sharpens the reason that an error's status gave.
pub(super) fn refine(mut error: UpstreamError) -> UpstreamError {
    // Groq calls a request that is over its limit per minute a rate limit, though no wait would let it through.
    if error.status.is_some() && !matches!(error.reason, Reason::UpstreamAuth | Reason::ContextTooLong) {
        error.reason = reason_in(&error.detail).unwrap_or(error.reason);
    }
    error
}

/// Whether the provider says, in words, that the request is too long. A bare 413 may be a proxy's passing fault.
pub(super) fn says_too_long(error: &UpstreamError) -> bool {
    reason_in(&error.detail) == Some(Reason::ContextTooLong)
}

pub(super) fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn reason_in(text: &str) -> Option<Reason> {
    PHRASES.iter().find(|(_, phrases)| mentions(text, phrases)).map(|(reason, _)| *reason)
}
