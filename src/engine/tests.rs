//! Runs against an adapter that follows a script, on a paused clock.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{self, sleep};

use super::drive::drive;
use super::submit::{Admitted, admit};
use super::*;
use crate::agui::{Content, Contract, Dialect, Ending, Message, Role, RunInput, Update};
use crate::auth::Principal;
use crate::checker::Stream;
use crate::config::{Config, Source};
use crate::gateway::Gateway;
use crate::live::{Start, Subscriber};
use crate::memory::Reservation;
use crate::store::Metered;
use crate::telemetry::Tracer;
use crate::thread::Purpose;
use crate::upstream::{Abilities, Adapter, Call, Decoder, Exchange, Flow, Frame, Framing, InputRequest, Link};
use crate::upstream::{Sink, UpstreamError};

const FOR_EVER: u64 = 1_000_000;

/// One turn, with times in seconds. Each line is text to say, or `call`, `again` or `panic`.
#[derive(Clone, Default)]
struct Scripted {
    prepares_for: u64,
    lines: Vec<(u64, &'static str)>,
}

fn saying(lines: &[(u64, &'static str)]) -> Scripted {
    Scripted { lines: lines.to_vec(), ..Scripted::default() }
}

/// The text of the history that each turn sent.
type Histories = Arc<Mutex<Vec<Vec<String>>>>;

struct Script(Mutex<VecDeque<Scripted>>, Histories);

#[async_trait]
impl Adapter for Script {
    fn abilities(&self) -> Abilities {
        Abilities::NONE
    }

    async fn prepare<'a>(&'a self, _: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let turn = self.0.lock().pop_front().unwrap();
        sleep(Duration::from_secs(turn.prepares_for)).await;
        Ok(InputRequest::new(async move |_| {
            self.1.lock().push(call.history.iter().map(|message| message.text().into_owned()).collect());
            let body = stream::iter(turn.lines).then(async |(wait, line)| {
                sleep(Duration::from_secs(wait)).await;
                Ok(format!("{line}\n").into())
            });
            Ok(Exchange { body: body.fuse().boxed(), framing: Framing::Lines, decoder: Box::new(Lines::default()) })
        }))
    }

    async fn probe(&self, _: &Link) -> Result<String, String> {
        Err("not probed".into())
    }
}

#[derive(Default)]
struct Lines {
    again: bool,
}

impl Decoder for Lines {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        match frame.data {
            "again" => self.again = true,
            "call" => out.push(Update::ToolCall { key: "c", name: "search", parent: Some("caller") })?,
            "panic" => panic!("a bug in a decoder"),
            delta => out.push(Update::Text { key: "m", delta })?,
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, _: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Ok(if self.again { Ending::TokenLimit } else { Ending::Success })
    }

    fn wants_another_turn(&self) -> bool {
        self.again
    }
}

struct Rig {
    gateway: Gateway,
    histories: Histories,
}

impl Rig {
    async fn new(turns: impl IntoIterator<Item = Scripted>) -> Self {
        const CONFIG: &str = "store.url = 'memory'\nlimits.run_duration = '100s'\n\
            [agents.a]\nkind = 'demo'\nfirst_byte_timeout = '30s'\nidle_timeout = '10s'";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, CONFIG).unwrap();
        let mut config = Config::load(&Source { config: Some(file.path().into()), ..Source::default() }).unwrap();
        let histories = Histories::default();
        let script = Script(Mutex::new(turns.into_iter().collect()), histories.clone());
        Arc::get_mut(&mut config.agents[0]).unwrap().upstream.adapter = Box::new(script);
        let store = config.open_store(Default::default()).await.unwrap();
        Self { gateway: Gateway::new(config, store, Metrics::default(), Tracer::default()), histories }
    }

    fn request(&self, text: &str) -> RunContext {
        let config = self.gateway.config.load_full();
        let message = Message::new(text, Role::User, Some(Content::Text(text.into())));
        let input =
            RunInput { thread_id: "t".into(), run_id: text.into(), messages: vec![message], ..RunInput::default() };
        let origin = Origin {
            principal: &Principal::anonymous(),
            headers: Default::default(),
            limited_as: None,
            purpose: Purpose::Chat,
            is_detached: false,
            asked_at: 0,
            request_id: "q".into(),
            span: self.gateway.tracer.start_run(&HeaderMap::new()),
            memory: Reservation::default(),
        };
        RunContext::new(&self.gateway.engine, config.clone(), config.agents[0].clone(), input, origin)
    }

    async fn start(&self, text: &str) -> Subscriber {
        submit(self.request(text).into(), Dialect::new(Contract::V1, true)).await.unwrap().0
    }

    async fn stored(&self) -> Vec<String> {
        let messages = Metered { store: &*self.gateway.store, memory: &Reservation::default() }
            .conversation("t", "", &[])
            .await
            .unwrap()
            .unwrap()
            .messages;
        messages.iter().map(|message| message.text().into_owned()).collect()
    }
}

async fn read(mut subscriber: Subscriber) -> Stream {
    let pieces: Vec<_> = stream::poll_fn(|cx| subscriber.poll_bytes(cx)).collect().await;
    Stream::parse(&pieces.concat()).checked(true)
}

#[tokio::test(start_paused = true)]
async fn each_timeout_ends_the_run_when_it_is_due() {
    let cases = [
        (Scripted { prepares_for: FOR_EVER, ..Scripted::default() }, "timeout", 30),
        (Scripted { prepares_for: 20, ..saying(&[(FOR_EVER, "late")]) }, "timeout", 30),
        (saying(&[(29, "a"), (9, "b"), (FOR_EVER, "late")]), "timeout", 48),
        (saying(&[(9, "a"); 20]), "run_too_long", 100),
        (saying(&[(9, "a"); 11]), "success", 99),
    ];
    for (turn, ending, seconds) in cases {
        let rig = Rig::new([turn]).await;
        let began = time::Instant::now();
        let stream = read(rig.start("hi").await).await;
        assert_eq!((stream.ending(), began.elapsed().as_secs()), (ending, seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn the_idle_timeout_follows_a_burst_of_any_length() {
    for tokens in 120..140 {
        let mut lines = vec![(0, "a"); tokens];
        lines.push((FOR_EVER, "late"));
        let rig = Rig::new([saying(&lines)]).await;
        let began = time::Instant::now();
        assert_eq!(read(rig.start("hi").await).await.ending(), "timeout");
        assert_eq!(began.elapsed().as_secs(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_is_committed_before_the_next_which_is_built_from_the_transcript() {
    let rig = Rig::new([saying(&[(1, "one"), (0, "again")]), saying(&[(5, "two")])]).await;
    let stream = tokio::spawn(read(rig.start("hi").await));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(rig.stored().await, ["hi", "one"]);

    let stream = stream.await.unwrap();
    assert_eq!((stream.ending(), stream.messages(Vec::new()).len()), ("success", 2));
    assert_eq!(*rig.histories.lock(), [vec!["hi"], vec!["hi", "one"]]);
    assert_eq!(rig.stored().await, ["hi", "one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_later_turn_withdraws_leaves_the_store_too() {
    let rig = Rig::new([saying(&[(0, "one"), (0, "call"), (0, "again")]), saying(&[(FOR_EVER, "late")])]).await;
    let stream = read(rig.start("hi").await).await;
    assert_eq!((stream.ending(), stream.messages(Vec::new()).len()), ("timeout", 2));
    assert_eq!(rig.stored().await, ["hi", "one"]);
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_always_wants_another_turn_gets_sixteen() {
    let rig = Rig::new(vec![saying(&[(0, "a"), (0, "again")]); 20]).await;
    let stream = read(rig.start("hi").await).await;
    assert_eq!((stream.text().len(), stream.last()["metadata"]["finishReason"].as_str()), (16, Some("length")));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_decoder_keeps_the_text_and_frees_the_thread() {
    let rig = Rig::new([saying(&[(0, "half"), (0, "panic")]), saying(&[(0, "ok")])]).await;
    assert_eq!(read(rig.start("hi").await).await.ending(), "internal");
    assert_eq!(read(rig.start("next").await).await.ending(), "success");
    assert_eq!(rig.stored().await, ["hi", "half", "next", "ok"]);
}

/// A panic anywhere else drops the run in the same way.
#[tokio::test(start_paused = true)]
async fn a_run_that_is_dropped_ends_its_stream_and_frees_its_thread_and_its_place() {
    for seconds in [0, 5] {
        let rig = Rig::new(vec![saying(&[(1, "half"), (8, "rest")]); 2]).await;
        let Ok((Admitted::Run(run), _)) = admit(Box::new(rig.request("hi"))).await else { panic!("not admitted") };
        let dialect = Dialect::new(Contract::V1, true);
        let stream =
            Subscriber::new(&rig.gateway.live, run.out.feed.clone(), dialect, Start::Attached { with_ids: false });
        time::timeout(Duration::from_secs(seconds), drive(run)).await.unwrap_err();
        assert_eq!(read(stream).await.ending(), "internal");
        assert_eq!(rig.gateway.quotas.running(), 0);
        tokio::task::yield_now().await;
        assert_eq!(read(rig.start("next").await).await.ending(), "success");
    }
}
