//! All of one caller's data as one JSON document, read a page at a time and no faster than the client takes it.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::audit_trail;
use crate::agui::json;
use crate::clock::Millis;
use crate::config::Config;
use crate::front::context::Context;
use crate::front::reply::{self, Response};
use crate::front::{approvals, files, messages, threads, usage};
use crate::memory::{Reservation, off_worker_when_large};
use crate::store::{
    ApprovalQuery, AuditQuery, Days, Dimension, MessageQuery, Metered, Page, Store, ThreadQuery, UsageQuery, decode,
};
use crate::thread::{QueuedRecord, Thread, Work};

const PAGE: u32 = 200;
const PAGE_BYTES: usize = 1 << 20;

struct Export {
    store: Arc<dyn Store>,
    config: Arc<Config>,
    memory: Reservation,
    caller: String,
    client: mpsc::Sender<io::Result<Bytes>>,
}

pub fn start(context: &Context, caller: &str) -> Response {
    let (client, pieces) = mpsc::channel(4);
    let export = Export {
        store: Arc::clone(&context.gateway.store),
        config: Arc::clone(&context.config),
        memory: context.memory.clone(),
        caller: caller.to_owned(),
        client,
    };
    let work = async move {
        if let Err(error) = export.write_all().await {
            tracing::warn!(%error, "an export was cut short");
            // Breaks the connection, so that the client cannot take a part for the whole.
            export.client.send(Err(io::Error::other(error))).await.ok();
        }
    };
    tokio::spawn(off_worker_when_large(context.memory.clone(), Box::pin(work)));
    reply::streamed("application/json", pieces)
}

impl Export {
    async fn write_all(&self) -> anyhow::Result<()> {
        self.open_object(&json!({"caller": self.caller})).await?;
        self.text("\"threads\":[").await?;
        self.write_threads().await?;
        self.text("],\n\"files\":[").await?;
        self.write_files().await?;
        self.text("],\n\"usage\":").await?;
        self.write_usage().await?;
        self.text(",\n\"audit\":[").await?;
        self.write_audit().await?;
        self.text("]}\n").await
    }

