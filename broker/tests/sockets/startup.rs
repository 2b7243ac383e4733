//! Flags, the socket file, and the choice of driver.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::server::{Server, command};

on_each_driver!(workers_are_pinned_and_the_driver_is_named, busy_polling_routes_and_then_sleeps);

fn workers_are_pinned_and_the_driver_is_named(driver: &str) {
    let server = Server::start(driver);
    server.logged(&format!("driver {driver}, because it was asked for"));
    let threads = server.threads("status");
    let workers: Vec<_> =
        threads.iter().filter(|status| status.starts_with("Name:\tfims-worker")).collect();
    assert_eq!(workers.len(), 3);
    for status in workers {
        let cpus =
            status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
        assert!(cpus.parse::<usize>().is_ok(), "{cpus}");
    }
}

#[test]
fn no_pin_leaves_the_workers_all_their_cpus_and_memory_is_given_back_by_another_thread() {
    let cpus = |status: &str| {
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).map(str::to_owned)
    };
    let own = cpus(&fs::read_to_string("/proc/thread-self/status").unwrap());
    let threads = Server::with("auto", &["--no-pin"]).threads("status");
    assert!(own.is_some() && threads.iter().all(|status| cpus(status) == own));
    let threads = Server::start("auto").threads("status");
    let releasing = threads.iter().find(|status| status.starts_with("Name:\tfims-memory"));
    assert_eq!(cpus(releasing.unwrap()), own);
}

fn busy_polling_routes_and_then_sleeps(driver: &str) {
    let server = Server::with(driver, &["--busy-poll", "500"]);
    server.assert_routes();
    crate::resources::wait_until_asleep(&server);
}

/// Starts a broker under a filter that refuses one system call, as container runtimes do.
fn under_seccomp(forbidden: i64, flags: &'static [&str]) -> Server {
    let starter = std::thread::spawn(move || {
        let refuse = SeccompAction::Errno(libc::EPERM as u32);
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(
            [(forbidden, vec![])].into(),
            SeccompAction::Allow,
            refuse,
            architecture,
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        Server::custom(|socket| command(socket, flags))
    });
    starter.join().unwrap()
}

/// Starts a broker after a shell has lowered one of its limits.
pub fn under_ulimit(limit: &str, flags: &[&str]) -> Server {
    let server = Server::custom(|socket| {
        let broker = command(socket, flags);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("ulimit {limit} && exec \"$0\" \"$@\""));
        shell.arg(broker.get_program()).args(broker.get_args()).stderr(Stdio::piped());
        shell
    });
    server.ready()
}

#[test]
fn auto_falls_back_to_epoll_where_io_uring_is_refused() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        let server = under_seccomp(call, &["--workers=2"]).ready();
        let why = server.logged("driver epoll, because");
        // Such a kernel refuses the set-up, so the other call is never made.
        assert!(
            why.contains("Operation not permitted")
                || why.contains("lacks what came with Linux 6.1")
        );
        server.assert_routes();
    }
}

#[test]
fn a_forced_driver_that_cannot_start_names_the_cause() {
    for flags in [&["--io=uring-5.10"][..], &["--io=uring-5.10", "--check"]] {
        let mut server = under_seccomp(libc::SYS_io_uring_setup, flags);
        assert_eq!(server.exit_status().code(), Some(1));
        server
            .logged("the uring-5.10 driver cannot start: io_uring_setup: Operation not permitted");
        assert!(!server.socket.exists());
    }
}

#[test]
fn auto_chooses_io_uring_only_if_the_kernel_has_all_of_it() {
    let has_all =
        Server::custom(|socket| command(socket, &["--io=uring", "--check"])).exit_status();
    let server = Server::start("auto");
    server.logged(if has_all.success() { "driver uring, " } else { "driver epoll, " });
    server.assert_routes();
}

#[test]
fn a_small_memlock_limit_does_no_harm() {
    under_ulimit("-l 64", &["--workers", "2"]).assert_routes();
}

#[test]
fn the_descriptor_limit_is_raised() {
    let server = under_ulimit("-Sn 64", &["--workers", "1"]);
    let _open: Vec<_> = (0..100).map(|_| server.raw()).collect();
    server.assert_routes();
}

#[test]
fn the_socket_has_its_mode_and_group_whatever_the_umask() {
    let own_group = rustix::process::getegid().as_raw();
    let found = fs::metadata(&Server::start("auto").socket).unwrap();
    assert_eq!((found.mode() & 0o777, found.gid()), (0o660, own_group));
    let group = if rustix::process::geteuid().is_root() { 4321 } else { own_group };
    if group == own_group {
        fims_testkit::skip("a socket of another group, which only root can make");
    }
    let server =
        Server::with("auto", &["--socket-mode", "0606", "--socket-group", &group.to_string()]);
    let found = fs::metadata(&server.socket).unwrap();
    assert_eq!((found.mode() & 0o777, found.gid()), (0o606, group));
}

#[test]
fn the_environment_can_name_the_socket() {
    let server = Server::custom(|socket| {
        let mut command = Command::new(crate::server::program());
        command.args(["--workers", "1"]).env("FIMS_SOCKET", socket).stderr(Stdio::piped());
        command
    });
    server.ready().assert_routes();
}

#[test]
fn a_start_and_a_check_refuse_the_same_for_the_same_cause() {
    let (folder, long) = (fims_testkit::Folder::default(), "x".repeat(200));
    let precious = folder.file("precious", "1");
    let run = |flags: &[&str]| {
        let mut command = Command::new(crate::server::program());
        command.args(flags).env("FIMS_SOCKET", folder.socket()).current_dir(folder.path());
        fims_testkit::Process::start(&mut command).wait()
    };
    for (flag, value, cause) in [
        ("--workers", "0", "from 1 to 1024"),
        ("--max-message-size", "924289", "from 1024 to 924288 bytes"),
        ("--backlog-bytes", "lots", "expected a size"),
        ("--socket-mode", "rw", "expected octal digits"),
        ("--socket-group", "no such group", "there is no such group"),
        ("--command-age-max", "0s", "must be above 0"),
        ("--hold-timeout", "100years", "longer than a day"),
        ("--retain", "site", "must begin with /"),
        ("--retain", "/ess_*", "whole segment"),
        ("--retain", "/a/#", "cannot retain"),
        ("--retain", "/_bus", "always kept"),
        ("--retain", "/a\u{200b}", "U+200B"),
        ("--retain\u{a0}/a", "--no-pin", "U+00A0"),
        ("--legacy-key-file", "absent", "cannot read the legacy key file absent"),
        ("--socket", "precious", "something that is not a socket has that name"),
        ("--socket", "precious/socket", "its folder: Not a directory"),
        ("--socket", "absent/socket", "its folder: No such file"),
        ("--socket", &long, "not usable for a socket"),
    ] {
        for (status, log) in [run(&[flag, value]), run(&["--check", flag, value])] {
            assert!(!status.success() && log.contains(cause), "{flag} {value}: {log}");
        }
    }
    assert!(run(&["--check", "--retain", "/a/*"]).0.success());
    assert_eq!(
        (folder.path().read_dir().unwrap().count(), fs::read(precious).unwrap()),
        (1, b"1".into())
    );
}
