//! One call of a tool, up to its result or to a question that only the user can answer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::fault::{Fault, RpcError};
use super::inbox::Event;
use super::message::{Weighed, aside};
use super::parking::Parked;
use super::visit::OpenCall;
use super::{ListedTool, Visit};
use crate::agui::json;
use crate::memory::Reservation;
use crate::thread::{Question, Reply, ReplyTo};
use crate::tools::outcome::shortened;
use crate::tools::{ToolResult, elicitation};

/// How often a server may have a call repeated without asking the user anything new.
const MAX_ROUNDS: usize = 8;
const MAX_QUESTIONS: usize = 16;

/// One round's questions and the server's own state, which are stored with the thread.
const MAX_QUESTIONS_SIZE: usize = 128 << 10;

pub struct ToolCalling<'a> {
    pub visit: &'a Visit,
    pub tool: &'a ListedTool,
    pub arguments: &'a Map<String, Value>,
    pub on_progress: &'a (dyn Fn(Value) + Sync),
}

pub enum CallEnd {
    Result {
        for_model: ToolResult,
        /// As the server gave it, unless it is too large for that.
        whole: Option<Value>,
        memory: Reservation,
    },
    /// The gateway's own words.
    Other(ToolResult),
    Questions(Vec<Question>),
}

/// How one request ends.
enum Ended {
    Answer(Weighed),
    Otherwise(CallEnd),
}

/// What a repeated call carries.
#[derive(Default)]
struct Round {
    responses: Map<String, Value>,
    request_state: Option<String>,
}

