//! The seam between the gateway and agent backends.
//!
//! An [`Adapter`] turns a [`Call`] into a request, and its [`Decoder`] turns the answer's frames into updates for a
//! [`Sink`]. Neither can write an event. A new backend is one folder in `kinds/` and one line in its list.

mod agentcore;
mod answer_reader;
mod call;
mod caller_headers;
mod endpoint;
mod error;
mod existing;
mod framing;
mod identity;
mod kinds;
mod link;
mod rehearsal;
#[cfg(any(test, fuzzing))]
pub mod replay;
mod retelling;
mod service;
mod sink;
#[cfg(test)]
pub mod testing;
mod think_tags;
mod traffic;
mod transport;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use http::HeaderName;
use serde_json::Value;

pub use self::answer_reader::AnswerReader;
pub use self::call::{Call, ModelProfile, is_for_the_agent};
pub use self::caller_headers::CallerHeaders;
pub use self::endpoint::Endpoint;
pub use self::error::{Delivery, UpstreamError};
pub use self::existing::{ExistingThread, ExistingThreads, ListedThread};
pub use self::framing::{Expectation, Form, Frame, Framing};
#[cfg(fuzzing)]
pub use self::kinds::fuzzing;
pub use self::kinds::presets;
pub use self::link::Link;
pub use self::rehearsal::rehearse;
pub use self::retelling::retell;
pub use self::service::{Service, read_headers};
pub use self::sink::Sink;
pub use self::think_tags::ThinkTags;
pub use self::traffic::{BYTES_PER_TOKEN, Traffic, tokens_of_file};
pub use self::transport::{Body, Proxy, Request, Response, Settings, Transport};
use crate::agui::approval::Terms;
use crate::agui::{Ending, Interrupt, MediaKind};
use crate::auth::Caller;

/// What a kind of upstream can do. Code outside this module goes by these and never by the kind.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// Takes tools from the client on each run.
    pub client_tools: bool,
    /// Is never told of them: only a tool that the agent has declared itself can be the client's.
    pub declares_client_tools: bool,
    /// Reports changes to the state.
    pub state: bool,
    /// Builds a tree of the state for its request, so room is reserved for that. The others pass on its text.
    pub parses_state: bool,
    /// Set if the page's changes to the state do not reach the upstream: the setting with which they would.
    pub state_needs: Option<&'static str>,
    /// Can go back to an earlier turn, for edit and regenerate. See [`Call::rewound`].
    pub rewind: bool,
    /// Its own clients may send a message again, which it takes for nothing new.
    pub ignores_repeats: bool,
    pub interrupts: bool,
    /// May leave a call open without an interrupt, and take its approval as the call's result.
    pub approves_by_result: bool,
    pub reasoning: bool,
    /// The upstream may remember the thread, run tools or act otherwise. A request that may have reached it is then
    /// never repeated, its acceptance is stored at once, and it gets its own tool call ids back.
    pub side_effects: bool,
    /// The upstream may keep the thread, and cannot be asked whether it has it. A new address counts as a new backend.
    pub hides_its_copy: bool,
    /// [`Adapter::forget`] deletes what the upstream has of a thread.
    pub forgets: bool,
    /// It keeps things by user, and takes the user only from a credential.
    pub needs_identity: bool,
    /// Closing the connection does not stop the upstream, so a stopped run waits for [`Decoder::can_cancel`].
    pub outlives_connection: bool,
    /// A run goes on without the gateway, and [`Adapter::rejoin`] finds it again.
    pub rejoins: bool,
    /// Can run without a new message, and reads the page's action from `forwardedProps`. Others get a turn in words.
    pub empty_turns: bool,
    /// The upstream speaks AG-UI, so middleware of its own may answer a request without its agent.
    pub middleware: bool,
    /// The media that the upstream's API has a form for. Other parts are taken out before the adapter is called.
    pub media: &'static [MediaKind],
    /// The keys of `forwardedProps` that pass unless the operator lists others; `None` passes all of it.
    pub forwarded_props: Option<&'static [&'static str]>,
}

impl Abilities {
    /// Text in and text out.
    pub const NONE: Self = Self {
        client_tools: false,
        declares_client_tools: false,
        state: false,
        parses_state: false,
        state_needs: None,
        rewind: false,
        ignores_repeats: false,
        interrupts: false,
        approves_by_result: false,
        reasoning: false,
        side_effects: false,
        hides_its_copy: false,
        forgets: false,
        needs_identity: false,
        outlives_connection: false,
        rejoins: false,
        empty_turns: false,
        middleware: false,
        media: &[],
        forwarded_props: None,
    };
}

/// One configured backend. Shared by all its runs.
#[async_trait]
pub trait Adapter: Send + Sync {
    fn abilities(&self) -> Abilities;

