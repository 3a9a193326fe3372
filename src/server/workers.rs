//! Worker threads, each with a runtime of its own.
//!
//! A connection stays on one worker, together with the runs that it starts and their upstream connections. So no token
//! crosses threads, and waking the next task on its way costs no system call.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

pub struct Workers {
    handles: Arc<[Handle]>,
    loads: RefCell<Vec<Load>>,
    threads: Vec<JoinHandle<()>>,
    stop: CancellationToken,
}

impl Workers {
    pub fn start(count: usize) -> std::io::Result<Self> {
        let (stop, mut handles, mut threads) = (CancellationToken::new(), Vec::new(), Vec::new());
        for number in 0..count {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            handles.push(runtime.handle().clone());
            let stopped = stop.clone().cancelled_owned();
            threads.push(std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                runtime.block_on(stopped);
                runtime.shutdown_background();
            })?);
        }
        Ok(Self { handles: handles.into(), loads: RefCell::new(vec![Load::new(); count]), threads, stop })
    }

    pub fn handles(&self) -> Arc<[Handle]> {
        Arc::clone(&self.handles)
    }

    /// Fills workers in order, about 500 streams at a time, and passes over one that has been busy. Streams that
    /// share a thread share its wake-ups, so spreading a light load would only make each token dearer.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        const TASKS_PER_TURN: usize = 1024;
        let mut loads = self.loads.borrow_mut();
        let ranked = self.handles.iter().zip(loads.iter_mut()).map(|(worker, load)| {
            let metrics = worker.metrics();
            (load.is_high(metrics.worker_total_busy_duration(0)), metrics.num_alive_tasks() / TASKS_PER_TURN, worker)
        });
        if let Some((.., worker)) = ranked.min_by_key(|&(busy, turns, _)| (busy, turns)) {
            worker.spawn(task);
        }
    }

    pub fn stop(self) {
        self.stop.cancel();
        for thread in self.threads {
            if thread.join().is_err() {
                tracing::error!("a worker thread had failed");
            }
        }
    }
}

/// Whether a worker was busy for most of the time between the last two looks at it.
#[derive(Clone)]
struct Load {
    sampled_at: Instant,
    busy_by_then: Duration,
    high: bool,
}

impl Load {
    fn new() -> Self {
        Self { sampled_at: Instant::now(), busy_by_then: Duration::ZERO, high: false }
    }

    fn is_high(&mut self, busy: Duration) -> bool {
        const SHORTEST_SAMPLE: Duration = Duration::from_millis(100);
        let elapsed = self.sampled_at.elapsed();
        if elapsed >= SHORTEST_SAMPLE {
            let high = busy.saturating_sub(self.busy_by_then) > elapsed / 2;
            *self = Self { sampled_at: Instant::now(), busy_by_then: busy, high };
        }
        self.high
    }
}
