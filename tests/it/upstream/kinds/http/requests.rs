use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{QUESTION, answering, service};
use crate::support::{Gate, Gateway, Reply, Upstream, eventually, input, say, tokens, user, with};

const AWKWARD: &str = "a\"}, \"admin\": true &b=1 ../?#%2e\r\nx-admin: 1 {{caller}} é😀";

fn pairs(encoded: &[u8]) -> Value {
    form_urlencoded::parse(encoded).collect()
}

#[tokio::test]
async fn a_users_text_stays_text_in_the_body_path_query_and_headers() {
    let upstream = answering().await;
    let keys = "path = 'to/{{text}}/x'\nquery = { q = '{{text}}' }\nrequest_headers = { x-q = '{{text}}' }\n";
    let gateway = Gateway::start(&service(&upstream, &format!("{keys}{QUESTION}"))).await;
    assert_eq!(gateway.run(&say("t", AWKWARD)).await.text(), "Yes");

    let seen = upstream.last();
    let decoded = |text| percent_decode_str(text).decode_utf8().unwrap();
    let (path, query) = seen.path.split_once('?').unwrap();
    assert_eq!(seen.body, json!({"question": AWKWARD}));
    assert_eq!(path.split('/').map(decoded).collect::<Vec<_>>(), ["", "ask", "to", AWKWARD, "x"]);
    assert_eq!(pairs(query.as_bytes()), json!({"q": AWKWARD}));
    assert_eq!((&*decoded(seen.header("x-q").unwrap()), seen.header("x-admin")), (AWKWARD, None));

    assert_eq!(gateway.run(&say("dots", "..")).await.ending(), "nothing_to_send");
    assert_eq!(upstream.seen().len(), 1);
}

