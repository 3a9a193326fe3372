//! How a request comes by its place among the runs, and by its share of the caller's budgets.

use http::HeaderMap;

use super::{RunContext, bill};
use crate::config::Busy;
use crate::live;
use crate::policy::quota::{Account, Demand, Permit};
use crate::refusal::{Cause, Refusal};
use crate::thread::Purpose;

/// The caller's last place or tokens may be held by this thread's own run, which the caller has just stopped,
/// or which the request is to wait for.
pub(super) async fn on_entry(context: &RunContext) -> Result<(Permit, HeaderMap), Refusal> {
    let (account, demand) = (context.account.as_ref(), demand_of(context));
    let answer = admit(context, account, demand).await;
    if answer.as_ref().is_err_and(|refusal| matches!(refusal.0.cause, Cause::TooManyRuns | Cause::BudgetSpent))
        && let Some(thread) = context.store().thread(&context.input.thread_id).await?
        && thread.owner == context.principal.caller.owner
    {
        if context.busy != Busy::Reject && context.purpose == Purpose::Chat && thread.unfinished_run().is_some() {
            return admit(context, account, demand.to_wait()).await;
        }
        live::await_stopping(&context.engine.live, &thread).await?;
        return admit(context, account, demand).await;
    }
    answer
}

/// For a request that was let in to wait, and has found its thread free.
pub(super) async fn to_run_at_once(context: &RunContext, to_wait: Permit) -> Result<Permit, Refusal> {
    to_wait.settle(0).await;
    Ok(admit(context, with_rate_paid(context).as_ref(), demand_of(context)).await?.0)
}

/// For a queued run whose turn has come. A budget that is spent is not waited for: the run begins, and fails.
pub(super) async fn after_waiting(context: &RunContext) -> Result<Permit, Refusal> {
    let (account, demand) = (with_rate_paid(context), Demand::new(&context.agent.id, 0));
    match admit(context, account.as_ref(), demand).await {
        Err(refusal) if refusal.0.cause == Cause::BudgetSpent => {
            let (engine, total_runs) = (&context.engine, context.config.limits.total_runs);
            let permit = engine.quotas.readmit(total_runs, account.as_ref(), demand, &engine.store).await?;
            if permit.tokens_left() == Some(0) { Ok(permit) } else { Err(refusal) }
        }
        admitted => Ok(admitted?.0),
    }
}

fn demand_of(context: &RunContext) -> Demand<'_> {
    let input_tokens = match context.account.as_ref().is_some_and(Account::has_budget) {
        true => bill::tokens_of_input(context, context.input.messages.iter(), context.input.state.as_ref()),
        false => 0,
    };
    Demand::new(&context.agent.id, input_tokens)
}

fn with_rate_paid(context: &RunContext) -> Option<Account> {
    let mut account = context.account.clone()?;
    account.allowance.rate = None;
    Some(account)
}

fn admit<'a>(
    context: &'a RunContext,
    account: Option<&'a Account>,
    demand: Demand<'a>,
) -> impl Future<Output = Result<(Permit, HeaderMap), Refusal>> {
    context.engine.quotas.admit(context.config.limits.total_runs, account, demand, &context.engine.store)
}
