//! Finds the concessions without which a provider refuses a request.

use super::suspects::Suspects;
use super::trial::Trials;
use super::{Concession, Concessions, lessons};
use crate::upstream::kinds::model::conversation::Conversation;
use crate::upstream::kinds::model::{Api, Model};
use crate::upstream::{Call, Exchange, Link, UpstreamError};

/// How many different requests are tried. What is still suspected then is conceded as a whole.
const MAX_VARIANTS: usize = 24;

/// Fails with `refusal` if no concession is shown to help. `earlier` is what the refused request had conceded already.
pub async fn search<A: Api>(
    model: &Model<A>,
    link: &Link,
    call: &Call<'_>,
    earlier: Concessions,
    refusal: &UpstreamError,
) -> Result<Exchange, UpstreamError> {
    let conversation = Conversation::select(&model.settings, call, &earlier);
    let suspects = Suspects::new(model, call, &conversation, &earlier);
    let mut trials = Trials::new(model, link, call, &earlier);
    trials.note_refusal(&[], refusal.clone());

    let mut needed = Vec::new();
    // Most failures that give no cause are passing faults.
    if suspects.explains(refusal) || !trials.passes_again(&[]).await? {
        let Some(enough) = find_enough(&mut trials, &suspects, refusal).await? else { return Err(refusal.clone()) };
        needed = narrow_down(&mut trials, &suspects, enough).await?;
    }
    let Some(sent) = trials.answer_with(&needed).await? else { return Err(refusal.clone()) };
    if !needed.is_empty() {
        let model = model.settings.profile.name.as_str();
        tracing::warn!(model, trials = trials.count(), concessions = ?needed, "changed a request that the model refused");
    }
    needed.extend(suspects.room_to_grow(&needed));
    needed.retain(|concession| !model.settings.lessons.has(concession));
    Ok(sent.into_exchange(call, earlier.with(&needed)))
}

/// A list of concessions that gets the request through, if there is one.
async fn find_enough<A: Api>(
    trials: &mut Trials<'_, A>,
    suspects: &Suspects<'_, A>,
    refusal: &UpstreamError,
) -> Result<Option<Vec<Concession>>, UpstreamError> {
    let mut list = suspects.list(refusal);
    if suspects.explains(refusal) && list.len() > 1 && trials.passes(&list[..1]).await? {
        list.truncate(1);
    }
    while !list.is_empty() {
        if trials.passes(&list).await? {
            return Ok(Some(list));
        }
        // A provider states one objection at a time, and the next may name another field.
        let mut more = trials.refusal_of(&list).map(|next| suspects.list(next)).unwrap_or_default();
        more.retain(|suspect| suspect.loses_nothing() && !list.contains(suspect));
        if more.is_empty() {
            break;
        }
        list.splice(..0, more);
    }
    Ok(None)
}

/// The request passes with all of `list`. Bisection finds the shortest start of the list that passes, whose last entry
/// is needed once the start before it is shown to fail. The entries before that may hold another.
async fn narrow_down<A: Api>(
    trials: &mut Trials<'_, A>,
    suspects: &Suspects<'_, A>,
    mut list: Vec<Concession>,
) -> Result<Vec<Concession>, UpstreamError> {
    let mut needed = Vec::new();
    while !list.is_empty() {
        let mut too_few = 0;
        while too_few + 1 < list.len() && trials.variants() < MAX_VARIANTS {
            // The first suspect is the likeliest.
            let is_first_guess = needed.is_empty() && too_few == 0;
            let half = if is_first_guess { 1 } else { usize::midpoint(too_few, list.len()) };
            if trials.passes(&[&list[..half], &needed].concat()).await? {
                list.truncate(half);
            } else {
                too_few = half;
            }
        }
        let last = list.split_off(too_few);
        let without_last = [&list[..], &needed].concat();
        if !trials.always_fails(&without_last, |refusal| suspects.is_plain(refusal, &last)).await? {
            continue;
        }
        // Among passing faults, a search that is cut short may have blamed what is innocent.
        if last.len() > 1 && trials.has_seen_faults() {
            return Err(trials.refusal_of(&without_last).cloned().unwrap_or_else(UpstreamError::truncated));
        }
        needed.splice(..0, lessons::generalise(trials, last, &without_last).await?);
        if list.is_empty() || trials.passes(&needed).await? {
            break;
        }
    }
    Ok(needed)
}