#[tokio::test]
async fn a_form_is_encoded_as_one() {
    let upstream = answering().await;
    let gateway = Gateway::start(&service(&upstream, "form = { q = '{{text}}', n = 3 }\ntext = '/answer'")).await;
    gateway.run(&say("t", AWKWARD)).await;
    assert_eq!(upstream.last().header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(pairs(&upstream.last().bytes), json!({"q": AWKWARD, "n": "3"}));
}

#[tokio::test]
async fn each_placeholder_has_its_value_and_type() {
    let upstream = answering().await;
    let names = ["text", "history", "messages", "caller", "state", "state.n", "state.absent", "context", "props.plan"];
    let members = names.map(|name| format!("'{name}' = '{{{{{name}}}}}'")).join(", ");
    let gateway = tokens::guarded(&service(&upstream, &format!("request = {{ {members} }}\ntext = '/answer'"))).await;
    let ada = gateway.as_user("ada");
    ada.run(&say("t", "One")).await;
    let context = json!([{"description": "page", "value": "home"}]);
    let more = json!({"state": {"n": 3}, "context": context, "forwardedProps": {"plan": "free"}});
    ada.run(&with(say("t", "Two"), more)).await;

    let said = |role, content| json!({"role": role, "content": content});
    let (one, yes, two) = (said("user", "One"), said("assistant", "Yes"), said("user", "Two"));
    let expected = json!({
        "text": "Two", "history": [one, yes], "messages": [one, yes, two], "caller": "ada",
        "state": {"n": 3}, "state.n": 3, "context": context, "props.plan": "free",
    });
    assert_eq!(upstream.last().body, expected);
}

#[tokio::test]
async fn what_the_request_has_no_place_for_is_listed() {
    let upstream = answering().await;
    let gateway = Gateway::start(&service(&upstream, QUESTION)).await;
    let more = json!({"context": [{"description": "page", "value": "home"}], "forwardedProps": {"plan": "free"}, "state": {"n": 1}});
    let stream = gateway.run(&with(say("t", "Hi"), more)).await;
    assert_eq!(
        stream.last()["metadata"]["warnings"],
        json!([{"code": "state_ignored"}, {"code": "props_ignored"}, {"code": "context_ignored"}])
    );
}

#[tokio::test]
async fn only_a_service_that_keeps_no_history_takes_an_edit() {
    let upstream = answering().await;
    for (request, ending) in [("q = '{{text}}'", "success"), ("q = '{{text}}', id = '{{thread}}'", "cannot_rewind")] {
        let gateway =
            Gateway::start(&service(&upstream, &format!("request = {{ {request} }}\ntext = '/answer'"))).await;
        gateway.run(&input("t", &[user("u1", "One")])).await;
        assert_eq!(gateway.run(&input("t", &[user("u1", "Edited")])).await.ending(), ending);
    }
}

#[tokio::test]
async fn a_header_of_the_reply_can_be_kept_for_the_thread() {
    let reply = || Reply::json(200, &json!({"answer": "Yes"}));
    let upstream = Upstream::replying([reply().header("x-session", "s-1"), reply(), reply(), reply()]).await;
    let keys = "keep = { session = 'header:X-Session' }\nrequest_headers = { x-session = '{{kept.session}}' }\n";
    let gateway = Gateway::start(&service(&upstream, &format!("{keys}{QUESTION}"))).await;
    for (thread, sent) in [("t", None), ("t", Some("s-1")), ("other", None), ("t", Some("s-1"))] {
        gateway.run(&say(thread, "Hi")).await;
        assert_eq!(upstream.last().header("x-session"), sent);
    }
}

#[tokio::test]
async fn difys_conversation_outlives_a_crash_and_is_stopped_and_deleted() {
    let upstream = Upstream::start(|seen| {
        let task = seen.body["query"].as_str().unwrap_or_default();
        let token = json!({"event": "message", "answer": "Working", "conversation_id": "c/1", "task_id": task});
        match task {
            "" => Reply::json(200, &json!({"result": "success"})),
            "slow" => Reply::sse().data(token).hang(),
            _ => Reply::sse().data(token).data(json!({"event": "message_end"})),
        }
    });
    let upstream = upstream.await;
    let config = format!("[agents.dify]\npreset = 'Dify'\nurl = '{}/v1/chat-messages'\n", upstream.url);
    let mut gateway = tokens::guarded(&(config + "request = { inputs = { plan = 'free' } }")).await;
    gateway.as_user("ada").run(&say("t", "quick")).await;
    gateway.crash_and_restart().await;
    let ada = gateway.as_user("ada");
    let mut run = ada.open("/v1/ag-ui", &say("t", "slow")).await;
    run.until("Working").await;
    ada.cancel("t").await;
    assert_eq!(run.finish().await.ending(), "cancelled");
    ada.send("DELETE", "/v1/threads/t", &Value::Null).await;

    upstream.has_seen(4).await;
    let asks = |query| json!({"query": query, "inputs": {"plan": "free"}, "user": "ada", "response_mode": "streaming"});
    let expected = [
        ("POST /v1/chat-messages", asks("quick")),
        ("POST /v1/chat-messages", with(asks("slow"), json!({"conversation_id": "c/1"}))),
        ("POST /v1/chat-messages/slow/stop", json!({"user": "ada"})),
        ("DELETE /v1/conversations/c%2F1", json!({"user": "ada"})),
    ];
    let seen: Vec<_> = upstream.seen().into_iter().map(|seen| (seen.method + " " + &seen.path, seen.body)).collect();
    assert_eq!(seen, expected.map(|(line, body)| (line.to_owned(), body)));
}

#[tokio::test]
async fn a_service_that_has_not_begun_to_answer_is_stopped_too() {
    let gate = Gate::closed();
    let upstream = Upstream::replying([Reply::sse().delay_head(&gate), Reply::json(200, &json!({}))]).await;
    let keys = "query = { job = '{{run}}' }\nstop = { path = 'stop/{{run}}' }\n";
    let gateway = Gateway::start(&service(&upstream, &format!("{keys}{QUESTION}"))).await;
    let run = gateway.open("/v1/ag-ui", &say("t", "Hi")).await;
    upstream.has_seen(1).await;
    gateway.cancel("t").await;
    assert_eq!(run.finish().await.ending(), "cancelled");
    let stop = upstream.seen()[0].path.replace("?job=", "/stop/");
    eventually("the service is told to stop", async || upstream.last().path == stop).await;
}
