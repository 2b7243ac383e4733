use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// A folder of programs and libraries, such as the packaged ones, to test in place of the workspace's.
static OTHERS: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("FIMS_TEST_PROGRAMS").map(PathBuf::from));

/// Where the programs and shared libraries under test are. `cargo test` alone builds no library.
pub fn built() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(build);
    OTHERS.as_deref().unwrap_or_else(|| &FOLDER)
}

/// The program that cargo has built for this test, or its namesake in `FIMS_TEST_PROGRAMS`.
pub fn program_under_test(own: &str) -> String {
    let name = Path::new(own).file_name().unwrap();
    OTHERS.as_ref().map_or(own.into(), |folder| folder.join(name).display().to_string())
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
