//! A queued run that nobody looks after gets a waiter in this process, from its record.

use std::sync::Arc;

use tokio::time::sleep;

use super::waiter::{POLL, Waiter};
use crate::agui::{Message, State};
use crate::clock;
use crate::config::Config;
use crate::engine::Engine;
use crate::engine::screening::Screened;
use crate::engine::takeover::{Absent, context_for};
use crate::memory::off_worker_when_large;
use crate::store::{QueuedRun, decode};
use crate::telemetry::Tracer;
use crate::thread::{QueuedRecord, Work};

/// Returns once the run has begun and ended, or has left the queue, or has been left to another process.
pub async fn adopt(engine: &Arc<Engine>, config: Arc<Config>, tracer: &Tracer, thread_id: &str, run: QueuedRun) {
    let thread = loop {
        match engine.store.thread(thread_id).await {
            Ok(Some(thread)) => break thread,
            Err(_) if !engine.live.is_draining() => sleep(POLL).await,
            Ok(None) | Err(_) => return,
        }
    };
    let Some(QueuedRecord { request_id, recovery, work }) = decode(&run.record) else {
        tracing::error!(thread = thread.id, run = run.id, "a queued run cannot be read, and is dropped");
        return drop(engine.store.drop_queued(&thread, Some(&run.id)).await);
    };
    let absent = Absent { recovery, run_id: run.id.clone(), request_id, asked_at: clock::now() };
    let Some(mut context) = context_for(engine, config, tracer, &thread, absent) else {
        return drop(engine.store.give_up_place(&thread, &run.id).await);
    };
    if let Work::Messages { held, state, .. } = &work {
        context.input.messages = held.iter().map(|(id, role)| Message::new(id, *role, None)).collect();
        context.input.state = state.clone().and_then(State::from_text);
    }
    let memory = context.memory.clone();
    if memory.grow(run.record.len() * 2).await.is_err() {
        return drop(engine.store.give_up_place(&thread, &run.id).await);
    }
    drop(run);
    let waiter = Box::new(Waiter { context, thread, work, screened: Screened::default(), stream: None });
    off_worker_when_large(memory, Box::pin(waiter.serve())).await;
}
