//! An answer on its way through a web hook. One question is out at a time, and what comes meanwhile joins the next.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::hook::{Hook, Question, Reply};
use super::{Blocked, Checks, Direction, Guard};
use super::{Found, Held, OfTools, Stream, StreamKind};
use crate::agui::ToolCall;

/// A text is asked about again, whole, once it has grown by this many bytes and by this part of its length.
const LEAST_GROWTH: usize = 48;
const GROWTH_DIVISOR: usize = 16;

const MAX_REMEMBERED: usize = 4096;

pub struct HookStage {
    guard: Arc<Guard>,
    hook: Arc<Hook>,
    waiting: Vec<Held>,
    asking: Option<Asking>,
    /// By the stream's number.
    streams: HashMap<usize, Progress>,
    /// Digests of texts that the hook has let pass. A graph restates its state again and again.
    harmless: HashSet<[u8; 32]>,
    has_changed_reasoning: bool,
}

#[derive(Default)]
struct Progress {
    text: String,
    asked_length: usize,
    released: String,
}

struct Asking {
    items: Vec<Held>,
    /// The streams that are asked about, each with whether all of it is due.
    streams: Vec<(Arc<Stream>, bool)>,
    reply: BoxFuture<'static, (Question, Result<Reply, Blocked>)>,
}

impl HookStage {
    pub fn new(guard: &Arc<Guard>, hook: &Arc<Hook>) -> Self {
        Self {
            guard: Arc::clone(guard),
            hook: Arc::clone(hook),
            waiting: Vec::new(),
            asking: None,
            streams: HashMap::new(),
            harmless: HashSet::new(),
            has_changed_reasoning: false,
        }
    }

    /// Ready once nothing waits for the hook.
    pub fn poll_pass(
        &mut self,
        cx: &mut Context<'_>,
        checks: &Arc<Checks>,
        items: Vec<Held>,
        passed: &mut Vec<Held>,
    ) -> Poll<Result<(), Blocked>> {
        self.waiting.extend(items);
        loop {
            let mut asking = match self.asking.take() {
                Some(asking) => asking,
                None if self.waiting.is_empty() => return Poll::Ready(Ok(())),
                None => self.ask(checks),
            };
            let Poll::Ready((question, reply)) = asking.reply.poll_unpin(cx) else {
                self.asking = Some(asking);
                return Poll::Pending;
            };
            self.release(asking, &question, &reply?, passed);
        }
    }

    fn covers(&self, is_tools: bool) -> bool {
        self.guard.covers(Direction::Output, is_tools)
    }

    fn ask(&mut self, checks: &Arc<Checks>) -> Asking {
        let mut items = self.next_batch();
        let mut question = Question::default();
        let mut touched: IndexMap<usize, (Arc<Stream>, bool)> = IndexMap::new();
        for item in &mut items {
            match item {
                Held::Delta(stream, delta) if self.covers(stream.is_tools()) => {
                    self.streams.entry(stream.number).or_default().text.push_str(&take(delta));
                    touched.insert(stream.number, (Arc::clone(stream), false));
                }
                Held::Flush(stream) if self.covers(stream.is_tools()) => {
                    touched.insert(stream.number, (Arc::clone(stream), true));
                }
                Held::Whole(whole) => question.add_texts_of(&mut **whole, |found| {
                    self.covers(found.is_tools) && !self.harmless.contains(&digest(found.text))
                }),
                Held::Delta(..) | Held::Flush(_) => {}
            }
        }

        let mut streams = Vec::new();
        for (stream, is_due) in touched.into_values() {
            let Progress { text, asked_length, .. } = self.streams.entry(stream.number).or_default();
            let has_grown = text.len() - *asked_length >= LEAST_GROWTH.max(*asked_length / GROWTH_DIVISOR);
            match &stream.kind {
                // Half of some JSON cannot be judged, so arguments wait for their end.
                StreamKind::Arguments { tool } if is_due => {
                    question.add_texts_of(&mut OfTools(&mut *text), |_| true);
                    question.calls.push(ToolCall::new(&stream.key, tool, &*text));
                }
                StreamKind::Text | StreamKind::Reasoning if is_due || has_grown => {
                    question.texts.insert(text.clone());
                }
                _ => continue,
            }
            *asked_length = text.len();
            streams.push((stream, is_due));
        }
        let (checks, guard, hook) = (Arc::clone(checks), Arc::clone(&self.guard), Arc::clone(&self.hook));
        let reply = async move {
            let reply = checks.ask(&guard, &hook, Direction::Output, &question).await;
            (question, reply)
        };
        Asking { items, streams, reply: reply.boxed() }
    }