    async fn write_threads(&self) -> anyhow::Result<()> {
        let mut after = (Millis::MIN, String::new());
        let mut written = HashSet::new();
        let mut list = List::default();
        loop {
            let page = Page::OldestFirst(after);
            let query =
                ThreadQuery { owner: Some(self.caller.clone()), agents: None, with_archived: true, page, limit: PAGE };
            let page = self.metered().in_turn(self.store.threads(query)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = (last.updated_at, last.uuid.clone());
            for listed in page.iter().filter(|listed| written.insert(listed.uuid.clone())) {
                self.write_thread(&listed.id, &mut list).await?;
            }
        }
    }

    async fn write_thread(&self, id: &str, list: &mut List) -> anyhow::Result<()> {
        let _mark = self.memory.mark();
        let Some(thread) = self.metered().thread(id).await?.filter(|thread| thread.owner == self.caller) else {
            return Ok(());
        };
        let mut head = threads::summary(&thread.summary());
        let agent = self.config.agent(Some(&thread.agent));
        head["upstreamThreadId"] = agent.map(|agent| agent.upstream_thread_id(&thread)).into();
        head["interrupts"] = threads::interrupts(&thread).into();
        head["waitingMessages"] = json!(thread.machine.waiting());
        self.text(list.separator()).await?;
        self.open_object(&head).await?;
        self.text("\"approvals\":[").await?;
        self.write_approvals(&thread).await?;
        self.text("],\"queuedMessages\":[").await?;
        self.write_queued_messages(&thread).await?;
        self.text("],\"state\":").await?;
        self.value(&self.metered().state(&thread).await?).await?;

        self.text(",\"messages\":[").await?;
        let mut query = MessageQuery { after: 0, limit: PAGE, with_superseded: true };
        let mut messages = List::default();
        loop {
            let _mark = self.memory.mark();
            let (page, has_more) = self.metered().messages(&thread, query, PAGE_BYTES).await?;
            for message in page.iter().filter_map(messages::as_stored) {
                self.text(messages.separator()).await?;
                self.value(&message).await?;
            }
            match page.last() {
                Some(last) if has_more => query.after = last.place,
                _ => return self.text("]}").await,
            }
        }
    }

    async fn write_approvals(&self, thread: &Thread) -> anyhow::Result<()> {
        let mut after = (Millis::MIN, String::new());
        let mut list = List::default();
        loop {
            let query = ApprovalQuery::OfThread { id: thread.id.clone(), after, limit: 16 };
            let page = self.metered().in_turn(self.store.approvals(query)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = (last.requested_at, last.id.clone());
            for approval in &page {
                let mut shown = approvals::shown(&self.config, approval);
                shown["decision"] = json!(approval.decision);
                self.text(list.separator()).await?;
                self.value(&shown).await?;
            }
        }
    }

    async fn write_queued_messages(&self, thread: &Thread) -> anyhow::Result<()> {
        let mut list = List::default();
        let ids =
            if thread.has_queue { self.metered().in_turn(self.store.queued_ids(thread)).await? } else { Vec::new() };
        for id in ids {
            let record = self.metered().in_turn(self.store.queued_record(thread, &id)).await?;
            let Some(QueuedRecord { work: Work::Messages { new, .. }, .. }) = record.as_deref().and_then(decode) else {
                continue;
            };
            for message in &new {
                self.text(list.separator()).await?;
                self.value(message).await?;
            }
        }
        Ok(())
    }

    async fn write_files(&self) -> anyhow::Result<()> {
        let mut after = String::new();
        let mut list = List::default();
        loop {
            let page = self.metered().in_turn(self.store.files(&self.caller, &after, PAGE)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.id);
            for listed in &page {
                let _mark = self.memory.mark();
                let Some(file) = self.metered().file(listed, &self.caller).await? else { continue };
                self.text(list.separator()).await?;
                self.open_object(&files::summary(listed)).await?;
                self.text("\"data\":\"").await?;
                self.bytes(STANDARD.encode(&file.body).into()).await?;
                self.text("\"}").await?;
            }
        }
    }

    async fn write_usage(&self) -> anyhow::Result<()> {
        let by = vec![Dimension::Day, Dimension::Agent, Dimension::Tier, Dimension::Model];
        let query =
            UsageQuery { days: Days::ALL, caller: Some(self.caller.clone()), by: by.clone(), limit: u32::MAX as usize };
        self.value(&usage::shown_rows(&by, self.metered().in_turn(self.store.usage(query)).await?)).await
    }

    async fn write_audit(&self) -> anyhow::Result<()> {
        let mut query = AuditQuery { caller: Some(self.caller.clone()), ..AuditQuery::newest(PAGE) };
        let mut list = List::default();
        loop {
            let page = self.metered().in_turn(self.store.audit(query.clone())).await?;
            let Some(last) = page.last() else { return Ok(()) };
            query.before = (last.at, last.id.clone());
            let mut text = Vec::new();
            for event in &page {
                text.extend(list.separator().as_bytes());
                text.extend(json::to_vec(&audit_trail::shown(event)));
            }
            self.bytes(text.into()).await?;
        }
    }

    fn metered(&self) -> Metered<'_> {
        Metered { store: &*self.store, memory: &self.memory }
    }

    /// Writes an object that has members, and leaves it open for more.
    async fn open_object(&self, members: &Value) -> anyhow::Result<()> {
        let mut text = json::to_vec(members);
        text.pop();
        text.push(b',');
        self.bytes(text.into()).await
    }

    async fn value(&self, value: &impl Serialize) -> anyhow::Result<()> {
        self.bytes(json::to_vec(value).into()).await
    }

    async fn text(&self, text: &'static str) -> anyhow::Result<()> {
        self.bytes(text.into()).await
    }

    async fn bytes(&self, mut bytes: Bytes) -> anyhow::Result<()> {
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(reply::PIECE_SIZE));
            self.client.send(Ok(piece)).await.map_err(|_| anyhow::anyhow!("the client has gone"))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct List {
    has_items: bool,
}

impl List {
    /// What goes before the next item.
    fn separator(&mut self) -> &'static str {
        if std::mem::replace(&mut self.has_items, true) { ",\n" } else { "\n" }
    }
}
