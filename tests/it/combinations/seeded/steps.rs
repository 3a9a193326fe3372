//! What Alice, the operator and chance can do. A step leaves no run under way.

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};

use super::accounts::use_an_account;
use super::conversation::{await_title, converse};
use super::features::Feature;
use super::moves::move_between_backends;
use super::recording::Recording;
use super::script::{PRIVATE, Turn, words};
use super::state::share_state_between_tabs;
use super::unattended::{ask_a_supervisor, queue_behind_a_run};
use super::visitors::chat_before_signing_in;
use super::world::World;
use crate::combinations::fixtures::requests::{SUGGEST, offering, suggestion};
use crate::combinations::fixtures::{allow_late_writes, before_release, list};
use crate::support::{Answer, Gate, eventually, input, say, user};

type Step = fn(&mut World) -> LocalBoxFuture<'_, ()>;

/// Each with the feature that it needs. Half of all steps are conversations instead.
const STEPS: &[(Feature, Step)] = &[
    (Feature::Runtime, |world| ask_the_runtime(world).boxed_local()),
    (Feature::Suggestions, |world| suggest(world).boxed_local()),
    (Feature::Uploads, |world| upload(world).boxed_local()),
    (Feature::Crashes, |world| crash(world).boxed_local()),
    (Feature::Reload, |world| reload(world).boxed_local()),
    (Feature::Deletion, |world| delete_any(world).boxed_local()),
    (Feature::Export, |world| export(world).boxed_local()),
    (Feature::Erasure, |world| erase_during_side_requests(world).boxed_local()),
    (Feature::Approvers, |world| ask_a_supervisor(world).boxed_local()),
    (Feature::Feedback, |world| rate_and_look_into_runs(world).boxed_local()),
    (Feature::Queue, |world| queue_behind_a_run(world).boxed_local()),
    (Feature::Branches, |world| edit_and_go_back(world).boxed_local()),
    (Feature::Visitors, |world| chat_before_signing_in(world).boxed_local()),
    (Feature::State, |world| share_state_between_tabs(world).boxed_local()),
    (Feature::Moves, |world| move_between_backends(world).boxed_local()),
    (Feature::Accounts, |world| use_an_account(world).boxed_local()),
];

pub async fn take_one(world: &mut World) {
    let possible: Vec<Step> = STEPS.iter().filter(|(needs, _)| world.features.has(*needs)).map(|step| step.1).collect();
    let step = world.random.choice(possible).filter(|_| !world.history.is_empty() && world.random.bool());
    world.history.push(String::new());
    match step {
        Some(step) => step(world).await,
        None => {
            let thread = world.random.choice(["a", "b"]).unwrap();
            converse(world, thread).await;
        }
    }
}

async fn ask_the_runtime(world: &mut World) {
    let thread = format!("runtime-{}", world.history.len());
    let tools = [if world.has_vault { "open_vault" } else { "look" }, "send", "send"];
    let turn = Turn::calling(tools.map(|tool| world.author.call(tool)));
    world.note(&format!("{thread} {}", turn.summary()));
    world.model.state().script = [turn].into();
    let request = offering("send", say(&thread, &words(&world.features)));
    let stream = world.site.alice().run_at("/v1/ag-ui/runtime", &request).await;
    assert_eq!(stream.ending(), "interrupt");
    world.saw_stream("the runtime's stream", &stream);
    world.threads.insert(thread, "runtime");
}

/// The first version comes back as it was shown. The promises see to it that its calls neither run again nor leak.
async fn edit_and_go_back(world: &mut World) {
    let (thread, text) = (format!("branch-{}", world.history.len()), words(&world.features));
    let tools = ["look", if world.has_vault { "open_vault" } else { "look" }];
    let turn = Turn::calling(tools.map(|tool| world.author.call(tool)));
    world.note(&format!("{thread} {}", turn.summary()));
    world.model.state().script = [turn].into();
    world.threads.insert(thread.clone(), "chat");
    let (alice, mut first) = (world.site.alice(), Vec::new());
    for (query, id, words) in [("", "asked", text.as_str()), ("", "asked", "edited"), ("?branch=true", "next", &text)] {
        let earlier = if query.is_empty() { &[] } else { &first[..] };
        let request = input(&thread, &[earlier, &[user(id, words)]].concat());
        let stream = alice.run_at(&format!("/v1/ag-ui{query}"), &request).await;
        assert_eq!(stream.ending(), "success");
        world.saw_stream("a branch's stream", &stream);
        await_title(world, &thread, &world.site.thread_at_rest(&thread).await).await;
        if first.is_empty() {
            first = alice.messages(&thread).await;
        }
    }
    // A turn's results come back in the order of their calls, whichever ended first, and a card behind them all.
    let mut now = alice.messages(&thread).await;
    now.truncate(first.len());
    for messages in [&mut now, &mut first] {
        messages.sort_by_key(|message| message["role"] == "activity");
        for results in messages.chunk_by_mut(|one, next| one["role"] == "tool" && next["role"] == "tool") {
            results.sort_by_key(|result| result["toolCallId"].to_string());
        }
    }
    assert_eq!(now, first);
}

