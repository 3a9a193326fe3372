//! What a reader that joins late gets after `RUN_STARTED`: the thread's messages and its state.

use std::sync::Arc;

use super::{Feed, Live};
use crate::agui::{Journal, LongLines, Message, State, View};
use crate::memory::Reservation;
use crate::store::ReadError;

/// What encoding takes at most: messages for old and for new clients and a state, of an event's size each, and a copy.
const MOST_TO_ENCODE: usize = 64 << 20;

/// The thread as a run found it. Most runs have no late reader, so it is encoded only for one.
pub struct ThreadSnapshot {
    pub id: String,
    pub messages: Arc<Vec<Message>>,
    pub state: Option<State>,
    pub view: View,
}

/// Lines of a journal.
pub struct Snapshots {
    pub(super) bytes: Vec<u8>,
    pub(super) long_lines: LongLines,
    _memory: Reservation,
}

impl Snapshots {
    /// Takes their share of `memory` with it.
    pub(super) fn new(mut bytes: Vec<u8>, memory: &Reservation) -> Arc<Self> {
        bytes.shrink_to_fit();
        let mut long_lines = LongLines::default();
        long_lines.note(0, &bytes);
        Arc::new(Self { _memory: memory.split_off(bytes.len()), bytes, long_lines })
    }

    pub(super) fn encode(messages: &[Message], state: Option<&State>, view: &View, memory: &Reservation) -> Arc<Self> {
        let mut journal = Journal::default();
        journal.restate(messages, state, view);
        Self::new(journal.into_pending(), memory)
    }
}

pub(super) enum SnapshotSource {
    Nothing,
    Thread(ThreadSnapshot),
    Encoded(Arc<Snapshots>),
}

/// A feed's snapshots are the same bytes each time that they are made, since event ids point into them.
pub(super) async fn snapshots_of(
    live: &Live,
    feed: &Feed,
    memory: &Reservation,
) -> Result<Option<Arc<Snapshots>>, ReadError> {
    let thread = match &feed.snapshots {
        SnapshotSource::Nothing => return Ok(None),
        SnapshotSource::Encoded(snapshots) => return Ok(Some(Arc::clone(snapshots))),
        SnapshotSource::Thread(thread) => thread,
    };
    let encode = async {
        memory.grow((feed.memory.bytes() * 2).min(MOST_TO_ENCODE)).await?;
        Ok(Some(Snapshots::encode(&thread.messages, thread.state.as_ref(), &thread.view, memory)))
    };
    live.snapshots.get_or_make(&feed.run_uuid, encode).await
}
