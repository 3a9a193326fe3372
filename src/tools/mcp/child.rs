//! A server that is a child process, from its start to its end.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Behalf;
use super::connection::{Connection, Wire};
use super::fault::Fault;
use super::message::Scale;
use crate::memory::Reservation;
use crate::toml_reader::{Secret, Section};

/// What launchers need of the gateway's environment. None of these holds a secret.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// Three pipes, and the handle of the process.
const DESCRIPTORS: usize = 4;

/// How long a child has to end after its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Program {
    name: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    pub(super) secrets: Vec<Secret>,
    pub(super) is_shared: bool,
    /// `limits.mcp_processes`
    most_processes: usize,
}

impl Program {
    pub(super) fn read(section: &mut Section<'_>, most_processes: usize) -> Option<Self> {
        let mut words = section.texts("command")?.into_iter();
        let name = words.next()?;
        if words.len() == 0 && name.split_once(' ').is_some_and(|(first, _)| !first.contains('/')) {
            section.problem("command", "is not given to a shell; list its words, as in [\"python3\", \"server.py\"]");
        }
        let is_shared = section.get("shared").unwrap_or(false);
        let (mut environment, mut secrets) = (Vec::new(), Vec::new());
        for (name, value, is_secret) in section.table_or_empty("env").named_values() {
            secrets.extend(is_secret.then(|| Secret::new(&value)));
            environment.push((name, value));
        }
        Some(Self { name, arguments: words.collect(), environment, secrets, is_shared, most_processes })
    }

    /// All that decides which process it is. It holds secrets.
    pub(super) fn identity(&self) -> String {
        format!("{:?}", (&self.name, &self.arguments, &self.environment, self.is_shared))
    }

    /// The process ends when the connection is closed.
    pub(super) async fn start(&self, behalf: &Arc<Behalf>, memory: &Reservation) -> Result<Arc<Connection>, Fault> {
        let caller = memory.caller().unwrap_or_default();
        let place = behalf.sessions.place_for_process(caller, self.most_processes).await?;
        let descriptors = behalf.descriptors(DESCRIPTORS).await?;
        let inherited = INHERITED.iter().filter_map(|name| Some((OsString::from(name), env::var_os(name)?)));
        let mut command = Command::new(self.path());
        command.args(&self.arguments).env_clear().envs(inherited).envs(self.environment.clone());
        // In a group of its own, so that what a launcher has started ends with it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let not_started = |cause: String| Fault::NotSent(format!("{} could not be started: {cause}", self.name));
        let mut child = command.spawn().map_err(|error| not_started(error.to_string()))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let mut group = Group { id: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), leader: child };
        let ((input, output), log) = pipes.ok_or_else(|| not_started("it has no pipes".to_owned()))?;

        let (lines, to_write) = mpsc::channel(64);
        let connection = Connection::new(Wire::Pipes(lines), memory);
        let (own, behalf) = (Arc::clone(&connection), Arc::clone(behalf));
        behalf.sessions.clone().tasks.spawn(async move {
            let last_words = Arc::<Mutex<String>>::default();
            let mut logging = tokio::spawn(read_log(log, Arc::clone(&last_words)));
            tokio::select! {
                () = write(input, to_write) => {}
                () = read(output, &own, &behalf) => {}
                () = own.closed.cancelled() => {}
                () = behalf.sessions.closing.cancelled() => {}
            }
            own.closed.cancel();
            group.stop().await;
            timeout(Duration::from_millis(100), &mut logging).await.ok();
            logging.abort();
            drop((place, descriptors));
            own.close(&Fault::Lost(format!("the process has ended; it last wrote {:?}", last_words.lock())));
        });
        Ok(connection)
    }

    /// On the gateway's own `PATH`, since the child may be given another.
    fn path(&self) -> PathBuf {
        let folders = env::var_os("PATH").filter(|_| !self.name.contains('/')).unwrap_or_default();
        let found = env::split_paths(&folders).map(|folder| folder.join(&self.name)).find(|path| path.is_file());
        found.unwrap_or_else(|| self.name.clone().into())
    }
}

/// A child and all that it has started. Dropping it kills them.
struct Group {
    leader: Child,
    id: Option<Pid>,
}

impl Group {
    /// Its input has been closed.
    async fn stop(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            if timeout(GRACE, self.leader.wait()).await.is_ok() {
                break;
            }
            self.id.and_then(|id| kill_process_group(id, signal).ok());
        }
        self.kill();
        timeout(GRACE, self.leader.wait()).await.ok();
    }

    /// Only once, since the id may then pass to another group.
    fn kill(&mut self) {
        self.id.take().and_then(|id| kill_process_group(id, Signal::KILL).ok());
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn write(mut input: ChildStdin, mut lines: mpsc::Receiver<Vec<u8>>) {
    while let Some(line) = lines.recv().await
        && input.write_all(&line).await.is_ok()
    {}
}

/// Lines that are no messages are passed over, since servers print to the wrong pipe.
async fn read(output: ChildStdout, connection: &Arc<Connection>, behalf: &Arc<Behalf>) {
    let mut output = BufReader::with_capacity(32 << 10, output);
    let (mut scale, mut line) = (Scale::new(&connection.memory), Some(Vec::new()));
    while let Ok(bytes @ [_, ..]) = output.fill_buf().await {
        let end = memchr::memchr(b'\n', bytes);
        let length = end.map_or(bytes.len(), |end| end + 1);
        if let Some(kept) = &mut line {
            kept.extend_from_slice(&bytes[..length]);
            if let Err(fault) = scale.add(length).await {
                // Nothing tells whose answer it is.
                connection.inbox.fail_all(&fault, false);
                scale.clear();
                line = None;
            }
        }
        output.consume(length);
        if let Some(whole) = end.and_then(|_| line.replace(Vec::new())) {
            for message in scale.read(whole).await {
                connection.receive(behalf, message, None).await;
            }
        }
    }
}

/// At the debug level, since a server may log what it is called with.
async fn read_log(log: ChildStderr, last_line: Arc<Mutex<String>>) {
    const LONGEST_LINE: u64 = 2 << 10;
    let mut log = BufReader::new(log);
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut log).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await {
        let line = String::from_utf8_lossy(&bytes).trim().to_owned();
        bytes.clear();
        if !line.is_empty() {
            tracing::debug!(line, "an MCP server's log");
            *last_line.lock() = line;
        }
    }
}
