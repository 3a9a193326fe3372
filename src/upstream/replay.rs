//! A run without a network, for tests and fuzzers.

use super::{AnswerReader, Flow};
use crate::agui::{Contract, Cursor, Dialect, Ending, LongLines, RunIds, Sequencer, ThreadAtStart};

pub fn run_ids() -> RunIds {
    RunIds { thread: "t".into(), run: "r".into(), request: "q".into() }
}

/// The journal of a run whose upstream answers with `body`, in pieces of `size` bytes.
pub fn journal_of(opening: ThreadAtStart, mut reading: AnswerReader, body: &[u8], size: usize) -> Vec<u8> {
    let mut out = Sequencer::start(run_ids(), opening);
    let ended = body.chunks(size).find_map(|chunk| match reading.feed(chunk, &mut out) {
        Ok(Flow::More) => None,
        Ok(Flow::End(ending)) => Some(Ok(ending)),
        Err(error) => Some(Err(error)),
    });
    let ending = ended.unwrap_or_else(|| reading.finish(&mut out)).unwrap_or_else(|error| {
        reading.abort(&mut out);
        Ending::Failed(error.reason)
    });
    out.finish(ending, None)
}

pub fn sse_of(journal: &[u8], versioned: bool) -> Vec<u8> {
    let mut sse = bytes::BytesMut::new();
    Cursor::default().read(
        journal,
        &LongLines::default(),
        Dialect::new(Contract::V1, versioned),
        None,
        usize::MAX,
        &mut sse,
    );
    sse.into()
}
