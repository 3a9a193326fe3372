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
        "api.js" => (SCRIPT, include_str!("api.js")),
        "composer.js" => (SCRIPT, include_str!("composer.js")),
        "conversation.js" => (SCRIPT, include_str!("conversation.js")),
        "credentials.js" => (SCRIPT, include_str!("credentials.js")),
        "dom.js" => (SCRIPT, include_str!("dom.js")),
        "inspector.js" => (SCRIPT, include_str!("inspector.js")),
        "main.js" => (SCRIPT, include_str!("main.js")),
        "markdown.js" => (SCRIPT, include_str!("markdown.js")),
        "notices.js" => (SCRIPT, include_str!("notices.js")),
        "operator.js" => (SCRIPT, include_str!("operator.js")),
        "patch.js" => (SCRIPT, include_str!("patch.js")),
        "prompts.js" => (SCRIPT, include_str!("prompts.js")),
        "schema-form.js" => (SCRIPT, include_str!("schema-form.js")),
        "session.js" => (SCRIPT, include_str!("session.js")),
        "threads.js" => (SCRIPT, include_str!("threads.js")),
        "transcript.js" => (SCRIPT, include_str!("transcript.js")),
        _ => return None,
    })
}
