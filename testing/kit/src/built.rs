use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Where the workspace's programs and shared libraries are. `cargo test` alone builds no library.
pub fn built() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(build);
    &FOLDER
}

fn build() -> PathBuf {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let mut cargo = Command::new(env!("CARGO"));
    // Any narrower selection would change the dependencies' features, and compile them again.
    cargo.args(["build", "--workspace", "--all-targets", "--target-dir"]).arg(folder.join(".."));
    // Some build scripts watch the variables that cargo gives a test.
    for (name, _) in std::env::vars() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|own| name.starts_with(own)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.args(folder.ends_with("release").then_some("--release")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
}
