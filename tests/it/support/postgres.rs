//! The server that `.ci/suites/postgres` starts.

use std::process::Command;

/// Returns its URL.
pub fn new_database() -> String {
    let server = std::env::var("AGUI_TEST_POSTGRES").unwrap();
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    psql(&format!("{server}/postgres"), "--command", &format!("CREATE DATABASE {name}"));
    format!("{server}/{name}")
}

/// What a statement selects, without headings.
pub fn query(database: &str, sql: &str) -> String {
    psql(database, "--command", sql).trim().to_owned()
}

/// Returns what it prints.
pub fn psql(database: &str, flag: &str, value: &str) -> String {
    let output = Command::new("psql").args(["-XAtq", "--set=ON_ERROR_STOP=1", flag, value, database]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
