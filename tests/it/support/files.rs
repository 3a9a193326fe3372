//! Attachments.

use std::io::{Cursor, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::{Answer, Client, input};

/// openpyxl wrote the first, xlwt the second, and msoffcrypto-tool put a password on the first.
pub const XLSX: &[u8] = include_bytes!("../../fixtures/attachments/orders.xlsx");
pub const XLS: &[u8] = include_bytes!("../../fixtures/attachments/orders.xls");
pub const WITH_PASSWORD: &[u8] = include_bytes!("../../fixtures/attachments/password.xlsx");

/// Chromium printed the first. PyMuPDF made the others, with the card in a page within a page and in a filled field.
pub const PDFS_WITH_A_CARD: [&[u8]; 3] = [
    include_bytes!("../../fixtures/attachments/invoice.pdf"),
    include_bytes!("../../fixtures/attachments/stamped.pdf"),
    include_bytes!("../../fixtures/attachments/form.pdf"),
];

pub fn attached(name: &str, label: &str, bytes: &[u8]) -> Value {
    let kind = label.split('/').next().filter(|kind| ["image", "audio", "video"].contains(kind)).unwrap_or("document");
    let source = json!({"type": "data", "mimeType": label, "value": BASE64_STANDARD.encode(bytes)});
    json!({"type": kind, "source": source, "metadata": {"filename": name}})
}

/// Returns the part that names the upload.
pub async fn uploaded(client: &Client, name: &str, label: &str, bytes: &[u8]) -> Value {
    let file = Part::bytes(bytes.to_vec()).file_name(name.to_owned()).mime_str(label).unwrap();
    let answer = Answer::to(client.request("POST", "/v1/files/upload").multipart(Form::new().part("file", file))).await;
    json!({"type": "document", "source": {"type": "file", "value": answer.json["file_id"]}})
}

pub fn with_file(id: &str, file: &Value) -> Value {
    json!({"id": id, "role": "user", "content": [{"type": "text", "text": "Read this"}, file]})
}

pub fn asking_about(thread: &str, file: &Value) -> Value {
    input(thread, &[with_file("u", file)])
}

pub fn zipped(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in parts {
        archive.start_file(*name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn word_file(body: &str) -> Vec<u8> {
    zipped(&[("word/document.xml", format!("<w:document><w:body>{body}</w:body></w:document>").as_bytes())])
}