impl ToolCalling<'_> {
    /// `replies` are empty for a new call, and otherwise answer the questions that it ended with.
    pub async fn run(&self, mut replies: Vec<Reply>) -> CallEnd {
        let mut round = Round::default();
        for reply in &replies {
            match &reply.question.reply_to {
                ReplyTo::Repeat { key, request_state } => {
                    round.responses.insert(key.clone(), reply.response.clone());
                    round.request_state.clone_from(request_state);
                }
                ReplyTo::Parked { ticket } => match self.visit.behalf.sessions.parking.take(ticket) {
                    Some(parked) => return self.go_on(parked, reply.response.clone()).await,
                    None if self.tool.is_repeatable => {}
                    None => return CallEnd::Other(ToolResult::unknown("The call was cut off while it waited")),
                },
                ReplyTo::Again | ReplyTo::Connect if reply.response["action"] == "accept" => {}
                ReplyTo::Again | ReplyTo::Connect => return CallEnd::Other(ToolResult::declined(None)),
            }
        }
        if self.tool.is_for_connecting() {
            return match self.visit.find_account().await {
                Ok(()) => CallEnd::Other(ToolResult::text("The account is connected, and you now have its tools.")),
                Err(fault) => self.failure(fault).await,
            };
        }
        replies.retain(|reply| !matches!(reply.question.reply_to, ReplyTo::Again | ReplyTo::Connect));
        let is_afresh = round.responses.is_empty();
        self.make_rounds(round, replies, is_afresh).await
    }

    async fn go_on(&self, Parked { mut call, question_id }: Parked, response: Value) -> CallEnd {
        let ended = match call.request.reply(&self.visit.behalf, &question_id, response).await {
            Ok(()) => self.follow(call, &mut Vec::new()).await,
            Err(_) => Err(Fault::lost("the server did not take the user's answer")),
        };
        match ended {
            Ok(Ended::Answer(answer)) => self.result(answer.tree().await).await,
            Ok(Ended::Otherwise(end)) => end,
            Err(fault) => self.failure(fault).await,
        }
    }

    /// A call that has to begin afresh asks its questions again, and gets the `replies` that the user has given.
    async fn make_rounds(&self, mut round: Round, replies: Vec<Reply>, is_afresh: bool) -> CallEnd {
        let (mut to_replay, mut if_state_is_lost) =
            if is_afresh { (replies, None) } else { (Vec::new(), Some(replies)) };
        for _ in 0..MAX_ROUNDS {
            round = match (self.request(self.params(round), &mut to_replay).await, if_state_is_lost.take()) {
                (Ok(Ended::Answer(answer)), _) => match answer.tree().await {
                    Ok((result, _)) if result["resultType"] == "input_required" => {
                        match next_round(&result, &mut to_replay) {
                            Ok(round) => round,
                            Err(end) => return *end,
                        }
                    }
                    result => return self.result(result).await,
                },
                (Ok(Ended::Otherwise(end)), _) => return end,
                (Err(fault), Some(replies)) if has_lost_its_state(&fault) => {
                    to_replay = replies;
                    Round::default()
                }
                (Err(fault), _) => return self.failure(fault).await,
            };
        }
        CallEnd::Other(ToolResult::failed("The tool kept asking to be called again."))
    }

    /// A 404 may be a proxy's, after the tool has run. So the call is sent again only if its session is really gone.
    async fn request(&self, params: Value, to_replay: &mut Vec<Reply>) -> Result<Ended, Fault> {
        let begin = async |params| {
            let begun = self.visit.begin_call(self.tool, self.arguments, params).await;
            begun.map_err(|fault| if fault.is_passing() { fault } else { Fault::NotSent(fault.to_string()) })
        };
        let call = begin(params.clone()).await?;
        let session = Arc::clone(&call.session);
        match self.follow(call, to_replay).await {
            Err(fault) if fault.has_status(&[400, 404, 410]) && session.connection.has_state() => {
                match self.visit.is_gone(&session).await {
                    true => self.follow(begin(params).await?, to_replay).await,
                    false if fault.has_status(&[400]) => Err(fault),
                    false => Err(Fault::Lost(fault.to_string())),
                }
            }
            ended => ended,
        }
    }

    fn params(&self, round: Round) -> Value {
        let mut params = json!({"name": self.tool.name, "arguments": self.arguments});
        if !round.responses.is_empty() {
            params["inputResponses"] = round.responses.into();
        }
        if let Some(request_state) = round.request_state {
            params["requestState"] = request_state.into();
        }
        params
    }

    async fn follow(&self, mut call: OpenCall, to_replay: &mut Vec<Reply>) -> Result<Ended, Fault> {
        let behalf = &self.visit.behalf;
        let mut patience = behalf.server.first_byte_timeout;
        loop {
            let Ok(event) = timeout(patience, call.request.next()).await else {
                let too_long = ToolResult::unknown("The tool took too long and was cancelled");
                return Ok(Ended::Otherwise(CallEnd::Other(too_long)));
            };
            patience = behalf.server.idle_timeout;
            match event {
                Event::Answer(answer) => return answer.map(Ended::Answer),
                Event::Progress(progress) => (self.on_progress)(progress),
                Event::Question { id, params } => {
                    let Some(response) = take_reply(to_replay, &params) else {
                        let ticket = behalf.sessions.parking.park(behalf, Parked { call, question_id: id });
                        let question = Question { params, reply_to: ReplyTo::Parked { ticket } };
                        return Ok(Ended::Otherwise(CallEnd::Questions(vec![question])));
                    };
                    call.request.reply(behalf, &id, response).await.map_err(|fault| Fault::Lost(fault.to_string()))?;
                }
            }
        }
    }

    async fn result(&self, tree: Result<(Value, Reservation), Weighed>) -> CallEnd {
        let (limit, has_app) = (self.visit.behalf.server.result_size, self.tool.app_resource.is_some());
        let (result, memory, structured) = match tree {
            Ok((result, memory)) => (result, memory, None),
            Err(too_large) => match without_structure(too_large).await {
                Some((result, memory, structured)) => (result, memory, Some(structured)),
                None => {
                    return CallEnd::Other(ToolResult::failed("The tool ran, but its result is too large to read."));
                }
            },
        };
        if !result.is_object() {
            return self.failure(Fault::lost("the result is no object")).await;
        }
        aside(&memory.clone(), move || {
            let for_model = ToolResult::from_mcp(&result, structured.as_deref(), has_app, limit);
            CallEnd::Result { for_model, whole: structured.is_none().then_some(result), memory }
        })
        .await
    }

    async fn ask_to_connect(&self, challenge: &str) -> CallEnd {
        let behalf = &self.visit.behalf;
        let (Some(oauth), Some(store)) = (behalf.server.oauth(), behalf.store_for_grants()) else {
            return CallEnd::Other(ToolResult::failed(
                "The tool is only for users who have signed in, so it was not run.",
            ));
        };
        let server = behalf.server.name.as_str();
        match oauth.link(&behalf.principal.caller.owner, challenge, &**store).await {
            Ok(link) => {
                let params =
                    json!({"mode": "url", "message": format!("Connect your {server} account."), "url": link.as_str()});
                CallEnd::Questions(vec![Question { params, reply_to: ReplyTo::Connect }])
            }
            Err(error) => {
                let cause = behalf.describe(&Fault::NotSent(format!("{error:#}")));
                tracing::warn!(server, cause, "no link to connect an account could be made");
                CallEnd::Other(ToolResult::failed("The account cannot be connected now, so the tool was not run."))
            }
        }
    }

    /// The server's own words are for the model. A broken connection's are not, since they name addresses.
    async fn failure(&self, fault: Fault) -> CallEnd {
        let behalf = &self.visit.behalf;
        let own_words = |error: RpcError| ToolResult::failed(shortened(error.message, behalf.server.result_size));
        let not_run = |why: &str| ToolResult::failed(format!("{why}, so the tool was not run."));
        let result = match &fault {
            Fault::Error(error) | Fault::Refused { error: Some(error), .. }
                if let Some(pages) = pages_to_visit(error) =>
            {
                return CallEnd::Questions(pages);
            }
            Fault::Error(error) if error.is_lost_answer() => {
                ToolResult::unknown("The tool's server got no answer in time")
            }
            Fault::Error(error) => return CallEnd::Other(own_words(error.clone())),
            Fault::Refused { .. } if fault.has_status(&[401, 403]) => not_run("The tool's server refused access"),
            Fault::Refused { .. } if fault.is_passing() => not_run("The tool's server is too busy now"),
            Fault::Refused { error: Some(error), .. } => return CallEnd::Other(own_words(error.clone())),
            Fault::Refused { .. } => not_run("The tool's server refused the call"),
            Fault::NeedsAccount(challenge) => return Box::pin(self.ask_to_connect(challenge)).await,
            Fault::NotSent(_) => not_run("The tool's server could not be reached"),
            Fault::Full(_) => not_run("Too many people are using tools now"),
            Fault::Lost(_) => ToolResult::unknown("The tool's server gave no answer that could be read"),
        };
        // Without the server's words, which may quote the call.
        let cause = match fault {
            Fault::Refused { status, .. } => status.to_string(),
            Fault::Full(limit) => limit.to_owned(),
            Fault::NotSent(_) | Fault::NeedsAccount(_) => behalf.describe(&fault),
            Fault::Error(_) | Fault::Lost(_) => "no answer that could be read".to_owned(),
        };
        tracing::warn!(server = behalf.server.name, tool = self.tool.name, cause, "an MCP call got no result");
        CallEnd::Other(result)
    }
}

