use std::time::Duration;

use super::server::parse_path;
use crate::agui::InputLimits;
use crate::memory::{MemoryLimits, machine_memory};
use crate::policy::quota::Allowance;
use crate::toml_reader::Section;

const MIB: usize = 1 << 20;

/// `docs/security.md` explains each limit.
pub struct Limits {
    /// For runs that no tier matches.
    pub allowance: Allowance,
    pub exclude_paths: Vec<String>,
    pub total_runs: usize,
    /// For one thread.
    pub queued_runs: u32,
    pub connections: usize,
    pub mcp_processes: usize,
    pub memory: MemoryLimits,
    pub input: InputLimits,
    pub body_size: usize,
    pub thread_size: usize,
    pub file_size: usize,
    pub file_storage: usize,
    pub upstream_frame_size: usize,
    pub run_output_size: usize,
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub send_timeout: Duration,
    pub run_duration: Duration,
}

impl Limits {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        Self {
            allowance: Allowance::read(section, Allowance::default()),
            exclude_paths: section.list("exclude_paths", parse_path).unwrap_or_default(),
            total_runs: section.number("total_runs", 1..=10_000_000).unwrap_or(20_000),
            queued_runs: section.number("queued_runs", 1..=1000).unwrap_or(10),
            connections: section.number("connections", 1..=10_000_000).unwrap_or(50_000),
            mcp_processes: section.number("mcp_processes", 1..=100_000).unwrap_or(32),
            memory: MemoryLimits {
                // The other half is for connections, small runs and the allocator's slack.
                total: section
                    .large_size("memory")
                    .unwrap_or_else(|| machine_memory().map_or(2048 * MIB, |all| all / 2)),
                // Just above what a request of `body_size` takes on a thread of `thread_size`.
                per_caller: section.large_size("caller_memory").unwrap_or(384 * MIB),
            },
            input: InputLimits {
                // serde_json stops at 128, and an upstream request wraps a client's values in a few levels of its own.
                json_depth: section.number("json_depth", 8..=120).unwrap_or(100),
                // PostgreSQL indexes at most about 2,700 bytes, and a character takes up to four.
                id_length: section.number("id_length", 36..=512).unwrap_or(256),
                messages: section.number("messages", 1..=1_000_000).unwrap_or(10_000),
            },
            body_size: section.size("body_size").unwrap_or(16 * MIB),
            thread_size: section.size("thread_size").unwrap_or(64 * MIB),
            file_size: section.size("file_size").unwrap_or(16 * MIB),
            file_storage: section.size("file_storage").unwrap_or(1024 * MIB),
            upstream_frame_size: section.size("upstream_frame_size").unwrap_or(32 * MIB),
            run_output_size: section.size("run_output_size").unwrap_or(32 * MIB),
            header_timeout: section.duration("header_timeout").unwrap_or(Duration::from_secs(30)),
            body_timeout: section.duration("body_timeout").unwrap_or(Duration::from_secs(60)),
            send_timeout: section.duration("send_timeout").unwrap_or(Duration::from_mins(2)),
            run_duration: section.duration("run_duration").unwrap_or(Duration::from_hours(1)),
        }
    }
}
