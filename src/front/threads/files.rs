//! Uploads.

use std::convert::Infallible;

use futures_util::stream;
use http::HeaderValue;
use http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::listing_owner;
use crate::agui::InvalidInput;
use crate::attachment::UPLOAD_PREFIX;
use crate::audit;
use crate::clock;
use crate::front::context::Context;
use crate::front::paging::next_cursor;
use crate::front::period::Time;
use crate::front::reply::{self, Response};
use crate::refusal::{Cause, Refusal};
use crate::store::{File, FileSummary, Put};

/// Room for the form's boundaries, headers and any other fields.
const FORM_OVERHEAD: usize = 16 << 10;

#[derive(Serialize, JsonSchema)]
pub struct Upload {
    file_id: String,
    filename: Option<String>,
    mime_type: String,
    size: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ListedFile {
    #[serde(flatten)]
    upload: Upload,
    created_at: Time,
}

impl From<FileSummary> for ListedFile {
    fn from(FileSummary { id, name, mime_type, created_at, size }: FileSummary) -> Self {
        Self { upload: Upload { file_id: id, filename: name, mime_type, size }, created_at: created_at.into() }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    files: Vec<ListedFile>,
    next_cursor: Option<String>,
}

pub async fn upload(context: &mut Context) -> Result<Response, Refusal> {
    let boundary = context.header(CONTENT_TYPE).and_then(|value| multer::parse_boundary(value).ok());
    let boundary =
        boundary.ok_or_else(|| Cause::UnsupportedMediaType.because("the body must be multipart/form-data"))?;
    let (file_size, file_storage) = (context.config.limits.file_size, context.config.limits.file_storage);
    let too_large = || Cause::TooLarge.because(format!("the file is over {file_size} bytes"));
    let form = context.bytes(file_size + FORM_OVERHEAD).await?.ok_or_else(too_large)?;

    let malformed = |_| InvalidInput::new("", "is not a whole multipart form");
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(form)]), boundary);
    let field = loop {
        match form.next_field().await.map_err(malformed)? {
            Some(field) if field.name() == Some("file") => break field,
            Some(_) => {}
            None => return Err(InvalidInput::new("file", "is required").into()),
        }
    };
    let mime_type = field.content_type().map(|mime| match mime.get_param("charset") {
        Some(charset) if charset != "utf-8" => format!("{}; charset={charset}", mime.essence_str()),
        _ => mime.essence_str().to_owned(),
    });
    let file = File {
        id: format!("{UPLOAD_PREFIX}{}", uuid::Uuid::new_v4().simple()),
        owner: context.principal.caller.owner.clone(),
        name: field.file_name().map(File::short).filter(|name| !name.is_empty()),
        mime_type: File::short(mime_type.as_deref().unwrap_or("application/octet-stream")),
        created_at: clock::now(),
        body: field.bytes().await.map_err(malformed)?,
    };
    if file.body.len() > file_size {
        return Err(too_large());
    }
    let answer = Upload {
        file_id: file.id.clone(),
        filename: file.name.clone(),
        mime_type: file.mime_type.clone(),
        size: file.body.len(),
    };
    let quota = context.principal.file_quota(file_storage);
    match context.store().in_turn(context.gateway.store.put_file(file, quota, context.asked_at)).await? {
        Put::Stored => Ok(reply::json(&answer)),
        Put::Erased => Err(Refusal::erased()),
        Put::TooMany(most) => {
            Err(Cause::TooLarge.because(format!("you may keep {most} files; delete some files or threads")))
        }
        Put::OverQuota => Err(Cause::TooLarge
            .because(format!("your files would be over {file_storage} bytes in all; delete some files or threads"))),
    }
}

pub async fn list(context: &Context) -> Result<Response, Refusal> {
    let (owner, limit) = (listing_owner(context)?, context.query().limit(50, 200)?);
    let after = context.query().get("cursor").unwrap_or_default();
    let mut files = context.store().in_turn(context.gateway.store.files(owner, &after, limit + 1)).await?;
    let next_cursor = next_cursor(&mut files, limit, |last| last.id.clone());
    Ok(reply::json(&Files { files: files.into_iter().map(ListedFile::from).collect(), next_cursor }))
}

/// A browser must never run a caller's file as a page of the gateway's.
pub async fn read(context: &Context, id: &str) -> Result<Response, Refusal> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let file = context.store().file_by_id(id, &context.principal.caller.owner).await?.ok_or_else(no_such_file)?;
    let name = file.name.map(|name| format!("; filename*=UTF-8''{}", utf8_percent_encode(&name, ESCAPED)));
    let headers = [
        (CONTENT_TYPE, file.mime_type),
        (CONTENT_DISPOSITION, format!("attachment{}", name.unwrap_or_default())),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox".to_owned()),
    ];
    let mut response = reply::whole("application/octet-stream", file.body);
    for (name, value) in headers {
        if let Ok(value) = HeaderValue::try_from(value) {
            response.headers_mut().insert(name, value);
        }
    }
    Ok(response)
}

/// Another caller's file is answered like a missing one.
fn no_such_file() -> Refusal {
    Cause::NotFound.because("there is no such file")
}

pub async fn delete(context: &Context, id: &str) -> Result<Response, Refusal> {
    let (store, owner) = (&*context.gateway.store, &context.principal.caller.owner);
    if !context.store().in_turn(store.delete_file(id, owner)).await? {
        return Err(no_such_file());
    }
    audit::record(store, vec![audit::event("file_deletion", owner, json!({"fileId": id}))], context.asked_at).await;
    Ok(reply::no_content())
}
