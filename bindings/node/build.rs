//! Leaves the preload beside the addon, where `fims run` looks for it.

use std::path::PathBuf;

const PRELOAD: &str = "js/preload.cjs";

fn main() -> std::io::Result<()> {
    // Node unloads an addon with the last worker that used it, before that thread's locals are dropped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed={PRELOAD}");
    let own_folder = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    std::fs::copy(PRELOAD, own_folder.join("../../../fims-node.cjs")).map(drop)
}
