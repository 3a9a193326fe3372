//! How a run ends.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Extra;

use super::Interrupt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunIds {
    pub thread: String,
    pub run: String,
    /// Finds the run in the gateway's log.
    pub request: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Success,
    /// The model reached its token limit. What it wrote stands, less any tool call that was cut short.
    TokenLimit,
    /// The upstream waits for answers. An empty list reads as `Success`.
    Interrupted(Vec<Interrupt>),
    Cancelled,
    Failed(Reason),
}

impl Ending {
    /// Whether the upstream finished its turn.
    pub fn is_complete(&self) -> bool {
        !matches!(self, Self::Cancelled | Self::Failed(_))
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Success | Self::TokenLimit => "success",
            Self::Interrupted(_) => "interrupt",
            Self::Cancelled => "cancelled",
            Self::Failed(_) => "error",
        }
    }
}

/// Token counts in AG-UI's accounting: totals include their parts, and an unknown count is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    /// Worked out by the sequencer whenever both sides are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_input_tokens: Option<u64>,
    /// The part of those that is kept for an hour, which costs more. AG-UI has no field for it.
    #[serde(skip)]
    pub hour_cache_write_tokens: Option<u64>,
}

impl Usage {
    /// A total is what the provider bills. What it has beyond the two sides is thinking, which is billed as output,
    /// unless it is just the cache that was counted beside the input.
    fn with_all_of_total(self) -> Self {
        let sides = self.input_tokens.unwrap_or(0).saturating_add(self.output_tokens.unwrap_or(0));
        let rest = self.total_tokens.unwrap_or(0).saturating_sub(sides);
        let cache = self.cached_input_tokens.unwrap_or(0).saturating_add(self.cache_write_input_tokens.unwrap_or(0));
        match (self.input_tokens, self.output_tokens) {
            (None, None) => self,
            _ if rest == 0 => self,
            (None, Some(_)) => Self { input_tokens: Some(rest), ..self },
            (Some(input), Some(_)) if rest == cache => Self { input_tokens: Some(input + rest), ..self },
            (Some(_), output) => Self { output_tokens: Some(output.unwrap_or(0) + rest), ..self },
        }
    }

    /// Adds `call` to the entry for its provider and model.
    pub fn tally(entries: &mut Vec<Self>, call: Self) {
        const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
        let add = |a: Option<u64>, b: Option<u64>| {
            a.or(b).map(|_| a.unwrap_or(0).saturating_add(b.unwrap_or(0)).min(MAX_SAFE_INTEGER))
        };
        let call = call.with_all_of_total();
        let known = entries.iter().position(|entry| entry.provider == call.provider && entry.model == call.model);
        let sum = known.map(|at| entries.remove(at)).unwrap_or_default();
        let (input_tokens, output_tokens) =
            (add(sum.input_tokens, call.input_tokens), add(sum.output_tokens, call.output_tokens));
        let both = |input: Option<u64>, output: Option<u64>| input.and(output).and(add(input, output));
        let of_call = both(call.input_tokens, call.output_tokens).or(call.total_tokens);
        let total = Self {
            input_tokens,
            output_tokens,
            // A call that gave only its total is in neither side.
            total_tokens: add(sum.total_tokens, of_call).max(both(input_tokens, output_tokens)),
            reasoning_tokens: add(sum.reasoning_tokens, call.reasoning_tokens),
            cached_input_tokens: add(sum.cached_input_tokens, call.cached_input_tokens),
            cache_write_input_tokens: add(sum.cache_write_input_tokens, call.cache_write_input_tokens),
            hour_cache_write_tokens: add(sum.hour_cache_write_tokens, call.hour_cache_write_tokens),
            ..call
        };
        entries.insert(known.unwrap_or(entries.len()), total);
    }

    /// The tokens of all `entries` together.
    pub fn tokens(entries: &[Self]) -> u64 {
        let counts =
            entries.iter().filter_map(|entry| entry.total_tokens.or(entry.input_tokens).or(entry.output_tokens));
        counts.fold(0, u64::saturating_add)
    }
}

