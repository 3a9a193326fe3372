//! Updates that own their contents, so that they can wait to be checked and be edited before they are reported.

use std::sync::Arc;

use super::editor::holds_text_to_replace;
use super::files::WithFiles;
use super::{Editable, Editor, OfTools};
use crate::agui::{Content, Entity, Extra, Marks, Message, Role, Subagent, SubagentEnd, Update, Violation};

pub type Report<'r> = dyn FnMut(Update<'_>, Marks<'_>) -> Result<(), Violation> + 'r;

pub enum Held {
    /// An empty one opens a text message, which keeps its place in the thread.
    Delta(Arc<Stream>, String),
    /// What has come of the stream is due now. More may follow, if its item is opened again.
    Flush(Arc<Stream>),
    Whole(Box<dyn Whole>),
}

/// The text of a message, or the arguments of a call.
pub struct Stream {
    /// Counts from 0.
    pub number: usize,
    pub kind: StreamKind,
    pub key: String,
    pub(super) owner: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum StreamKind {
    Text,
    Reasoning,
    Arguments { tool: String },
}

/// Any update but a delta.
pub trait Whole: Editable {
    /// Whether it may repeat or sign the reasoning, and so is no good once that has been changed.
    fn vouches_for_reasoning(&self) -> bool;

    fn report(self: Box<Self>, report: &mut Report<'_>) -> Result<(), Violation>;
}

impl Stream {
    pub fn is_tools(&self) -> bool {
        matches!(self.kind, StreamKind::Arguments { .. })
    }

    /// Replaces all of a message's text.
    pub fn rewrite(&self, text: String) -> Option<Held> {
        let role = if self.kind == StreamKind::Reasoning { Role::Reasoning } else { Role::Assistant };
        let message = Message::new(&self.key, role, Some(Content::Text(text)));
        Held::whole(Update::Rewrite(Box::new(message)), Marks::default())
    }
}

/// Makes an update from `$content`, which is open to editing, and from copies of the `$name`s, which are not.
macro_rules! hold {
    ($marks:ident, [$($name:ident),*], $content:expr, |$edited:pat_param| $update:expr) => {{
        $(let $name = $name.to_owned();)*
        let make = move |$edited, report: &mut dyn FnMut(Update<'_>) -> Result<(), Violation>| {
            $(let $name = &*$name;)*
            report($update)
        };
        Parts::new($marks, $content, make)
    }};
}

impl Held {
    /// `None` for what is not passed on: an upstream's own events repeat its text token by token.
    pub(super) fn whole(update: Update<'_>, marks: Marks<'_>) -> Option<Self> {
        let owned = |text: Option<&str>| text.map(str::to_owned);
        Some(Self::Whole(match update {
            Update::Raw { .. } => return None,
            // A delta's own text travels as a stream. These carry its metadata.
            Update::Text { key, .. } => hold!(marks, [key], (), |()| Update::Text { key, delta: "" }),
            Update::Reasoning { key, .. } => hold!(marks, [key], (), |()| Update::Reasoning { key, delta: "" }),
            Update::ToolArgs { key, .. } => hold!(marks, [key], (), |()| Update::ToolArgs { key, delta: "" }),
            Update::TextStart { key, role, name } => {
                hold!(marks, [key], owned(name), |name| {
                    Update::TextStart { key, role, name: Option::<String>::as_deref(&name) }
                })
            }
            Update::TextEnd { key } => hold!(marks, [key], (), |()| Update::TextEnd { key }),
            Update::ReasoningEnd { key } => hold!(marks, [key], (), |()| Update::ReasoningEnd { key }),
            Update::ToolCall { key, name, parent } => {
                let parent = owned(parent);
                hold!(marks, [key, name], (), |()| Update::ToolCall { key, name, parent: parent.as_deref() })
            }
            Update::ToolCallEnd { key } => hold!(marks, [key], (), |()| Update::ToolCallEnd { key }),
            Update::ToolResult { call, key, content } => {
                let key = owned(key);
                hold!(marks, [call], WithFiles(OfTools(content)), |WithFiles(OfTools(content))| {
                    Update::ToolResult { call, key: key.as_deref(), content }
                })
            }
            Update::Encrypted { entity, value } => {
                let (make, key) = parts_of(entity);
                let mut parts = hold!(marks, [key], Sealed(Some(value.to_owned())), |Sealed(value)| match &value {
                    Some(value) => Update::Encrypted { entity: make(key), value },
                    None => return Ok(()),
                });
                parts.vouches_for_reasoning = !matches!(entity, Entity::ToolCall(_));
                parts
            }
            Update::StepStart { name } => hold!(marks, [name], (), |()| Update::StepStart { name }),
            Update::StepEnd { name } => hold!(marks, [name], (), |()| Update::StepEnd { name }),
            Update::State(state) => hold!(marks, [], state, |state| Update::State(state)),
            Update::StateKeys(keys) => hold!(marks, [], keys, |keys| Update::StateKeys(keys)),
            Update::StatePatch(patch) => hold!(marks, [], patch, |patch| Update::StatePatch(patch)),
            Update::Activity { key, activity_type, content, replace } => {
                hold!(marks, [key, activity_type], content, |content| {
                    Update::Activity { key, activity_type, content, replace }
                })
            }
            Update::ActivityPatch { key, activity_type, patch } => {
                let activity_type = owned(activity_type);
                hold!(marks, [key], patch, |patch| {
                    Update::ActivityPatch { key, activity_type: activity_type.as_deref(), patch }
                })
            }
            Update::SubagentStart(Subagent { id, name, description, parent_subagent, parent_call, parent_message }) => {
                let parents = [parent_subagent, parent_call, parent_message].map(owned);
                hold!(marks, [id, name], owned(description), |description| {
                    let [parent_subagent, parent_call, parent_message] = parents.each_ref().map(Option::as_deref);
                    let description = Option::<String>::as_deref(&description);
                    Update::SubagentStart(Subagent {
                        id,
                        name,
                        description,
                        parent_subagent,
                        parent_call,
                        parent_message,
                    })
                })
            }
            Update::SubagentEnd { id, end: SubagentEnd::Finished { result } } => {
                hold!(marks, [id], result.cloned(), |result| {
                    Update::SubagentEnd { id, end: SubagentEnd::Finished { result: Option::as_ref(&result) } }
                })
            }
            Update::SubagentEnd { id, end: SubagentEnd::Suspended { interrupt_ids } } => {
                hold!(marks, [id, interrupt_ids], (), |()| {
                    Update::SubagentEnd { id, end: SubagentEnd::Suspended { interrupt_ids } }
                })
            }
            Update::SubagentEnd { id, end: SubagentEnd::Failed } => {
                hold!(marks, [id], (), |()| Update::SubagentEnd { id, end: SubagentEnd::Failed })
            }
            Update::Custom { name, value } => {
                hold!(marks, [name], value.clone(), |value| Update::Custom { name, value: &value })
            }
            Update::Usage(usage) => hold!(marks, [], (), |()| Update::Usage(usage)),
            Update::Result(result) => hold!(marks, [], result, |result| Update::Result(result)),
            Update::RunMetadata(metadata) => hold!(marks, [], metadata, |metadata| Update::RunMetadata(metadata)),
            Update::Rewrite(message) => {
                hold!(marks, [], WithFiles(*message), |WithFiles(message)| Update::Rewrite(Box::new(message)))
            }
            Update::Withdraw(entity) => {
                let (make, key) = parts_of(entity);
                hold!(marks, [key], (), |()| Update::Withdraw(make(key)))
            }
        }))
    }

