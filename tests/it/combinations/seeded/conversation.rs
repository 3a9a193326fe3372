//! One message of Alice's and all that follows from it: approvals, her page's tools, an interruption and a retry.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::features::Feature;
use super::recording::Recording;
use super::script::{AMOUNTS, BLOCKED, Turn, words};
use super::steps;
use super::world::World;
use crate::combinations::fixtures::Store;
use crate::combinations::fixtures::requests::{DETACHED, offering};
use crate::support::files::attached;
use crate::support::{eventually, input, say, tool_result, with};

const ATTACHED: &str = "/v1/ag-ui";
const ROUTES: [&str; 3] = [ATTACHED, DETACHED, "/copilotkit/agent/chat/run"];

/// Each can cut short a run that hangs.
const INTERRUPTIONS: [Feature; 6] =
    [Feature::Stops, Feature::Crashes, Feature::Crashes, Feature::Reload, Feature::Deletion, Feature::Erasure];

pub async fn converse(world: &mut World, thread: &str) {
    let hangs = INTERRUPTIONS.iter().any(|feature| world.features.has(*feature)) && world.random.bool();
    let question = make_up(world, thread, hangs);
    run(world, thread, offering("send", question.clone())).await;
    carry_on(world, thread, &question).await;
}

/// Gives the model its script, and returns the request that starts it.
pub fn make_up(world: &mut World, thread: &str, hangs: bool) -> Value {
    let turns = world.author.turns(world.has_vault, hangs);
    world.note(&format!("{thread} {}", turns.iter().map(Turn::summary).collect::<String>()));
    world.model.state().script = turns.into();

    let mut text = words(&world.features);
    if world.sometimes(Feature::Blocking, 10) {
        world.note("with blocked input");
        text += &BLOCKED.concat();
    }
    let mut question = with(say(thread, &text), json!({"state": {"note": words(&world.features)}}));
    if world.features.has(Feature::Uploads) {
        let file = attached("note.csv", "application/vnd.ms-excel", text.as_bytes());
        question["messages"][0]["content"] = json!([{"type": "text", "text": text}, file]);
    }
    question
}

/// Goes on after the run that `question` has started.
pub async fn carry_on(world: &mut World, thread: &str, question: &Value) {
    while world.site.alice().get(&format!("/v1/threads/{thread}")).await.status != 404 {
        world.threads.insert(thread.to_owned(), "chat");
        let standing = world.site.thread_at_rest(thread).await;
        await_title(world, thread, &standing).await;
        world.look_at(thread).await;
        // Now and then the thread is left as it is, for a later step to find.
        if world.random.u8(..6) == 0 {
            return;
        }
        let Some(request) = follow_up(world, thread, &standing, question) else { return };
        run(world, thread, offering("send", request)).await;
    }
}

async fn run(world: &mut World, thread: &str, request: Value) {
    let (route, hangs) = (world.random.choice(ROUTES).unwrap(), world.hangs());
    let run = Recording::of(world.site.alice().request("POST", route).json(&request)).await;
    eventually("the run ends or hangs", async || run.has_ended() || world.hangs() > hangs).await;
    if world.hangs() == hangs {
        let mut stream = run.stream();
        // CopilotKit is told that its answers are used up, by a `RUN_FINISHED` just before the failure.
        if route.starts_with("/copilotkit")
            && request["resume"].is_array()
            && let [.., settled, failure] = &stream.events[..]
            && settled["type"] == "RUN_FINISHED"
            && failure["type"] == "RUN_ERROR"
        {
            stream.events.remove(stream.events.len() - 2);
        }
        let stream = stream.checked(true);
        assert!(
            ["success", "interrupt", "blocked"].contains(&stream.ending()),
            "{} in {:?}",
            stream.last(),
            world.history
        );
        world.note(&format!("-> {}", stream.ending()));
        return world.saw_stream("the run's stream", &stream);
    }

    world.threads.insert(thread.to_owned(), "chat");
    let events = format!("/v1/threads/{thread}/events?protocolVersion=1.0");
    let reader = Recording::of(world.site.alice_elsewhere().request("GET", &events)).await;
    world.note(&format!("-> hangs on {route},"));
    let crashes = world.crashes;
    interrupt(world, thread, (route == ATTACHED).then_some(&run)).await;
    // A run that dies is charged for its input, and a resume can die in an approved call before any model has had that.
    world.model.state().has_unreported_turns |= world.crashes > crashes && request["resume"].is_array();
    eventually("the run's streams have ended", async || run.has_ended() && reader.has_ended()).await;
    world.saw_stream("the interrupted run's stream", &run.stream());
    world.saw_stream("a reader of the interrupted run", &reader.stream());
}

