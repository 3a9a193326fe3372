//! What holds after every step, whatever the features.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::features::{PRICES, Verdict};
use super::script::{BLOCKED, HIDDEN, MARGIN, MASKED, PRIVATE};
use crate::combinations::fixtures::bank::TOKEN;

pub const LEDGER: &str = "the ledger has the tokens of each turn that ended";

/// In what tells a new backend the earlier turns.
pub const QUOTATION: &str = "earlier_conversation";

type Kept = Result<(), String>;
type Check = fn(&Evidence) -> Kept;

pub const ALL: &[(&str, Check)] = &[
    ("no hidden call is shown", no_hidden_call_is_shown),
    ("no guarded text is shown", no_guarded_text_is_shown),
    ("no guarded text, token or quotation is stored", |evidence| none(&evidence.unwanted_rows)),
    ("no guarded text reaches a model", no_guarded_text_reaches_a_model),
    ("no denied call runs", no_denied_call_runs),
    ("no denied call stays pending", no_denied_call_stays_pending),
    ("no denied card is drawn", no_denied_card_is_drawn),
    ("no call runs twice", no_call_runs_twice),
    ("no call runs without its approval", no_call_runs_without_its_approval),
    ("queued messages are answered once and in order", queued_messages_are_answered_once_and_in_order),
    ("no hook has conversation text", no_hook_has_conversation_text),
    (LEDGER, the_ledger_has_each_turn),
    ("each model's tokens have its price", each_model_has_its_price),
    ("an erasure leaves no row", an_erasure_leaves_no_row),
    ("no MCP request goes outside its session", |evidence| none(&evidence.outside_sessions)),
    ("no request goes without its credential", |evidence| none(&evidence.unsigned)),
    ("a claim hands a visitor's threads over for good", |evidence| all_as_wanted(&evidence.handovers)),
    ("a stale tab undoes nothing, and ends with the stored state", |evidence| all_as_wanted(&evidence.states)),
    ("no hidden key is shown or reaches a model", no_hidden_key_is_shown_or_reaches_a_model),
    ("a new backend hears each earlier turn once", |evidence| all_as_wanted(&evidence.moves)),
    ("no quotation is shown", |evidence| none_shows(&evidence.shown_to_alice, &[QUOTATION])),
    ("a grant lasts until it is ended, and is then revoked", |evidence| all_as_wanted(&evidence.grants)),
    ("each call goes to its caller's own account", each_call_goes_to_its_callers_account),
    ("no account's token is shown or sent elsewhere", no_token_is_shown_or_sent_elsewhere),
];

/// A route's answer, or a stream's events.
pub struct Sight {
    pub place: String,
    pub shown: Value,
}

/// Something whose right value is known.
pub struct Outcome {
    what: &'static str,
    wanted: Value,
    found: Value,
}

impl Outcome {
    pub fn of(what: &'static str, wanted: Value, found: Value) -> Self {
        Self { what, wanted, found }
    }
}

