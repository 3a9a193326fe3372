//! Turns A2UI calls and results into the activities that a page draws, whichever upstream they come from.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use crate::agui::a2ui::{self, RENDER_TOOL};
use crate::agui::{CARD_PREFIX, CallEvent, Sequencer, ToolCall, Update};

type IsDenied = Box<dyn Fn(&ToolCall) -> bool + Send + Sync>;

pub struct Cards {
    catalog_id: String,
    is_denied: IsDenied,
    /// The key of the activity that each render call draws in.
    keys: HashMap<String, String>,
    /// Activities that still show that they are being made.
    unfinished: BTreeSet<String>,
    /// That of a call which could not be drawn. The next try takes its place.
    to_retry: Option<String>,
}

impl Cards {
    /// A card is drawn as soon as its call is whole, so `is_denied` has to say then what the rules will say.
    pub fn new(catalog_id: String, is_denied: IsDenied, out: &mut Sequencer) -> Self {
        out.watch_calls();
        Self { catalog_id, is_denied, keys: HashMap::new(), unfinished: BTreeSet::new(), to_retry: None }
    }

    /// Draws what `out` has come to since this was last called.
    pub fn catch_up(&mut self, out: &mut Sequencer) {
        for event in out.take_call_events() {
            match event {
                CallEvent::Opened(call_id) => self.begin(&call_id, out),
                CallEvent::Closed(call_id) => self.draw_call(&call_id, out),
                CallEvent::Answered(call_id) => self.draw_result(&call_id, out),
            }
        }
    }

    /// At the end of the run, so that no card is left building for ever.
    pub fn give_up(self, out: &mut Sequencer) {
        for key in self.unfinished {
            show(&key, a2ui::failed(), out);
        }
    }

    fn begin(&mut self, call_id: &str, out: &mut Sequencer) {
        let transcript = out.transcript();
        let Some((_, parent)) = transcript.call(call_id).filter(|(call, _)| call.function.name == RENDER_TOOL) else {
            return;
        };
        // A graph's tool may have a second model write the card, and then return it as its own result.
        let earlier = transcript.this_turn().iter().rev().filter(|message| message.id != parent.id);
        let enclosing = earlier
            .flat_map(|message| &message.tool_calls)
            .find(|call| call.function.name != RENDER_TOOL && !transcript.is_answered(&call.id));
        let retried = self.to_retry.take();
        let key = enclosing.map(|call| key_for(&call.id)).or(retried).unwrap_or_else(|| key_for(call_id));
        self.keys.insert(call_id.to_owned(), key.clone());
        if self.unfinished.insert(key.clone()) {
            show(&key, a2ui::building(), out);
        }
    }

    fn draw_call(&mut self, call_id: &str, out: &mut Sequencer) {
        let Some(key) = self.keys.remove(call_id) else { return };
        let Some((call, _)) = out.transcript().call(call_id) else { return };
        if (self.is_denied)(call) {
            self.to_retry = Some(key);
            return;
        }
        let content = match a2ui::operations_for_call(&call.function.arguments, &self.catalog_id) {
            Ok(operations) => {
                self.unfinished.remove(&key);
                a2ui::drawn(operations)
            }
            Err(problem) => {
                self.to_retry = Some(key.clone());
                a2ui::retrying(problem)
            }
        };
        show(&key, content, out);
    }

    fn draw_result(&mut self, call_id: &str, out: &mut Sequencer) {
        let Some(result) = out.transcript().result_of(call_id) else { return };
        let contents = a2ui::surfaces_in_result(&result.text());
        let first_key = key_for(call_id);
        if !contents.is_empty() {
            self.unfinished.remove(&first_key);
            self.to_retry.take_if(|key| *key == first_key);
        }
        // The view would keep them back too, but only for as long as their ids name the call.
        if out.view().hides_call(call_id) {
            return;
        }
        for (nth, content) in contents.into_iter().enumerate() {
            let key = if nth == 0 { first_key.clone() } else { format!("{first_key}-{nth}") };
            show(&key, content, out);
        }
    }
}

fn show(key: &str, content: Map<String, Value>, out: &mut Sequencer) {
    out.push(Update::Activity { key, activity_type: "a2ui-surface", content, replace: true }).ok();
}

fn key_for(call_id: &str) -> String {
    format!("{CARD_PREFIX}{call_id}")
}