async fn suggest(world: &mut World) {
    world.note("suggest");
    let stream = world.site.alice().run_at(SUGGEST, &suggestion(&words(&world.features))).await;
    assert_eq!(stream.calls().len(), 1);
    world.saw_stream("a suggestion's stream", &stream);
}

async fn upload(world: &mut World) {
    world.note("upload");
    let form = Form::new().part("file", Part::text(PRIVATE).file_name("note.txt"));
    let answer = Answer::to(world.site.alice().request("POST", "/v1/files/upload").multipart(form)).await;
    assert_eq!(answer.status, 200, "{}", answer.text);
}

/// A comment has the words that guards mask and an erasure removes.
async fn rate_and_look_into_runs(world: &mut World) {
    let Some(thread) = world.random.choice(world.threads.keys()).cloned() else { return converse(world, "a").await };
    world.note(&format!("rate {thread}"));
    let alice = world.site.alice_elsewhere();
    if let Some(last) = alice.messages(&thread).await.pop() {
        let path = format!("/v1/threads/{thread}/messages/{}/feedback", last["id"].as_str().unwrap());
        let answer = alice.send("PUT", &path, &json!({"rating": "down", "comment": words(&world.features)})).await;
        assert_eq!(answer.status, 200, "{}", answer.text);
    }
    for path in ["/v1/admin/feedback", "/v1/admin/runs"] {
        let answer = world.site.operator().get(path).await;
        world.operator_saw(path, answer.json);
    }
}

pub async fn crash(world: &mut World) {
    world.note("crash");
    world.site.crash().await;
}

/// Removes the hidden tool's server and its rule, or brings them back.
pub async fn reload(world: &mut World) {
    world.has_vault = world.features.has(Feature::Hiding) && !world.has_vault;
    world.note(if world.has_vault { "reload with the vault" } else { "reload without the vault" });
    if !world.has_vault {
        // A new call would rightly be shown.
        for turn in &mut world.model.state().script {
            turn.calls.retain(|call| call.tool != "open_vault");
        }
    }
    world.reconfigure().await;
}

async fn delete_any(world: &mut World) {
    match world.random.choice(world.threads.keys()).cloned() {
        Some(thread) => delete(world, &thread).await,
        None => converse(world, "a").await,
    }
}

pub async fn delete(world: &mut World, thread: &str) {
    world.note(&format!("delete {thread}"));
    let (alice, path) = (world.site.alice_elsewhere(), format!("/v1/threads/{thread}"));
    assert_eq!(alice.send("DELETE", &path, &Value::Null).await.status, 204);
    assert_eq!(alice.get(&path).await.status, 404);
    world.threads.remove(thread);
}

async fn export(world: &mut World) {
    world.note("export");
    let export = world.site.operator().get("/v1/admin/callers/jwt:alice/export").await;
    let mut ids: Vec<String> = list(&export, "threads").iter().map(|t| t["id"].as_str().unwrap().to_owned()).collect();
    ids.sort();
    assert!(ids.iter().eq(world.threads.keys()), "the export has {ids:?} of {:?}", world.threads);
    world.operator_saw("the export", export.json);
}

pub async fn erase(world: &mut World) {
    erase_and_release(world, &Gate::closed()).await;
}

async fn erase_during_side_requests(world: &mut World) {
    let (gate, alice, text) = (Gate::closed(), world.site.alice(), words(&world.features));
    world.model.state().side_gate = Some(gate.clone());
    world.model.state().script.clear();
    let mut expected = world.model.state().side_requests;
    if world.sometimes(Feature::Titles, 2) {
        world.note("during a title:");
        alice.run(&say("untitled", &text)).await;
        expected += 1;
    }
    let mut suggesting = None;
    if world.sometimes(Feature::Suggestions, 2) {
        world.note("during a suggestion:");
        suggesting = Some(Recording::of(alice.request("POST", SUGGEST).json(&suggestion(&text))).await);
        expected += 1;
    }
    eventually("the side requests are under way", async || world.model.state().side_requests == expected).await;
    erase_and_release(world, &gate).await;
    world.model.state().side_gate = None;
    if let Some(suggesting) = suggesting {
        world.saw_stream("a suggestion's stream", &suggesting.stream());
    }
}

async fn erase_and_release(world: &mut World, gate: &Gate) {
    world.note("erase");
    let report = before_release(world.site.erase_alice(), async { gate.open() }).await;
    // An AG-UI agent has no way to be told.
    let is_runtime = |agent: &Value| agent == "runtime" || agent == "mover";
    assert!(report["unreached"].as_array().unwrap().iter().all(|left| is_runtime(&left["agentId"])), "{report}");
    world.threads.clear();
    world.account_holders.remove("alice");
    world.model.server.all_closed().await;
    world.site.runs_have_ended().await;
    allow_late_writes().await;
    world.evidence.rows_after_erasure.extend(world.site.rows_with(&["alice", "visitor:", PRIVATE]).await);
}
