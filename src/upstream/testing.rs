//! Drives a decoder with recorded bytes, for the adapters' tests.

use std::path::Path;

use super::replay::{journal_of, sse_of};
use super::{AnswerReader, Decoder, Framing};
use crate::agui::ThreadAtStart;
pub use crate::checker::Stream;

/// The stream that a 1.0 client gets from `body`. Checks that it is valid for old clients too, and that it says the
/// same however the bytes are split.
pub fn decode<D: Decoder + 'static>(framing: Framing, body: &[u8], decoder: impl Fn() -> D) -> Stream {
    decode_in(ThreadAtStart::default, framing, body, decoder)
}

/// Like [`decode`], on a thread that has a history or state.
pub fn decode_in<D: Decoder + 'static>(
    opening: impl Fn() -> ThreadAtStart,
    framing: Framing,
    body: &[u8],
    decoder: impl Fn() -> D,
) -> Stream {
    let journal = |size| journal_of(opening(), AnswerReader::new(framing, Box::new(decoder()), 64 << 20), body, size);
    let whole = journal(body.len().max(1));
    read(&whole, false);
    let stream = read(&whole, true);
    for size in [1, 2, 7, 61, 1460] {
        assert_eq!(read(&journal(size), true).shape(), stream.shape(), "split into pieces of {size} bytes");
    }
    stream
}

/// A journal as a client reads it, checked.
pub fn read(journal: &[u8], versioned: bool) -> Stream {
    Stream::parse(&sse_of(journal, versioned)).checked(versioned)
}

/// The files of a folder of recorded exchanges whose names end in `suffix`, as name without it and content.
/// Some recordings belong to other projects and are kept outside this one, so the folder may be absent.
/// A test that calls this is ignored unless `build.rs` has set the cfg `shared_captures`.
pub fn shared_captures(folder: &str, suffix: &str) -> Vec<(String, Vec<u8>)> {
    files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/captures").join(folder), suffix)
}

/// Likewise for a folder of `tests/fixtures`.
pub fn fixtures(folder: &str, suffix: &str) -> Vec<(String, Vec<u8>)> {
    files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(folder), suffix)
}

fn files_in(folder: &Path, suffix: &str) -> Vec<(String, Vec<u8>)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let named = |path: &Path| Some(path.file_name()?.to_str()?.strip_suffix(suffix)?.to_owned());
    let mut files: Vec<_> = paths.filter_map(|path| Some((named(&path)?, std::fs::read(&path).unwrap()))).collect();
    assert!(!files.is_empty(), "no {suffix} files in {}", folder.display());
    files.sort();
    files
}
