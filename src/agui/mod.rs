//! The AG-UI protocol: wire types, the sequencer, the transcript fold and the SSE encoder.
//!
//! Nothing here does I/O or imports another part of the gateway.

pub mod a2ui;
pub mod approval;
mod event;
mod input;
mod interrupt;
mod journal;
pub mod json;
mod message;
mod outcome;
mod pause;
mod schema;
mod sequencer;
mod sse;
mod state;
mod tool_names;
mod transcript;
mod update;
mod view;
mod warning;

pub use input::{
    BodyText, ContextEntry, InputLimits, InvalidInput, ResumeEntry, RunBody, RunInput, StatePlace, Tool, parse_content,
    parse_message,
};
pub use interrupt::{Answer, Interrupt, parse_time};
pub use journal::{Cursor, Journal, LongLines};
pub use message::{Content, Extra, Media, MediaKind, Message, Part, Role, Source, ToolCall};
pub use outcome::{Ending, Outcome, Reason, RunIds, Usage};
pub use pause::{PauseForm, command_answers};
pub use schema::Schema;
pub use sequencer::{CallEvent, Sequencer, ThreadAtStart, Violation};
pub use sse::{Contract, Dialect, KEEP_ALIVE};
pub use state::{Outline, PatchTally, RunState, State, Undo, apply_patch};
pub use tool_names::{HiddenTools, MCP_PREFIX, ToolNames, plain_tool_name};
pub use transcript::Transcript;
pub use update::{Entity, Marks, Receiver, Subagent, SubagentEnd, Update};
pub use view::{APP_PREFIX, CARD_PREFIX, ToolsByCall, View};
pub use warning::{Warning, WarningCode, Warnings};

/// The protocol version that the gateway emits.
pub const PROTOCOL_VERSION: &str = "1.0";

/// The page's tool whose arguments are CopilotKit's suggestions.
pub const SUGGEST_TOOL: &str = "copilotkitSuggest";

/// A fresh id for a thread, run or message.
pub fn mint_id() -> String {
    uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}
