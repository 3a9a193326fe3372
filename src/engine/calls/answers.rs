//! The user's answers to the gateway's own interrupts become part of their calls' records, in the run's first commit.

use crate::agui::Answer;
use crate::policy::approval::Decision;
use crate::thread::{Approval, CallStatus, Calls, Question, Wait};
use crate::tools::elicitation;

pub(in crate::engine) fn take_answers(calls: &mut Calls, answers: &[Answer], caller: &str) {
    let answer_to = |id: &str| answers.iter().find(|answer| answer.interrupt.id == id);
    for call in calls.iter_mut() {
        call.status = match &call.status {
            CallStatus::Waiting(Wait::Approval(interrupt)) if let Some(answer) = answer_to(interrupt) => {
                let approval = |edited| Approval { by: caller.to_owned(), edited };
                call.approval = match Decision::of(answer) {
                    Decision::Approved => Some(approval(None)),
                    Decision::Edited(arguments) => Some(approval(Some(arguments))),
                    Decision::Declined => None,
                };
                if call.approval.is_some() { CallStatus::Answered(Vec::new()) } else { CallStatus::Declined }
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
