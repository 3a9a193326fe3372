//! What the adapters of agent runtimes have in common.

mod approval;
mod history;
mod members;
mod omissions;
mod pause;
mod record;
mod state;
#[cfg(test)]
pub mod testing;

use futures_util::{StreamExt, stream};

pub use self::approval::{answer_value, middleware_terms};
pub use self::history::{paired, unsent};
pub use self::members::{Members, lenient};
pub use self::omissions::{warn_of_context_and_props, warn_of_stray_results};
pub use self::pause::{breakpoint, breakpoint_terms, interrupt_from, is_breakpoint, lets_pass, pause_lost};
pub use self::record::Texts;
pub use self::state::{StateWatch, changed_keys, empty_like, is_empty};
use crate::agui::{Content, Ending};
use crate::upstream::{Decoder, Exchange, Flow, Frame, Framing, InputRequest, Sink, UpstreamError};

/// The result that a client gets for a tool that failed.
pub fn failure(message: &str) -> Content {
    Content::Text(if message.starts_with("Error: ") { message.to_owned() } else { format!("Error: {message}") })
}

/// Base64 as a browser's `atob` takes it. Google's libraries write the URL-safe alphabet, some without padding.
pub fn standard_base64(encoded: &str) -> String {
    let mut standard = encoded.replace('-', "+").replace('_', "/");
    if !standard.contains(['=', '\n']) {
        standard.extend(std::iter::repeat_n('=', standard.len().next_multiple_of(4) - standard.len()));
    }
    standard
}

/// A turn whose ending is known without asking the graph.
pub fn foregone<'a>(ending: Ending) -> InputRequest<'a> {
    let decoder = Box::new(Foregone(ending));
    InputRequest::answered(Exchange { body: stream::empty().boxed(), framing: Framing::Whole, decoder })
}

struct Foregone(Ending);

impl Decoder for Foregone {
    fn frame(&mut self, _frame: Frame<'_>, _out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        Ok(Flow::More)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Ok(self.0.clone())
    }
}
