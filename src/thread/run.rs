//! The record of one run. It is stored as JSON, so a field that is renamed needs a migration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{TimedCall, Times, Totals};
use crate::agui::{ContextEntry, Ending, Extra, Interrupt, Reason, RunIds, Tool, Warning, mint_id};
use crate::clock::{self, Millis};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// The client's id for it.
    pub id: String,
    pub request_id: String,
    /// Names the run in leases and event ids. Each process that has the run gives it a new one.
    pub uuid: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_uuids: Vec<String>,
    #[serde(skip)]
    pub purpose: Purpose,
    /// Later than that of the thread's run before it.
    pub started_at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// The request had no new message.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty: bool,
    /// Present if it had to wait for its thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued: Option<Queued>,
    pub phase: Phase,
    /// Those before the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_turns: Vec<TurnRecord>,
    pub turn: TurnRecord,
    /// What the gateway has asked the user about its calls. These end the turn as a pause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interrupts: Vec<Interrupt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<Figures>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<TimedCall>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// Present for as long as another process is to take the run over, should it have no lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Box<Recovery>>,
}

/// What a run was queued for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queued {
    Messages,
    /// The decision on a referral.
    Ruling,
}

/// Only a chat's run has its record stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Chat,
    Suggestion,
    /// The gateway's own, to name a thread.
    Title,
    /// An MCP App asks for something that the agent has no part in.
    AppRequest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The upstream is to be asked, or is answering.
    Asking,
    /// The upstream has had its say, and the turn's calls are being dealt with.
    Answered {
        ending: Ending,
        /// The upstream stopped short, and goes on if it is asked again.
        is_unfinished: bool,
        /// The gateway has given results that the upstream has to go on from.
        has_results: bool,
    },
    /// The interrupts of a pause are the thread's, and are not repeated here.
    Ended(Ending),
}

/// One exchange with the upstream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnRecord {
    /// Counted from 1. A turn that is asked again may have a second record with the same number.
    pub number: u32,
    /// To the upstream, each turn is a run of its own, with this id.
    pub id: String,
    pub receipt: Receipt,
    /// Answers to the upstream's interrupts are not stored, so a turn that carries some is never sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_answers: bool,
    /// What the adapter needs in order to find the upstream's answer again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<Value>,
    /// How many fallbacks have taken over. One that has takes the run's later turns too.
    #[serde(skip)]
    pub fallback: usize,
    /// That which answered, or is answering.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model: String,
    /// At that model's price. An estimate until the turn ends.
    #[serde(default, skip_serializing_if = "Totals::is_zero")]
    pub used: Totals,
    #[serde(default)]
    pub times: Times,
}

/// Whether the upstream got a turn's input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    /// It certainly did not, and might on another try.
    #[default]
    Missed,
    /// It certainly did not, and the same request would fare no better.
    Refused,
    /// It may have acted on it.
    Unknown,
    Accepted,
}

/// Of a run that has ended. Times count from its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Figures {
    pub duration_ms: u64,
    pub first_output_ms: Option<u64>,
    pub tokens: Option<u64>,
}

/// What another process needs in order to take a run over. No credential is among it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    pub permissions: Vec<String>,
    /// The name that limits know the caller by.
    pub limited_as: Option<String>,
    pub input: SideInput,
    pub had_state: bool,
    /// How many of the run's processes have vanished without handing it over.
    pub crashes: u32,
    pub is_handed_over: bool,
    /// How many of the thread's messages are final. Any after them are an unfinished turn's.
    pub whole_messages: usize,
}

/// What came with a request's messages and state, and is not part of the thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SideInput {
    pub tools: Vec<Tool>,
    pub context: Vec<ContextEntry>,
    pub forwarded_props: Option<Value>,
    pub extra: Extra,
}

