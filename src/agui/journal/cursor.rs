use std::ops::Range;

use bytes::BytesMut;
use memchr::{memchr, memchr_iter, memmem, memrchr};

use crate::agui::Dialect;
use crate::agui::sse::{END_OF_FRAME, Framer};

/// Enough of an event to hold its type.
const OPENING: usize = 256;

/// Where a journal's long lines are, so that each of many readers need not go through one to find its end.
#[derive(Default)]
pub struct LongLines(Vec<Range<usize>>);

impl LongLines {
    /// `lines` are whole, and begin at `offset` of the journal.
    pub fn note(&mut self, mut offset: usize, lines: &[u8]) {
        const LONG: usize = 64 << 10;
        if lines.len() <= LONG {
            return;
        }
        let base = offset;
        for end in memchr_iter(b'\n', lines).map(|at| base + at) {
            if end - offset > LONG {
                self.0.push(offset..end);
            }
            offset = end + 1;
        }
    }

    fn end_of(&self, start: usize) -> Option<usize> {
        self.0.binary_search_by_key(&start, |line| line.start).ok().map(|found| self.0[found].end)
    }
}

/// A reader's place in a journal.
#[derive(Clone, Default)]
pub struct Cursor {
    offset: usize,
    /// Is added to the offsets in event ids.
    base: usize,
    head: Range<usize>,
    /// The rest of a long event that is going out in pieces, and what follows that in its JSON.
    unsent: Option<(Range<usize>, &'static [u8])>,
    ended: bool,
    downgraded: bool,
}

impl Cursor {
    /// The place after the event with this offset, if the journal has such an event.
    pub fn after(journal: &[u8], offset: usize) -> Option<Self> {
        let mut cursor = Self::default();
        if offset == 0 {
            return Some(cursor);
        }
        // Of the lines before, only the last head and the very last line make a difference.
        let before = journal.get(..offset)?.strip_suffix(b"\n")?;
        let last_head = memmem::rfind(before, b"\nH").map(|at| at + 1);
        let last_line = memrchr(b'\n', before).map_or(0, |at| at + 1);
        for start in last_head.into_iter().chain([last_line]) {
            cursor.offset = start;
            cursor.next_line(journal)?;
        }
        Some(cursor)
    }

    pub fn after_first_event(journal: &[u8]) -> Self {
        let mut cursor = Self::default();
        cursor.next_line(journal);
        cursor
    }

    /// For lines that carry on from `base` bytes of others.
    pub fn counting_from(self, base: usize) -> Self {
        Self { base, ..self }
    }

    /// How far the reader has got.
    pub fn offset(&self) -> usize {
        self.unsent.as_ref().map_or(self.offset, |(unsent, _)| unsent.start)
    }

    /// Whether the terminal event has been read.
    pub fn is_ended(&self) -> bool {
        self.ended
    }

    /// Whether this reader was given less than a 1.0 client would have been.
    pub fn was_downgraded(&self) -> bool {
        self.downgraded
    }

    /// Writes SSE frames for the next events, until the journal has no more or `out` holds about `enough` bytes, which
    /// may be in the middle of a long one. With an `id_prefix`, each frame has an id: the prefix and the event's offset.
    pub fn read(
        &mut self,
        journal: &[u8],
        long_lines: &LongLines,
        dialect: Dialect,
        id_prefix: Option<&str>,
        enough: usize,
        out: &mut BytesMut,
    ) {
        let framer = Framer::new(dialect, id_prefix);
        while out.len() < enough {
            if let Some((unsent, ending)) = self.unsent.take() {
                self.put_rest(journal, unsent, ending, enough - out.len(), out);
                continue;
            }
            let Some((tag, json)) = self.take_line(journal, long_lines.end_of(self.offset)) else { break };
            let id = self.base + self.offset;
            let end = self.offset - 1;
            let start = end - json.len();
            match (tag, dialect.versioned) {
                (b'D', _) => {
                    framer.begin_frame(id, journal.get(self.head.clone()).unwrap_or_default(), out);
                    self.put_rest(journal, start..end, b"}", enough, out);
                }
                (b'A', _) | (b'N', true) | (b'O', false) => {
                    let opening = &json[..json.len().min(OPENING)];
                    framer.begin_frame(id, opening, out);
                    self.put_rest(journal, start + opening.len()..end, b"", enough, out);
                }
                (b'N', false) => self.downgraded = true,
                (b'T', _) => framer.terminal(id, json, out),
                _ => {}
            }
        }
    }

    fn put_rest(&mut self, journal: &[u8], rest: Range<usize>, ending: &'static [u8], most: usize, out: &mut BytesMut) {
        if rest.len() > most {
            let cut = rest.start + most;
            out.extend_from_slice(&journal[rest.start..cut]);
            self.unsent = Some((cut..rest.end, ending));
        } else {
            out.extend_from_slice(&journal[rest]);
            out.extend_from_slice(ending);
            out.extend_from_slice(END_OF_FRAME);
        }
    }

    pub(super) fn next_line<'j>(&mut self, journal: &'j [u8]) -> Option<(u8, &'j [u8])> {
        self.take_line(journal, None)
    }

    fn take_line<'j>(&mut self, journal: &'j [u8], known_end: Option<usize>) -> Option<(u8, &'j [u8])> {
        let (&tag, rest) = journal.get(self.offset..)?.split_first()?;
        let start = self.offset + 1;
        let end = known_end.or_else(|| Some(start + memchr(b'\n', rest)?))?;
        let json = journal.get(start..end)?;
        self.offset = end + 1;
        match tag {
            b'H' => self.head = start..start + json.len(),
            b'T' => self.ended = true,
            _ => {}
        }
        Some((tag, json))
    }
}
