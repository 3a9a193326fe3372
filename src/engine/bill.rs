//! What a run is charged: each turn by itself, at the price of the model that answered it.
//!
//! The commit before a turn books an estimate of its input, so a turn that dies with its process is not free. Each
//! later commit replaces that with what is known by then.

use super::RunContext;
use super::claim::Claim;
use super::output::Output;
use crate::agui::{Message, State, Usage, json};
use crate::clock::DAY;
use crate::config::CacheWrites;
use crate::store::Charge;
use crate::thread::{CallStatus, Calls, Purpose, Receipt, RunRecord, Step, Totals, TurnRecord, next};
use crate::upstream::{BYTES_PER_TOKEN, Traffic, tokens_of_file};

/// Brings the turn's record up to date. A stream that is cut rarely reports usage, so a turn that is not complete is
/// charged an estimate from what was sent and received.
pub(super) fn meter(context: &RunContext, claim: &mut Claim, out: &Output, is_complete: bool) {
    const MAX_MODEL_NAME: usize = 128;
    let (turn, sent) = (&mut claim.run.turn, claim.traffic.sent());
    let (answering, _) = context.route(turn.fallback);
    let configured = answering.upstream.adapter.model().map(|model| model.name.as_str());
    let (mut used, cache_writes) = reported(&out.turn_usage);
    let reported = used.tokens();
    let is_open = reported == 0 || !is_complete;
    if configured.is_some() {
        // A model reads just what it is sent, and says how much that was either in full or not at all.
        let unreported = if used.input_tokens == 0 { sent.last } else { 0 };
        used.input_tokens += (sent.earlier + unreported) as i64;
    } else if is_open && matches!(turn.receipt, Receipt::Accepted | Receipt::Unknown) {
        // An agent may have the thread already, and its model reads that too.
        let transcript = out.sequencer.transcript();
        let thread = tokens_of(transcript.all().rev().skip(transcript.this_turn().len()));
        used.input_tokens = used.input_tokens.max(thread.max(sent.earlier + sent.last).max(1) as i64);
    }
    if is_open {
        used.output_tokens = used.output_tokens.max(out.turn_bytes.div_ceil(BYTES_PER_TOKEN) as i64);
    }
    used.estimated_tokens = used.tokens() - reported;
    // An earlier process had read more of the same answer.
    if !is_complete && claim.is_turn_inherited && used.tokens() < turn.used.tokens() {
        return;
    }
    // A graph may call several.
    let busiest = out.turn_usage.iter().max_by_key(|entry| entry.total_tokens).and_then(|entry| entry.model.as_deref());
    let model = configured.or(busiest).unwrap_or_default();
    model[..model.floor_char_boundary(MAX_MODEL_NAME)].clone_into(&mut turn.model);
    turn.used = Totals { cost: answering.price.of(&used, cache_writes), ..used };
}

/// A model's try has failed. What it used stays spent, and the next try is charged by itself.
pub(super) fn close_try(context: &RunContext, claim: &mut Claim, out: &mut Output) {
    if context.agent.upstream.adapter.model().is_some() {
        meter(context, claim, out, true);
        claim.run.ask_again();
        claim.traffic = Traffic::default();
        out.turn_usage.clear();
        out.turn_bytes = 0;
    }
}

/// An estimate of the input of the turn that is asked next. Zero if that is not the next step, or has been metered.
pub(super) fn assumed<'m>(
    context: &RunContext,
    (run, calls): (&RunRecord, &Calls),
    messages: impl Iterator<Item = &'m Message>,
    state: Option<&State>,
) -> Totals {
    let is_at_tools = calls.iter().any(|call| call.status == CallStatus::Started);
    if is_at_tools || !run.turn.used.is_zero() || next(run, calls, context.agent.max_turns) != Step::Ask {
        return Totals::default();
    }
    let tokens = tokens_of_input(context, messages, state) as i64;
    let used = Totals { input_tokens: tokens, estimated_tokens: tokens, ..Totals::default() };
    Totals { cost: context.route(run.turn.fallback).0.price.of(&used, CacheWrites::default()), ..used }
}

