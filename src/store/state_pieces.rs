//! A large state is stored in pieces that are cut by their content, so a small change writes a piece or two.

use std::collections::HashMap;
use std::ops::Range;

use fastcdc::v2020::FastCDC;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use crate::agui::State;

const LARGEST_WHOLE: usize = 32 << 10;
const DIGEST_LENGTH: usize = 32;

#[derive(Clone, Debug)]
pub struct EncodedState {
    state: State,
    /// The pieces' digests in their order. Empty for a state that is stored whole.
    list: String,
    pieces: IndexMap<String, Range<usize>>,
}

impl From<&State> for EncodedState {
    fn from(state: &State) -> Self {
        let mut encoded = Self { state: state.clone(), list: String::new(), pieces: IndexMap::new() };
        let text = state.text().as_bytes();
        if text.len() > LARGEST_WHOLE {
            for piece in FastCDC::new(text, 4 << 10, 16 << 10, 64 << 10) {
                let range = piece.offset..piece.offset + piece.length;
                let digest = hex::encode(&Sha256::digest(&text[range.clone()])[..DIGEST_LENGTH / 2]);
                encoded.list.push_str(&digest);
                encoded.pieces.insert(digest, range);
            }
        }
        encoded
    }
}

impl EncodedState {
    pub(super) fn size(&self) -> usize {
        self.state.text().len()
    }

    /// The columns `body` and `size_in_pieces`.
    pub(super) fn row(&self) -> (&str, Option<i64>) {
        if self.list.is_empty() { (self.state.text(), None) } else { (&self.list, Some(self.size() as i64)) }
    }

    pub(super) fn has_piece(&self, digest: &str) -> bool {
        self.pieces.contains_key(digest)
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.pieces.iter().map(|(digest, range)| (digest.as_str(), &self.state.text().as_bytes()[range.clone()]))
    }
}

/// The text of a state whose row has `list`. If a piece is missing, that is empty, and so reads as damaged.
pub(super) fn join(list: &str, pieces: &HashMap<String, Vec<u8>>) -> String {
    let piece = |digest: &[u8]| pieces.get(str::from_utf8(digest).ok()?).map(Vec::as_slice);
    let in_order: Option<Vec<&[u8]>> = list.as_bytes().chunks(DIGEST_LENGTH).map(piece).collect();
    String::from_utf8(in_order.unwrap_or_default().concat()).unwrap_or_default()
}
