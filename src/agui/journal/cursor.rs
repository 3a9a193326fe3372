use std::ops::Range;

use bytes::BytesMut;

use crate::agui::Dialect;
use crate::agui::sse::Framer;

/// A reader's place in a journal.
#[derive(Clone, Default)]
pub struct Cursor {
    offset: usize,
    head: Range<usize>,
    ended: bool,
    downgraded: bool,
}

impl Cursor {
    /// The place after the event with this offset, if the journal has such an event.
    pub fn after(journal: &[u8], offset: usize) -> Option<Self> {
        let mut cursor = Self::default();
        while cursor.offset < offset {
            cursor.next_line(journal)?;
        }
        (cursor.offset == offset).then_some(cursor)
    }

    pub fn after_first_event(journal: &[u8]) -> Self {
        let mut cursor = Self::default();
        cursor.next_line(journal);
        cursor
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the terminal event has been read.
    pub fn is_ended(&self) -> bool {
        self.ended
    }

    /// Whether this reader was given less than a 1.0 client would have been.
    pub fn was_downgraded(&self) -> bool {
        self.downgraded
    }

    /// Writes SSE frames for the next events, until the journal has no more or `out` holds `enough` bytes.
    /// With an `id_prefix`, each frame has an id: the prefix and the event's offset.
    pub fn read(
        &mut self,
        journal: &[u8],
        dialect: Dialect,
        id_prefix: Option<&str>,
        enough: usize,
        out: &mut BytesMut,
    ) {
        let framer = Framer::new(dialect, id_prefix);
        while out.len() < enough {
            let Some((tag, json)) = self.next_line(journal) else { break };
            match (tag, dialect.versioned) {
                (b'D', _) => {
                    let head = journal.get(self.head.clone()).unwrap_or_default();
                    framer.frame(self.offset, head, &[json, b"}"], out);
                }
                (b'A', _) | (b'N', true) | (b'O', false) => framer.frame(self.offset, json, &[], out),
                (b'N', false) => self.downgraded = true,
                (b'T', _) => framer.terminal(self.offset, json, out),
                _ => {}
            }
        }
    }

    pub(super) fn next_line<'j>(&mut self, journal: &'j [u8]) -> Option<(u8, &'j [u8])> {
        let (&tag, rest) = journal.get(self.offset..)?.split_first()?;
        let json = &rest[..memchr::memchr(b'\n', rest)?];
        let start = self.offset + 1;
        self.offset = start + json.len() + 1;
        match tag {
            b'H' => self.head = start..start + json.len(),
            b'T' => self.ended = true,
            _ => {}
        }
        Some((tag, json))
    }
}
