//! What a run is charged: each turn by itself, at the price of the model that answered it.

use super::RunContext;
use super::output::Output;
use crate::agui::{Message, Usage};
use crate::clock::DAY;
use crate::store::Charge;
use crate::thread::{Phase, Purpose, Receipt, RunRecord, Totals, TurnRecord};

const BYTES_PER_TOKEN: usize = 4;

/// Brings the turn's record up to date. A stream that is cut rarely reports usage, so a turn that is not complete is
/// charged at least a token per four bytes.
pub(super) fn meter(context: &RunContext, turn: &mut TurnRecord, out: &Output, is_complete: bool) {
    const MAX_MODEL_NAME: usize = 128;
    let mut used = reported(&out.turn_usage);
    let may_have_worked = matches!(turn.receipt, Receipt::Accepted | Receipt::Unknown);
    if may_have_worked && (used.tokens() == 0 || !is_complete) {
        let reported = used.tokens();
        used.input_tokens = used.input_tokens.max(bytes_read(context, out).div_ceil(BYTES_PER_TOKEN).max(1) as i64);
        used.output_tokens = used.output_tokens.max(out.turn_bytes.div_ceil(BYTES_PER_TOKEN) as i64);
        used.estimated_tokens = used.tokens() - reported;
    }
    // An earlier process had read more of the same answer.
    if !is_complete && used.tokens() < turn.used.tokens() {
        return;
    }
    let (answering, _) = context.route(turn.fallback);
    let configured = answering.upstream.adapter.model().map(|model| model.name.as_str());
    // A graph may call several.
    let busiest = out.turn_usage.iter().max_by_key(|entry| entry.total_tokens).and_then(|entry| entry.model.as_deref());
    let model = configured.or(busiest).unwrap_or_default();
    model[..model.floor_char_boundary(MAX_MODEL_NAME)].clone_into(&mut turn.model);
    turn.used = Totals { cost: answering.price.of(&used), ..used };
}

/// One charge for each turn, booked to the agent that the caller asked for and to the day on which the run began.
pub(super) fn bill(context: &RunContext, run: &RunRecord) -> Vec<Charge> {
    let mut turns: Vec<&TurnRecord> = run.turns().filter(|turn| !turn.used.is_zero()).collect();
    let counts_as_run = matches!(run.purpose, Purpose::Chat | Purpose::Suggestion);
    if turns.is_empty() && counts_as_run && matches!(run.phase, Phase::Ended(_)) {
        turns.push(&run.turn);
    }
    let (day, account) = (run.started_at / DAY, context.account.as_ref());
    let own_model = context.agent.upstream.adapter.model().map(|model| &model.name);
    let charge = |turn: &&TurnRecord| Charge {
        day,
        caller: context.caller.owner.clone(),
        agent: context.agent.id.clone(),
        tier: account.and_then(|account| account.tier.as_ref()).map(|tier| tier.name.clone()).unwrap_or_default(),
        model: own_model.filter(|_| turn.model.is_empty()).unwrap_or(&turn.model).clone(),
        used: turn.used,
        counters: account.map(|account| account.counters(day, run.started_at)).unwrap_or_default(),
    };
    let mut charges: Vec<Charge> = turns.iter().map(charge).collect();
    if let Some(first) = charges.first_mut().filter(|_| counts_as_run) {
        first.used.runs = 1;
        first.used.estimated_runs = turns.iter().any(|turn| turn.used.estimated_tokens > 0).into();
    }
    charges
}

fn bytes_read(context: &RunContext, out: &Output) -> usize {
    let transcript = out.sequencer.transcript();
    let size = |message: &Message| {
        message.text().len() + message.tool_calls.iter().map(|call| call.function.arguments.len()).sum::<usize>()
    };
    let page_context: usize = context.input.context.iter().map(|entry| entry.value.len()).sum();
    transcript.all().rev().skip(transcript.this_turn().len()).map(size).sum::<usize>() + page_context
}

/// What an upstream reports only as a total counts as input.
fn reported(usage: &[Usage]) -> Totals {
    let bounded = |count: u64| count.min(u32::MAX.into()).cast_signed();
    let sum = |part: fn(&Usage) -> Option<u64>| bounded(usage.iter().filter_map(part).fold(0, u64::saturating_add));
    let output_tokens = sum(|entry| entry.output_tokens);
    let input_tokens = sum(|entry| entry.input_tokens).max(bounded(Usage::tokens(usage)) - output_tokens);
    let cached_input_tokens = sum(|entry| entry.cached_input_tokens).min(input_tokens);
    Totals { input_tokens, output_tokens, cached_input_tokens, ..Totals::default() }
}