/// `attached` is the run's connection, if closing that stops it.
async fn interrupt(world: &mut World, thread: &str, attached: Option<&Recording>) {
    // On PostgreSQL each crash is followed by a wait for the run's lease.
    let may_crash = world.site.store == Store::Sqlite || world.crashes == 0;
    let is_possible = |feature: &Feature| world.features.has(*feature) && (may_crash || *feature != Feature::Crashes);
    let possible: Vec<Feature> = INTERRUPTIONS.into_iter().filter(is_possible).collect();
    match (world.random.choice(possible), attached) {
        (Some(Feature::Crashes), _) => {
            world.crashes += 1;
            steps::crash(world).await;
        }
        (Some(Feature::Deletion), _) => steps::delete(world, thread).await,
        (Some(Feature::Erasure), _) => steps::erase(world).await,
        (Some(Feature::Stops), Some(connection)) => {
            world.note("hang up");
            connection.hang_up();
        }
        (chosen, _) => {
            if chosen == Some(Feature::Reload) {
                steps::reload(world).await;
            }
            world.note("cancel");
            assert_eq!(world.site.alice_elsewhere().cancel(thread).await.json["cancelled"], true);
        }
    }
}

/// A title that a later crash cut off would be in the model's books and rightly not in the ledger.
pub async fn await_title(world: &World, thread: &str, standing: &Value) {
    let is_due = world.features.has(Feature::Titles) && standing["status"] != "failed";
    if !is_due || standing["lastRun"]["outcome"] == "cancelled" {
        return;
    }
    let give_up = Instant::now() + Duration::from_secs(5);
    while world.site.alice().thread(thread).await["name"].is_null() && Instant::now() < give_up {
        sleep(Duration::from_millis(15)).await;
    }
}

/// Answers what the thread waits for, or asks again after a failure.
fn follow_up(world: &mut World, thread: &str, standing: &Value, question: &Value) -> Option<Value> {
    let listed = |name: &str| standing[name].as_array().unwrap().iter();
    let result = |call: &Value| {
        let call = call.as_str().unwrap();
        tool_result(&format!("result-{call}"), call, &words(&world.features))
    };
    let results: Vec<Value> = listed("pendingToolCallIds").map(result).collect();
    let resume: Vec<Value> = listed("interrupts").map(|interrupt| answer(world, interrupt)).collect();
    if !resume.is_empty() {
        Some(with(input(thread, &results), json!({"resume": resume})))
    } else if !results.is_empty() {
        Some(input(thread, &results))
    } else if standing["lastRun"]["outcome"] != "success" && world.random.bool() {
        world.note("retry");
        Some(with(question.clone(), json!({"runId": uuid::Uuid::new_v4()})))
    } else {
        None
    }
}

/// Approves, edits or declines.
fn answer(world: &mut World, interrupt: &Value) -> Value {
    let id = &interrupt["toolCallId"];
    let mut arguments = world.author.calls.iter().find(|call| *id == call.id).unwrap().arguments.clone();
    let mut payload = json!({"approved": world.random.u8(..4) > 0});
    if world.random.u8(..3) == 0 {
        arguments["amount"] = json!(world.random.choice(AMOUNTS));
        payload["editedArgs"] = arguments.clone();
    }
    if payload["approved"] == true {
        world.evidence.approved.push((id.clone(), arguments["amount"].clone()));
    }
    world.note(&format!("{id} of {} approved: {}", arguments["amount"], payload["approved"]));
    // Some clients send their JSON as text.
    let payload = if world.history.len().is_multiple_of(2) { payload.to_string().into() } else { payload };
    json!({"interruptId": interrupt["id"], "status": "resolved", "payload": payload})
}
