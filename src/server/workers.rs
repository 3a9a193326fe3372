//! Worker threads, each with a runtime of its own.
//!
//! A connection stays on one worker, together with the runs that it starts and their upstream connections. So no token
//! crosses threads, and waking the next task on its way costs no system call.

use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

pub struct Workers {
    handles: Arc<[Handle]>,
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
        Ok(Self { handles: handles.into(), threads, stop })
    }

    pub fn handles(&self) -> Arc<[Handle]> {
        Arc::clone(&self.handles)
    }

    /// Gives `task` to the worker that has the fewest.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(worker) = self.handles.iter().min_by_key(|worker| worker.metrics().num_alive_tasks()) {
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
