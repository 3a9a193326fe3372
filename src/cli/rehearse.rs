//! `try`: sends messages to an agent, and shows each frame of its answers beside what became of it.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::BytesMut;
use http::HeaderMap;
use serde_json::Value;
use tokio::time::timeout;

use crate::agui::{
    Content, Contract, Cursor, Dialect, Ending, Extra, LongLines, Message, Reason, Role, RunIds, Sequencer, State,
    ThreadAtStart, Warnings, mint_id,
};
use crate::auth::{Caller, Principal};
use crate::config::{Agent, Config};
use crate::upstream::{Call, Frame, UpstreamError, rehearse};

#[derive(clap::Args)]
pub struct Try {
    /// What the user says. Several messages are the turns of one thread
    #[arg(value_name = "MESSAGE", default_value = "Hello")]
    messages: Vec<String>,
    /// The agent to ask [default: the default agent]
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// The caller, as a token's subject names one
    #[arg(long, value_name = "USER", default_value = "anonymous")]
    user: String,
    /// The page's state
    #[arg(long, value_name = "JSON", value_parser = str::parse::<Value>)]
    state: Option<Value>,
}

struct Conversation<'a> {
    agent: &'a Arc<Agent>,
    principal: Principal,
    thread: String,
    history: Vec<Message>,
    state: Option<State>,
    memo: Option<Value>,
}

impl Try {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let ids = config.agents.iter().map(|agent| agent.id.as_str()).collect::<Vec<_>>().join(", ");
        let mut conversation = Conversation {
            agent: config.agent(self.agent.as_deref()).with_context(|| format!("--agent must be one of {ids}"))?,
            principal: Principal::new(Caller::of_user_id(&self.user), Vec::new()),
            thread: mint_id(),
            history: Vec::new(),
            state: self.state.as_ref().map(State::of),
            memo: None,
        };
        if conversation.agent.tools.has_own() {
            let note =
                "the gateway's own tools are left out here; `check --probe` lists them, and the playground runs them";
            print("note", note, conversation.agent);
        }
        for text in self.messages {
            let turn = timeout(config.limits.run_duration, conversation.say(text));
            match turn.await.context("the answer took longer than limits.run_duration")? {
                Ok(Ending::Interrupted(_)) => break,
                Ok(Ending::Failed(reason)) => bail!("the run failed: {}", reason.name()),
                Ok(_) => {}
                Err(error) => bail!("the run failed: {}", printable(&explain(&error), conversation.agent)),
            }
        }
        Ok(())
    }
}

impl Conversation<'_> {
    async fn say(&mut self, text: String) -> Result<Ending, UpstreamError> {
        let (agent, run) = (self.agent, mint_id());
        let upstream = &agent.upstream;
        let headers = agent.upstream_headers(&self.principal, &HeaderMap::new());
        let observer = Arc::clone(agent);
        let link = upstream.link(upstream.attempts().endpoint(), &headers)?;
        let link = link.observed_by(move |label, text| print(label, text, &observer));

        self.history.push(Message::new(mint_id(), Role::User, Some(Content::Text(text))));
        let call = Call {
            recoverable: false,
            thread: &self.thread,
            run: &run,
            caller: &self.principal.caller,
            names_the_caller: true,
            history: &self.history,
            input: &self.history[self.history.len() - 1..],
            retried: &[],
            rewound: false,
            moved: false,
            first: self.history.len() == 1,
            continues: false,
            resume: &[],
            tools: &agent.remote_tools,
            tool_notes: None,
            required_tool: None,
            context: &[],
            state: self.state.as_ref(),
            client_state: self.state.as_ref(),
            removed_keys: &[],
            forwarded_props: None,
            extra: &Extra::new(),
            memo: self.memo.as_ref(),
            profile: upstream.adapter.model(),
            refusal: None,
            warnings: &Warnings::default(),
        };
        let at_start =
            ThreadAtStart { history: self.history.clone().into(), state: self.state.clone(), ..Default::default() };
        let mut out =
            Sequencer::start(RunIds { thread: self.thread.clone(), run: run.clone(), request: mint_id() }, at_start);
        let mut events = Events { agent, journal: Vec::new(), cursor: Cursor::default() };
        out.hand_over(|bytes| events.print(bytes));
        let show = |frame: Frame<'_>, rule: Option<&str>, out: &mut Sequencer| {
            print("frame", &describe(frame), agent);
            rule.inspect(|rule| print("  rule", rule, agent));
            out.hand_over(|bytes| events.print(bytes));
        };
        let result = rehearse(upstream, &link, &call, &mut out, show).await;

        let ending = result.as_ref().map_or_else(|error| Ending::Failed(error.reason), |(ending, _)| ending.clone());
        let ending = out.seal(ending, false);
        self.history = out.transcript().all().cloned().collect();
        self.state = out.state().cloned();
        print("end", "", agent);
        events.print(&out.finish(ending.clone(), None));
        self.memo = result?.1.or(self.memo.take());
        Ok(ending)
    }
}

/// Prints a run's journal as a client gets it.
struct Events<'a> {
    agent: &'a Agent,
    journal: Vec<u8>,
    cursor: Cursor,
}

impl Events<'_> {
    fn print(&mut self, new_bytes: &[u8]) {
        self.journal.extend_from_slice(new_bytes);
        let mut sse = BytesMut::new();
        self.cursor.read(
            &self.journal,
            &LongLines::default(),
            Dialect::new(Contract::V1, true),
            None,
            usize::MAX,
            &mut sse,
        );
        for event in String::from_utf8_lossy(&sse).lines().filter_map(|line| line.strip_prefix("data: ")) {
            print("  event", event, self.agent);
        }
    }
}

fn describe(frame: Frame<'_>) -> String {
    // Quotes show the spaces of a token.
    let is_json = frame.event != Frame::TEXT && frame.data.starts_with(['{', '[', '"']);
    let data = if is_json { frame.data.to_owned() } else { format!("{:?}", frame.data) };
    if matches!(frame.event, "message" | Frame::TEXT) { data } else { format!("event: {}  {data}", frame.event) }
}

fn explain(error: &UpstreamError) -> String {
    match error.status {
        Some(status) if matches!(status.as_u16(), 300..=399 | 401 | 403 | 404) => {
            format!("{error}; {}", error.advice())
        }
        None if error.reason == Reason::Unreachable => error.advice(),
        _ => error.to_string(),
    }
}

fn print(label: &str, text: &str, agent: &Agent) {
    // A reader such as `head` may have gone.
    let _ = writeln!(std::io::stdout(), "{}", format!("{label:9}{}", printable(text, agent)).trim_end());
}

/// People paste this output into reports, and an upstream's text must not drive their terminal.
fn printable(text: &str, agent: &Agent) -> String {
    let text = agent.upstream.without_secrets(text.to_owned(), &Default::default());
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}
