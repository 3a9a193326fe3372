//! One fuzzer for every parser. `AGUI_FUZZ_TARGET` names the one to run; `scripts/fuzz` lists them.
//!
//! Whatever the bytes, nothing may panic, clients of both generations must get a valid stream, and the stream must not
//! depend on how the network split the bytes.
#![no_main]

#[path = "../tests/it/support/checker.rs"]
mod checker;

use std::sync::LazyLock;

use agui_gateway::fuzzing;
use checker::Stream;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("AGUI_FUZZ_TARGET").unwrap_or_default());

fuzz_target!(|data: &[u8]| {
    if *TARGET == "input" {
        return fuzzing::request(data).iter().for_each(|journal| drop(judged(journal)));
    }
    let answer = |size| fuzzing::answer(&TARGET, data, size).expect("AGUI_FUZZ_TARGET names a target");
    let whole = judged(&answer(data.len().max(1)));
    let split = Stream::parse(&fuzzing::sse_of(&answer(1 + data.len() % 61), true));
    assert_eq!((whole.shape(), whole.ending()), (split.shape(), split.ending()));
});

fn judged(journal: &[u8]) -> Stream {
    Stream::parse(&fuzzing::sse_of(journal, false)).checked(false);
    Stream::parse(&fuzzing::sse_of(journal, true)).checked(true)
}

// Changing bytes seldom leaves JSON whole, so most mutations drop, repeat or replace a frame, a member or a string.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let text = String::from_utf8_lossy(&data[..size]).into_owned();
    let frame_end = ["\n\r\n", "\n\n"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
    let mut pieces: Vec<&str> = match random.u8(..4) {
        0 => Vec::new(),
        1 => text.split_inclusive(frame_end).collect(),
        2 => text.split_inclusive(',').collect(),
        _ => text.split_inclusive('"').collect(),
    };
    if pieces.is_empty() {
        return fuzzer_mutate(data, size, max_size);
    }
    let (from, to) = (random.usize(..pieces.len()), random.usize(..pieces.len()));
    match random.u8(..4) {
        0 => drop(pieces.remove(to)),
        1 => pieces.insert(to, pieces[from]),
        _ => pieces[to] = pieces[from],
    }
    let mutated = pieces.concat();
    let size = mutated.len().min(max_size);
    data[..size].copy_from_slice(&mutated.as_bytes()[..size]);
    size
});