/// Everything that the terminal event is made from, in any dialect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub ids: RunIds,
    pub ending: Ending,
    /// The run that raised the interrupts, where that is not this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_by: Option<String>,
    /// Present if the request answered interrupts: those that are open after it, however it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub still_open: Option<Vec<Interrupt>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_calls: Vec<String>,
    pub usage: Vec<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// The upstream's own, for `RUN_FINISHED`.
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub metadata: Extra,
}

impl Outcome {
    pub fn new(ids: RunIds, ending: Ending) -> Self {
        Self {
            ids,
            ending,
            paused_by: None,
            still_open: None,
            pending_calls: Vec::new(),
            usage: Vec::new(),
            result: None,
            metadata: Extra::new(),
        }
    }
}

macro_rules! reasons {
    ($($code:literal { $($variant:ident $name:literal $message:literal,)* })*) => {
        /// Why a run failed. It fixes all that a client is told, so no upstream text can leak.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Reason {
            $($(#[doc = $message] #[serde(rename = $name)] $variant,)*)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            /// `RUN_ERROR.code`.
            pub fn code(self) -> &'static str {
                match self { $($(Self::$variant)|* => $code,)* }
            }

            /// `RUN_ERROR.metadata.reason`.
            pub fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)*)* }
            }

            /// `RUN_ERROR.message`.
            pub fn message(self) -> &'static str {
                match self { $($(Self::$variant => $message,)*)* }
            }
        }
    };
}

reasons! {
    "INVALID_INPUT" {
        NotPaused "not_paused" "The thread is not paused, so there is nothing to resume.",
        UnknownInterrupt "unknown_interrupt" "The resume names an interrupt that is not open.",
        AwaitsApprover "awaits_approver" "The call waits for an approver, and only an approver can answer it.",
        InterruptExpired "interrupt_expired" "The question has expired. Cancel it, or send a new message.",
        UnclearAnswer "unclear_answer" "The answer is not a clear yes, no or edit, so the approval is still open.",
        UnsupportedAnswer "unsupported_answer" "This agent cannot carry out that answer, so the approval is still open.",
        CannotRewind "cannot_rewind" "This agent does not allow an earlier message to be edited or answered again.",
        NothingToSend "nothing_to_send" "The request has no input that this agent can take.",
    }
    "GRAPH_ERROR" {
        UpstreamFailed "upstream_error" "The agent failed.",
        RateLimited "rate_limited" "The agent is receiving too many requests. Try again shortly.",
        QuotaExhausted "quota_exhausted" "The agent has used up its quota.",
        Overloaded "overloaded" "The agent is overloaded. Try again shortly.",
        ContextTooLong "context_too_long" "The conversation is too long for this agent.",
        ContentFilter "content_filter" "The answer was blocked by a content filter.",
        Rejected "rejected" "The agent refused the request.",
        UpstreamAuth "upstream_auth" "The agent refused the gateway's credentials.",
        UpstreamNotFound "upstream_not_found" "The agent's model, graph or thread was not found.",
        UpstreamBusy "upstream_busy" "The agent is still working on this thread.",
    }
    "AG_UI_ERROR" {
        Unreachable "unreachable" "The agent could not be reached.",
        Timeout "timeout" "The agent took too long to answer.",
        Truncated "truncated" "The agent's answer broke off.",
        Malformed "malformed" "The agent's answer could not be understood.",
        FrameTooLarge "frame_too_large" "The agent sent more at once than the gateway allows.",
        OutputTooLarge "output_too_large" "The agent's answer is larger than the gateway allows.",
        RunTooLong "run_too_long" "The run reached its time limit.",
        TooManyTurns "too_many_turns" "The agent took more steps than it may. Send a message to let it go on.",
        Blocked "blocked" "The message or its answer was blocked by a content policy.",
        BudgetSpent "budget_spent" "The token budget is spent.",
        StoreUnavailable "store_unavailable" "The run could not be saved.",
        Shutdown "shutdown" "The gateway shut down before the run finished.",
        Lost "lost" "The run was cut off.",
        Internal "internal" "The gateway failed.",
    }
    "THREAD_ALREADY_RUNNING" {
        ThreadBusy "thread_busy" "The thread already has a run in progress.",
    }
}

impl Reason {
    /// Whether the upstream itself reported the failure, as opposed to the gateway giving up on it.
    pub fn is_upstreams_own(self) -> bool {
        self.code() == Self::UpstreamFailed.code()
    }
}
