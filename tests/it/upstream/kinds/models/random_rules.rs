//! Whatever a provider's rules and a thread's history, a harmless message is answered.
//! And whatever faults come and go, the thread loses nothing that the provider would take.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use super::*;
use crate::support::{say, tool_result, user, with};
use crate::upstream::kinds::providers::judge;

/// The words in which a provider may state it, and whether a request breaks it.
type Rule = (&'static str, fn(&Seen) -> bool);

const RULES: [Rule; 12] = [
    ("context_length_exceeded", |seen| seen.body.to_string().matches("filler").count() > 60),
    ("content_filter", |seen| has(seen, "poison")),
    ("cannot process the image", |seen| has(seen, "DAMAGED0")),
    ("cannot download", |seen| has(seen, "expired.png")),
    ("this model cannot see", |seen| has(seen, "SOUND111")),
    ("calls need tools", |seen| has_calls(seen) && !has(seen, "\"tools\"")),
    ("calls need signatures", has_calls),
    ("bad call id", |seen| has(seen, "call_with_a_long_id")),
    ("unknown keyword", |seen| has(seen, "additionalProperties")),
    ("bad tool", |seen| has(seen, "unwelcome")),
    ("no encrypted content", |seen| has(seen, "\"include\"")),
    ("roles must alternate", |seen| {
        let messages = seen.body["messages"].as_array().or(seen.body["input"].as_array()).unwrap();
        let spoken: Vec<_> = messages.iter().filter(|message| message["role"] != "system").collect();
        spoken[0]["role"] != "user" || spoken.windows(2).any(|pair| pair.iter().all(|m| m["role"] == "user"))
    }),
];

fn has_calls(seen: &Seen) -> bool {
    ["tool_calls", "function_call", "tool_use"].iter().any(|mark| has(seen, mark))
}

#[derive(Debug, Default)]
struct Provider {
    /// Positions in `RULES`.
    rules: Vec<usize>,
    /// 200 refuses inside the stream.
    status: u16,
    explains: bool,
}

impl Provider {
    fn random(rng: &mut Rng) -> Self {
        let mut rules: Vec<_> = (0..RULES.len()).collect();
        rng.shuffle(&mut rules);
        rules.truncate(rng.usize(1..=6));
        Self { rules, status: rng.choice([400, 400, 422, 500, 200]).unwrap(), explains: rng.bool() }
    }

    fn objection(&self, seen: &Seen) -> Option<Reply> {
        let (words, _) = self.rules.iter().map(|&rule| RULES[rule]).find(|(_, is_broken)| is_broken(seen))?;
        let words = if self.explains { words } else { "no" };
        Some(if self.status == 200 { refusal_in_stream(words) } else { refusal(self.status, words) })
    }
}

fn random_history(rng: &mut Rng) -> Vec<Value> {
    let mut history = Vec::new();
    for at in 0..rng.usize(..14) {
        let id = format!("m{at}");
        let text = rng.choice(["plain", "plain", "poison", &"filler ".repeat(25)]).unwrap().to_owned();
        let media = [image("SOUND111"), image("DAMAGED0"), linked_image("https://example.com/expired.png")];
        match rng.usize(..5) {
            0 => history.push(user(&id, &text)),
            1 => history.push(showing(&id, &[rng.choice(media).unwrap()])["messages"][0].take()),
            2 => {
                let call = format!("call_with_a_long_id_{at}");
                history.extend([calling(&id, &call), tool_result(&format!("r{at}"), &call, &text)]);
            }
            _ => history
                .extend([user(&format!("u{at}"), &text), json!({"id": id, "role": "assistant", "content": "yes"})]),
        }
    }
    history
}

fn random_tools(rng: &mut Rng) -> Value {
    let strict = json!({"name": "find", "parameters": {"type": "object", "additionalProperties": false}});
    let mut tools = vec![strict, json!({"name": "plain"}), json!({"name": "unwelcome"})];
    tools.retain(|_| rng.bool());
    json!({"tools": tools})
}

async fn harmless_messages_are_answered(kind: &'static str) {
    let current = Arc::new(Mutex::new(Provider::default()));
    let shared = current.clone();
    let keys = "history = 'client'\nretries = 0\ninstructions = 'Be brief.'\n[store]\nurl = 'memory'";
    let (gateway, upstream) = provider(kind, keys, move |seen| shared.lock().unwrap().objection(seen)).await;
    for seed in 0..80 {
        let rng = &mut Rng::with_seed(seed);
        *current.lock().unwrap() = Provider::random(rng);
        let case = format!("seed {seed}: {:?}", current.lock().unwrap());
        let (mut held, tools) = (random_history(rng), random_tools(rng));
        let mut say = async |id: &str| {
            held.push(user(id, id));
            let (stream, requests) =
                counted(&gateway, &upstream, &with(input(&seed.to_string(), &held), tools.clone())).await;
            held = stream.messages(held.clone());
            assert!(requests <= 100, "{case}");
            (stream.text() == "ok", requests)
        };
        assert!(say("first try").await.0 || say("second try").await.0, "{case}");
        assert_eq!(say("next turn").await, (true, 1), "{case}");
        assert!(has(&upstream.last(), "Be brief.") && has(&upstream.last(), "next turn"), "{case}");
    }
    assert_eq!(upstream.seen().iter().find_map(|seen| judge(kind, seen).err()), None, "every trial is well-formed");
}

#[tokio::test]
async fn on_chat_completions() {
    harmless_messages_are_answered("openai-chat").await;
}

#[tokio::test]
async fn on_responses() {
    harmless_messages_are_answered("openai-responses").await;
}

#[tokio::test]
async fn on_anthropic_messages() {
    harmless_messages_are_answered("anthropic").await;
}

/// A provider that objects to poison alone, and fails at random on `rate` of all requests.
async fn passing_faults_cost_nothing(kind: &'static str, rate: f64) {
    const STATUSES: [u16; 14] = [200, 200, 400, 400, 403, 404, 413, 422, 424, 429, 498, 500, 502, 503];
    let is_faulty = Arc::new(AtomicBool::new(true));
    let (has_faults, mut rng) = (is_faulty.clone(), Rng::with_seed(7));
    let objection = move |seen: &Seen| match rng.choice(STATUSES).unwrap() {
        _ if !has_faults.load(SeqCst) || rng.f64() >= rate => has(seen, "poison").then(|| refusal(400, "no")),
        200 => Some(refusal_in_stream("server_error")),
        status => Some(refusal(status, "Provider returned error")),
    };
    let (gateway, upstream) = provider(kind, "retries = 0\n[store]\nurl = 'memory'", objection).await;
    let request = |thread: &str, text: &str, picture: &str| {
        let parts = json!([{"type": "text", "text": text}, image(picture)]);
        let page = json!({"tools": [{"name": "find"}], "context": [{"description": "page", "value": "checkout"}]});
        with(input(thread, &[json!({"id": text, "role": "user", "content": parts})]), page)
    };
    let sound = ["nuts", "milk", "eggs", "fish"];
    let mut answered = 0;
    for thread in (0..40).map(|thread| thread.to_string()) {
        is_faulty.store(true, SeqCst);
        for (turn, text) in sound.into_iter().enumerate() {
            if thread.ends_with('0') && turn == 2 {
                gateway.run(&say(&thread, "poison")).await;
            }
            answered += usize::from(gateway.run(&request(&thread, text, &format!("PIC{turn}"))).await.text() == "ok");
        }
        is_faulty.store(false, SeqCst);
        assert_eq!(gateway.run(&request(&thread, "last", "PIC4")).await.text(), "ok", "thread {thread}");
        let wanted = sound.into_iter().chain(["PIC0", "PIC1", "PIC2", "PIC3", "PIC4", "\"find\"", "checkout"]);
        let lost: Vec<_> = wanted.filter(|text| !has(&upstream.last(), text)).collect();
        assert!(lost.is_empty(), "{kind}, thread {thread}: {lost:?}");
    }
    assert!(answered > 80, "only {answered} of 160 runs were answered");
}

#[tokio::test]
async fn faults_on_up_to_half_of_all_requests_leave_no_thread_without_what_the_provider_takes() {
    for (kind, rate) in MODEL_KINDS.into_iter().zip([0.5, 0.3, 0.5]) {
        passing_faults_cost_nothing(kind, rate).await;
    }
}
