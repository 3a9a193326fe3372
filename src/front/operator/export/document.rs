//! Writes JSON piece by piece, and no faster than the client takes it.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::agui::json;
use crate::front::reply::{self, Response};

pub(super) struct Document(mpsc::Sender<io::Result<Bytes>>);

impl Document {
    pub(super) fn with_response() -> (Self, Response) {
        let (client, pieces) = mpsc::channel(4);
        (Self(client), reply::streamed("application/json", pieces))
    }

    /// Breaks the connection, so that the client cannot take a part for the whole.
    pub(super) async fn break_off(&self, error: anyhow::Error) {
        self.0.send(Err(io::Error::other(error))).await.ok();
    }

    /// Writes an object that has members, and leaves it open for more.
    pub(super) async fn open_object(&self, members: &impl Serialize) -> anyhow::Result<()> {
        let mut text = json::to_vec(members);
        text.pop();
        text.push(b',');
        self.bytes(text.into()).await
    }

    pub(super) async fn value(&self, value: &impl Serialize) -> anyhow::Result<()> {
        self.bytes(json::to_vec(value).into()).await
    }

    pub(super) async fn text(&self, text: &'static str) -> anyhow::Result<()> {
        self.bytes(text.into()).await
    }

    pub(super) async fn bytes(&self, mut bytes: Bytes) -> anyhow::Result<()> {
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(reply::PIECE_SIZE));
            self.0.send(Ok(piece)).await.map_err(|_| anyhow::anyhow!("the client has gone"))?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct List {
    has_items: bool,
}

impl List {
    /// What goes before the next item.
    pub(super) fn separator(&mut self) -> &'static str {
        if std::mem::replace(&mut self.has_items, true) { ",\n" } else { "\n" }
    }
}
