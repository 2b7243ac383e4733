//! The example in `docs/multi-host.md`, with only its ports and its folder changed.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use fims_testkit::Folder;
use rustix::process::{Signal, kill_process_group};

use crate::{Process, program, until};

struct Shell(Process);

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0.pid(), Signal::KILL);
    }
}

#[test]
fn the_two_host_example_works() {
    let folder = Folder::default();
    let port = TcpListener::bind("127.0.9.3:0").unwrap().local_addr().unwrap().port();
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/multi-host.md"))
            .unwrap()
            .replace("/tmp/", &format!("{}/", folder.path().display()))
            .replace("4222", &port.to_string())
            .replace(":8701", ":0")
            .replace(":8702", ":0");
    let blocks: Vec<_> =
        page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let shell = |script: &str| {
        let mut command = Command::new("bash");
        let path = format!(
            "{}:{}",
            program("fims").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        command
            .args(["-ec", script])
            .current_dir(folder.path())
            .env("PATH", path)
            .env("FLEET", "127.0.9.3");
        command.env("FIMS_SOCKET", folder.path().join("fleet.socket")).process_group(0);
        command
    };
    let _hosts = [blocks[0], blocks[1]].map(|block| {
        let host = Shell(Process::start(&mut shell(block)));
        host.0.logged("is connected to NATS");
        host
    });
    until("the reply comes", || shell(blocks[2]).output().unwrap().stdout == b"87\n");
}
