//! Tells whether a provider has really accepted a request, since some refuse inside a 200.

use futures_util::{StreamExt, stream};

use crate::agui::{RunIds, Sequencer, ThreadAtStart};
use crate::upstream::kinds::model::{Api, Sent};
use crate::upstream::{AnswerReader, Flow, UpstreamError};

/// Reads the answer up to its first output, which nobody is shown. What was read is put back for the run.
pub(super) async fn await_first_output<A: Api>(mut sent: Sent<A>, limit: usize) -> Result<Sent<A>, UpstreamError> {
    let ids = RunIds { thread: String::new(), run: String::new(), request: String::new() };
    let mut unseen = Sequencer::start(ids, ThreadAtStart::default());
    let size_at_start = unseen.journal().size();
    let mut reader = AnswerReader::new(sent.framing, Box::new(sent.decoder.clone()), limit);
    let mut read = Vec::new();
    while read.len() <= limit {
        let flow = match sent.body.next().await.transpose()? {
            Some(chunk) => {
                read.extend_from_slice(&chunk);
                reader.feed(&chunk, &mut unseen)
            }
            None => reader.finish(&mut unseen).map(Flow::End),
        };
        if unseen.journal().size() > size_at_start || matches!(flow?, Flow::End(_)) {
            break;
        }
    }
    let body = stream::iter([Ok(read.into())]).chain(sent.body).boxed();
    Ok(Sent { body, ..sent })
}
