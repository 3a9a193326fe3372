//! How much memory the process has to live in.

use std::fs::read_to_string;
use std::path::Path;

/// The least of the machine's memory and the limits of the process's control groups. `None` except on Linux.
pub fn machine_memory() -> Option<usize> {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    group_limits(Path::new("/sys/fs/cgroup"), &groups).into_iter().chain(physical_memory()).min()
}

fn physical_memory() -> Option<usize> {
    let report = read_to_string("/proc/meminfo").ok()?;
    let kibibytes = report.lines().find_map(|line| line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB"))?;
    kibibytes.parse::<usize>().ok()?.checked_mul(1024)
}

/// `groups` has lines of `number:controllers:path`. The limit of any group above the process's own applies too.
pub(super) fn group_limits(root: &Path, groups: &str) -> Vec<usize> {
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (hierarchy, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", "memory.max", group),
            [_, "memory", group] => ("memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read_to_string(root.join(hierarchy).join(group).join(file)).unwrap_or_default();
            limits.extend(limit.trim().parse::<usize>());
        }
    }
    limits
}
