//! Finds the concessions without which a provider refuses a request.

use super::suspects::Suspects;
use super::trial::await_first_output;
use super::{Concession, Concessions};
use crate::agui::Reason;
use crate::upstream::kinds::model::conversation::Conversation;
use crate::upstream::kinds::model::{Api, Model, Sent, failure};
use crate::upstream::{Call, Exchange, Link, UpstreamError};

/// With the refused request, a turn makes at most 16. When they run out, the search concedes more than it must.
const MAX_TRIALS: u32 = 15;

pub struct Search<'a, A: Api> {
    model: &'a Model<A>,
    link: &'a Link,
    call: &'a Call<'a>,
    /// What the refused request had conceded already.
    earlier: Concessions,
    trials: u32,
    /// The last trial, if it got through, with its answer still open.
    accepted: Option<(Vec<Concession>, Sent<A>)>,
    last_refusal: Option<UpstreamError>,
}

impl<'a, A: Api> Search<'a, A> {
    pub fn new(model: &'a Model<A>, link: &'a Link, call: &'a Call<'a>, earlier: Concessions) -> Self {
        Self { model, link, call, earlier, trials: 0, accepted: None, last_refusal: None }
    }

    /// Fails with `refusal` if no concession helps.
    pub async fn run(mut self, refusal: &UpstreamError) -> Result<Exchange, UpstreamError> {
        let Some(suspects) = self.find_enough(refusal).await? else { return Err(refusal.clone()) };
        // If the failure may have been a passing fault, the request gets another chance as it was.
        let has_passed = !failure::is_certain_refusal(refusal) && self.accepts(&[]).await?;
        let needed = if has_passed { Vec::new() } else { self.narrow_down(suspects).await? };
        self.accepts(&needed).await?;
        let Some((_, sent)) = self.accepted.take() else { return Err(refusal.clone()) };

        if !needed.is_empty() {
            let model = self.model.settings.profile.name.as_str();
            tracing::warn!(model, trials = self.trials, concessions = ?needed, "changed a request that the model refused");
        }
        let remembered = self.earlier.with(&needed).with(&self.room_to_grow(&needed));
        Ok(sent.into_exchange(self.call, remembered))
    }

    /// A list of concessions that gets the request through, if there is one.
    async fn find_enough(&mut self, refusal: &UpstreamError) -> Result<Option<Vec<Concession>>, UpstreamError> {
        let mut suspects = self.suspects(refusal);
        if suspects.len() > 1 && self.accepts(&suspects[..1]).await? {
            suspects.truncate(1);
        }
        while !suspects.is_empty() && self.has_trials_left() {
            if self.accepts(&suspects).await? {
                return Ok(Some(suspects));
            }
            // A provider states one objection at a time, and the next may name another field.
            let mut more = self.last_refusal.as_ref().map(|next| self.suspects(next)).unwrap_or_default();
            more.retain(|suspect| suspect.is_of_form() && !suspects.contains(suspect));
            if more.is_empty() {
                break;
            }
            suspects.splice(..0, more);
        }
        Ok(None)
    }

    /// The request is refused with none of `suspects`, and accepted with all. Bisection finds the shortest start of the
    /// list that is accepted, whose last entry is therefore needed. The entries before that may hold another.
    async fn narrow_down(&mut self, mut suspects: Vec<Concession>) -> Result<Vec<Concession>, UpstreamError> {
        let mut needed = Vec::new();
        loop {
            let mut too_few = 0;
            while too_few + 1 < suspects.len() && self.has_trials_left() {
                let half = usize::midpoint(too_few, suspects.len());
                if self.accepts(&[&suspects[..half], &needed].concat()).await? {
                    suspects.truncate(half);
                } else {
                    too_few = half;
                }
            }
            if !self.has_trials_left() {
                return Ok([suspects, needed].concat());
            }
            needed.splice(..0, suspects.pop());
            if suspects.is_empty() || self.accepts(&needed).await? {
                return Ok(needed);
            }
        }
    }

    /// Keeps two in hand: one to rule out a passing fault, and one for the answer.
    fn has_trials_left(&self) -> bool {
        self.trials + 2 < MAX_TRIALS
    }

    /// Any failure but a refusal ends the search, since it says nothing about the request.
    async fn accepts(&mut self, concessions: &[Concession]) -> Result<bool, UpstreamError> {
        if self.accepted.as_ref().is_some_and(|(conceded, _)| conceded == concessions) {
            return Ok(true);
        }
        // Hangs up on the last answer, so that the model stops writing it.
        self.accepted = None;
        self.trials += 1;
        let trial = async {
            let sent = self.model.send(self.link, self.call, &self.earlier.with(concessions)).await?;
            await_first_output(sent, self.link.frame_limit()).await
        };
        match trial.await {
            Ok(sent) => self.accepted = Some((concessions.to_vec(), sent)),
            Err(error) if error.may_be_refusal() || error.reason == Reason::NothingToSend => {
                self.last_refusal = Some(error);
            }
            Err(error) => return Err(error),
        }
        Ok(self.accepted.is_some())
    }

    fn suspects(&self, refusal: &UpstreamError) -> Vec<Concession> {
        let body_with = |concessions: &Concessions| self.model.body(self.call, concessions).ok().map(|body| body.json);
        let refused_body = body_with(&self.earlier);
        let changes_request =
            |concession: &Concession| body_with(&self.earlier.with(std::slice::from_ref(concession))) != refused_body;
        let conversation = Conversation::select(&self.model.settings, self.call, &self.earlier);
        let mut suspects = Suspects::new(self.call, &self.model.settings, &conversation).list(refusal, changes_request);
        suspects.retain(|suspect| !self.earlier.contains(suspect));
        suspects
    }

    /// Half of a thread that the model took one turn ago leaves room for many more turns. Any other cut may have made
    /// the request only just fit, so the next turn starts a step later.
    fn room_to_grow(&self, needed: &[Concession]) -> Vec<Concession> {
        let conversation = Conversation::select(&self.model.settings, self.call, &self.earlier);
        let starts = Suspects::new(self.call, &self.model.settings, &conversation).starts();
        match starts.iter().rposition(|start| needed.contains(start)) {
            Some(step) if step > 0 || self.call.first => starts.get(step + 1).cloned().into_iter().collect(),
            _ => Vec::new(),
        }
    }
}
