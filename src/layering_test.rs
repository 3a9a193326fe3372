//! Imports point one way.

use std::path::{Path, PathBuf};

/// Each module may use only those before it.
const LAYERS: &[&str] = &[
    "agui",
    "alarm",
    "clock",
    "memory",
    "toml_reader",
    "credentials",
    "playground",
    "telemetry",
    "thread",
    "store",
    "attachment",
    "audit",
    "refusal",
    "auth",
    "upstream",
    "hooks",
    "policy",
    "tools",
    "config",
    "live",
    "lifecycle",
    "engine",
    "gateway",
    "front",
    "server",
    "cli",
];

/// The source files at or below `path`, without those that hold only tests.
fn sources(path: &Path) -> Vec<PathBuf> {
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let name = path.file_name().unwrap().to_str().unwrap();
    if name.ends_with(".rs") && !name.contains("test") { vec![path.to_owned()] } else { Vec::new() }
}

#[test]
fn each_module_uses_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in sources(&root) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main", "fuzzing"].contains(&top) {
            continue;
        }
        let rank = LAYERS.iter().position(|layer| *layer == top).unwrap_or_else(|| panic!("{top} is in no layer"));
        let source = std::fs::read_to_string(&file).unwrap();
        let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for path in source.split("crate::").skip(1) {
            let names = match path.strip_prefix('{') {
                Some(list) => list.split('}').next().unwrap(),
                None => path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap(),
            };
            for name in names.split(',').map(str::trim) {
                assert!(!LAYERS[rank + 1..].contains(&name), "{} uses {name}", file.display());
            }
        }
    }
}
