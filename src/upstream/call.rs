//! What an adapter is given for one turn.

use serde_json::Value;

use super::UpstreamError;
use crate::agui::{Answer, ContextEntry, Extra, Message, State, Tool, Warnings};
use crate::auth::Caller;

/// Already checked and filtered: roles, media, tools and `forwardedProps` are what the operator allows.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The thread's id for the upstream: a UUID minted with the thread, unless the operator passes ids through.
    pub thread: &'a str,
    /// A UUID for this run.
    pub run: &'a str,
    /// Another process may take the run over, so the upstream is to go on if the connection closes.
    pub recoverable: bool,
    pub caller: &'a Caller,
    /// The caller's name replaces any that the page has put in the request.
    pub names_the_caller: bool,
    /// The whole conversation as stored, ending with this run's input. It has not been repaired: calls may lack
    /// results, and results need not follow their calls.
    pub history: &'a [Message],
    /// The user and tool messages that the upstream has not accepted yet, for one that keeps its own history.
    /// Client calls that were left unanswered come first, as [`Message::not_run`]; those are not in `history`.
    pub input: &'a [Message],
    /// On a retry, the input that the upstream accepted in the run that then failed. It is not in `input`.
    pub retried: &'a [Message],
    /// The upstream's copy of the thread no longer matches `history`, after an edit, a regenerate or a client's own
    /// history, and has to be brought in line with it. `input` then holds the turn to run.
    pub rewound: bool,
    /// The agent has another backend than when the thread last ran, so this one lacks turns. `rewound` is set too.
    pub moved: bool,
    /// The upstream has never accepted a run on this thread.
    pub first: bool,
    /// An earlier turn of this run came before this one.
    pub continues: bool,
    /// An answer for every open interrupt, if this run resumes.
    pub resume: &'a [Answer],
    /// The client's tools and the operator's `remote_tools`.
    pub tools: &'a [Tool],
    /// What the servers of those tools say about using them, marked as theirs.
    pub tool_notes: Option<&'a str>,
    /// One of `tools` that the model has to call.
    pub required_tool: Option<&'a str>,
    pub context: &'a [ContextEntry],
    /// The stored state with the client's changes.
    pub state: Option<&'a State>,
    /// `state` less its hidden keys, if the request had a state.
    pub client_state: Option<&'a State>,
    /// The top-level keys that a client has removed from the state, for an upstream that keeps a copy.
    pub removed_keys: &'a [String],
    pub forwarded_props: Option<&'a Value>,
    /// Members of the request that this protocol version does not define.
    pub extra: &'a Extra,
    /// The last [`Decoder::memo`](super::Decoder::memo) on this thread.
    pub memo: Option<&'a Value>,
    /// That of the agent which was called, even if it is a fallback's model that answers.
    pub profile: Option<&'a ModelProfile>,
    /// How a model has just refused this turn. Its adapter then looks for a request that it accepts.
    pub refusal: Option<&'a UpstreamError>,
    /// Where the adapter lists whatever of the caller's it leaves out.
    pub warnings: &'a Warnings,
}

/// An agent whose upstream is a bare model.
pub struct ModelProfile {
    pub name: String,
    pub instructions: Option<String>,
    /// Whether the model is shown the thread's state.
    pub send_state: bool,
}

/// Whether the page means this member of `forwardedProps` for the agent, so that leaving it out is a loss.
pub fn is_for_the_agent(key: &str, value: &Value) -> bool {
    // The gateway acts on these itself. Names that start with `__` are the client library's own.
    const UNDERSTOOD: [&str; 4] = ["command", "toolChoice", "a2uiAction", "a2uiCatalogAvailable"];
    !value.is_null() && !key.starts_with("__") && !UNDERSTOOD.contains(&key)
}
