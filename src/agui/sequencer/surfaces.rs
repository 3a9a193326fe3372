//! Turns A2UI calls and results into the activities that a page draws, whichever upstream they come from.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::Sequencer;
use crate::agui::a2ui::{self, RENDER_TOOL};
use crate::agui::{Content, Marks};

pub(super) struct Surfaces {
    catalog_id: String,
    /// The key of the activity that each render call draws in.
    keys: HashMap<String, String>,
    /// Activities that still show that they are being made.
    unfinished: BTreeSet<String>,
    /// That of a call which could not be drawn. The next try takes its place.
    to_retry: Option<String>,
}

impl Sequencer {
    pub fn draw_a2ui(&mut self, catalog_id: String) {
        let surfaces = Surfaces { catalog_id, keys: HashMap::new(), unfinished: BTreeSet::new(), to_retry: None };
        self.surfaces = Some(Box::new(surfaces));
    }

    pub(super) fn begin_surface(&mut self, call_id: &str, name: &str, parent: &str) {
        let Some(surfaces) = self.surfaces.as_mut().filter(|_| name == RENDER_TOOL) else { return };
        // A graph's tool may have a second model write the card, and then return it as its own result.
        let transcript = &self.out.transcript;
        let earlier = transcript.this_turn().iter().rev().filter(|message| message.id != parent);
        let enclosing = earlier
            .flat_map(|message| &message.tool_calls)
            .find(|call| call.function.name != RENDER_TOOL && !transcript.is_answered(&call.id));
        let retried = surfaces.to_retry.take();
        let key = enclosing.map(|call| key_for(&call.id)).or(retried).unwrap_or_else(|| key_for(call_id));
        surfaces.keys.insert(call_id.to_owned(), key.clone());
        if surfaces.unfinished.insert(key.clone()) {
            self.show_surface(&key, a2ui::building());
        }
    }

    pub(super) fn draw_call(&mut self, call_id: &str) {
        let Some(surfaces) = &mut self.surfaces else { return };
        let Some(key) = surfaces.keys.remove(call_id) else { return };
        let Some((call, _)) = self.out.transcript.call(call_id) else { return };
        let content = match a2ui::operations_for_call(&call.function.arguments, &surfaces.catalog_id) {
            Ok(operations) => {
                surfaces.unfinished.remove(&key);
                a2ui::drawn(operations)
            }
            Err(problem) => {
                surfaces.to_retry = Some(key.clone());
                a2ui::retrying(problem)
            }
        };
        self.show_surface(&key, content);
    }

    pub(super) fn draw_result(&mut self, call_id: &str, result: &Content) {
        let Some(surfaces) = &mut self.surfaces else { return };
        let contents = a2ui::surfaces_in_result(&result.text());
        let first_key = key_for(call_id);
        if !contents.is_empty() {
            surfaces.unfinished.remove(&first_key);
            surfaces.to_retry.take_if(|key| *key == first_key);
        }
        for (nth, content) in contents.into_iter().enumerate() {
            let key = if nth == 0 { first_key.clone() } else { format!("{first_key}-{nth}") };
            self.show_surface(&key, content);
        }
    }

    /// At the end of the run, so that no card is left building for ever.
    pub fn give_up_surfaces(&mut self) {
        for key in self.surfaces.take().map(|surfaces| surfaces.unfinished).unwrap_or_default() {
            self.show_surface(&key, a2ui::failed());
        }
    }

    fn show_surface(&mut self, key: &str, content: Map<String, Value>) {
        self.activity(key, "a2ui-surface", &content.into(), true, Marks::default());
    }
}

fn key_for(call_id: &str) -> String {
    format!("a2ui-surface-{call_id}")
}
