//! The server that `.ci/suites/postgres` starts.

use std::process::Command;

/// Returns its URL.
pub fn new_database() -> String {
    let server = std::env::var("AGUI_TEST_POSTGRES").unwrap();
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    psql(&format!("{server}/postgres"), "--command", &format!("CREATE DATABASE {name}"));
    format!("{server}/{name}")
}

pub fn psql(database: &str, flag: &str, value: &str) {
    let output = Command::new("psql").args(["--set=ON_ERROR_STOP=1", flag, value, database]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