    /// What callers are told about an agent whose operator has not described it.
    fn description(&self) -> &'static str {
        ""
    }

    /// Present for a bare model, which can have or be a fallback, and which acts on [`Call::refusal`].
    fn model(&self) -> Option<&ModelProfile> {
        None
    }

    /// The header that carries the API key, unless the operator names one. `Authorization` gets a `Bearer` prefix.
    fn api_key_header(&self) -> HeaderName {
        http::header::AUTHORIZATION
    }

    /// Present if one of this upstream's interrupts asks for leave to act. Its answer then comes with decisions
    /// that fit these terms, or not at all. Any other interrupt is a question.
    fn approval_terms(&self, _interrupt: &Interrupt) -> Option<Terms> {
        None
    }

    /// Makes whatever requests must come before the one that carries the input, and returns that one unsent.
    ///
    /// A stop drops this at any point and a retry repeats it, so nothing here may deliver input.
    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError>;

    /// The answer, from its beginning, to a turn that may have been sent earlier. It delivers no input.
    /// `handle` is from [`Decoder::handle`]. `None` if the upstream is certainly not at work on the turn.
    async fn rejoin(
        &self,
        _link: &Link,
        _call: &Call<'_>,
        _handle: Option<&Value>,
    ) -> Result<Option<Exchange>, UpstreamError> {
        Ok(None)
    }

    /// Checks the address, the credential and the model or graph, without running anything.
    /// Either result is a sentence for the operator; the error says what to change. See [`UpstreamError::advice`].
    async fn probe(&self, link: &Link) -> Result<String, String>;

    /// Present if the upstream's own threads can be read.
    fn existing_threads(&self) -> Option<&dyn ExistingThreads> {
        None
    }

    /// Deletes the upstream's copy of a thread, if it keeps one. `memo` is the thread's [`Decoder::memo`].
    async fn forget(
        &self,
        _link: &Link,
        _thread: &str,
        _caller: &Caller,
        _memo: Option<&Value>,
    ) -> Result<(), UpstreamError> {
        Ok(())
    }
}

type Sending<'a> = BoxFuture<'a, Result<Exchange, UpstreamError>>;

/// The request that carries a turn's input, not yet sent.
pub struct InputRequest<'a>(Box<dyn FnOnce(Link) -> Sending<'a> + Send + 'a>);

impl<'a> InputRequest<'a> {
    pub fn new<F>(send: impl FnOnce(Link) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Exchange, UpstreamError>> + Send + 'a,
    {
        Self(Box::new(|link| Box::pin(send(link))))
    }

    /// For a turn whose answer is known without sending anything.
    pub fn answered(exchange: Exchange) -> Self {
        Self::new(|_| async { Ok(exchange) })
    }

    /// `Ok` means that the upstream has accepted the input. `link` comes from [`Link::for_input`].
    pub fn send(self, link: Link) -> Sending<'a> {
        (self.0)(link)
    }
}

/// An accepted turn: the bytes of its answer, and how to read them.
pub struct Exchange {
    pub body: Body,
    pub framing: Framing,
    pub decoder: Box<dyn Decoder>,
}

impl Exchange {
    pub fn new(response: Response, framing: Framing, decoder: impl Decoder + 'static) -> Self {
        Self { body: response.into_body(), framing, decoder: Box::new(decoder) }
    }
}

pub enum Flow {
    More,
    /// The upstream's end marker. Nothing after it is read.
    End(Ending),
}

/// Reads one answer. `frame` and `eof` are synchronous, so that fixtures and fuzzers can drive them directly.
#[async_trait]
pub trait Decoder: Send {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError>;

    /// The body has ended cleanly without [`Flow::End`]. Unless the protocol ends that way, the answer is truncated.
    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError>;

    /// Reports what the decoder still holds back, such as usage, when the run fails or is stopped.
    fn abort(&mut self, _out: &mut Sink<'_>) {}

    /// Asks the upstream how the run really ended, where its stream cannot tell.
    async fn confirm(&mut self, _link: &Link, ending: Ending, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Ok(ending)
    }

    /// Whether the upstream stopped short of its answer, and goes on if it is sent the transcript again.
    /// The ending that was given counts only if the run has had as many turns as it may.
    fn wants_another_turn(&self) -> bool {
        false
    }

    /// Whether enough has been read for `cancel` to name the run.
    fn can_cancel(&self) -> bool {
        true
    }

    /// Stops the upstream's work when the gateway gives up on a run. The connection has been closed already.
    async fn cancel(&mut self, _link: &Link) -> Result<(), UpstreamError> {
        Ok(())
    }

    /// Names this answer to [`Adapter::rejoin`]. It is known once [`Decoder::can_cancel`] is true.
    fn handle(&self) -> Option<Value> {
        None
    }

    /// Something to keep with the thread, which later runs get as [`Call::memo`]. `None` keeps the last one.
    fn memo(&self) -> Option<Value> {
        None
    }

    /// Why the last frame was read as it was, where the configuration decides that.
    fn explain_frame(&self) -> Option<&str> {
        None
    }
}
