//! One call of a tool, up to its result or to a question that only the user can answer.

use rmcp::ServiceError;
use rmcp::model::ErrorCode;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::connection::OpenCall;
use super::listener::CallEvent;
use super::parking::Parked;
use crate::agui::json;
use crate::thread::{Question, Reply, ReplyTo};
use crate::tools::elicitation;
use crate::tools::outcome::shortened;
use crate::tools::{McpTool, ToolResult};

/// How often a server may have a call repeated without asking the user anything new.
const MAX_ROUNDS: usize = 8;
const MAX_QUESTIONS: usize = 16;

/// One round's questions and the server's own state, which are stored with the thread.
const MAX_QUESTIONS_SIZE: usize = 128 << 10;

pub struct ToolCalling<'a> {
    pub tool: &'a McpTool,
    pub caller: &'a str,
    pub arguments: &'a Map<String, Value>,
    pub on_progress: &'a (dyn Fn(Value) + Sync),
}

pub enum CallEnd {
    /// As the server gave it.
    Result(Value),
    Failure(ToolResult),
    Questions(Vec<Question>),
}

/// What a repeated call carries.
#[derive(Default)]
struct Round {
    responses: Map<String, Value>,
    request_state: Option<String>,
}

impl ToolCalling<'_> {
    /// `replies` are empty for a new call, and otherwise answer the questions that it ended with.
    pub async fn run(&self, replies: Vec<Reply>) -> CallEnd {
        let mut round = Round::default();
        for reply in &replies {
            match &reply.question.reply_to {
                ReplyTo::Repeat { key, request_state } => {
                    round.responses.insert(key.clone(), reply.response.clone());
                    round.request_state.clone_from(request_state);
                }
                ReplyTo::Parked { ticket } => match self.tool.server.parking.take(ticket) {
                    Some(Parked { call, reply: to_server, .. }) => {
                        to_server.send(reply.response.clone()).ok();
                        return self.follow(call, &mut Vec::new()).await.unwrap_or_else(|error| self.failure(error));
                    }
                    None if self.tool.listed.is_repeatable => {}
                    None => return CallEnd::Failure(ToolResult::unknown("The call was cut off while it waited")),
                },
            }
        }
        let is_afresh = round.responses.is_empty();
        self.make_rounds(round, replies, is_afresh).await
    }

    /// A call that has to begin afresh asks its questions again, and gets the `replies` that the user has given.
    async fn make_rounds(&self, mut round: Round, replies: Vec<Reply>, is_afresh: bool) -> CallEnd {
        let (mut to_replay, mut if_state_is_lost) =
            if is_afresh { (replies, None) } else { (Vec::new(), Some(replies)) };
        for _ in 0..MAX_ROUNDS {
            let ended = match self.tool.connection.begin_call(self.caller, self.params(round)).await {
                Ok(call) => self.follow(call, &mut to_replay).await,
                Err(_) => return CallEnd::Failure(ToolResult::failed("The tool's server could not be reached.")),
            };
            round = match (ended, if_state_is_lost.take()) {
                (Ok(CallEnd::Result(result)), _) if result["resultType"] == "input_required" => {
                    match next_round(&result, &mut to_replay) {
                        Ok(round) => round,
                        Err(end) => return end,
                    }
                }
                (Ok(end), _) => return end,
                (Err(error), Some(replies)) if has_lost_its_state(&error) => {
                    to_replay = replies;
                    Round::default()
                }
                (Err(error), _) => return self.failure(error),
            };
        }
        CallEnd::Failure(ToolResult::failed("The tool kept asking to be called again."))
    }

    fn params(&self, round: Round) -> Value {
        let mut params = json!({"name": self.tool.listed.name, "arguments": self.arguments});
        if !round.responses.is_empty() {
            params["inputResponses"] = round.responses.into();
        }
        if let Some(request_state) = round.request_state {
            params["requestState"] = request_state.into();
        }
        params
    }

    async fn follow(&self, mut call: OpenCall, to_replay: &mut Vec<Reply>) -> Result<CallEnd, ServiceError> {
        let server = &self.tool.server;
        let mut patience = server.first_byte_timeout;
        loop {
            let Ok(event) = timeout(patience, call.next()).await else {
                return Ok(CallEnd::Failure(ToolResult::unknown("The tool took too long and was cancelled")));
            };
            patience = server.idle_timeout;
            match event {
                CallEvent::Answer(answer) => return answer.map(CallEnd::Result),
                CallEvent::Progress(progress) => (self.on_progress)(progress),
                CallEvent::Question(question, reply) => {
                    if let Some(response) = take_reply(to_replay, &question) {
                        reply.send(response).ok();
                    } else if json::size_within(&question, MAX_QUESTIONS_SIZE).is_some() {
                        let ticket = server.parking.park(Parked { caller: self.caller.to_owned(), call, reply });
                        return Ok(CallEnd::Questions(vec![Question {
                            params: question,
                            reply_to: ReplyTo::Parked { ticket },
                        }]));
                    }
                }
            }
        }
    }

    /// The server's own words are for the model. A broken connection's are not, since they name addresses.
    fn failure(&self, error: ServiceError) -> CallEnd {
        let server = &self.tool.server;
        CallEnd::Failure(match error {
            ServiceError::McpError(error) => ToolResult::failed(shortened(error.message.into(), server.result_size)),
            _ => {
                tracing::warn!(server = server.name, tool = self.tool.name, "an MCP call got no readable answer");
                ToolResult::unknown("The tool's server gave no answer that could be read")
            }
        })
    }
}

/// The round to make at once, or else how the call ends for now.
fn next_round(result: &Value, to_replay: &mut Vec<Reply>) -> Result<Round, CallEnd> {
    let requests = result["inputRequests"].as_object().cloned().unwrap_or_default();
    let is_too_much = requests.len() > MAX_QUESTIONS || json::size_within(result, MAX_QUESTIONS_SIZE).is_none();
    if is_too_much || requests.values().any(|request| request["method"] != "elicitation/create") {
        return Err(CallEnd::Failure(ToolResult::failed("The tool asked for something that cannot be given.")));
    }
    let request_state = result["requestState"].as_str().map(str::to_owned);
    let replayed = |(key, request): (&String, &Value)| Some((key.clone(), take_reply(to_replay, &request["params"])?));
    if let Some(responses) = requests.iter().map(replayed).collect() {
        return Ok(Round { responses, request_state });
    }
    let ask = |(key, mut request): (String, Value)| Question {
        params: request["params"].take(),
        reply_to: ReplyTo::Repeat { key, request_state: request_state.clone() },
    };
    Err(CallEnd::Questions(requests.into_iter().map(ask).collect()))
}

fn take_reply(replies: &mut Vec<Reply>, question: &Value) -> Option<Value> {
    let at = replies.iter().position(|reply| elicitation::answers(reply, question))?;
    Some(replies.remove(at).response)
}

/// A server's state for a paused call may expire, or be bound to one process. The tool has not gone on in that case.
fn has_lost_its_state(error: &ServiceError) -> bool {
    let ServiceError::McpError(error) = error else { return false };
    let words = format!("{} {}", error.message, json!(error.data)).to_ascii_lowercase().replace(['_', ' '], "");
    error.code == ErrorCode::INVALID_PARAMS && words.contains("requeststate")
}
