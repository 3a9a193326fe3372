use super::*;
use crate::agui::Reason;

const JSON_ONLY: bool = false;
const TEXT_TOO: bool = true;

/// Each frame as `event|data`, with pieces of plain text joined. It must be the same however the bytes are split.
fn frames(form: Form, allows_text: bool, body: impl AsRef<[u8]>) -> Result<Vec<String>, Reason> {
    let body = body.as_ref();
    let read = |size: usize| {
        let mut loose =
            Loose::new(Expectation { form, is_certain: false, allows_text, charset: encoding_rs::UTF_8 }, 64);
        let mut seen: Vec<String> = Vec::new();
        let mut take = |frame: Frame<'_>| {
            match seen.last_mut() {
                Some(text) if frame.event == Frame::TEXT => text.push_str(frame.data),
                _ => seen.push(format!("{}|{}", frame.event, frame.data)),
            }
            Ok(Flow::More)
        };
        for chunk in body.chunks(size) {
            loose.feed(chunk, &mut take).map_err(|error| error.reason)?;
        }
        loose.finish(&mut take).map_err(|error| error.reason)?;
        Ok(seen)
    };
    let whole = read(body.len());
    for size in 1..body.len() {
        assert_eq!(read(size), whole, "in pieces of {size} bytes");
    }
    whole
}

#[test]
fn events_keep_their_spaces_and_need_no_data() {
    let body = "\u{feff}data:  wörld\r\n\r\n: note\n\nevent: ping\ndata: 1\n\ndata:\ndata:\n\nevent: end\r\r";
    assert_eq!(frames(Form::Events, TEXT_TOO, body).unwrap(), ["message| wörld", "message|\n", "end|"]);
}

#[test]
fn a_line_break_in_a_token_loses_no_text() {
    assert_eq!(frames(Form::Events, TEXT_TOO, "data: a\nb: c\n\n").unwrap(), ["message|a\nb: c"]);
    assert_eq!(frames(Form::Events, JSON_ONLY, "message:\ndata:{}\nother: 1\n\n").unwrap(), ["message|{}"]);
}

#[test]
fn events_of_json_need_no_blank_line_and_may_span_lines() {
    let body = "event: a\ndata: {}\nevent: b\ndata: {\"x\":{}\ndata: }\n\ndata: {}\ndata: {}";
    assert_eq!(frames(Form::Events, JSON_ONLY, body).unwrap(), ["a|{}", "b|{\"x\":{}\n}", "message|{}", "message|{}"]);
}

#[test]
fn json_values_are_found_whatever_stands_between_them() {
    let body = "\u{feff}{\n \"a\": \"}\\\"€\"\n}{\"b\":[1]}\r\n\x1e\"\\ud83d\" [DONE]\nping\n7";
    let expected = ["{\n \"a\": \"}\\\"€\"\n}", "{\"b\":[1]}", "\"\\ufffd\"", "[DONE]", "ping\n", "7"];
    assert_eq!(frames(Form::Values, JSON_ONLY, body).unwrap(), expected.map(|data| format!("message|{data}")));
}

#[test]
fn text_is_cut_only_between_characters() {
    assert_eq!(frames(Form::Text, TEXT_TOO, "\u{feff} data: 😀€ \n").unwrap(), ["| data: 😀€ \n"]);
    assert_eq!(frames(Form::Text, TEXT_TOO, b"a\xff\xe2\x82b").unwrap(), ["|a\u{fffd}\u{fffd}b"]);
    assert_eq!(frames(Form::Text, TEXT_TOO, b"a\xe2\x82").unwrap(), ["|a\u{fffd}"]);
}

#[test]
fn the_first_bytes_overrule_a_wrong_content_type() {
    assert_eq!(frames(Form::Text, JSON_ONLY, "\ndata: {}\n\n").unwrap(), ["message|{}"]);
    assert_eq!(frames(Form::Text, JSON_ONLY, "{}\n").unwrap(), ["message|{}"]);
    assert_eq!(frames(Form::Events, JSON_ONLY, "{}\n\n").unwrap(), ["message|{}"]);
    assert_eq!(frames(Form::Events, TEXT_TOO, "date\n\nnight").unwrap(), ["|date\n\nnight"]);
    assert_eq!(frames(Form::Values, TEXT_TOO, "id").unwrap(), ["|id"]);
}

#[test]
fn a_frame_over_the_limit_is_refused() {
    let long = "x".repeat(65);
    for body in [format!("\"{long}\""), format!("data: {long}\n\n"), "data: x\n".repeat(40)] {
        assert_eq!(frames(Form::Values, JSON_ONLY, body), Err(Reason::FrameTooLarge));
    }
}
