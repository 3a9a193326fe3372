//! The user's answers to the gateway's own interrupts become part of their calls' records, in the run's first commit.

use crate::agui::Answer;
use crate::agui::approval::Decision;
use crate::thread::{Approval, CallStatus, Calls, Question, Wait};
use crate::tools::elicitation;

pub(in crate::engine) fn take_answers(calls: &mut Calls, answers: &[Answer], caller: &str) {
    let answer_to = |id: &str| answers.iter().find(|answer| answer.interrupt.id == id);
    for call in calls.iter_mut() {
        call.status = match &call.status {
            CallStatus::Waiting(Wait::Approval(interrupt)) if let Some(answer) = answer_to(interrupt) => {
                let approval = |edited| Approval { by: caller.to_owned(), permission: None, edited };
                let (approval, status) = match answer.decision().clone() {
                    Decision::Approve => (Some(approval(None)), CallStatus::Answered(Vec::new())),
                    Decision::Edit { arguments, .. } => {
                        (Some(approval(Some(arguments))), CallStatus::Answered(Vec::new()))
                    }
                    Decision::Decline(reason) => (None, CallStatus::Declined(reason)),
                    Decision::Respond(_) => (None, CallStatus::Declined(None)),
                };
                call.approval = approval;
                status
            }
            CallStatus::Waiting(Wait::Questions(asked)) => {
                let reply =
                    |(id, question): &(String, Question)| Some(elicitation::reply(question.clone(), answer_to(id)?));
                CallStatus::Answered(asked.iter().filter_map(reply).collect())
            }
            _ => continue,
        };
    }
}
