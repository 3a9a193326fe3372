//! A throwaway PostgreSQL with default settings.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::process::{free_address, run};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// Stopped when dropped.
pub struct Postgres {
    pub url: String,
    programs: PathBuf,
    folder: TempDir,
    user: u32,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let programs = run(Command::new("pg_config").arg("--bindir"))?.into();
        // Not beside the build, where another user may have no access.
        let folder = TempDir::new()?;
        let user = Some(folder.path().metadata()?.uid()).filter(|&user| user != 0).unwrap_or(NOBODY);
        chown(&folder, Some(user), None)?;
        let address = free_address()?;
        let url = format!("postgres://postgres@{address}/postgres?sslmode=disable");
        let postgres = Self { url, programs, folder, user };

        run(postgres.command("initdb").args(["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]))?;
        let options = format!("-h {} -p {} -k ''", address.ip(), address.port());
        run(postgres.command("pg_ctl").args(["start", "--log=log", "-o", &options]))?;
        Ok(postgres)
    }

    pub fn id(&self) -> Result<u32> {
        let lock_file = fs::read_to_string(self.folder.path().join("data/postmaster.pid"))?;
        Ok(lock_file.lines().next().context("postmaster.pid is empty")?.parse()?)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.folder).env("PGDATA", "data").uid(self.user);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Err(error) = run(self.command("pg_ctl").args(["stop", "--mode=immediate"])) {
            eprintln!("{error:#}");
        }
    }
}
