//! Chat Completions chunks of about 260 bytes, the size that hosted providers send.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use super::Frames;
use crate::support::script::{CYCLE_TOKENS, Script, token};

const ENVELOPE: &str = concat!(
    r#""id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"#,
    r#""model":"mock-2026-01-01","system_fingerprint":"fp_fc9f1d7035""#,
);

static OPENING: LazyLock<Bytes> = LazyLock::new(|| chunk(r#"{"role":"assistant","content":""}"#, "null").into());
static TOKENS: LazyLock<Arc<[Bytes]>> = LazyLock::new(|| {
    (0..CYCLE_TOKENS).map(|index| chunk(&format!(r#"{{"content":"{}"}}"#, token(index)), "null").into()).collect()
});

pub(super) fn frames(Script { tokens, .. }: Script) -> Frames {
    let finish = chunk("{}", r#""stop""#);
    let usage = format!(r#"{{"prompt_tokens":10,"completion_tokens":{tokens},"total_tokens":{}}}"#, tokens + 10);
    let closing = format!("{finish}data: {{{ENVELOPE},\"choices\":[],\"usage\":{usage}}}\n\ndata: [DONE]\n\n");
    Frames { opening: OPENING.clone(), tokens: TOKENS.clone(), closing: closing.into() }
}

fn chunk(delta: &str, finish_reason: &str) -> String {
    let choice = format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish_reason}}}"#);
    format!("data: {{{ENVELOPE},\"choices\":[{choice}]}}\n\n")
}
