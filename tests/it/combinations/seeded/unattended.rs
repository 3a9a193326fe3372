//! Steps whose runs begin with no request: after a supervisor's decision, and from the queue.

use serde_json::json;

use super::conversation::await_title;
use super::features::Feature;
use super::recording::Recording;
use super::script::{AMOUNTS, End, Turn, words};
use super::steps;
use super::world::World;
use crate::combinations::fixtures::requests::DETACHED;
use crate::combinations::fixtures::{Store, list};
use crate::support::{eventually, input, say, user};

pub async fn ask_a_supervisor(world: &mut World) {
    let thread = format!("referred-{}", world.history.len());
    let call = world.author.call_with("pay", json!({"referred": true, "amount": 500}));
    let (mut arguments, turn) = (call.arguments.clone(), Turn::calling([call]));
    world.note(&format!("{thread} {}", turn.summary()));
    world.model.state().script = [turn].into();
    let stream = world.site.alice().run(&say(&thread, &words(&world.features))).await;
    world.saw_stream("the referring run's stream", &stream);
    world.threads.insert(thread.clone(), "chat");
    await_title(world, &thread, &world.site.thread_at_rest(&thread).await).await;
    if world.sometimes(Feature::Crashes, 2) {
        steps::crash(world).await;
    }

    let sam = world.site.member("sam", "supervisor");
    let approval = list(&sam.get("/v1/approvals").await, "approvals").pop().unwrap();
    world.operator_saw("the supervisor's list", approval.clone());
    let events = format!("/v1/threads/{thread}/events?protocolVersion=1.0&follow=true");
    let follower = Recording::of(world.site.alice().request("GET", &events)).await;
    arguments["amount"] = json!(world.random.choice(AMOUNTS));
    let answer = json!({"approved": world.random.u8(..4) > 0, "editedArgs": arguments});
    world.note(&format!("{} approved: {}", arguments["amount"], answer["approved"]));
    if answer["approved"] == true {
        world.evidence.approved.push((arguments["id"].clone(), arguments["amount"].clone()));
    }
    let path = format!("/v1/approvals/{}", approval["id"].as_str().unwrap());
    let (one, other) = tokio::join!(sam.post(&path, &answer), sam.post(&path, &answer));
    assert_eq!(one.status + other.status, 200 + 409, "{one:?} {other:?}");
    world.site.worked_off(&thread).await;
    eventually("the follower has the outcome", async || follower.stream().all("RUN_FINISHED").len() == 2).await;
    world.saw_stream("a follower's stream", &follower.stream());
    follower.hang_up();
    for kind in ["approval.requested", "approval.decided"].into_iter().filter(|_| world.features.has(Feature::Hooks)) {
        let has_arrived = async || world.receiver.events(kind).iter().any(|data| data["approvalId"] == approval["id"]);
        eventually(&format!("{kind} has arrived"), has_arrived).await;
    }
}

pub async fn queue_behind_a_run(world: &mut World) {
    let (thread, text, hangs) = (format!("queue-{}", world.history.len()), words(&world.features), world.hangs());
    world.note(&thread);
    world.model.state().script = [Turn { end: End::Hangs, ..Turn::default() }].into();
    let mut runs = vec![Recording::of(world.site.alice().request("POST", DETACHED).json(&say(&thread, &text))).await];
    eventually("the run hangs", async || world.hangs() > hangs).await;
    world.threads.insert(thread.clone(), "chat");
    let ids = vec!["first-in-line", "second-in-line"];
    for (id, alice) in ids.iter().zip([world.site.alice_elsewhere(), world.site.alice()]) {
        let request = alice.request("POST", "/v1/ag-ui?busy=queue&detach=true");
        runs.push(Recording::of(request.json(&input(&thread, &[user(id, &text)]))).await);
    }
    // On PostgreSQL a crash is followed by a wait for the run's lease.
    if world.site.store == Store::Sqlite && world.sometimes(Feature::Crashes, 2) {
        steps::crash(world).await;
    } else {
        world.note("cancel");
        world.site.alice().cancel(&thread).await;
    }
    world.evidence.queued = Some((ids, world.site.worked_off(&thread).await));
    await_title(world, &thread, &world.site.thread_at_rest(&thread).await).await;
    for run in &runs {
        world.saw_stream("a queued run's stream", &run.stream());
    }
    if let Some(first_id) = runs[1].stream().ids.first() {
        let returning = world.site.alice_elsewhere().with_header("last-event-id", first_id);
        world.saw_stream("the rest of a queued run", &returning.watch(&thread).await.rest().await);
    }
}
