//! A socket whose files are removed, and a restart that does not wait.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use rustix::process::Signal;

use crate::raw::Raw;
use crate::server::{Server, command, eventually};
use crate::takeover::take_over;

on_each_driver!(
    removed_files_are_put_back_as_they_were,
    a_new_broker_serves_while_the_old_one_drains,
);

fn file(server: &Server, suffix: &str) -> PathBuf {
    format!("{}{suffix}", server.socket.display()).into()
}

fn await_files(server: &Server) {
    let are_back = || [".lock", ".takeover"].iter().all(|suffix| file(server, suffix).exists());
    eventually("the files are back", || Raw::dial(&server.socket).ok().filter(|_| are_back()));
}

fn start_beside(other: &Server) -> Server {
    Server::spawn(command(&other.socket, &["--workers", "1"]), &other.socket)
}

fn removed_files_are_put_back_as_they_were(driver: &str) {
    let mut server = Server::with(driver, &["--socket-mode", "0606"]);
    let (mut listener, folder) = (server.listener(&["/a"]), server.folder.path().to_owned());
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).unwrap();
    let removals: [&dyn Fn() -> std::io::Result<()>; 5] = [
        &|| fs::remove_file(file(&server, "")),
        &|| fs::remove_file(file(&server, ".lock")),
        &|| fs::remove_file(file(&server, ".takeover")),
        &|| fs::rename(file(&server, ""), folder.join("aside")),
        &|| fs::remove_dir_all(&folder),
    ];
    for remove in removals {
        remove().unwrap();
        await_files(&server);
        server.raw().send("pub", "/a", b"1");
        assert_eq!(listener.receive().body, b"1");
        assert_eq!(fs::metadata(&server.socket).unwrap().mode() & 0o777, 0o606);
        assert!(fs::File::open(file(&server, ".lock")).unwrap().try_lock().is_err());
    }
    server.logged("fims.socket was removed, and has been put back");
    server.logged("fims.socket.lock was removed, and has been put back");
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_folder_comes_back_no_more_open_than_it_was() {
    let server = Server::custom(|socket| {
        fs::set_permissions(socket.parent().unwrap(), PermissionsExt::from_mode(0o710)).unwrap();
        command(socket, &[])
    });
    server.wait_until_listening();
    fs::remove_dir_all(server.folder.path()).unwrap();
    await_files(&server);
    assert_eq!(fs::metadata(server.folder.path()).unwrap().mode() & 0o777, 0o710);
}

#[test]
fn a_connection_that_was_waiting_when_its_socket_was_removed_is_served() {
    let (server, mut early) = (Server::start("auto"), None);
    server.while_stopped(|| {
        early = Raw::dial(&server.socket).ok();
        fs::remove_file(&server.socket).unwrap();
    });
    await_files(&server);
    early.unwrap().shake_hands(b"early");
}

#[test]
fn a_path_that_another_server_has_taken_is_left_to_it() {
    let (mut first, mut second) = (Server::start("auto"), None);
    let (mut listener, sender) = (first.listener(&["/a"]), first.raw());
    first.while_stopped(|| {
        ["", ".lock", ".takeover"]
            .iter()
            .for_each(|end| fs::remove_file(file(&first, end)).unwrap());
        second = Some(start_beside(&first).ready());
    });
    first.logged("another server has taken");
    sender.send("pub", "/a", b"1");
    assert_eq!(listener.receive().body, b"1");
    first.signal(Signal::TERM);
    assert!(first.exit_status().success());
    take_over(second.as_mut().unwrap(), &[]).assert_routes();
}

#[test]
fn a_file_in_the_sockets_place_is_left_alone_until_it_goes() {
    let server = Server::start("auto");
    fs::rename(server.folder.file("other", "precious"), &server.socket).unwrap();
    server.logged("cannot be put back yet");
    assert_eq!(fs::read(&server.socket).unwrap(), b"precious");
    fs::remove_file(&server.socket).unwrap();
    await_files(&server);
}

#[test]
fn a_second_broker_does_not_take_a_socket_that_is_about_to_be_put_back() {
    let first = Server::start("auto");
    fs::remove_file(&first.socket).unwrap();
    let mut second = start_beside(&first);
    assert_eq!(second.exit_status().code(), Some(1));
    second.logged("another broker is serving");
    await_files(&first);
}

#[test]
fn a_takeover_copes_with_removed_files_and_the_successor_looks_after_them() {
    for suffixes in [&[""][..], &[".lock"], &[".takeover"], &["", ".takeover"]] {
        let mut old = Server::with("auto", &["--socket-mode", "0606"]);
        let mut listener = old.listener(&["/a"]);
        suffixes.iter().for_each(|suffix| fs::remove_file(file(&old, suffix)).unwrap());
        let new = take_over(&mut old, &[]);
        fs::remove_file(&new.socket).unwrap();
        await_files(&new);
        assert_eq!(fs::metadata(&new.socket).unwrap().mode() & 0o777, 0o606);
        new.raw().send("pub", "/a", b"1");
        assert_eq!(listener.receive().body, b"1", "{suffixes:?}");
    }
}

fn a_new_broker_serves_while_the_old_one_drains(driver: &str) {
    let mut old = Server::start(driver);
    let _stuck = old.listener(&["/a"]);
    old.fill_socket("/a");
    old.signal(Signal::TERM);
    eventually("it has given up its files", || (!file(&old, ".lock").exists()).then_some(()));
    // It stays in mid-drain for as long as the new one takes.
    let mut new = None;
    old.while_stopped(|| new = Some(start_beside(&old).ready()));
    assert!(old.exit_status().success());
    old.logged("as the broker stopped");
    let mut new = new.unwrap();
    new.assert_routes();
    assert!(!new.log().contains("put back"));
    take_over(&mut new, &[]).assert_routes();
}
