//! What a run is charged.

use super::Request;
use super::run_loop::Run;
use crate::agui::{Ending, Message, Role, Usage};
use crate::config::Agent;
use crate::store::{self, Charge, DAY, Totals};

const BYTES_PER_TOKEN: usize = 4;

impl Run {
    /// A stream that is cut rarely reports usage, so such a run is charged at least a token per four bytes.
    pub(super) fn charge(&self, ending: &Ending) -> Charge {
        let mut used = Totals { runs: 1, ..reported(self.out.usage()) };
        if self.upstream.may_have_worked && (used.tokens() == 0 || !ending.is_complete()) {
            let (read, written) = self.bytes_read_and_written();
            raise_to_estimate(&mut used, read, written);
        }
        charge(&self.request, self.answering_agent(), self.out.usage(), used)
    }

    fn bytes_read_and_written(&self) -> (usize, usize) {
        let transcript = self.out.transcript();
        let size = |message: &Message| {
            message.text().len() + message.tool_calls.iter().map(|call| call.function.arguments.len()).sum::<usize>()
        };
        let answers = transcript.added().iter().filter(|own| matches!(own.role, Role::Assistant | Role::Reasoning));
        let written: usize = answers.map(size).sum();
        let context: usize = self.request.input.context.iter().map(|entry| entry.value.len()).sum();
        (transcript.all().map(size).sum::<usize>() + context - written, written)
    }
}

/// Priced as `answering`, which may be a fallback, and booked to the agent that the caller asked for.
pub(super) fn charge(request: &Request, answering: &Agent, usage: &[Usage], mut used: Totals) -> Charge {
    const MAX_MODEL_NAME: usize = 128;
    let day = store::now() / DAY;
    let configured = answering.upstream.adapter.model().map(|model| model.name.as_str());
    // A graph may call several.
    let busiest = usage.iter().max_by_key(|entry| entry.total_tokens).and_then(|entry| entry.model.as_deref());
    let model = configured.or(busiest).unwrap_or_default();
    let account = request.account.as_ref();
    used.cost = answering.price.of(&used);
    Charge {
        day,
        caller: request.caller.owner.clone(),
        agent: request.agent.id.clone(),
        tier: account.and_then(|account| account.tier.as_ref()).map(|tier| tier.name.clone()).unwrap_or_default(),
        model: model[..model.floor_char_boundary(MAX_MODEL_NAME)].to_owned(),
        used,
        counters: account.map(|account| account.counters(day)).unwrap_or_default(),
    }
}

/// What an upstream reports only as a total counts as input.
pub(super) fn reported(usage: &[Usage]) -> Totals {
    let bounded = |count: u64| count.min(u32::MAX.into()).cast_signed();
    let sum = |part: fn(&Usage) -> Option<u64>| bounded(usage.iter().filter_map(part).fold(0, u64::saturating_add));
    let output_tokens = sum(|entry| entry.output_tokens);
    let input_tokens = sum(|entry| entry.input_tokens).max(bounded(Usage::tokens(usage)) - output_tokens);
    let cached_input_tokens = sum(|entry| entry.cached_input_tokens).min(input_tokens);
    Totals { input_tokens, output_tokens, cached_input_tokens, ..Totals::default() }
}

pub(super) fn raise_to_estimate(used: &mut Totals, bytes_read: usize, bytes_written: usize) {
    let reported = used.tokens();
    used.input_tokens = used.input_tokens.max(bytes_read.div_ceil(BYTES_PER_TOKEN).max(1) as i64);
    used.output_tokens = used.output_tokens.max(bytes_written.div_ceil(BYTES_PER_TOKEN) as i64);
    used.estimated_tokens = used.tokens() - reported;
    used.estimated_runs = used.runs;
}
