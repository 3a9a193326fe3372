//! A scripted agent with no model behind it, for trying the gateway out. It takes the same path as any upstream:
//! its script is played as a stream of lines, and decoded.

mod script;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};

use self::script::Cue;
use super::Kind;
use crate::agui::{Ending, Update, json, mint_id};
use crate::upstream::{
    Abilities, Adapter, Call, Decoder, Exchange, Flow, Frame, Framing, InputRequest, Link, Sink, UpstreamError,
};

pub const KIND: Kind = Kind { name: "demo", remote: false, pasted_paths: &[], build: |_| Box::new(Demo) };

struct Demo;

#[async_trait]
impl Adapter for Demo {
    fn abilities(&self) -> Abilities {
        Abilities {
            client_tools: true,
            state: true,
            empty_turns: true,
            rewind: true,
            interrupts: true,
            reasoning: true,
            ..Abilities::NONE
        }
    }

    fn description(&self) -> &'static str {
        "A scripted demo agent, with no model behind it"
    }

    async fn prepare<'a>(&'a self, _link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let (cues, pace) = script::for_call(call);
        let body = stream::iter(cues).then(move |cue| async move {
            tokio::time::sleep(pace).await;
            Ok([json::to_vec(&cue), b"\n".to_vec()].concat().into())
        });
        let player = Player { message: mint_id(), reasoning: mint_id(), call: mint_id() };
        let exchange = Exchange { body: body.fuse().boxed(), framing: Framing::Lines, decoder: Box::new(player) };
        Ok(InputRequest::answered(exchange))
    }

    async fn probe(&self, _link: &Link) -> Result<String, String> {
        Ok("built in".to_owned())
    }
}

/// Holds the keys of the run's items.
struct Player {
    message: String,
    reasoning: String,
    call: String,
}

impl Decoder for Player {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        match frame.json()? {
            Cue::Think(delta) => out.push(Update::Reasoning { key: &self.reasoning, delta: &delta })?,
            Cue::Say(delta) => {
                out.push(Update::ReasoningEnd { key: &self.reasoning })?;
                out.push(Update::Text { key: &self.message, delta: &delta })?;
            }
            Cue::Call(name) => {
                out.push(Update::TextEnd { key: &self.message })?;
                out.push(Update::ToolCall { key: &self.call, name: &name, parent: Some(&self.message) })?;
            }
            Cue::Arguments(delta) => out.push(Update::ToolArgs { key: &self.call, delta: &delta })?,
            Cue::State(keys) => out.push(Update::StateKeys(keys))?,
            Cue::Ask(interrupt) => return Ok(Flow::End(Ending::Interrupted(vec![*interrupt]))),
            Cue::Fail => return Err(UpstreamError::reported("the demo agent was asked to fail")),
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Ok(Ending::Success)
    }
}
