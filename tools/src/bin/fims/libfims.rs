//! Finding our `libfims.so`, and having the loader put it ahead of the original's.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use fims_os::LIBFIMS_MARK;
use rustix::fs::{Mode, getxattr};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{getgid, getuid};

pub const FILE_NAME: &str = "libfims.so";

/// From this program's folder: in a build folder, and when installed.
const FOLDERS: [&str; 2] = [".", "../lib/fims-uring"];

#[derive(clap::Args)]
pub struct Library {
    /// Our libfims.so [default: beside this program, or in ../lib/fims-uring from there]
    #[arg(long, value_name = "PATH")]
    library: Option<PathBuf>,
}

impl Library {
    /// Gives its whole path.
    pub fn find(&self) -> anyhow::Result<PathBuf> {
        let program = std::env::current_exe()?;
        let places = FOLDERS.map(|folder| program.with_file_name(folder).join(FILE_NAME));
        let path = self.library.as_ref().or(places.iter().find(|path| path.exists()));
        let path = path.with_context(|| {
            format!(
                "there is no {FILE_NAME} at {places:?}; install the package, build it with \
                 `cargo build --release --workspace`, or name it with --library"
            )
        })?;
        let path = path.canonicalize().with_context(|| format!("cannot use {path:?}"))?;
        ensure!(is_ours(&path), "{path:?} cannot be read, or is not the {FILE_NAME} of fims-uring");
        Ok(path)
    }
}

pub fn is_ours(library: &Path) -> bool {
    let has_mark = |bytes: Vec<u8>| memchr::memmem::find(&bytes, &LIBFIMS_MARK).is_some();
    library.is_file() && fs::read(library).is_ok_and(has_mark)
}

/// A preloaded library wins over an `RPATH`, which `LD_LIBRARY_PATH` does not. The file must stay
/// open until the command has started.
pub fn preload(command: &mut Command, library: &Path) -> anyhow::Result<File> {
    let file = File::open(library)?;
    let mut path = OsString::from(library);
    // The loader would split or expand the path at these, and has no way to quote them.
    if path.as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
        fcntl_setfd(&file, FdFlags::empty())?;
        path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
    }
    // It goes last, since sanitizers insist on being first.
    let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    list.extend([OsString::from(if list.is_empty() { "" } else { ":" }), path]);
    command.env("LD_PRELOAD", list);
    Ok(file)
}

/// The loader ignores `LD_PRELOAD` in silence for a program that gains privileges as it starts.
pub fn why_preloading_fails(program: &Path) -> Option<&'static str> {
    let file = program.metadata().ok()?;
    let mode = Mode::from_raw_mode(file.mode());
    let gains_privileges = mode.contains(Mode::SUID) && file.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && file.gid() != getgid().as_raw()
        || !getuid().is_root() && getxattr(program, "security.capability", &mut [0u8; 0]).is_ok();
    gains_privileges.then_some(
        "the program is setuid or setgid or has capabilities, so the loader will not preload our library",
    )
}
