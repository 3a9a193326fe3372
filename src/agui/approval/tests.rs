use serde_json::json;

use super::*;
use crate::agui::Interrupt;

fn refund() -> Proposal {
    Proposal::new(&json!("refund"), &json!({"amount": 400}))
}

fn read(terms: &Terms, payload: Value) -> Result<Vec<Decision>, Reason> {
    terms.read(&Answer { cancelled: false, payload, ..Answer::cancelling(&Interrupt::default()) })
}

fn lowered(tool: Option<&str>) -> Decision {
    Decision::Edit { tool: tool.map(str::to_owned), arguments: Map::from_iter([("amount".to_owned(), json!(40))]) }
}

#[test]
fn a_no_keeps_its_reason() {
    let because = Ok(vec![Decision::Decline(Some("too much".into()))]);
    for payload in [json!({"approved": false, "reason": "too much"}), json!({"type": "reject", "message": "too much"})]
    {
        assert_eq!(read(&Terms::of(refund()), payload), because);
    }
}

#[test]
fn an_edit_that_changes_nothing_is_a_yes_even_where_edits_are_not_taken() {
    let payload = json!({"approved": true, "editedArgs": {"amount": 400}});
    assert_eq!(read(&Terms::of(refund()), payload), Ok(vec![Decision::Approve]));
}

#[test]
fn a_yes_that_wraps_other_arguments_is_unclear_and_one_that_repeats_them_is_a_yes() {
    for wrapper in ["content", "payload", "updatedInput", "modifiedArgs", "edits"] {
        let forms = |amount: u32| {
            let arguments = json!({"amount": amount});
            [json!(arguments.to_string()), json!([{"call": arguments}]), arguments]
        };
        for (amount, expected) in [(40, Err(Reason::UnclearAnswer)), (400, Ok(vec![Decision::Approve]))] {
            for form in forms(amount) {
                assert_eq!(
                    read(&Terms::of(refund()), json!({"action": "accept", wrapper: form})),
                    expected,
                    "{wrapper}"
                );
            }
        }
    }
}

#[test]
fn several_calls_take_one_yes_or_no_or_a_decision_each() {
    let terms = Terms { calls: vec![refund().editable_if(true); 2], needs_no_payload: false };
    let edit = json!({"approved": true, "editedArgs": {"amount": 40}});
    assert_eq!(read(&terms, json!("yes")), Ok(vec![Decision::Approve; 2]));
    assert_eq!(read(&terms, json!({"decisions": [edit, false]})), Ok(vec![lowered(None), Decision::Decline(None)]));
    for unclear in [edit, json!({"decisions": [true]}), json!({"approved": false, "decisions": [true, true]})] {
        assert_eq!(read(&terms, unclear), Err(Reason::UnclearAnswer));
    }
}

#[test]
fn only_what_the_asker_can_carry_out_is_taken() {
    let other_tool = json!({"type": "edit", "edited_action": {"name": "credit", "args": {"amount": 40}}});
    let mut terms = Terms::of(refund().editable_if(true));
    for payload in [other_tool.clone(), json!({"type": "respond", "message": "done by hand"})] {
        assert_eq!(read(&terms, payload), Err(Reason::UnsupportedAnswer));
    }
    terms.calls[0].choices.change_tool = true;
    assert_eq!(read(&terms, other_tool), Ok(vec![lowered(Some("credit"))]));
}