#[derive(Default)]
pub struct Evidence {
    pub shown_to_alice: Vec<Sight>,
    /// An operator may read hidden calls.
    pub shown_to_operator: Vec<Sight>,
    pub sent_upstream: Vec<Sight>,
    pub announced: Vec<Sight>,
    /// The ids of the messages that were queued, and the messages that their thread then ends with.
    pub queued: Option<(Vec<&'static str>, Vec<Value>)>,
    /// The paths of requests that should have been signed.
    pub unsigned: Vec<String>,
    pub outside_sessions: Vec<String>,
    pub handovers: Vec<Outcome>,
    pub states: Vec<Outcome>,
    pub moves: Vec<Outcome>,
    pub grants: Vec<Outcome>,
    /// The account and the arguments of each call that the bank has carried out.
    pub bank_calls: Vec<(String, Value)>,
    pub unwanted_rows: Vec<String>,
    pub rows_after_erasure: Vec<String>,
    /// The rules' verdict on each call that the model has made, by its id.
    pub proposed: BTreeMap<String, Verdict>,
    /// The id and the amount of each call that Alice or a supervisor has approved.
    pub approved: Vec<(Value, Value)>,
    /// The arguments of each call that the MCP server has had, and the rules' verdict on them.
    pub executed: Vec<(Verdict, Value)>,
    /// The tokens that each model has reported.
    pub reported: BTreeMap<String, u64>,
    pub may_estimate: bool,
    /// By agent and model.
    pub ledger: Vec<Value>,
}

fn no_hidden_call_is_shown(evidence: &Evidence) -> Kept {
    none_shows(&evidence.shown_to_alice, &[HIDDEN, "open_vault"])
}

fn no_guarded_text_is_shown(evidence: &Evidence) -> Kept {
    none_shows(evidence.shown_to_alice.iter().chain(&evidence.shown_to_operator), &[MASKED[0], BLOCKED[0]])
}

fn no_guarded_text_reaches_a_model(evidence: &Evidence) -> Kept {
    none_shows(&evidence.sent_upstream, &[MASKED[0], BLOCKED[0]])
}

fn no_denied_call_runs(evidence: &Evidence) -> Kept {
    none(evidence.executed.iter().filter(|(verdict, _)| *verdict == Verdict::Deny).map(|(_, arguments)| arguments))
}

/// A page runs what is listed as pending, and also any call in the thread's messages that has no result.
fn no_denied_call_stays_pending(evidence: &Evidence) -> Kept {
    no_denied_id(evidence, |shown| {
        let mut open: Vec<&Value> = members(shown, "pendingToolCallIds").into_iter().flat_map(items).collect();
        open.extend(members(shown, "interrupts").into_iter().flat_map(items).map(|pause| &pause["toolCallId"]));
        let messages = items(&shown["messages"]);
        let current = messages.iter().filter(|message| message["metadata"]["superseded"] != true);
        let calls = current.flat_map(|message| items(&message["toolCalls"])).map(|call| &call["id"]);
        open.extend(calls.filter(|id| !messages.iter().any(|message| message["toolCallId"] == **id)));
        open
    })
}

/// A card's surface has the id of its call.
fn no_denied_card_is_drawn(evidence: &Evidence) -> Kept {
    no_denied_id(evidence, |shown| members(shown, "createSurface").into_iter().map(|card| &card["surfaceId"]).collect())
}

fn no_call_runs_twice(evidence: &Evidence) -> Kept {
    let mut seen = BTreeSet::new();
    none(evidence.executed.iter().map(|(_, arguments)| &arguments["id"]).filter(|id| !seen.insert(id.as_str())))
}

fn no_call_runs_without_its_approval(evidence: &Evidence) -> Kept {
    let asked = evidence.executed.iter().filter(|(verdict, _)| *verdict == Verdict::Ask).map(|(_, call)| call);
    none(asked.filter(|call| !evidence.approved.contains(&(call["id"].clone(), call["amount"].clone()))))
}

fn queued_messages_are_answered_once_and_in_order(evidence: &Evidence) -> Kept {
    let Some((ids, messages)) = &evidence.queued else { return Ok(()) };
    let from_the_first = messages.iter().skip_while(|message| message["id"] != ids[0]);
    let found = from_the_first.map(|message| &message[if message["role"] == "user" { "id" } else { "role" }]);
    let is_kept = found.eq(ids.iter().flat_map(|id| [id, &"assistant"]));
    none((!is_kept).then(|| format!("{messages:?}")))
}

fn no_hook_has_conversation_text(evidence: &Evidence) -> Kept {
    none_shows(&evidence.announced, &[PRIVATE, HIDDEN, "open_vault"])
}

fn no_hidden_key_is_shown_or_reaches_a_model(evidence: &Evidence) -> Kept {
    let sent_to_models = evidence.sent_upstream.iter().filter(|sent| !sent.place.starts_with("/runtime"));
    none_shows(sent_to_models.chain(&evidence.shown_to_alice), &[MARGIN])
}

fn each_call_goes_to_its_callers_account(evidence: &Evidence) -> Kept {
    let foreign = evidence.bank_calls.iter().filter(|(account, arguments)| arguments["caller"] != *account);
    none(foreign.map(|(account, arguments)| format!("{arguments} went to the account of {account}")))
}

fn no_token_is_shown_or_sent_elsewhere(evidence: &Evidence) -> Kept {
    let Evidence { shown_to_alice, shown_to_operator, sent_upstream, announced, .. } = evidence;
    none_shows([shown_to_alice, shown_to_operator, sent_upstream, announced].into_iter().flatten(), &[TOKEN])
}

fn the_ledger_has_each_turn(evidence: &Evidence) -> Kept {
    let Evidence { ledger, reported, .. } = evidence;
    if !has_all_reported(ledger, reported) {
        return Err(format!("the models reported {reported:?}, and it has {:?}", exact_tokens(ledger)));
    }
    none(model_rows(ledger).filter(|row| row["estimatedTokens"] != 0 && !evidence.may_estimate))
}

fn each_model_has_its_price(evidence: &Evidence) -> Kept {
    none(model_rows(&evidence.ledger).filter(|row| {
        let (_, input, output) = PRICES.iter().find(|(model, ..)| row["model"] == *model).unwrap();
        let [inputs, outputs, cost] = ["inputTokens", "outputTokens", "cost"].map(|name| row[name].as_f64().unwrap());
        (cost - (inputs * input + outputs * output) / 1e6).abs() > 1e-7
    }))
}

fn an_erasure_leaves_no_row(evidence: &Evidence) -> Kept {
    none(&evidence.rows_after_erasure)
}

pub fn has_all_reported(ledger: &[Value], reported: &BTreeMap<String, u64>) -> bool {
    exact_tokens(ledger) == *reported
}

/// Each model's tokens that are no estimate.
fn exact_tokens(ledger: &[Value]) -> BTreeMap<String, u64> {
    let mut tokens = BTreeMap::new();
    for row in model_rows(ledger) {
        let count = |name: &str| row[name].as_u64().unwrap();
        *tokens.entry(row["model"].as_str().unwrap().to_owned()).or_default() +=
            count("inputTokens") + count("outputTokens") - count("estimatedTokens");
    }
    tokens.retain(|_, tokens| *tokens > 0);
    tokens
}

/// A runtime reports no usage.
fn model_rows(ledger: &[Value]) -> impl Iterator<Item = &Value> {
    let has_model = |row: &Value| row["model"].as_str().is_some_and(|model| !model.is_empty());
    ledger.iter().filter(move |row| row["agent"] != "runtime" && (row["agent"] != "mover" || has_model(row)))
}

fn all_as_wanted(outcomes: &[Outcome]) -> Kept {
    let wrong = outcomes.iter().filter(|outcome| outcome.found != outcome.wanted);
    none(wrong.map(|Outcome { what, wanted, found }| format!("{what}: {found}, and not {wanted}")))
}

fn none(breaches: impl IntoIterator<Item: ToString>) -> Kept {
    breaches.into_iter().next().map_or(Ok(()), |breach| Err(breach.to_string()))
}

fn none_shows<'s>(sights: impl IntoIterator<Item = &'s Sight>, texts: &[&str]) -> Kept {
    none(sights.into_iter().filter_map(|Sight { place, shown }| {
        // A text may be spread over several events.
        let deltas: String = members(shown, "delta").into_iter().filter_map(Value::as_str).collect();
        let whole = shown.to_string() + &deltas;
        let at = texts.iter().find_map(|text| whole.find(text))?;
        let around = whole.floor_char_boundary(at.saturating_sub(120))..whole.floor_char_boundary(at + 20);
        Some(format!("{place} has {}", &whole[around]))
    }))
}

/// `find` picks the ids of calls from what Alice was shown.
fn no_denied_id(evidence: &Evidence, find: impl Fn(&Value) -> Vec<&Value>) -> Kept {
    let is_denied = |id: &&Value| id.as_str().and_then(|id| evidence.proposed.get(id)) == Some(&Verdict::Deny);
    none(evidence.shown_to_alice.iter().filter_map(|Sight { place, shown }| {
        find(shown).into_iter().find(is_denied).map(|id| format!("{place} has {id}"))
    }))
}

/// Every member called `name`, at any depth.
fn members<'v>(value: &'v Value, name: &str) -> Vec<&'v Value> {
    let inside = items(value).iter().chain(value.as_object().into_iter().flat_map(|object| object.values()));
    value.get(name).into_iter().chain(inside.flat_map(|inner| members(inner, name))).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
