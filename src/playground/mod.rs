//! The playground: a static page, compiled into the binary, that uses the public API like any other client.

pub mod markdown;

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const SVG: &str = "image/svg+xml";

/// The content type and body of one of the playground's files. The empty name is the page itself.
pub(crate) fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    Some(match name {
        "" => (HTML, include_str!("index.html")),
        "playground.css" => (CSS, include_str!("playground.css")),
        "icon.svg" => (SVG, include_str!("icon.svg")),
        "accounts.js" => (SCRIPT, include_str!("accounts.js")),
        "api.js" => (SCRIPT, include_str!("api.js")),
        "chat.js" => (SCRIPT, include_str!("chat.js")),
        "clicks.js" => (SCRIPT, include_str!("clicks.js")),
        "composer.js" => (SCRIPT, include_str!("composer.js")),
        "conversation.js" => (SCRIPT, include_str!("conversation.js")),
        "credentials.js" => (SCRIPT, include_str!("credentials.js")),
        "decision.js" => (SCRIPT, include_str!("decision.js")),
        "dom.js" => (SCRIPT, include_str!("dom.js")),
        "format.js" => (SCRIPT, include_str!("format.js")),
        "inbox.js" => (SCRIPT, include_str!("inbox.js")),
        "inspector.js" => (SCRIPT, include_str!("inspector.js")),
        "json.js" => (SCRIPT, include_str!("json.js")),
        "kept.js" => (SCRIPT, include_str!("kept.js")),
        "main.js" => (SCRIPT, include_str!("main.js")),
        "markdown.js" => (SCRIPT, include_str!("markdown.js")),
        "media.js" => (SCRIPT, include_str!("media.js")),
        "notices.js" => (SCRIPT, include_str!("notices.js")),
        "operator.js" => (SCRIPT, include_str!("operator.js")),
        "outbox.js" => (SCRIPT, include_str!("outbox.js")),
        "patch.js" => (SCRIPT, include_str!("patch.js")),
        "place.js" => (SCRIPT, include_str!("place.js")),
        "prompts.js" => (SCRIPT, include_str!("prompts.js")),
        "rating.js" => (SCRIPT, include_str!("rating.js")),
        "record.js" => (SCRIPT, include_str!("record.js")),
        "review.js" => (SCRIPT, include_str!("review.js")),
        "schema-form.js" => (SCRIPT, include_str!("schema-form.js")),
        "session.js" => (SCRIPT, include_str!("session.js")),
        "table.js" => (SCRIPT, include_str!("table.js")),
        "threads.js" => (SCRIPT, include_str!("threads.js")),
        "timeline.js" => (SCRIPT, include_str!("timeline.js")),
        "transcript.js" => (SCRIPT, include_str!("transcript.js")),
        "turn-settings.js" => (SCRIPT, include_str!("turn-settings.js")),
        "usage.js" => (SCRIPT, include_str!("usage.js")),
        "warnings.js" => (SCRIPT, include_str!("warnings.js")),
        _ => return None,
    })
}
