//! Alice begins a conversation as a visitor, and goes on with it once she has signed in.

use serde_json::json;

use super::conversation::{await_title, carry_on, make_up};
use super::features::Feature;
use super::promises::Outcome;
use super::steps;
use super::world::World;
use crate::combinations::fixtures::requests::offering;

pub async fn chat_before_signing_in(world: &mut World) {
    let thread = format!("guest-{}", world.history.len());
    let token = world.site.replicas[0].visitors_token().await;
    let question = make_up(world, &thread, false);
    let stream = world.site.replicas[0].with_token(&token).run(&offering("send", question.clone())).await;
    world.note(&format!("-> {}", stream.ending()));
    world.saw_stream("the visitor's stream", &stream);

    let (alice, path) = (world.site.alice_elsewhere(), format!("/v1/threads/{thread}"));
    let is_stored = world.site.replicas[0].with_token(&token).get(&path).await.status == 200;
    let before = alice.get(&path).await.status;
    // The title may still be under way.
    let claim = alice.post("/v1/visitors/claim", &json!({"token": token})).await;
    let after = world.site.alice().get(&path).await.status;
    world.note("claim");
    let wanted = if is_stored { json!([403, 1, 200]) } else { json!([404, 0, 404]) };
    let found = json!([before, claim.json["threads"], after]);
    world.evidence.handovers.push(Outcome::of(
        "Alice's status before, her new threads, and her status after",
        wanted,
        found,
    ));
    world.claimed.push((token, thread.clone()));

    if after == 200 && world.sometimes(Feature::Crashes, 3) {
        await_title(world, &thread, &world.site.thread_at_rest(&thread).await).await;
        steps::crash(world).await;
    }
    carry_on(world, &thread, &question).await;
}