    pub fn report(self, report: &mut Report<'_>) -> Result<(), Violation> {
        let (stream, delta) = match self {
            Self::Delta(stream, delta) => (stream, delta),
            Self::Flush(_) => return Ok(()),
            Self::Whole(whole) => return whole.report(report),
        };
        let (key, delta) = (stream.key.as_str(), delta.as_str());
        let update = match stream.kind {
            StreamKind::Text if delta.is_empty() => Update::TextStart { key, role: Role::Assistant, name: None },
            StreamKind::Text => Update::Text { key, delta },
            StreamKind::Reasoning => Update::Reasoning { key, delta },
            StreamKind::Arguments { .. } => Update::ToolArgs { key, delta },
        };
        report(update, Marks { subagent: stream.owner.as_deref(), extra: None })
    }
}

pub(super) fn parts_of(entity: Entity<'_>) -> (fn(&str) -> Entity<'_>, &str) {
    match entity {
        Entity::Message(key) => (|key| Entity::Message(key), key),
        Entity::Reasoning(key) => (|key| Entity::Reasoning(key), key),
        Entity::ToolCall(key) => (|key| Entity::ToolCall(key), key),
    }
}

/// An encrypted value, unless it had to be dropped.
struct Sealed(Option<String>);

impl Editable for Sealed {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.0.take_if(|value| holds_text_to_replace(value, editor));
    }
}

struct Parts<T, F> {
    content: T,
    make: F,
    subagent: Option<String>,
    extra: Option<Extra>,
    vouches_for_reasoning: bool,
}

impl<T, F> Parts<T, F> {
    fn new(marks: Marks<'_>, content: T, make: F) -> Box<Self> {
        let mut extra = marks.extra.cloned();
        // Like a raw event, it repeats the token.
        extra.iter_mut().for_each(|extra| drop(extra.shift_remove("rawEvent")));
        Box::new(Self {
            content,
            make,
            subagent: marks.subagent.map(str::to_owned),
            extra,
            vouches_for_reasoning: false,
        })
    }
}

impl<T: Editable, F: Send + Sync> Editable for Parts<T, F> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        (&mut self.content, &mut self.extra).edit(editor);
    }
}

impl<T: Editable, F> Whole for Parts<T, F>
where
    F: FnOnce(T, &mut dyn FnMut(Update<'_>) -> Result<(), Violation>) -> Result<(), Violation> + Send + Sync,
{
    fn vouches_for_reasoning(&self) -> bool {
        self.vouches_for_reasoning
    }

    fn report(self: Box<Self>, report: &mut Report<'_>) -> Result<(), Violation> {
        let Self { content, make, subagent, extra, .. } = *self;
        make(content, &mut |update| report(update, Marks { subagent: subagent.as_deref(), extra: extra.as_ref() }))
    }
}
