//! All of one caller's data as one JSON document, read a page at a time.

mod document;
mod shape;

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use self::document::{Document, List};
pub use self::shape::schema;
use self::shape::{ExportedApproval, ThreadHead};
use super::audit_trail::Audited;
use crate::agui::json;
use crate::clock::Millis;
use crate::config::Config;
use crate::front::approvals;
use crate::front::connections::Connection;
use crate::front::context::Context;
use crate::front::feedback::RatedMessage;
use crate::front::files::ListedFile;
use crate::front::history::Run;
use crate::front::messages::{self, MessageDetails};
use crate::front::reply::Response;
use crate::front::threads;
use crate::front::usage;
use crate::memory::{Reservation, off_worker_when_large};
use crate::store::{
    self, ApprovalQuery, AuditQuery, Days, Dimension, FeedbackQuery, MessageQuery, Metered, Page, RunQuery, Store,
    ThreadQuery, UsageQuery, decode,
};
use crate::thread::{QueuedRecord, Thread, Work};

const PAGE: u32 = 200;
const PAGE_BYTES: usize = 1 << 20;

struct Export {
    store: Arc<dyn Store>,
    config: Arc<Config>,
    memory: Reservation,
    caller: String,
    out: Document,
}

pub fn start(context: &Context, caller: &str) -> Response {
    let (out, response) = Document::with_response();
    let export = Export {
        store: Arc::clone(&context.gateway.store),
        config: Arc::clone(&context.config),
        memory: context.memory.clone(),
        caller: caller.to_owned(),
        out,
    };
    let work = async move {
        if let Err(error) = export.write_all().await {
            tracing::warn!(%error, "an export was cut short");
            export.out.break_off(error).await;
        }
    };
    tokio::spawn(off_worker_when_large(context.memory.clone(), Box::pin(work)));
    response
}

impl Export {
    async fn write_all(&self) -> anyhow::Result<()> {
        self.out.open_object(&json!({"caller": self.caller})).await?;
        self.out.text("\"threads\":[").await?;
        self.write_threads().await?;
        self.out.text("],\n\"files\":[").await?;
        self.write_files().await?;
        self.out.text("],\n\"connections\":").await?;
        let grants = self.metered().in_turn(self.store.grants(&self.caller)).await?;
        self.out.value(&Vec::from_iter(grants.into_iter().map(Connection::from))).await?;
        self.out.text(",\n\"usage\":").await?;
        self.write_usage().await?;
        self.out.text(",\n\"audit\":[").await?;
        self.write_audit().await?;
        self.out.text("]}\n").await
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
        let head = ThreadHead {
            listed: thread.summary().into(),
            upstream_thread_id: self
                .config
                .agent(Some(&thread.agent))
                .map(|agent| agent.upstream_thread_id(&thread).to_string()),
            interrupts: threads::interrupts(&thread),
            waiting_messages: thread.machine.waiting(),
        };
        self.out.text(list.separator()).await?;
        self.out.open_object(&head).await?;
        self.out.text("\"approvals\":[").await?;
        self.write_approvals(&thread).await?;
        self.out.text("],\"queuedMessages\":[").await?;
        self.write_queued_messages(&thread).await?;
        self.out.text("],\"state\":").await?;
        self.out.value(&self.metered().state(&thread).await?).await?;
        self.out.text(",\"runs\":[").await?;
        self.write_runs(&thread).await?;
        self.out.text("],\"feedback\":[").await?;
        self.write_feedback(&thread).await?;
        self.out.text("],\"messages\":[").await?;
        let details = self.write_messages(&thread).await?;
        self.out.text("],\"messageDetails\":").await?;
        self.out.value(&details).await?;
        self.out.text("}").await
    }

