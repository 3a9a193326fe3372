use serde_json::value::RawValue;

use super::event::{Event, OutputItem, Response, annotations, joined_parts};
use super::hosted::{HostedCalls, refuse_if_callers};
use super::{CarriedReasoning, PHASE_KIND, REASONING_KIND};
use crate::agui::{Ending, Entity, Update, Violation, mint_id};
use crate::upstream::kinds::lenient::Text;
use crate::upstream::kinds::model::{OpenAiUsage, Reply, failure};
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

const MAX_OPEN_ITEMS: usize = 1024;

#[derive(Clone)]
pub struct ResponsesDecoder {
    reply: Reply,
    /// Items that are not done. Some servers let them overlap.
    open: Vec<Open>,
    saw_items: bool,
    hosted: HostedCalls,
}

#[derive(Clone)]
struct Open {
    kind: Kind,
    index: Option<u32>,
    id: String,
    key: String,
    /// Whether any of its text has been passed on. If not, the whole value at its end is used.
    streamed: bool,
    summary_index: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Message,
    Reasoning,
    FunctionCall,
    ProviderCall,
}

impl Kind {
    fn of(item: &OutputItem<'_>) -> Result<Option<Self>, UpstreamError> {
        refuse_if_callers(item)?;
        Ok(match &*item.kind {
            "message" => Some(Self::Message),
            "reasoning" => Some(Self::Reasoning),
            "function_call" => Some(Self::FunctionCall),
            kind => kind.ends_with("_call").then_some(Self::ProviderCall),
        })
    }
}

impl Open {
    fn write(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.streamed |= !delta.is_empty();
        let key = self.key.as_str();
        out.push(match self.kind {
            Kind::Message => Update::Text { key, delta },
            Kind::Reasoning => Update::Reasoning { key, delta },
            Kind::FunctionCall | Kind::ProviderCall => Update::ToolArgs { key, delta },
        })
    }

    fn write_unless_streamed(&mut self, whole: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if self.streamed { Ok(()) } else { self.write(whole, out) }
    }
}

impl ResponsesDecoder {
    pub fn new(reply: Reply) -> Self {
        Self { reply, open: Vec::new(), saw_items: false, hosted: HostedCalls::default() }
    }

    /// By index if there is one, since some servers change an item's id on every event, and others give no index.
    fn find(&self, kind: Kind, index: Option<u32>, id: &str) -> Option<usize> {
        let newest = |fits: &dyn Fn(&Open) -> bool| self.open.iter().rposition(|open| open.kind == kind && fits(open));
        match index {
            Some(_) => {
                newest(&|open| open.index == index && open.id == id).or_else(|| newest(&|open| open.index == index))
            }
            None => newest(&|open| id.is_empty() || open.id == id || open.key == id),
        }
    }

    fn begin(
        &mut self,
        kind: Kind,
        index: Option<u32>,
        item: &OutputItem<'_>,
        out: &mut Sink<'_>,
    ) -> Result<usize, Violation> {
        if self.open.len() >= MAX_OPEN_ITEMS {
            return Err(Violation::TooManyOpen);
        }
        self.saw_items = true;
        let key = match kind {
            Kind::Message => {
                self.reply.next_message(out)?;
                self.reply.message_key().to_owned()
            }
            Kind::Reasoning => {
                self.reply.next_message(out)?;
                mint_id()
            }
            Kind::FunctionCall | Kind::ProviderCall => {
                let key = item.call_id.present().or(item.id.present()).map_or_else(mint_id, str::to_owned);
                let built_in = item.kind.strip_suffix("_call").filter(|_| kind == Kind::ProviderCall);
                self.reply.call(&key, item.name.present().or(built_in).unwrap_or_default(), out)?;
                if kind == Kind::ProviderCall {
                    self.hosted.begin(&key);
                }
                key
            }
        };
        out.hold(item.id.len());
        self.open.push(Open { kind, index, id: item.id.to_string(), key, streamed: false, summary_index: 0 });
        Ok(self.open.len() - 1)
    }

    /// The item that a piece of text belongs to. Text and reasoning need not have been announced.
    fn target(&mut self, kind: Kind, event: &Event<'_>, out: &mut Sink<'_>) -> Result<&mut Open, Violation> {
        let at = match self.find(kind, event.output_index, &event.item_id).or_else(|| self.find(kind, None, "")) {
            Some(at) => at,
            None if kind == Kind::FunctionCall => return Err(Violation::ArgumentsWithoutCall),
            None => {
                let item = OutputItem { id: Text((*event.item_id).into()), ..OutputItem::default() };
                self.begin(kind, event.output_index, &item, out)?
            }
        };
        Ok(&mut self.open[at])
    }

    fn delta(&mut self, kind: Kind, event: &Event<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let item = self.target(kind, event, out)?;
        if let Some(summary_index) = event.summary_index
            && std::mem::replace(&mut item.summary_index, summary_index) != summary_index
            && item.streamed
        {
            item.write("\n\n", out)?;
        }
        item.write(&Text::or_json(event.delta), out)
    }

    fn whole_value(&mut self, kind: Kind, event: &Event<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Some(at) = self.find(kind, event.output_index, &event.item_id) else { return Ok(()) };
        self.open[at].write_unless_streamed(&Text::or_json(event.text.or(event.refusal).or(event.arguments)), out)
    }

