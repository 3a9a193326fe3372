//! What an answer may hold besides text and calls: sources, images and audio.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use serde_json::value::RawValue;

use super::chunk::{Chunk, Delta};
use crate::agui::{MediaKind, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::model::Reply;

#[derive(Clone, Default)]
pub struct Extras {
    /// The newest of each list, which is read only at the end.
    citations: String,
    search_results: String,
    audio: Vec<u8>,
}

impl Extras {
    #[inline]
    pub fn read_chunk(&mut self, chunk: &Chunk<'_>, out: &mut Sink<'_>) {
        keep_newest(&mut self.citations, chunk.citations, out);
        keep_newest(&mut self.search_results, chunk.search_results, out);
    }

    #[inline]
    pub fn read_delta(&mut self, delta: &Delta<'_>, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        for annotation in list(delta.annotations.map(RawValue::get)) {
            reply.cite(&annotation, out);
        }
        for tool in list(delta.executed_tools.map(RawValue::get)) {
            for result in tool["search_results"]["results"].as_array().into_iter().flatten() {
                reply.cite(result, out);
            }
        }
        for image in list(delta.images.map(RawValue::get)) {
            show_image(&image["image_url"], reply, out)?;
        }
        match delta.audio {
            Some(audio) => self.read_audio(audio, reply, out),
            None => Ok(()),
        }
    }

    /// Each piece of audio is encoded by itself, so the pieces are joined as bytes.
    fn read_audio(&mut self, audio: &RawValue, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let audio: Value = serde_json::from_str(audio.get()).unwrap_or_default();
        match BASE64_STANDARD.decode(audio["data"].as_str().unwrap_or_default()) {
            Ok(piece) => {
                out.hold(piece.len());
                self.audio.extend(piece);
            }
            Err(_) => out.count_repair(),
        }
        reply.say(audio["transcript"].as_str().unwrap_or_default(), out)
    }

    pub fn finish(&mut self, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Self { citations, search_results, audio } = std::mem::take(self);
        // The citations come last, because their order is the one that counts.
        for sources in [search_results, citations].iter().filter(|sources| !sources.is_empty()) {
            reply.cite_in_order(&list(Some(sources)), out);
        }
        if audio.is_empty() {
            return Ok(());
        }
        reply.show_data(MediaKind::Audio, "audio/pcm", &BASE64_STANDARD.encode(audio), out)
    }
}

/// `image_url` is the URL, or an object that has it.
pub fn show_image(image_url: &Value, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
    reply.show_url(MediaKind::Image, image_url.as_str().or(image_url["url"].as_str()).unwrap_or_default(), out)
}

#[inline]
fn keep_newest(kept: &mut String, list: Option<&RawValue>, out: &mut Sink<'_>) {
    if let Some(list) = list.map(RawValue::get).filter(|list| *list != "[]" && list != kept) {
        out.hold(list.len().saturating_sub(kept.len()));
        list.clone_into(kept);
    }
}

#[inline]
fn list(json: Option<&str>) -> Vec<Value> {
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}