/// For a request to the upstream that has not been built yet.
pub(super) fn tokens_of_input<'m>(
    context: &RunContext,
    messages: impl Iterator<Item = &'m Message>,
    state: Option<&State>,
) -> usize {
    let model = context.agent.upstream.adapter.model();
    let instructions = model.and_then(|model| model.instructions.as_ref()).map_or(0, String::len);
    let state = state.filter(|_| model.is_none_or(|model| model.send_state)).map_or(0, |state| state.text().len());
    let besides = json::size(&(&context.input.tools, &context.agent.remote_tools, &context.input.context));
    tokens_of(messages) + (instructions + state + besides + context.agent.tools.listed_size()).div_ceil(BYTES_PER_TOKEN)
}

fn tokens_of<'m>(messages: impl Iterator<Item = &'m Message>) -> usize {
    let tokens = |message: &Message| {
        let arguments: usize = message.tool_calls.iter().map(|call| call.function.arguments.len()).sum();
        let files: usize = message.media().map(|(kind, media)| tokens_of_file(kind, media)).sum();
        (message.text().len() + arguments).div_ceil(BYTES_PER_TOKEN) + files
    };
    messages.map(tokens).sum()
}

/// One charge for each turn, booked to the agent that the caller asked for and to the day on which the run began.
/// `assumed` stands in for the last turn's, if that has none.
pub(super) fn bill(context: &RunContext, run: &RunRecord, assumed: Totals) -> Vec<Charge> {
    let counts_as_run = matches!(run.purpose, Purpose::Chat | Purpose::Suggestion);
    let mut turns: Vec<(&TurnRecord, Totals)> =
        run.turns().filter(|turn| !turn.used.is_zero()).map(|turn| (turn, turn.used)).collect();
    if !assumed.is_zero() || (turns.is_empty() && counts_as_run) {
        turns.push((&run.turn, assumed));
    }
    let (day, account) = (run.started_at / DAY, context.account.as_ref());
    let charge = |&(turn, used): &(&TurnRecord, Totals)| {
        let configured = context.route(turn.fallback).0.upstream.adapter.model().map(|model| &model.name);
        Charge {
            day,
            caller: context.principal.caller.owner.clone(),
            agent: context.agent.id.clone(),
            tier: account.and_then(|account| account.tier.as_ref()).map(|tier| tier.name.clone()).unwrap_or_default(),
            model: configured.filter(|_| turn.model.is_empty()).unwrap_or(&turn.model).clone(),
            used,
            counters: account.map(|account| account.counters(day, run.started_at)).unwrap_or_default(),
        }
    };
    let mut charges: Vec<Charge> = turns.iter().map(charge).collect();
    if let Some(first) = charges.first_mut().filter(|_| counts_as_run) {
        first.used.runs = 1;
        first.used.estimated_runs = turns.iter().any(|(_, used)| used.estimated_tokens > 0).into();
    }
    charges
}

/// What an upstream reports only as a total counts as input.
fn reported(usage: &[Usage]) -> (Totals, CacheWrites) {
    let bounded = |count: u64| count.min(u32::MAX.into()).cast_signed();
    let sum = |part: fn(&Usage) -> Option<u64>| bounded(usage.iter().filter_map(part).fold(0, u64::saturating_add));
    let output_tokens = sum(|entry| entry.output_tokens);
    let input_tokens = sum(|entry| entry.input_tokens).max(bounded(Usage::tokens(usage)) - output_tokens);
    let cached_input_tokens = sum(|entry| entry.cached_input_tokens).min(input_tokens);
    let written = sum(|entry| entry.cache_write_input_tokens).min(input_tokens - cached_input_tokens);
    let for_an_hour = sum(|entry| entry.hour_cache_write_tokens).min(written);
    let used = Totals { input_tokens, output_tokens, cached_input_tokens, ..Totals::default() };
    (used, CacheWrites { brief: written - for_an_hour, for_an_hour })
}