    fn item_added(&mut self, index: Option<u32>, json: &RawValue, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let item = serde_json::from_str(json.get())?;
        if let Some(kind) = Kind::of(&item)? {
            self.begin(kind, index, &item, out)?;
        }
        Ok(())
    }

    fn item_done(&mut self, index: Option<u32>, json: &RawValue, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let item: OutputItem<'_> = serde_json::from_str(json.get())?;
        if item.kind.ends_with("_call_output") {
            return Ok(self.hosted.output(serde_json::from_str(json.get())?, &mut self.reply, out)?);
        }
        let Some(kind) = Kind::of(&item)? else { return Ok(()) };
        let known = match item.call_id.present() {
            Some(call_id) => self.find(kind, None, call_id).or_else(|| self.find(kind, Some(index?), "")),
            None => self.find(kind, index, &item.id).or_else(|| self.find(kind, None, "")),
        };
        let at = known.map_or_else(|| self.begin(kind, index, &item, out), Ok)?;
        let mut open = self.open.remove(at);
        match kind {
            Kind::Message => self.end_message(&mut open, &item, out)?,
            Kind::Reasoning => self.end_reasoning(&mut open, &item, out)?,
            Kind::FunctionCall => {
                open.write_unless_streamed(&Text::or_json(item.arguments), out)?;
                // One without arguments stays open, because the token limit may be what ended it.
                if open.streamed {
                    out.push(Update::ToolCallEnd { key: &open.key })?;
                }
            }
            Kind::ProviderCall => {
                self.hosted.end(&open.key, serde_json::from_str(json.get())?, &mut self.reply, out)?
            }
        }
        Ok(())
    }

    fn end_message(&mut self, open: &mut Open, item: &OutputItem<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        open.write_unless_streamed(&joined_parts(item.content, ""), out)?;
        out.push(Update::TextEnd { key: &open.key })?;
        annotations(item.content).for_each(|annotation| self.reply.cite(&annotation, out));
        match item.phase.present().filter(|_| open.streamed) {
            Some(phase) => self.reply.carry(Entity::Message(&open.key), PHASE_KIND, &phase, out),
            None => Ok(()),
        }
    }

    fn end_reasoning(&self, open: &mut Open, item: &OutputItem<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let content = joined_parts(item.content, "");
        open.write_unless_streamed(&content, out)?;
        open.write_unless_streamed(&joined_parts(item.summary, "\n\n"), out)?;
        out.push(Update::ReasoningEnd { key: &open.key })?;
        // Only the finished item's `encrypted_content` is valid.
        let encrypted_content = item.encrypted_content.present().map(str::to_owned);
        let carried = CarriedReasoning { encrypted_content, verbatim: !content.is_empty() };
        if carried.encrypted_content.is_none() && !carried.verbatim {
            return Ok(());
        }
        self.reply.carry(Entity::Reasoning(&open.key), REASONING_KIND, &carried, out)
    }

    fn end(&mut self, event: &str, response: Response<'_>, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.reply.usage = response.usage.and_then(OpenAiUsage::read);
        let status = |status: &str| event.ends_with(status) || &*response.status == status;
        if status("failed") || status("cancelled") || response.error.is_some() {
            return Err(failure::reported(response.error.map_or("the response failed", RawValue::get)));
        }
        if !self.saw_items {
            response.output.iter().flatten().try_for_each(|item| self.item_done(None, item, out))?;
        }
        self.hosted.finish(&mut self.reply, out)?;
        self.reply.finish(out);
        match response.incomplete_details.as_ref().map(|details| &*details.reason) {
            Some("content_filter") => Err(failure::filtered()),
            Some(word) if let Some(reason) = failure::in_finish_reason(word) => Err(UpstreamError::new(reason, word)),
            _ if status("incomplete") => Ok(Ending::TokenLimit),
            _ => Ok(Ending::Success),
        }
    }
}

impl Decoder for ResponsesDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        match frame.event {
            "error" => return Err(failure::reported(frame.data)),
            _ if frame.data == "[DONE]" => return Err(UpstreamError::truncated()),
            _ => {}
        }
        let event: Event<'_> = frame.json()?;
        match (event.kind.strip_prefix("response.").unwrap_or(&event.kind), event.item) {
            ("output_text.delta" | "refusal.delta", _) => self.delta(Kind::Message, &event, out)?,
            ("reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta", _) => {
                self.delta(Kind::Reasoning, &event, out)?;
            }
            ("function_call_arguments.delta", _) => self.delta(Kind::FunctionCall, &event, out)?,
            ("output_text.done" | "refusal.done", _) => self.whole_value(Kind::Message, &event, out)?,
            ("function_call_arguments.done", _) => self.whole_value(Kind::FunctionCall, &event, out)?,
            ("output_text.annotation.added", _) if let Some(annotation) = event.annotation => {
                self.reply.cite(&serde_json::from_str(annotation.get())?, out);
            }
            ("", _) if &*event.object == "response" => return self.end("", frame.json()?, out).map(Flow::End),
            ("output_item.added", Some(item)) => self.item_added(event.output_index, item, out)?,
            ("output_item.done", Some(item)) => self.item_done(event.output_index, item, out)?,
            (name @ ("completed" | "incomplete" | "failed"), _) => {
                return self.end(name, event.response.unwrap_or_default(), out).map(Flow::End);
            }
            (name, _) if name == "error" || name.is_empty() && event.error.is_some() => {
                return Err(failure::reported(frame.data));
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Err(UpstreamError::truncated())
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        self.reply.finish(out);
    }
}
