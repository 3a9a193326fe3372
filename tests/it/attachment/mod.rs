//! Files as people save them, and what an upstream gets of them.

mod pictures;

use std::io::{Cursor, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::files::*;
use crate::support::*;
use crate::upstream::kinds::scripts::Script;
use crate::upstream::kinds::{MODEL_KINDS, agent};

const ANY: &str = "application/octet-stream";
const HEIC: &[u8] = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic";
const RUNTIMES: [&str; 5] = ["langgraph", "10xgraph", "ag-ui", "a2a", "adk"];

async fn model() -> (Gateway, Upstream) {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    (Gateway::start(&chat::agent(&upstream)).await, upstream)
}

/// What the model reads of the file.
async fn told(gateway: &Gateway, upstream: &Upstream, file: &Value) -> String {
    assert_eq!(gateway.run(&asking_about(&fastrand::u64(..).to_string(), file)).await.text(), "ok");
    upstream.last().said()[0].strip_prefix("user: Read this\n").unwrap().to_owned()
}

/// The request that an agent of this kind gets.
async fn sent_to(kind: &'static str, keys: &str, file: &Value) -> String {
    let script = Script(kind);
    let upstream = Upstream::start(move |seen| script.aside(seen).unwrap_or_else(|| script.answer("a", &["ok"]))).await;
    let gateway = Gateway::start(&(agent(kind, &upstream) + keys)).await;
    assert_eq!(gateway.run(&asking_about("t", file)).await.text(), "ok", "{kind}");
    upstream.seen().into_iter().find(|seen| Script(kind).is_run(seen)).unwrap().body.to_string()
}

#[tokio::test]
async fn text_is_known_by_its_bytes_and_read_in_its_own_encoding() {
    let (gateway, upstream) = model().await;
    let utf_16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let japanese = "名前,金額\n山田太郎,四十円です";
    let cases = [
        ("application/vnd.ms-excel", b"a,b\r\n1,2".to_vec(), "a,b\r\n1,2"),
        (ANY, b"# Notes".to_vec(), "# Notes"),
        (ANY, b"name,city,amount\nMiller\0,Cologne,40".to_vec(), "name,city,amount\nMiller\0,Cologne,40"),
        ("video/mp2t", b"let a = 1;".to_vec(), "let a = 1;"),
        ("text/csv", b"GIFT,BMI".to_vec(), "GIFT,BMI"),
        ("text/csv", "\u{FEFF}Müller;£40".into(), "Müller;£40"),
        ("text/csv", b"M\xFCller;\xA340".to_vec(), "Müller;£40"),
        ("text/csv; charset=utf-8", b"M\xFCller;\xA340".to_vec(), "Müller;£40"),
        ("text/csv; charset=windows-1252", b"M\xFCller;\xA340".to_vec(), "Müller;£40"),
        ("text/csv; charset=windows-1252", "Müller;£40".into(), "Müller;£40"),
        ("text/csv; charset=iso-8859-15", b"40 \xA4".to_vec(), "40 €"),
        ("text/csv", utf_16("\u{FEFF}Müller;£40", u16::to_le_bytes), "Müller;£40"),
        (ANY, utf_16("\u{FEFF}Müller;£40", u16::to_be_bytes), "Müller;£40"),
        ("text/csv; charset=utf-16le", utf_16("Miller;40", u16::to_le_bytes), "Miller;40"),
        ("text/csv", encoding_rs::SHIFT_JIS.encode(japanese).0.into(), japanese),
    ];
    for (label, bytes, text) in cases {
        for file in [attached("a.csv", label, &bytes), uploaded(&gateway, "a.csv", label, &bytes).await] {
            assert_eq!(told(&gateway, &upstream, &file).await, format!("Attached file (a.csv):\n{text}"), "{file}");
        }
    }
    assert_eq!(told(&gateway, &upstream, &attached("a.yml", "", b"a: 1")).await, "Attached file (a.yml):\na: 1");
}

#[tokio::test]
async fn word_and_excel_files_become_text() {
    let (gateway, upstream) = model().await;
    let sheets = "Sheet: Orders\nName,Amount,Due,Paid\n\"Müller, A.\",0.3,2024-02-01,TRUE\nAda,40,,FALSE\n\n\
                  Sheet: Cards (hidden)\n,4111 1111 1111 1111";
    let cell = |text| format!("<w:tc><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:tc>");
    let body = format!(
        "<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:r><w:t>M&#252;l</w:t></w:r><w:r><w:t>ler &amp; Co</w:t><w:tab/></w:r>\
         <w:del><w:r><w:delText>400</w:delText><w:br/></w:r></w:del><w:ins><w:r><w:t>40</w:t></w:r></w:ins></w:p>\
         <w:tbl><w:tr>{}{}</w:tr></w:tbl>",
        cell("a"),
        cell("b")
    );
    let note = b"<w:footnotes><w:p><w:r><w:t>Net</w:t></w:r></w:p></w:footnotes>";
    let document = zipped(&[("word/footnotes.xml", note), ("word/document.xml", body.as_bytes())]);
    for (bytes, text) in [(XLSX, sheets), (XLS, sheets), (&document, "Müller & Co\t40\n| a | b |\n\nFootnotes:\nNet\n")]
    {
        assert_eq!(told(&gateway, &upstream, &attached("f", ANY, bytes)).await, format!("Attached file (f):\n{text}"));
    }
}

#[tokio::test]
async fn a_runtime_gets_the_bytes_and_an_agent_that_cannot_take_them_gets_the_text() {
    let file = attached("orders.xlsx", ANY, XLSX);
    for kind in RUNTIMES {
        let sent = sent_to(kind, "", &file).await;
        assert!(sent.contains(&BASE64_STANDARD.encode(XLSX)) && !sent.contains("Ada,40"), "{kind}");
        assert!(sent_to(kind, "media = []", &file).await.contains("Ada,40"), "{kind}");
    }
    for kind in MODEL_KINDS.into_iter().chain(["http"]) {
        assert!(sent_to(kind, "", &file).await.contains("Ada,40"), "{kind}");
    }
}

#[tokio::test]
async fn every_kind_is_told_by_name_of_a_file_that_it_does_not_get() {
    let named = |name| format!("[The attached file ({name}) could not be read: its format is not supported.]");
    let models = MODEL_KINDS.into_iter().chain(["http"]).map(|kind| (kind, ""));
    for (kind, keys) in models.chain(RUNTIMES.map(|kind| (kind, "media = []"))) {
        for (name, label, bytes) in
            [("a.heic", "image/heic", HEIC), ("a.webm", "video/webm", b"\x1A\x45\xDF\xA3\x01\0")]
        {
            assert!(sent_to(kind, keys, &attached(name, label, bytes)).await.contains(&named(name)), "{kind}");
        }
    }
}

#[tokio::test]
async fn an_upstream_that_restates_a_files_text_does_not_change_the_users_message() {
    let upstream = Upstream::start(|seen| {
        let snapshot = json!({"type": "MESSAGES_SNAPSHOT", "messages": seen.body["messages"]});
        Reply::sse().data(snapshot).data(json!({"type": "RUN_FINISHED"}))
    })
    .await;
    let gateway = Gateway::start(&(agent("ag-ui", &upstream) + "media = []")).await;
    let file = attached("a.csv", "text/csv", b"a,b");
    gateway.run(&asking_about("t", &file)).await;
    assert_eq!(gateway.messages("t").await[0]["content"], with_file("u", &file)["content"]);
}

/// [`XLSX`] with other content for some of its parts.
fn workbook_with(changed: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(Cursor::new(XLSX)).unwrap();
    let mut parts: Vec<_> = changed.iter().map(|(name, xml)| ((*name).to_owned(), xml.as_bytes().to_vec())).collect();
    for number in 0..archive.len() {
        let (mut part, mut bytes) = (archive.by_index(number).unwrap(), Vec::new());
        part.read_to_end(&mut bytes).unwrap();
        let name = String::from_utf8(part.name_raw().to_vec()).unwrap();
        parts.extend(changed.iter().all(|(own, _)| *own != name).then_some((name, bytes)));
    }
    zipped(&parts.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice())).collect::<Vec<_>>())
}

