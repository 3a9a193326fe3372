//! Guards read what is attached.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{CARD, Guarded, Method, assert_no_card};
use crate::support::files::*;
use crate::support::*;
use crate::upstream::kinds::agent;
use crate::upstream::kinds::scripts::Script;

with_each_method!(
    a_card_in_any_file_is_masked_for_the_model_and_the_store,
    a_card_in_any_file_blocks_the_request,
    a_runtime_gets_a_file_whole_only_if_the_guards_have_passed_it,
    a_model_gets_a_pdf_whole_only_if_the_guards_have_passed_it,
    a_text_file_from_an_upstream_is_masked_in_any_form,
);

async fn files_with_a_card(client: &Client) -> Vec<Value> {
    let utf_16: Vec<u8> = format!("\u{FEFF}card\n{CARD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let in_two_runs = format!("<w:p><w:r><w:t>{}</w:t></w:r><w:r><w:t>{}</w:t></w:r></w:p>", &CARD[..7], &CARD[7..]);
    let mut files = Vec::new();
    let (csv, word) = (format!("card\n{CARD}"), word_file(&in_two_runs));
    for bytes in [csv.as_bytes(), &utf_16, XLSX, XLS, &word].into_iter().chain(PDFS_WITH_A_CARD) {
        files.push(attached("f", "application/vnd.ms-excel", bytes));
        files.push(uploaded(client, "f", "application/octet-stream", bytes).await);
    }
    files.push(uploaded(client, &format!("{CARD}.csv"), "text/csv", b"harmless").await);
    files
}

fn decoded(part: &Value) -> String {
    let bytes = BASE64_STANDARD.decode(part["source"]["value"].as_str().unwrap()).unwrap_or_default();
    String::from_utf8(bytes).unwrap()
}

async fn a_card_in_any_file_is_masked_for_the_model_and_the_store(method: Method) {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "").await;
    for (thread, file) in files_with_a_card(&gateway).await.iter().enumerate() {
        let thread = thread.to_string();
        // The second time, the page has kept its own copy.
        let held = [with_file("u1", file), user("u2", "And?")];
        for sent in [&held[..1], &held] {
            assert_eq!(gateway.run(&input(&thread, sent)).await.text(), "ok");
            assert!(upstream.last().said()[0].contains("[redacted]"), "{file}");
            assert_no_card(&upstream.last().body.to_string());
        }
        assert_no_card(&decoded(&gateway.messages(&thread).await[0]["content"][1]));
    }
}

async fn a_card_in_any_file_blocks_the_request(method: Method) {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "action = 'block'").await;
    for file in files_with_a_card(&gateway).await {
        assert_eq!(gateway.run(&asking_about("t", &file)).await.ending(), "blocked", "{file}");
    }
    assert!(upstream.seen().is_empty());
    let held = [with_file("u1", &attached("f", "text/csv", CARD.as_bytes())), user("u2", "Never mind")];
    gateway.run(&input("t", &held)).await;
    let said = upstream.last().said();
    assert!(said[0].contains("left out by a content policy") && said[1..] == ["user: Never mind"], "{said:?}");
}

async fn a_runtime_gets_a_file_whole_only_if_the_guards_have_passed_it(method: Method) {
    let upstream = Upstream::start(|_| Script("ag-ui").answer("a", &["ok"])).await;
    let gateway = Guarded::start(method, &agent("ag-ui", &upstream), "").await;
    let sent = async |thread, bytes: &[u8]| {
        gateway.run(&asking_about(thread, &attached("f", "application/octet-stream", bytes))).await;
        upstream.last().body["messages"][0]["content"][1].clone()
    };
    let harmless = word_file("<w:p><w:r><w:t>Hello</w:t></w:r></w:p>");
    assert_eq!(sent("harmless", &harmless).await["source"]["value"], json!(BASE64_STANDARD.encode(harmless)));
    assert!(decoded(&sent("card", XLSX).await).ends_with("Ada,40,,FALSE\n\nSheet: Cards (hidden)\n,[redacted]"));
    assert!(sent("sealed", WITH_PASSWORD).await["text"].as_str().unwrap().contains("could not be read"));
}

