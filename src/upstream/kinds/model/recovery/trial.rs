//! Sends variants of one request, and tells a refusal from a passing fault.
//!
//! A request that passes once is shown to be acceptable. One that fails is shown to be refused only by failing again and
//! again, which costs little, since providers bill no refusal.

use futures_util::{StreamExt, stream};

use super::{Concession, Concessions};
use crate::agui::{Reason, RunIds, Sequencer, ThreadAtStart};
use crate::upstream::kinds::model::{Api, Model, Sent};
use crate::upstream::{AnswerReader, Call, Flow, Link, UpstreamError};

/// How many failures in a row show a refusal. If half of all requests fail by chance, ten do so once in a thousand
/// times, and twenty once in a million.
const FAILURES_IF_PLAIN: u32 = 2;
const FAILURES: u32 = 10;
const FAILURES_AMONG_FAULTS: u32 = 20;

/// How often a request that is known to pass is sent for its answer.
const TRIES_FOR_ANSWER: usize = 4;

pub(super) struct Trials<'a, A: Api> {
    pub(super) model: &'a Model<A>,
    pub(super) link: &'a Link,
    pub(super) call: &'a Call<'a>,
    /// What every variant concedes.
    pub(super) earlier: &'a Concessions,
    variants: Vec<Variant>,
    count: u32,
    /// The last trial, if it passed, with its answer still open.
    open: Option<(Vec<Concession>, Sent<A>)>,
}

struct Variant {
    concessions: Vec<Concession>,
    has_passed: bool,
    failures: u32,
    refusal: Option<UpstreamError>,
}

impl<'a, A: Api> Trials<'a, A> {
    pub(super) fn new(model: &'a Model<A>, link: &'a Link, call: &'a Call<'a>, earlier: &'a Concessions) -> Self {
        Self { model, link, call, earlier, variants: Vec::new(), count: 0, open: None }
    }

    pub(super) fn count(&self) -> u32 {
        self.count
    }

    pub(super) fn variants(&self) -> usize {
        self.variants.len()
    }

    pub(super) fn has_seen_faults(&self) -> bool {
        self.model.settings.lessons.has_seen_faults()
    }

    pub(super) fn refusal_of(&self, concessions: &[Concession]) -> Option<&UpstreamError> {
        self.find(concessions)?.refusal.as_ref()
    }

    /// Goes by an earlier trial, if there has been one.
    pub(super) async fn passes(&mut self, concessions: &[Concession]) -> Result<bool, UpstreamError> {
        match self.find(concessions) {
            Some(variant) => Ok(variant.has_passed),
            None => self.passes_again(concessions).await,
        }
    }

    /// `is_plain` says whether a refusal leaves little room for doubt.
    pub(super) async fn always_fails(
        &mut self,
        concessions: &[Concession],
        is_plain: impl Fn(&UpstreamError) -> bool,
    ) -> Result<bool, UpstreamError> {
        loop {
            let (failures, refusal) = match self.find(concessions) {
                Some(variant) if variant.has_passed => return Ok(false),
                Some(variant) => (variant.failures, variant.refusal.as_ref()),
                None => (0, None),
            };
            let enough = match refusal.is_some_and(&is_plain) {
                _ if self.has_seen_faults() => FAILURES_AMONG_FAULTS,
                true => FAILURES_IF_PLAIN,
                false => FAILURES,
            };
            if failures >= enough {
                return Ok(true);
            }
            self.passes_again(concessions).await?;
        }
    }

    /// This pass comes after the failures that showed the concessions to be needed, so those were no outage.
    pub(super) async fn answer_with(&mut self, concessions: &[Concession]) -> Result<Option<Sent<A>>, UpstreamError> {
        for _ in 0..TRIES_FOR_ANSWER {
            if self.open.as_ref().is_some_and(|(conceded, _)| conceded == concessions)
                || self.passes_again(concessions).await?
            {
                break;
            }
        }
        Ok(self.open.take().map(|(_, sent)| sent))
    }

    /// Any failure but a refusal ends the search, since it says nothing about the request.
    pub(super) async fn passes_again(&mut self, concessions: &[Concession]) -> Result<bool, UpstreamError> {
        self.hang_up();
        self.count += 1;
        let trial = async {
            let sent = self.model.send(self.link, self.call, &self.earlier.with(concessions)).await?;
            await_first_output(sent, self.link.frame_limit()).await
        };
        match trial.await {
            Ok(sent) => {
                self.open = Some((concessions.to_vec(), sent));
                self.note(concessions, |variant| variant.has_passed = true);
            }
            Err(error) if error.may_be_refusal() || error.reason == Reason::NothingToSend => {
                self.note_refusal(concessions, error);
            }
            Err(error) => return Err(error),
        }
        Ok(self.open.is_some())
    }

    /// So that the model stops writing the last answer.
    pub(super) fn hang_up(&mut self) {
        self.open = None;
    }

    pub(super) fn note_refusal(&mut self, concessions: &[Concession], refusal: UpstreamError) {
        self.note(concessions, |variant| {
            variant.failures += 1;
            variant.refusal = Some(refusal);
        });
    }

    fn note(&mut self, concessions: &[Concession], change: impl FnOnce(&mut Variant)) {
        let at = self.variants.iter().position(|variant| variant.concessions == concessions).unwrap_or_else(|| {
            let concessions = concessions.to_vec();
            self.variants.push(Variant { concessions, has_passed: false, failures: 0, refusal: None });
            self.variants.len() - 1
        });
        let variant = &mut self.variants[at];
        change(variant);
        if variant.has_passed && variant.failures > 0 {
            self.model.settings.lessons.note_fault();
        }
    }

    fn find(&self, concessions: &[Concession]) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.concessions == concessions)
    }
}

/// Some providers refuse inside a 200, so this reads up to the first output, which nobody is shown.
/// What was read is put back for the run.
async fn await_first_output<A: Api>(mut sent: Sent<A>, limit: usize) -> Result<Sent<A>, UpstreamError> {
    let ids = RunIds { thread: String::new(), run: String::new(), request: String::new() };
    let mut unseen = Sequencer::start(ids, ThreadAtStart::default());
    let size_at_start = unseen.journal().size();
    let mut reader = AnswerReader::new(sent.framing, Box::new(sent.decoder.clone()), limit);
    let mut read = Vec::new();
    while read.len() <= limit {
        let flow = match sent.body.next().await.transpose()? {
            Some(chunk) => {
                read.extend_from_slice(&chunk);
                reader.feed(&chunk, &mut unseen)
            }
            None => reader.finish(&mut unseen).map(Flow::End),
        };
        if unseen.journal().size() > size_at_start || matches!(flow?, Flow::End(_)) {
            break;
        }
    }
    let body = stream::iter([Ok(read.into())]).chain(sent.body).boxed();
    Ok(Sent { body, ..sent })
}
