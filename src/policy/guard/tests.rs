use serde_json::{Value, json};

use super::arguments::ArgumentScan;
use super::patterns::{Patterns, Scan};
use super::{Editable, Editor, Found, OfTools};

const CARD: &str = r"\b\d{4}( ?\d{4}){3}\b";

fn patterns(list: &[&str]) -> Patterns {
    Patterns::new(&list.iter().map(|&pattern| pattern.to_owned()).collect::<Vec<_>>()).unwrap()
}

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_pattern(random: &mut fastrand::Rng, depth: usize) -> String {
    let atoms =
        ["a", "b", "é", "😀", " ", r"\n", r"\d", "[ab]", "[^a]", ".", r"\b", r"\B", "^", "$", "(?m:$)", "(?i:A)"];
    let mut pattern = String::new();
    for _ in 0..random.usize(1..4) {
        if depth > 0 && random.u8(..4) == 0 {
            pattern += &format!("({}|{})", random_pattern(random, depth - 1), random_pattern(random, depth - 1));
        } else {
            pattern += &format!("(?:{})", pick(random, &atoms));
        }
        pattern += pick(random, &["", "", "", "+", "*", "?", "+?", "{2}", "{1,3}"]);
    }
    pattern
}

fn random_text(random: &mut fastrand::Rng) -> String {
    let letters = ["a", "a", "b", "A", "é", "😀", " ", "\n", "1", "\"", "\\"];
    (0..random.usize(..24)).map(|_| pick(random, &letters)).collect()
}

fn random_split<'t>(random: &mut fastrand::Rng, mut text: &'t str) -> Vec<&'t str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.ceil_char_boundary(random.usize(1..6)));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

fn random_guards(random: &mut fastrand::Rng, count: usize) -> Vec<(Vec<String>, Patterns)> {
    let lists = std::iter::repeat_with(|| Vec::from_iter((0..random.usize(1..3)).map(|_| random_pattern(random, 1))));
    lists.filter_map(|list| Some((list.clone(), Patterns::new(&list).ok()?))).take(count).collect()
}

/// Since text is only ever added, equality at the end means that nothing of a match got out on the way.
#[test]
fn text_is_masked_alike_under_every_split() {
    let mut random = fastrand::Rng::with_seed(17);
    let mut masked_count = 0;
    for (list, patterns) in random_guards(&mut random, 600) {
        let regex = regex::Regex::new(&format!("(?:{})", list.join(")|(?:"))).unwrap();
        for _ in 0..60 {
            let text = random_text(&mut random);
            let pieces = random_split(&mut random, &text);
            let (mut scan, mut out, mut has_match) = (Scan::default(), String::new(), false);
            for piece in &pieces {
                has_match |= scan.push(&patterns, piece, &mut out);
            }
            has_match |= scan.flush(&patterns, &mut out);
            assert_eq!(has_match.then_some(&out), patterns.masked(&text).as_ref(), "{list:?} on {pieces:?}");
            assert_eq!(out, regex.replace_all(&text, "[redacted]"), "{list:?} on {pieces:?}");
            assert!(has_match || out == text, "{list:?} on {pieces:?}");
            masked_count += usize::from(has_match);
        }
    }
    assert!(masked_count > 5000, "{masked_count}");
}

#[test]
fn arguments_are_masked_alike_under_every_split_and_spelling() {
    let mut random = fastrand::Rng::with_seed(18);
    for (list, patterns) in random_guards(&mut random, 100) {
        for _ in 0..40 {
            // The first letter keeps a string from being JSON itself.
            let texts = [(); 2].map(|()| format!("x{}", random_text(&mut random)));
            let escaped: String = texts[1].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            let text = format!(r#" {{"k": [{}, 11, true, null], "a" : "{escaped}"}}"#, json!(texts[0]));
            let (mut scan, mut out) = (ArgumentScan::default(), String::new());
            for piece in random_split(&mut random, &text) {
                scan.push(&patterns, piece, &mut out);
            }
            scan.flush(&patterns, &mut out);

            let mut whole = OfTools(text.clone());
            whole.edit(&mut Editor::new(&mut |found: Found<'_>| patterns.masked(found.text)));
            let parsed = |json: &str| serde_json::from_str::<Value>(json).unwrap();
            assert_eq!(parsed(&out), parsed(&whole.0), "{list:?} on {text}");
        }
    }
}

/// Each of these matches is certain only at the end, and `regex` would read that far for each.
#[test]
fn matches_wait_for_a_better_one_that_began_before_them() {
    let (patterns, digits) = (patterns(&[r"\w+@\w+", r"\d{16}"]), "7".repeat(200_000));
    assert_eq!(patterns.masked(&digits), Some("[redacted]".repeat(12_500)));
    assert_eq!(patterns.masked(&format!("{digits}@a b")).as_deref(), Some("[redacted] b"));
}

#[test]
fn only_what_may_become_a_match_is_held_back() {
    let (patterns, mut scan) = (patterns(&[CARD]), Scan::default());
    for (piece, released) in [
        ("Pay with", "Pay with"),
        (" 41", " "),
        (" cards: 4111 1111", "41 cards: "),
        (" 1111 1111", ""),
        (". Thanks", "[redacted]. Thanks"),
    ] {
        let mut out = String::new();
        scan.push(&patterns, piece, &mut out);
        assert_eq!(out, released);
    }
}

#[test]
fn a_match_that_spans_the_end_of_a_reopened_message_is_not_completed() {
    let (patterns, mut scan, mut out) = (patterns(&[CARD]), Scan::default(), String::new());
    scan.push(&patterns, "4111 1111", &mut out);
    scan.flush(&patterns, &mut out);
    scan.push(&patterns, " 1111 1111 ok", &mut out);
    assert_eq!(out, "4111 1111[redacted] ok");
}

#[test]
fn arguments_that_are_not_json_are_masked_as_text() {
    let patterns = patterns(&["pin: \\d+"]);
    for (text, masked) in
        [("say \"pin: 12\"\n", "say \"[redacted]\"\n"), (r#"{"cut": "pin: 12"#, r#"{"cut": "[redacted]"#)]
    {
        let (mut scan, mut out) = (ArgumentScan::default(), String::new());
        assert!(scan.push(&patterns, text, &mut out) | scan.flush(&patterns, &mut out));
        assert_eq!(out, masked);
    }
}
