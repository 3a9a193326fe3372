//! Takes log lines off the threads that make them, so that a stalled reader of the log stalls nothing else.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;

/// Room for some 7,000 runs' lines.
const CAPACITY: usize = 2 << 20;
/// The writer's rest after each write. Lines that come meanwhile share the next write, and wake nobody.
const PAUSE: Duration = Duration::from_millis(10);
/// How long a stalled log may hold up the process's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The process has one standard error, and so one queue.
pub(super) static LOG: LazyLock<LogQueue> = LazyLock::new(LogQueue::default);

#[derive(Default)]
pub(super) struct LogQueue {
    state: Mutex<State>,
    has_lines: Condvar,
    is_drained: Condvar,
    pub(super) dropped_lines: Counter,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
}

impl LogQueue {
    /// Never waits for the log's reader: a line that finds no room is dropped.
    pub(super) fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > CAPACITY {
            self.dropped_lines.inc();
            return;
        }
        state.lines.extend_from_slice(line);
        drop(state);
        self.has_lines.notify_one();
    }

    /// The work of the writer's thread.
    pub(super) fn write_forever(&self, mut log: impl Write) {
        loop {
            let mut state = self.state.lock();
            self.has_lines.wait_while(&mut state, |state| state.lines.is_empty());
            let lines = std::mem::take(&mut state.lines);
            state.is_writing = true;
            drop(state);

            if log.write_all(&lines).is_err() {
                self.dropped_lines.inc_by(memchr::memchr_iter(b'\n', &lines).count() as u64);
            }
            self.state.lock().is_writing = false;
            self.is_drained.notify_all();
            std::thread::sleep(PAUSE);
        }
    }

    pub(super) fn flush(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.is_drained.wait_while_for(&mut self.state.lock(), is_busy, FLUSH_TIMEOUT);
    }
}

/// `tracing` formats a whole line and writes it in one call.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
