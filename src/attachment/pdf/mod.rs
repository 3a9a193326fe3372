//! The text of a PDF. A small file can take any amount of memory and time, and cannot be weighed without being parsed.
//! So this program reads it in a process of its own, which the system stops at a limit.

mod text;

use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};

use rlimit::Resource;

use super::{MAX_TEXT, Unreadable};

/// The subcommand that runs [`serve`].
pub const COMMAND: &str = "read-pdf";

/// The most memory that the process may take.
pub(super) const ROOM: usize = 192 << 20;

const MAX_SECONDS: u64 = 10;

/// What the process exits with, from 1 on.
const FAULTS: [Unreadable; 4] = [Unreadable::Damaged, Unreadable::Encrypted, Unreadable::TooLarge, Unreadable::NoText];

/// Blocks until the process has ended.
pub(super) fn read(bytes: &[u8]) -> Result<String, Unreadable> {
    use std::os::unix::process::ExitStatusExt;
    const ABORTED: i32 = 6;
    let output = run_reader(bytes).map_err(|error| {
        tracing::error!(%error, "a process to read a PDF could not be run");
        Unreadable::Unfinished
    })?;
    match output.status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(code) => Err(FAULTS.get(code as usize - 1).copied().unwrap_or(Unreadable::Damaged)),
        // It has run out of memory or of stack.
        None if output.status.signal() == Some(ABORTED) => Err(Unreadable::TooLarge),
        None => Err(Unreadable::Unfinished),
    }
}

fn run_reader(bytes: &[u8]) -> io::Result<std::process::Output> {
    // On Linux this is still the running program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg(COMMAND).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut reader = command.spawn()?;
    // If it has died, its status tells.
    reader.stdin.take().map(|mut input| input.write_all(bytes));
    reader.wait_with_output()
}

/// Reads a PDF from standard input, and prints its text.
pub fn serve() -> io::Result<ExitCode> {
    for (resource, limit) in [(Resource::CORE, 0), (Resource::CPU, MAX_SECONDS), (Resource::DATA, ROOM as u64)] {
        let limit = limit.min(resource.get_hard()?);
        resource.set(limit, limit)?;
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let text =
        text::of(&bytes).and_then(|text| if text.len() > MAX_TEXT { Err(Unreadable::TooLarge) } else { Ok(text) });
    match text {
        Ok(text) => io::stdout().write_all(text.as_bytes()).map(|()| ExitCode::SUCCESS),
        Err(fault) => Ok((FAULTS.iter().position(|known| *known == fault).unwrap_or(0) as u8 + 1).into()),
    }
}
