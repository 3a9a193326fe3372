//! Sets the allocator's options, and tells the tests whether other projects' recordings are beside the repository.

use std::error::Error;
use std::path::{Path, PathBuf};

const CAPTURES: &str = "../shared/captures";

/// An arena keeps freed memory for some seconds. With one for each thread, large requests that only follow each other
/// would add up as if they ran at once. Small allocations come from each thread's own cache either way. That
/// cache is trimmed after each MiB and not each 64 KiB, which is less than one run allocates.
const ALLOCATOR_OPTIONS: &str = "narenas:1,tcache_gc_incr_bytes:1048576";

fn main() -> Result<(), Box<dyn Error>> {
    look_for_captures();
    link_allocator_options()
}

/// Without them, their tests show as ignored.
fn look_for_captures() {
    println!("cargo::rustc-check-cfg=cfg(shared_captures)");
    if Path::new(CAPTURES).is_dir() {
        println!("cargo::rustc-cfg=shared_captures");
        println!("cargo::rerun-if-changed={CAPTURES}");
    } else {
        // Watching a path that is absent would rebuild the crate every time. Touch this file after adding the folder.
        println!("cargo::rerun-if-changed=build.rs");
    }
}

/// jemalloc reads this C variable before `main`. A Cargo config file would not reach `cargo install`.
fn link_allocator_options() -> Result<(), Box<dyn Error>> {
    let source = PathBuf::from(std::env::var("OUT_DIR")?).join("allocator.c");
    std::fs::write(&source, format!("const char *malloc_conf = \"{ALLOCATOR_OPTIONS}\";\n"))?;
    for object in cc::Build::new().file(source).try_compile_intermediates()? {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
    Ok(())
}