impl RunRecord {
    pub fn new(ids: &RunIds, purpose: Purpose) -> Self {
        let uuid = mint_id();
        Self {
            id: ids.run.clone(),
            request_id: ids.request.clone(),
            earlier_uuids: Vec::new(),
            purpose,
            started_at: clock::now(),
            is_empty: false,
            queued: None,
            phase: Phase::Asking,
            earlier_turns: Vec::new(),
            turn: TurnRecord { number: 1, id: uuid.clone(), ..TurnRecord::default() },
            interrupts: Vec::new(),
            trace_id: None,
            figures: None,
            calls: Vec::new(),
            warnings: Vec::new(),
            recovery: None,
            uuid,
        }
    }

    /// Stands in for a record that cannot be read.
    pub fn damaged() -> Self {
        let ids = RunIds { thread: String::new(), run: "unknown".to_owned(), request: String::new() };
        Self {
            uuid: String::new(),
            phase: Phase::Ended(Ending::Failed(Reason::Internal)),
            ..Self::new(&ids, Purpose::Chat)
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.uuid.is_empty()
    }

    pub fn begin_turn(&mut self) {
        let next = TurnRecord {
            number: self.turn.number + 1,
            id: mint_id(),
            fallback: self.turn.fallback,
            ..TurnRecord::default()
        };
        self.earlier_turns.push(std::mem::replace(&mut self.turn, next));
        self.phase = Phase::Asking;
    }

    /// The gateway has answered a call in a way that the upstream has to hear of.
    pub fn note_result(&mut self) {
        if let Phase::Answered { has_results, .. } = &mut self.phase {
            *has_results = true;
        }
    }

    pub fn end(&mut self, ending: &Ending) {
        self.recovery = None;
        self.turn.handle = None;
        self.interrupts.clear();
        self.phase = Phase::Ended(match ending {
            Ending::Interrupted(_) => Ending::Interrupted(Vec::new()),
            other => other.clone(),
        });
    }

    /// The run goes on in another process. An upstream that `rejoins` reports all of the turn's usage again.
    pub fn take_over(&mut self, rejoins: bool, whole_messages: usize) {
        const REMEMBERED: usize = 32;
        self.earlier_uuids.insert(0, std::mem::replace(&mut self.uuid, mint_id()));
        self.earlier_uuids.truncate(REMEMBERED);
        if let Some(recovery) = &mut self.recovery {
            recovery.crashes += u32::from(!std::mem::take(&mut recovery.is_handed_over));
            recovery.whole_messages = whole_messages;
        }
        if self.phase != Phase::Asking {
            return;
        }
        if self.turn.receipt != Receipt::Accepted {
            self.turn.receipt = Receipt::Unknown;
        }
        if !rejoins {
            self.ask_again();
        }
    }

    /// What the turn has used so far stays spent, and its next try is charged by itself.
    pub fn ask_again(&mut self) {
        if !self.turn.used.is_zero() {
            let times = Times { start: Some(clock::now()), end: None };
            let again = TurnRecord { used: Totals::default(), times, ..self.turn.clone() };
            self.turn.times.end = times.start;
            self.earlier_turns.push(std::mem::replace(&mut self.turn, again));
        }
    }

    /// Whether the run has this UUID, or had it before it was taken over.
    pub fn is_named(&self, uuid: &str) -> bool {
        self.uuid == uuid || self.earlier_uuids.iter().any(|earlier| earlier == uuid)
    }

    /// A run that has not ended reads as lost, which it is if it has no process and nobody takes it over.
    pub fn ending(&self) -> Ending {
        match &self.phase {
            Phase::Ended(ending) => ending.clone(),
            Phase::Asking | Phase::Answered { .. } => Ending::Failed(Reason::Lost),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    pub fn duration_ms(&self) -> Option<i64> {
        self.figures.filter(|_| self.has_ended()).map(|figures| figures.duration_ms.cast_signed())
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.ending(), Ending::Failed(_))
    }

    pub fn turns(&self) -> impl Iterator<Item = &TurnRecord> {
        self.earlier_turns.iter().chain([&self.turn])
    }

    pub fn tokens(&self) -> u64 {
        self.turns().map(|turn| turn.used.tokens().unsigned_abs()).sum()
    }
}
