//! A server in a folder of its own, and what Linux's `/proc` says about it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::net::TcpStream;

const START_LIMIT: Duration = Duration::from_secs(120);

/// A folder beside the build, because `/tmp` may be in memory, where a commit costs nothing.
pub fn folder() -> Result<TempDir> {
    Ok(TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// Both are held until the end, or the second could be the first again.
pub fn free_addresses() -> Result<[SocketAddr; 2]> {
    let (first, second) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    Ok([first.local_addr()?, second.local_addr()?])
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(free_addresses()?[0])
}

/// Runs a program to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    /// Returns once the program accepts connections on `address`.
    pub async fn start(command: &mut Command, folder: TempDir, address: SocketAddr) -> Result<Self> {
        let log_path = folder.path().join("output.log");
        let log = File::create(&log_path)?;
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let mut process = Self { child, folder };
        let started = Instant::now();
        while TcpStream::connect(address).await.is_err() {
            if process.child.try_wait()?.is_some() || started.elapsed() > START_LIMIT {
                bail!("{:?} did not start:\n{}", command.get_program(), fs::read_to_string(log_path)?);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("output.log"))?)
    }

    pub fn resident_kib(&self) -> Result<f64> {
        self.status_kib("VmRSS:")
    }

    /// The most that has been resident.
    pub fn peak_kib(&self) -> Result<f64> {
        self.status_kib("VmHWM:")
    }

    fn status_kib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let size = status.lines().find_map(|line| line.strip_prefix(field)).context("the server has exited")?;
        Ok(size.trim_end_matches("kB").trim().parse()?)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.id()))?.count())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("cannot stop process {}: {error}", self.id());
        }
    }
}

/// The CPU time, user and system, that the processes and their children spend while `work` runs.
pub async fn cpu_time<T>(processes: &[u32], work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let before = thread_clocks(processes)?;
    work.await?;
    // What a server does just after its last byte, such as writing a log line, counts too.
    tokio::time::sleep(Duration::from_millis(20)).await;
    let after = thread_clocks(processes)?;
    Ok(Duration::from_nanos(after.iter().map(|(thread, clock)| clock - before.get(thread).unwrap_or(&0)).sum()))
}

/// Nanoseconds on a CPU by thread. `schedstat` has them exactly, where `stat` counts in steps of 10 ms.
fn thread_clocks(processes: &[u32]) -> Result<HashMap<std::ffi::OsString, u64>> {
    let mut clocks = HashMap::new();
    let mut pending = processes.to_vec();
    while let Some(process) = pending.pop() {
        // A thread or a child may exit between being listed and being read.
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let read = |file| fs::read_to_string(thread.path().join(file)).unwrap_or_default();
            if let Some(clock) = read("schedstat").split_whitespace().next() {
                clocks.insert(thread.file_name(), clock.parse()?);
            }
            pending.extend(read("children").split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
    }
    ensure!(!clocks.is_empty(), "/proc has no CPU times for {processes:?}");
    Ok(clocks)
}
