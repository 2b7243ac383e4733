//! What is left of the original, and stands in the way of a move.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fims_wire::legacy::{DEFAULT_KEY_FILE, KEY_FILE_VARIABLE};
use rustix::fs::getxattr;
use uzers::User;

use super::{Finding, Status, cpp, failure, fine, warning};
use crate::{BusFlags, libfims};

pub const SERVER: &str = "fims_server";

/// Where the original's package puts it, which `sudo` may leave out of `PATH`.
const INSTALLED_SERVER: &str = "/usr/local/bin/fims_server";

const PROGRAMS: [&str; 5] = [SERVER, "fims_send", "fims_listen", "fims_echo", "fims_trigger"];

const UNITS: &str = "/etc/systemd/system";

/// As whom the packaged unit runs the broker.
const BROKER_USER: &str = "fims";

pub fn findings(bus: &BusFlags) -> Vec<Finding> {
    let server = server();
    let library = servers_library(server.status != Status::Ok);
    [Some(server), library, Some(tools()), legacy_key(bus)].into_iter().flatten().collect()
}

/// How to undo putting one of our libraries at this path.
pub fn way_back(library: &Path) -> String {
    let name = library.file_name().unwrap_or_default().display();
    let saved = library.with_file_name(format!("original-{name}.saved"));
    match saved.exists() {
        true => format!("mv {saved:?} {library:?}"),
        false => {
            format!("put the original's {name} at {library:?}, by installing its package again")
        }
    }
}

/// The original's server needs symbols of its own library that ours lacks, such as `g_aesKey`.
fn servers_library(is_in_use: bool) -> Option<Finding> {
    let servers = which::which_all(SERVER).into_iter().flatten().chain([INSTALLED_SERVER.into()]);
    let mut originals = servers.filter(|path| path.exists() && !is_our_program(path));
    let (server, library) = originals.find_map(|it| cpp::library_of(&it).map(|lib| (it, lib)))?;
    if !libfims::is_ours(&library) {
        let found = format!("{server:?} needs {library:?}, so replace that only after the server");
        return Some(fine("way back", found));
    }
    let found = format!("the original's server {server:?} cannot start, as {library:?} is ours");
    let fix = format!("before starting that server, {}", way_back(&library));
    Some(match is_in_use {
        true => failure("way back", found, Some(&fix)),
        false => warning("way back", found, &fix),
    })
}

/// All of ours know this variable, and none of the original's does.
fn is_our_program(path: &Path) -> bool {
    fs::read(path)
        .is_ok_and(|bytes| memchr::memmem::find(&bytes, KEY_FILE_VARIABLE.as_bytes()).is_some())
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn server() -> Finding {
    let is_called = |task: &Path, start| {
        fs::read_to_string(task.join("comm")).is_ok_and(|it| it.starts_with(start))
    };
    // Any user may see the names of threads, and all of ours have a worker.
    let is_original = |process: &PathBuf| {
        is_called(process, "fims_server\n")
            && !entries(process.join("task")).any(|task| is_called(&task, "fims-worker"))
    };
    let pid = entries("/proc")
        .find(is_original)
        .and_then(|it| Some(it.file_name()?.display().to_string()));
    let is_our_unit = |link: &Path| {
        fs::read_to_string(link)
            .is_ok_and(|text| text.contains("ExecStart=/usr/bin/fims_server $FIMS_SERVER_FLAGS"))
    };
    let is_enabled = entries(UNITS)
        .filter(|folder| folder.extension().is_some_and(|it| it == "wants" || it == "requires"))
        .map(|folder| folder.join("fims.service"))
        .any(|link| link.exists() && !is_our_unit(&link));
    let found = match (pid, is_enabled) {
        (None, false) => return fine("original", "its server is neither running nor enabled"),
        (None, true) => "its server is enabled, and would start at the next boot".into(),
        (Some(pid), false) => format!("its server is running, as pid {pid}"),
        (Some(pid), true) => format!("its server is enabled, and is running as pid {pid}"),
    };
    let fix = "stop the site's programs, and run systemctl stop fims and systemctl disable fims before enabling fims-uring";
    warning("original", found, fix)
}

fn tools() -> Finding {
    let foreign = PROGRAMS
        .iter()
        .filter_map(|name| which::which(name).ok())
        .filter(|path| !is_our_program(path));
    let fix = "either kind works with this broker; for ours, put their folder first in PATH";
    match foreign.map(|path| format!("{path:?}")).collect::<Vec<_>>().join(", ").as_str() {
        "" => fine("tools", "PATH finds none of the original's first"),
        list => warning("tools", format!("PATH finds the original's first: {list}"), fix),
    }
}

/// There is nothing to say if the broker has no user of its own, or no key is wanted.
fn legacy_key(bus: &BusFlags) -> Option<Finding> {
    let user = uzers::get_user_by_name(BROKER_USER)?;
    let named = bus.setting(KEY_FILE_VARIABLE);
    let path =
        std::path::absolute(named.as_deref().unwrap_or(OsStr::new(DEFAULT_KEY_FILE))).ok()?;
    let target = path.canonicalize().unwrap_or_else(|_| path.clone());
    let folders = [&path, &target].into_iter().flat_map(|path| path.ancestors().skip(1));
    let mut needs = folders.map(|folder| (folder, 0o1, "x")).chain([(&*target, 0o4, "r")]);
    let Some((place, _, right)) = needs.find(|&(place, bit, _)| is_denied(&user, place, bit))
    else {
        let found = format!("the user {BROKER_USER} can read {path:?}");
        return path.exists().then(|| fine("legacy key", found));
    };
    let found =
        format!("the user {BROKER_USER} cannot reach {path:?}, so the broker will not start");
    Some(warning("legacy key", found, &format!("setfacl -m u:{BROKER_USER}:{right} {place:?}")))
}

/// `bit` is a right as a mode has it for others.
fn is_denied(user: &User, path: &Path, bit: u32) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    let mut list = [0; 4096];
    let length = getxattr(path, "system.posix_acl_access", &mut list).unwrap_or(0);
    // After a version, each entry of an access list is a kind, rights and an id.
    let (entries, _) = list[length.min(4)..length].as_chunks::<8>();
    let rights_of = |kind: u8, id: u32| {
        let entry =
            entries.iter().find(|entry| entry[0] == kind && entry[4..] == id.to_le_bytes())?;
        Some(u32::from(entry[2]) & metadata.mode() >> 3)
    };
    let groups = user.groups().unwrap_or_default();
    let of_groups = groups.iter().filter_map(|group| match group.gid() == metadata.gid() {
        true => Some(metadata.mode() >> 3),
        false => rights_of(8, group.gid()),
    });
    let of_owner = (metadata.uid() == user.uid()).then_some(metadata.mode() >> 6);
    let rights = of_owner.or(rights_of(2, user.uid())).or(of_groups.reduce(|all, one| all | one));
    rights.unwrap_or(metadata.mode()) & bit == 0
}