async fn a_model_gets_a_pdf_whole_only_if_the_guards_have_passed_it(method: Method) {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "").await;
    let sent = async |thread, bytes: &[u8]| {
        gateway.run(&asking_about(thread, &attached("f", "application/pdf", bytes))).await;
        upstream.last().body["messages"][0]["content"].to_string()
    };
    let harmless = include_bytes!("../../../fixtures/attachments/hello.pdf");
    assert!(sent("harmless", harmless).await.contains(&BASE64_STANDARD.encode(harmless)));
    assert!(sent("card", PDFS_WITH_A_CARD[0]).await.contains("Invoice for Müller"));
    for (bytes, why) in [
        (&include_bytes!("../../../fixtures/attachments/password.pdf")[..], "protected by a password"),
        (include_bytes!("../../../fixtures/attachments/swollen.pdf"), "too large"),
        (b"%PDF-1.7 and nothing more", "damaged"),
    ] {
        let told = sent(why, bytes).await;
        assert!(told.contains("could not be read") && told.contains(why), "{told}");
    }
    let whole = plain_pdf(|text| text);
    assert!(sent("whole", &whole).await.contains("card [redacted]"));
    let damages = [
        ("font", plain_pdf(|text| text.replace("/F1 5", "/F2 5"))),
        ("contents", plain_pdf(|text| text.replace("/Contents 4", "/Contents 9"))),
        ("filter", plain_pdf(|text| text.replace("/Length", "/Filter/FlateDecode/Length"))),
        ("no font", plain_pdf(|text| text.replace("/F1 5 0 R", "/F1 9 0 R"))),
        ("cut", whole[..whole.len() / 2].to_vec()),
    ];
    for (damage, bytes) in damages {
        assert!(sent(damage, &bytes).await.contains("damaged"), "{damage}");
    }
}

/// One page with a card's number. Each of its objects goes through `change`.
fn plain_pdf(change: impl Fn(String) -> String) -> Vec<u8> {
    let drawing = format!("BT /F1 12 Tf 50 700 Td (card {CARD}) Tj ET");
    let objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>",
        &format!("<</Length {}>>\nstream\n{drawing}\nendstream", drawing.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ];
    let (mut file, mut places) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (object, number) in objects.into_iter().zip(1..) {
        places += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{}\nendobj\n", change(object.to_owned()));
    }
    format!("{file}xref\n0 6\n{places}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{}\n%%EOF", file.len()).into()
}

async fn a_text_file_from_an_upstream_is_masked_in_any_form(method: Method) {
    let [plain, masked] = [CARD, "[redacted]"].map(|card| BASE64_STANDARD.encode(format!("card\n{card}")));
    let part = json!({"type": "document", "source": {"type": "data", "mimeType": "text/csv", "value": plain}});
    let custom = |value| json!({"type": "CUSTOM", "name": "file", "value": value});
    let events = [
        json!({"type": "ACTIVITY_SNAPSHOT", "messageId": "v", "activityType": "media", "content": part}),
        custom(json!({"raw": plain, "mediaType": "text/csv"})),
        custom(json!({"url": format!("data:text/csv;base64,{plain}"), "mediaType": "text/csv"})),
        json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "export", "delta": "{}"}),
        json!({"type": "TOOL_CALL_RESULT", "messageId": "r", "toolCallId": "c", "content": [part]}),
    ];
    let upstream = Upstream::replying([relay::events(&events)]).await;
    let gateway = Guarded::start(method, &agent("ag-ui", &upstream), "").await;
    let shown = gateway.post("/v1/ag-ui", &say("t", "Export")).await.text;
    assert!(!shown.contains(&plain) && shown.matches(&masked).count() >= 4, "{shown}");
}