#[tokio::test]
async fn a_damaged_encrypted_or_expanding_file_is_named_and_the_chat_goes_on() {
    const MIB: usize = 1 << 20;
    let (gateway, upstream) = model().await;
    let swollen = word_file(&" ".repeat(25 * MIB));
    let mut lying = swollen.clone();
    let directory = memchr::memmem::rfind(&lying, b"PK\x01\x02").unwrap();
    lying[directory + 24..directory + 28].copy_from_slice(&100_u32.to_le_bytes());
    let sheet = |cells: String| format!("<worksheet><sheetData><row>{cells}</row></sheetData></worksheet>");
    let one_string_often = workbook_with(&[
        ("xl/sharedStrings.xml", &format!("<sst><si><t>{}</t></si></sst>", "x".repeat(30_000))),
        ("xl/worksheets/sheet1.xml", &sheet(r#"<c t="s"><v>0</v></c>"#.repeat(10_000))),
    ]);
    let many_styles = format!("<styleSheet><cellXfs>{}</cellXfs></styleSheet>", "<xf/>".repeat(200_000));
    let cases = [
        (XLSX[..XLSX.len() / 2].to_vec(), "it is damaged"),
        (XLS[..XLS.len() / 2].to_vec(), "it is damaged"),
        (word_file("<w:p>"), "it is damaged"),
        (lying, "it is damaged"),
        (WITH_PASSWORD.to_vec(), "it is protected by a password"),
        (swollen, "it is too large when unpacked"),
        (word_file(&"<w:p>".repeat(1000)), "it is too large when unpacked"),
        (workbook_with(&[("xl/worksheets/sheet1.xml", &sheet("x".repeat(3 * MIB)))]), "it is too large when unpacked"),
        (one_string_often, "it is too large when unpacked"),
        (workbook_with(&[("xl/styles.xml", &many_styles)]), "it is too large when unpacked"),
        (zipped(&[("ppt/presentation.xml", b"<p/>")]), "its format is not supported"),
    ];
    for (at, (bytes, why)) in cases.into_iter().enumerate() {
        let stream = gateway.run(&input("t", &[with_file(&at.to_string(), &attached("f", ANY, &bytes))])).await;
        assert_eq!(stream.text(), "ok");
        let wanted = format!("user: Read this\n[The attached file (f) could not be read: {why}.]");
        assert_eq!(upstream.last().said().last(), Some(&wanted), "case {at}");
    }
    let far_corners = sheet(r#"<c r="A1"><v>1</v></c><c r="XFD1048576"><v>2</v></c>"#.to_owned());
    let file = attached("f", ANY, &workbook_with(&[("xl/worksheets/sheet1.xml", &far_corners)]));
    assert!(told(&gateway, &upstream, &file).await.contains(&format!("\n1\n{}2\n", ",".repeat(16_383))));
}

#[tokio::test]
async fn an_agent_that_cannot_take_a_pdf_gets_its_text() {
    let sent = sent_to("http", "", &attached("invoice.pdf", ANY, PDFS_WITH_A_CARD[0])).await;
    assert!(sent.contains("Invoice for Müller"), "{sent}");
}
