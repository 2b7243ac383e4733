//! `fims run` and `fims doctor` on Node programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fims_testkit::{built, finish};

use crate::{Bus, FIMS, PATIENCE, assert_exits, fims};

const APP: &str = "
    const bus = new (require('/usr/local/lib/fims.node').napi_fims)();
    bus.connect('app') && bus.send('pub', '/a', null, String(process.title), null);";

#[test]
fn run_gives_node_our_addon_from_any_folder_and_keeps_its_options() {
    let bus = Bus::start();
    let (mut listener, folder) = (bus.listener("/a"), bus.folder.path().join("a \"b\" $c"));
    bus.folder.file("app.js", APP);
    fs::create_dir(&folder).unwrap();
    let install = |from, to| fs::copy(built().join(from), folder.join(to)).unwrap();
    let library = folder.join("libfims.so");
    let run = |program: &[&str]| {
        let arguments = [&["run", "--library", library.to_str().unwrap(), "--"], program].concat();
        finish(bus.command(FIMS, &arguments).env("NODE_OPTIONS", "--title=own").spawn().unwrap())
    };
    install("libfims.so", "libfims.so");
    assert_exits(run(&["node", "app.js"]), 1, "there is no fims-node.cjs");
    assert_exits(run(&["true"]), 0, "");

    install("fims-node.cjs", "fims-node.cjs");
    install("libfims_node.so", "fims.node");
    for program in [&["node", "app.js"][..], &["sh", "-c", "node app.js; exit $?"]] {
        assert_exits(run(program), 0, "");
        assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, b"own");
    }
}

#[test]
fn doctor_says_how_to_move_a_node_program_and_does_not_run_it() {
    let bus = Bus::start();
    bus.folder.file("app.js", "require('fs').writeFileSync('ran', '')");
    let library = format!("--library={}", built().join("libfims.so").display());
    let text = assert_exits(bus.run(FIMS, &["doctor", &library, "app.js"]), 0, "");
    let is_said = ["Fix: fims run -- ", "to go back", "fims-node.cjs"].map(|it| text.contains(it));
    assert!(is_said == [true; 3] && !bus.folder.path().join("ran").exists(), "{text}");
    assert_exits(fims(&bus, "doctor absent.js"), 1, "does not exist");

    let old = bus.folder.file("node", "#!/bin/sh\necho v12.9.1\n");
    fs::set_permissions(old, PermissionsExt::from_mode(0o755)).unwrap();
    let text = assert_exits(bus.run(FIMS, &["doctor", &library, "./node"]), 1, "has failed");
    assert!(text.contains("is v12.9.1") && text.contains("use Node 12.11 or later"), "{text}");
}
