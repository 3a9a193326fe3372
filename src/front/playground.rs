//! The playground's files, and the Markdown that the page has the gateway render.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::context::Context;
use super::reply::{self, Response};
use crate::agui::InvalidInput;
use crate::playground::{self, markdown};
use crate::refusal::{Cause, Refusal};

const MAX_TEXTS: usize = 100;

/// Events, HTML and a tree, for text that is nearly all markup.
const MEMORY_PER_BYTE: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Rendered {
    /// `null` for a text that is to be shown as it is.
    html: Vec<Option<String>>,
}

fn not_found() -> Refusal {
    Cause::NotFound.because("the playground is off, or has no such file")
}

pub fn file(context: &Context, name: &str) -> Result<Response, Refusal> {
    playground::asset(name).filter(|_| context.config.server.playground).map(reply::page).ok_or_else(not_found)
}

pub async fn render(context: &mut Context) -> Result<Response, Refusal> {
    if !context.config.server.playground {
        return Err(not_found());
    }
    let texts: Vec<String> = serde_json::from_value(context.json().await?.get_mut("texts").map(Value::take).into())
        .map_err(|_| InvalidInput::new("texts", "must be a list of strings"))?;
    let size: usize = texts.iter().map(String::len).sum();
    if texts.len() > MAX_TEXTS || size > markdown::MAX_TEXT {
        return Err(
            Cause::TooLarge.because(format!("at most {MAX_TEXTS} texts, of 256 KiB in all, are rendered at once"))
        );
    }
    // A large reservation also takes the request off its worker thread.
    context.memory.grow(size * MEMORY_PER_BYTE).await?;
    context.memory.move_if_large().await;
    let html: Vec<Option<String>> = texts.iter().map(|text| markdown::render(text)).collect();
    Ok(reply::json(&Rendered { html }))
}
