//! 10xGraph's lines, messages and execution state, borrowed from the frame.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agui::{self, Content, Ending, Interrupt, Role, ToolCall, Usage};
use crate::upstream::kinds::graph::{self, Members, lenient};
use crate::upstream::kinds::lenient::Text;

#[derive(Deserialize)]
pub struct Line<'a> {
    #[serde(borrow)]
    pub event: Text<'a>,
    #[serde(borrow)]
    pub message: Option<Message<'a>>,
    #[serde(borrow)]
    pub state: Option<Members<'a>>,
    #[serde(borrow)]
    pub data: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<Metadata<'a>>,
}

impl Line<'_> {
    /// Whether the message is the run's own input.
    pub fn is_echo(&self) -> bool {
        self.metadata.as_ref().and_then(|metadata| metadata.status.as_deref()) == Some("invoking_graph")
    }
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow)]
    status: Option<Text<'a>>,
}

#[derive(Deserialize)]
pub struct Message<'a> {
    /// A string, or an integer of any size.
    #[serde(borrow)]
    message_id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub role: Text<'a>,
    #[serde(borrow, default)]
    pub content: Vec<Block<'a>>,
    #[serde(default)]
    pub delta: bool,
    #[serde(borrow)]
    tools_calls: Option<&'a RawValue>,
    usages: Option<Usages>,
}

impl<'a> Message<'a> {
    pub fn id(&self) -> Option<String> {
        self.message_id.map(text_of)
    }

    /// The calls in the OpenAI form, which a node's own message may have without the blocks.
    fn listed_calls(&self) -> Vec<ListedCall<'a>> {
        self.tools_calls.and_then(lenient).unwrap_or_default()
    }

    /// Its calls in either form, each once.
    pub fn calls(&self) -> Vec<ToolCall> {
        let arguments = |raw: Option<&RawValue>| raw.map(text_of).unwrap_or_default();
        let mut calls = Vec::new();
        for block in self.blocks("tool_call") {
            let name = block.name.as_deref().unwrap_or_default();
            calls.push(ToolCall::new(block.id.as_deref().unwrap_or_default(), name, arguments(block.payload)));
        }
        // On a delta, the listed form holds fragments.
        let listed = if self.delta { Vec::new() } else { self.listed_calls() };
        for ListedCall { id, function } in listed {
            if !calls.iter().any(|call| call.id == *id) {
                calls.push(ToolCall::new(&*id, &*function.name, arguments(function.arguments)));
            }
        }
        calls
    }

    pub fn blocks(&self, kind: &'static str) -> impl Iterator<Item = &Block<'a>> {
        self.content.iter().filter(move |block| &*block.kind == kind)
    }

    /// As AG-UI has it, under the server's id. A tool message is one for each of its results that is no failure.
    pub fn to_agui(&self) -> Vec<agui::Message> {
        let id = self.id().unwrap_or_default();
        let texts: Vec<&str> = self.blocks("text").filter_map(|block| block.text.as_deref()).collect();
        match &*self.role {
            "user" => vec![agui::Message::new(id, Role::User, Some(Content::Text(texts.join("\n"))))],
            "assistant" => {
                let message = agui::Message::new(id, Role::Assistant, Some(Content::Text(texts.concat())));
                vec![agui::Message { tool_calls: self.calls(), ..message }]
            }
            _ => {
                let result = |block: &Block<'_>| {
                    let content = Content::Text(block.payload.map(text_of).unwrap_or_default());
                    Some(agui::Message::tool_result(&id, block.id.as_deref()?, content))
                };
                self.blocks("tool_result").filter(|block| !block.is_error).filter_map(result).collect()
            }
        }
    }

    /// The server writes 0 for a count that it does not know.
    pub fn usage(&self) -> Option<Usage> {
        let usages = self.usages.as_ref()?;
        let known = |count: Option<u64>| count.filter(|&count| count > 0);
        let usage = Usage {
            input_tokens: known(usages.prompt_tokens),
            output_tokens: known(usages.completion_tokens),
            total_tokens: known(usages.total_tokens),
            reasoning_tokens: known(usages.reasoning_tokens),
            cached_input_tokens: known(usages.cache_read_input_tokens),
            cache_write_input_tokens: known(usages.cache_creation_input_tokens),
            ..Usage::default()
        };
        (usage != Usage::default()).then_some(usage)
    }
}

/// A string's text, or any other value as JSON.
pub fn text_of(raw: &RawValue) -> String {
    lenient(raw).unwrap_or_else(|| raw.get().to_owned())
}

#[derive(Deserialize)]
pub struct Block<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Text<'a>,
    #[serde(borrow, alias = "summary")]
    pub text: Option<Text<'a>>,
    #[serde(borrow, alias = "call_id")]
    pub id: Option<Text<'a>>,
    #[serde(borrow)]
    pub name: Option<Text<'a>>,
    /// A call's arguments or a result's output.
    #[serde(borrow, rename = "args", alias = "output")]
    pub payload: Option<&'a RawValue>,
    #[serde(default)]
    pub is_error: bool,
}

#[derive(Deserialize)]
pub struct ListedCall<'a> {
    #[serde(borrow)]
    pub id: Text<'a>,
    #[serde(borrow)]
    pub function: Function<'a>,
}

#[derive(Deserialize)]
pub struct Function<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Usages {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

/// A state's `execution_meta`.
#[derive(Default, Deserialize)]
pub struct Execution {
    pub status: Option<String>,
    pub step: Option<u32>,
    interrupted_node: Option<String>,
    interrupt_reason: Option<String>,
    interrupt_data: Option<InterruptData>,
}

#[derive(Deserialize)]
struct InterruptData {
    interrupt: Option<Question>,
}

#[derive(Deserialize)]
struct Question {
    id: String,
    node: Option<String>,
    value: Option<Value>,
    message: Option<String>,
    reason: Option<String>,
    response_schema: Option<Value>,
    tool_call_id: Option<String>,
}

impl Execution {
    /// The open `interrupt()`.
    pub fn interrupt(&self) -> Option<Interrupt> {
        let question = self.interrupt_data.as_ref()?.interrupt.as_ref()?;
        Some(Interrupt {
            id: question.id.clone(),
            reason: question.reason.clone(),
            message: question.message.clone(),
            tool_call_id: question.tool_call_id.clone(),
            response_schema: question.response_schema.clone(),
            value: question.value.clone(),
            node: question.node.clone(),
            ..Interrupt::default()
        })
    }

    pub fn is_at_breakpoint(&self) -> bool {
        self.interrupt_reason.as_deref().is_some_and(|reason| reason.starts_with("interrupt_"))
    }

    pub fn awaits_client_tools(&self) -> bool {
        self.interrupt_reason.as_deref() == Some("remote_tool_call")
    }

    /// How a run that left the thread like this has ended.
    pub fn ending(&self) -> Ending {
        match self.interrupt() {
            Some(interrupt) => Ending::Interrupted(vec![interrupt]),
            None if self.is_at_breakpoint() => {
                Ending::Interrupted(vec![graph::breakpoint(self.interrupted_node.clone())])
            }
            None if self.interrupt_reason.as_deref() == Some("stop_requested") => Ending::Cancelled,
            None => Ending::Success,
        }
    }
}
