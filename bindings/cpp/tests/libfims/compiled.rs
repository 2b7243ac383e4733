//! The library and the programs that the tests run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use fims_testkit::built;

pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// libstdc++'s two kinds of `std::string`.
#[derive(Clone, Copy)]
pub enum Abi {
    Old,
    New,
}

pub fn library() -> PathBuf {
    built().join("libfims.so")
}

/// The program with all the cases, under AddressSanitizer.
pub fn cases(abi: Abi) -> &'static Path {
    static BUILT: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
    BUILT[abi as usize].get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("abi-{}", abi as u8));
        std::fs::create_dir_all(&folder).unwrap();
        let files = Path::new(SOURCE).join("tests/cpp").read_dir().unwrap();
        let files = files.map(|file| file.unwrap().path());
        let mut command = compiler();
        command.args(["-g", "-fsanitize=address", "-pthread", "-o"]).arg(folder.join("cases"));
        command.arg(format!("-D_GLIBCXX_USE_CXX11_ABI={}", abi as u8));
        command.args(files.filter(|file| file.extension().is_some_and(|ending| ending == "cpp")));
        output_of(command.arg(library()).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(built()));
        folder.join("cases")
    })
}

/// With the oldest standard that sites use, and our header.
pub fn compiler() -> Command {
    let mut command = Command::new("g++");
    command
        .args(["-std=c++11", "-Wall", "-Wextra", "-Werror", "-I"])
        .arg(format!("{SOURCE}/include"));
    command
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