    async fn write_messages(&self, thread: &Thread) -> anyhow::Result<Vec<MessageDetails>> {
        let mut query = MessageQuery { after: 0, limit: PAGE, with_superseded: true };
        let (mut list, mut all_details) = (List::default(), Vec::new());
        loop {
            let _mark = self.memory.mark();
            let (page, has_more) = self.metered().messages(thread, query, PAGE_BYTES).await?;
            let mut details = messages::details_of(self.metered(), thread, &page).await?;
            for (message, place) in
                page.iter().filter_map(|stored| Some((messages::as_stored(stored)?, stored.place))).collect::<Vec<_>>()
            {
                self.out.text(list.separator()).await?;
                self.out.value(&message).await?;
                all_details.push(details.remove(&place).unwrap_or_default());
            }
            match page.last() {
                Some(last) if has_more => query.after = last.place,
                _ => return Ok(all_details),
            }
        }
    }

    async fn write_runs(&self, thread: &Thread) -> anyhow::Result<()> {
        let (caller, thread) = (Some(self.caller.clone()), Some(thread.id.clone()));
        let mut query = RunQuery { caller, thread, limit: 50, ..RunQuery::default() };
        let mut list = List::default();
        loop {
            let page = self.metered().in_turn(store::runs(&*self.store, query.clone())).await?;
            query.before = page.last().filter(|_| page.len() == query.limit as usize).map(|last| last.place);
            for run in page {
                self.out.text(list.separator()).await?;
                self.out.value(&Run::of(run, &self.config, None)).await?;
            }
            if query.before.is_none() {
                return Ok(());
            }
        }
    }

    async fn write_feedback(&self, thread: &Thread) -> anyhow::Result<()> {
        let (caller, thread) = (Some(self.caller.clone()), Some(thread.id.clone()));
        let mut query = FeedbackQuery { caller, thread, limit: 50, ..FeedbackQuery::default() };
        let mut list = List::default();
        loop {
            let page = self.metered().in_turn(store::feedback(&*self.store, query.clone())).await?;
            let Some(last) = page.last() else { return Ok(()) };
            query.before = Some(last.place());
            for rated in page {
                self.out.text(list.separator()).await?;
                self.out.value(&RatedMessage::of(rated, &self.config)).await?;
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
                let shown = ExportedApproval {
                    approval: approvals::shown(&self.config, approval),
                    decision: approval.decision.clone(),
                };
                self.out.text(list.separator()).await?;
                self.out.value(&shown).await?;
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
                self.out.text(list.separator()).await?;
                self.out.value(message).await?;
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
            for listed in page {
                let _mark = self.memory.mark();
                let Some(file) = self.metered().file(&listed, &self.caller).await? else { continue };
                self.out.text(list.separator()).await?;
                self.out.open_object(&ListedFile::from(listed)).await?;
                self.out.text("\"data\":\"").await?;
                self.out.bytes(STANDARD.encode(&file.body).into()).await?;
                self.out.text("\"}").await?;
            }
        }
    }

    async fn write_usage(&self) -> anyhow::Result<()> {
        let by = vec![Dimension::Day, Dimension::Agent, Dimension::Tier, Dimension::Model];
        let query =
            UsageQuery { days: Days::ALL, caller: Some(self.caller.clone()), by: by.clone(), limit: u32::MAX as usize };
        self.out.value(&usage::shown_rows(&by, self.metered().in_turn(self.store.usage(query)).await?)).await
    }

    async fn write_audit(&self) -> anyhow::Result<()> {
        let mut query = AuditQuery { caller: Some(self.caller.clone()), ..AuditQuery::newest(PAGE) };
        let mut list = List::default();
        loop {
            let page = self.metered().in_turn(self.store.audit(query.clone())).await?;
            let Some(last) = page.last() else { return Ok(()) };
            query.before = (last.at, last.id.clone());
            let mut text = Vec::new();
            for event in page {
                text.extend(list.separator().as_bytes());
                text.extend(json::to_vec(&Audited::from(event)));
            }
            self.out.bytes(text.into()).await?;
        }
    }

    fn metered(&self) -> Metered<'_> {
        Metered { store: &*self.store, memory: &self.memory }
    }
}
