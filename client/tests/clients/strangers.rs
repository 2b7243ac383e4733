//! Whose server a client accepts. Each user is a thread, so these tests need root.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use fims_broker::{Broker, Config, IoDriver};
use fims_client::Options;
use fims_testkit::{Folder, skip};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

const SERVER: u32 = 61_002;
const CLIENT: u32 = 61_001;

/// The user's own group has the same number.
fn as_user<T: Send>(user: u32, groups: &[u32], act: impl FnOnce() -> T + Send) -> T {
    let acting = || {
        set_thread_groups(&Vec::from_iter(groups.iter().map(|&id| Gid::from_raw(id)))).unwrap();
        set_thread_gid(Gid::from_raw(user)).unwrap();
        set_thread_uid(Uid::from_raw(user)).unwrap();
        act()
    };
    std::thread::scope(|scope| scope.spawn(acting).join().unwrap())
}

fn serve(user: u32, socket: &Path) -> Broker {
    let mut config = Config::default();
    (config.socket, config.socket_mode) = (socket.into(), 0o666);
    (config.workers, config.io) = (1, IoDriver::Epoll);
    as_user(user, &[], || Broker::start(&config).unwrap())
}

fn is_accepted(socket: &Path, user: u32, groups: &[u32]) -> bool {
    let options = Options::new("test").socket(socket).reconnect(false);
    let Err(refusal) = as_user(user, groups, || options.connect()) else { return true };
    let refusal = refusal.to_string();
    assert!(
        refusal.contains("runs as the user 61002") && refusal.contains("FIMS_SOCKET"),
        "{refusal}"
    );
    false
}

fn make_folder(path: &Path, owner: u32, mode: u32) {
    fs::create_dir_all(path).unwrap();
    chown(path, Some(owner), None).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn where_anyone_can_write_only_root_oneself_and_ones_groups_are_trusted() {
    if !geteuid().is_root() {
        return skip("strangers' servers, which need root");
    }
    let folder = Folder::default();
    make_folder(folder.path(), 0, 0o1777);
    let (socket, roots) = (folder.socket(), folder.path().join("roots"));
    let _brokers = [serve(SERVER, &socket), serve(0, &roots)];
    assert!(!is_accepted(&socket, CLIENT, &[]) && !is_accepted(&socket, 0, &[]));
    assert!(is_accepted(&socket, SERVER, &[]) && is_accepted(&roots, CLIENT, &[]));
    assert!(is_accepted(&socket, CLIENT, &[SERVER]) && is_accepted(&socket, 0, &[SERVER]));
    // The file of another user says nothing about who listens.
    chown(&socket, Some(0), None).unwrap();
    assert!(!is_accepted(&socket, CLIENT, &[SERVER]));
}

#[test]
fn a_link_or_a_folder_that_a_stranger_could_have_made_changes_nothing() {
    if !geteuid().is_root() {
        return skip("strangers' servers, which need root");
    }
    let folder = Folder::default();
    let at = |name: &str| folder.path().join(name);
    make_folder(folder.path(), 0, 0o755);
    make_folder(&at("run"), SERVER, 0o755);
    make_folder(&at("tmp"), 0, 0o1777);
    make_folder(&at("tmp/theirs"), SERVER, 0o755);
    let _brokers = ["run/socket", "tmp/theirs/socket"].map(|name| serve(SERVER, &at(name)));
    symlink("../run/socket", at("tmp/link")).unwrap();
    symlink("tmp/link", at("link")).unwrap();
    symlink("run/socket", at("safe-link")).unwrap();
    let names = ["run/socket", "safe-link", "tmp/theirs/socket", "tmp/link", "link"];
    let accepted = names.map(|name| is_accepted(&at(name), CLIENT, &[]));
    assert_eq!(accepted, [true, true, false, false, false]);
}