    /// Ends before a stream that it has flushed goes on, since text cannot be told apart by delta once it is masked.
    fn next_batch(&mut self) -> Vec<Held> {
        let mut flushed = HashSet::new();
        let goes_on = |item: &Held| match item {
            Held::Flush(stream) => !flushed.insert(stream.number),
            Held::Delta(stream, _) => flushed.contains(&stream.number),
            Held::Whole(_) => false,
        };
        let end = self.waiting.iter().position(goes_on).unwrap_or(self.waiting.len());
        self.waiting.drain(..end).collect()
    }

    fn release(&mut self, asking: Asking, question: &Question, reply: &Reply, passed: &mut Vec<Held>) {
        if self.harmless.len() > MAX_REMEMBERED {
            self.harmless.clear();
        }
        let unchanged = question.texts.iter().filter(|text| !reply.replacements.contains_key(*text));
        self.harmless.extend(unchanged.take(MAX_REMEMBERED).map(|text| digest(text)));

        let mut news = HashMap::new();
        for (stream, is_due) in &asking.streams {
            news.extend(self.news_of(stream, *is_due, question, reply).map(|item| (stream.number, item)));
        }
        for item in asking.items {
            match item {
                Held::Delta(stream, delta) => {
                    let number = stream.number;
                    passed.push(Held::Delta(stream, delta));
                    if let Some(Held::Delta(..)) = news.get(&number) {
                        passed.extend(news.remove(&number));
                    }
                }
                Held::Flush(stream) => {
                    // After the flush, so that a later guard has let go of the text that this replaces.
                    let (delta, rewrite) = match news.remove(&stream.number) {
                        Some(Held::Whole(rewrite)) => (None, Some(Held::Whole(rewrite))),
                        delta => (delta, None),
                    };
                    passed.extend(delta.into_iter().chain([Held::Flush(stream)]).chain(rewrite));
                }
                Held::Whole(whole) if self.has_changed_reasoning && whole.vouches_for_reasoning() => {}
                Held::Whole(mut whole) => {
                    reply.apply_to(&mut *whole, |found: Found<'_>| self.covers(found.is_tools));
                    passed.push(Held::Whole(whole));
                }
            }
        }
    }

    /// What the reply frees of a stream.
    fn news_of(&mut self, stream: &Arc<Stream>, is_due: bool, question: &Question, reply: &Reply) -> Option<Held> {
        let Progress { text, released, .. } = self.streams.get_mut(&stream.number)?;
        let mut checked = reply.replacements.get(text).unwrap_or(text).clone();
        if stream.is_tools() && (checked == *text || !question.texts.contains(text)) {
            reply.apply_to(&mut OfTools(&mut checked), |_| true);
        }
        self.has_changed_reasoning |= stream.kind == StreamKind::Reasoning && checked != *text;

        let Some(mut new) = checked.strip_prefix(released.as_str()) else {
            // The hook has changed text that has gone out. All that can be done is to take it off the page.
            if !is_due || stream.is_tools() {
                return None;
            }
            released.clone_from(&checked);
            return stream.rewrite(checked);
        };
        if !is_due {
            let asked_for = question.texts.get_index_of(text).and_then(|at| *reply.holdbacks.get(at)?);
            let held = new.char_indices().rev().take(asked_for.or(self.hook.holdback)?).last();
            new = &new[..held.map_or(new.len(), |(at, _)| at)];
        }
        released.push_str(new);
        (!new.is_empty()).then(|| Held::Delta(Arc::clone(stream), new.to_owned()))
    }
}

fn digest(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}
