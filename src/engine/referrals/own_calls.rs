//! A call that the gateway runs. It is answered at once with the news that it waits, so that the chat can go on.
//! The decision comes as a second call at the end of the thread, which is where a model looks for a result.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::Asking;
use crate::agui::{Content, Message, Role, ToolCall, mint_id};
use crate::engine::RunContext;
use crate::engine::claim::{Claim, Notes};
use crate::policy::rules::Approver;
use crate::thread::{Approval, CallOutcome, CallRecord, CallStatus, Executor, Referral, Ruling, RunPlan, Subject};
use crate::tools::ToolResult;

const WAITING: &str = "The tool has not run. An approver has been asked, and you will get the result after the \
    decision. Tell the user that it is waiting for approval, and do not call it again for this.";

/// The id of the message with the second call is this and the approval's.
const DECISION_PREFIX: &str = "decision-";

/// Returns the call's result. A call that is made again while it waits is not put to the approver twice.
pub(in crate::engine) fn refer_own_call(
    context: &RunContext,
    claim: &mut Claim,
    call: &CallRecord,
    arguments: Map<String, Value>,
    approver: &Approver,
) -> ToolResult {
    let digest = hex::encode(Sha256::digest(serde_json_canonicalizer::to_vec(&arguments).unwrap_or_default()));
    let subject = Subject::OwnCall { executor: call.executor.clone(), digest };
    let mut referrals = std::mem::take(&mut claim.thread.machine.referrals);
    let mut notes = Notes::default();
    let referred = match referrals.open.iter().find(|open| open.subject == subject && open.tool == call.tool) {
        Some(same) => Ok(same.id.clone()),
        None => Asking { approver, call: Some(&call.id), tool: &call.tool, arguments, is_editable: true, subject }
            .refer(context, &claim.thread, &mut referrals, &mut notes),
    };
    claim.thread.machine.referrals = referrals;
    claim.note(notes);
    match referred {
        Ok(id) => {
            let news = json!({"status": "waiting_for_approval", "approvalId": id, "note": WAITING});
            ToolResult { content: Content::Text(news.to_string()), outcome: CallOutcome::Referred }
        }
        Err(why_not) => ToolResult::failed(why_not),
    }
}

/// An approved call is left for the rules to see again, with the `arguments` that it now has.
pub(super) fn carry_out(
    context: &RunContext,
    referral: &Referral,
    executor: &Executor,
    arguments: &Map<String, Value>,
    ruling: &Ruling,
    plan: &mut RunPlan,
) {
    let id = format!("call_{}", uuid::Uuid::new_v4().simple());
    let call = ToolCall::new(&id, &referral.tool, json!(arguments).to_string());
    plan.append.push(Message {
        tool_calls: vec![call],
        ..Message::new(format!("{DECISION_PREFIX}{}", referral.id), Role::Assistant, None)
    });
    let record = plan.machine.calls.add(&id, &referral.tool, &context.input.run_id, CallStatus::Answered(Vec::new()));
    record.executor = executor.clone();
    match ruling.refusal() {
        None => {
            let edited = matches!(ruling, Ruling::Edited(_)).then(|| arguments.clone());
            record.approval =
                Some(Approval { by: String::new(), permission: Some(referral.permission.clone()), edited });
        }
        Some(refusal) => {
            record.status = CallStatus::Done(CallOutcome::Declined);
            let result = Message::tool_result(mint_id(), &id, Content::Text(refusal));
            plan.append.push(Message { error: CallOutcome::Declined.error().map(str::to_owned), ..result });
        }
    }
}

/// A decision may come after later turns. Redoing one of those must not leave the model to think that the call waits.
pub(in crate::engine) fn keep_decisions(stored: &[Message], plan: &mut RunPlan) {
    let (kept, set_aside) = stored.split_at(plan.keep.min(stored.len()));
    let is_still_asked =
        |approval: &str| kept.iter().any(|message| message.role == Role::Tool && message.text().contains(approval));
    let mut decisions = Vec::new();
    for message in
        set_aside.iter().filter(|message| message.id.strip_prefix(DECISION_PREFIX).is_some_and(is_still_asked))
    {
        let is_its_result =
            |result: &&Message| message.tool_calls.iter().any(|call| result.tool_call_id.as_ref() == Some(&call.id));
        if let Some(result) = set_aside.iter().find(is_its_result)
            && !plan.append.iter().any(|appended| appended.id == message.id)
        {
            decisions.extend([message.clone(), result.clone()]);
        }
    }
    // Results that the request brings have to stay behind their calls.
    let at = plan.append.iter().take_while(|message| message.role == Role::Tool).count();
    plan.append.splice(at..at, decisions);
}
