//! Some tests read recordings that belong to other projects, and so are kept beside the repository. Without them
//! those tests show as ignored. Nothing here changes the binary.

use std::path::Path;

const CAPTURES: &str = "../shared/captures";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(shared_captures)");
    if Path::new(CAPTURES).is_dir() {
        println!("cargo::rustc-cfg=shared_captures");
        println!("cargo::rerun-if-changed={CAPTURES}");
    } else {
        // Watching a path that is absent would rebuild the crate every time. Touch this file after adding the folder.
        println!("cargo::rerun-if-changed=build.rs");
    }
}