/// For a result whose tree is too large: the tree of the rest, and its structured content as text.
async fn without_structure(result: Weighed) -> Option<(Value, Reservation, Box<RawValue>)> {
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Members<'a> {
        #[serde(borrow)]
        content: Option<&'a RawValue>,
        is_error: Option<bool>,
        #[serde(skip_serializing)]
        structured_content: &'a RawValue,
    }
    let memory = result.memory.clone();
    let split = aside(&memory, move || {
        let members: Members<'_> = serde_json::from_str(result.json.get()).ok()?;
        let rest = Weighed { json: serde_json::value::to_raw_value(&members).ok()?, memory: result.memory.clone() };
        Some((rest, members.structured_content.to_owned()))
    });
    let (rest, structured) = split.await?;
    let (rest, memory) = rest.tree().await.ok()?;
    Some((rest, memory, structured))
}

/// A server may turn a call away until the user has been to some pages, such as one to sign in.
fn pages_to_visit(error: &RpcError) -> Option<Vec<Question>> {
    let pages = error.data["elicitations"].as_array().filter(|_| error.code == RpcError::VISIT_A_PAGE)?;
    let question = |page: &Value| Question { params: page.clone(), reply_to: ReplyTo::Again };
    let pages: Vec<_> = pages.iter().filter(|page| page["url"].is_string()).take(MAX_QUESTIONS).map(question).collect();
    Some(pages).filter(|pages| !pages.is_empty())
}

/// The round to make at once, or else how the call ends for now.
fn next_round(result: &Value, to_replay: &mut Vec<Reply>) -> Result<Round, Box<CallEnd>> {
    let requests = result["inputRequests"].as_object().cloned().unwrap_or_default();
    let is_too_much = requests.len() > MAX_QUESTIONS || json::size_within(result, MAX_QUESTIONS_SIZE).is_none();
    if is_too_much || requests.values().any(|request| request["method"] != "elicitation/create") {
        return Err(CallEnd::Other(ToolResult::failed("The tool asked for something that cannot be given.")).into());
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
    Err(CallEnd::Questions(requests.into_iter().map(ask).collect()).into())
}

fn take_reply(replies: &mut Vec<Reply>, question: &Value) -> Option<Value> {
    let at = replies.iter().position(|reply| elicitation::answers(reply, question))?;
    Some(replies.remove(at).response)
}

/// A server's state for a paused call may expire, or be bound to one process. The tool has not gone on in that case.
fn has_lost_its_state(fault: &Fault) -> bool {
    let (Fault::Error(error) | Fault::Refused { error: Some(error), .. }) = fault else { return false };
    let words = format!("{} {}", error.message, error.data).to_ascii_lowercase().replace(['_', ' '], "");
    error.code == RpcError::INVALID_PARAMS && words.contains("requeststate")
}
