//! Alice and Bob each connect an account at the bank from the chat, and use it.

use serde_json::{Value, json};

use super::conversation::await_title;
use super::features::Feature;
use super::promises::Outcome;
use super::script::{Turn, words};
use super::steps;
use super::world::World;
use crate::support::{input, say, with};

pub async fn use_an_account(world: &mut World) {
    // Bob's agent makes no titles, and he keeps no thread, so that all stored conversations are Alice's.
    ask_for_the_balance(world, "bob", "teller", "bobs").await;
    let deleted = world.site.replicas[0].as_user("bob").send("DELETE", "/v1/threads/bobs", &Value::Null).await;
    assert_eq!(deleted.status, 204);

    for nth in 0..world.random.usize(1..=2) {
        let thread = format!("account-{}-{nth}", world.history.len());
        world.threads.insert(thread.clone(), "chat");
        ask_for_the_balance(world, "alice", "chat", &thread).await;
        if world.random.u8(..3) == 0 {
            world.note("disconnect");
            let ended = world.site.alice_elsewhere().send("DELETE", "/v1/connections/bank", &Value::Null).await;
            assert_eq!(ended.status, 204);
            world.account_holders.remove("alice");
        }
    }
}

async fn ask_for_the_balance(world: &mut World, caller: &str, agent: &str, thread: &str) {
    let needs_account = world.account_holders.insert(caller.to_owned());
    let connect = needs_account.then(|| world.author.call("connect_bank"));
    let balance = world.author.call_with("balance", json!({"caller": caller}));
    let turns: Vec<Turn> = connect.into_iter().chain([balance.clone()]).map(|call| Turn::calling([call])).collect();
    world.note(&format!("{thread} {}", turns.iter().map(Turn::summary).collect::<String>()));
    world.model.state().script = turns.into();

    let mut request = say(thread, &words(&world.features));
    if needs_account {
        let pause = run(world, caller, agent, &request).await.pop().unwrap();
        if world.sometimes(Feature::Crashes, 3) {
            steps::crash(world).await;
        }
        sign_in(world, caller, pause["metadata"]["value"]["url"].as_str().unwrap()).await;
        let resume = json!([{"interruptId": pause["id"], "status": "resolved", "payload": {}}]);
        request = with(input(thread, &[]), json!({"resume": resume}));
    }
    if world.random.bool() {
        world.note("with expired tokens");
        world.bank.expire_access_tokens();
    }
    let pauses = run(world, caller, agent, &request).await;
    let has_run = world.bank.calls().iter().any(|(_, arguments)| arguments["id"] == balance.id);
    world.evidence.grants.push(Outcome::of(
        "the pauses, and whether the call ran",
        json!([[], true]),
        json!([pauses, has_run]),
    ));
}

/// Returns the interrupts that it ends with.
async fn run(world: &mut World, caller: &str, agent: &str, request: &Value) -> Vec<Value> {
    let stream = world.site.replicas[0].as_user(caller).run_at(&format!("/v1/ag-ui/{agent}"), request).await;
    if caller == "alice" {
        let thread = request["threadId"].as_str().unwrap();
        world.saw_stream("the stream of a run with an account", &stream);
        await_title(world, thread, &world.site.thread_at_rest(thread).await).await;
    }
    stream.interrupts().to_vec()
}

async fn sign_in(world: &World, caller: &str, link: &str) {
    let query = Value::from_iter(url::Url::parse(link).unwrap().query_pairs().into_owned());
    let elsewhere = world.site.replicas.last().unwrap().as_user(caller);
    let connected = elsewhere.post("/v1/connections/bank", &json!({"code": caller, "state": query["state"]})).await;
    assert_eq!(connected.status, 200, "{}", connected.text);
}
