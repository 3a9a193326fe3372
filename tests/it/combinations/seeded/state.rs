//! The model changes the state in one tab, and Alice then changes it in another that has missed this.

use serde_json::{Value, json};

use super::conversation::await_title;
use super::features::Feature;
use super::promises::Outcome;
use super::script::{PATCH_TOOL, Turn, words};
use super::steps;
use super::world::World;
use crate::support::{Client, input, user, with};

pub async fn share_state_between_tabs(world: &mut World) {
    let thread = format!("state-{}", world.history.len());
    world.note(&thread);
    world.model.state().script.clear();
    world.threads.insert(thread.clone(), "chat");
    let first = json!({"city": "Paris", "nights": 2, "note": words(&world.features)});
    let base = send(world, world.site.alice(), &thread, &[], first).await;
    let messages = world.site.alice().messages(&thread).await;

    let delta = json!([{"op": "replace", "path": "/nights", "value": 3}]);
    let patch = world.author.call_with(PATCH_TOOL, json!({"delta": delta}));
    world.model.state().script = [Turn::calling([patch])].into();
    send(world, world.site.alice(), &thread, &messages, base.clone()).await;
    if world.sometimes(Feature::Crashes, 2) {
        steps::crash(world).await;
    }

    let stale = with(base, json!({"city": "Rome"}));
    let merged = send(world, world.site.alice_elsewhere(), &thread, &messages, stale.clone()).await;
    world.evidence.states.push(Outcome::of("the merged state", with(stale, json!({"nights": 3})), merged));
}

/// A run from a tab that has `messages` and `state`. Returns the state that the tab then has.
async fn send(world: &mut World, tab: Client, thread: &str, messages: &[Value], state: Value) -> Value {
    let question = user(&uuid::Uuid::new_v4().to_string(), &words(&world.features));
    let stream = tab.run(&with(input(thread, &[messages, &[question]].concat()), json!({"state": state}))).await;
    assert_eq!(stream.ending(), "success");
    world.saw_stream("a tab's stream", &stream);
    let (standing, state) = (world.site.thread_at_rest(thread).await, stream.state(state));
    await_title(world, thread, &standing).await;
    world.evidence.states.push(Outcome::of("a tab's state", standing["state"].clone(), state.clone()));
    state
}
