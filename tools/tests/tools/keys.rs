//! Keys, from the environment, from flags and from the original's place.

use std::os::unix::fs::PermissionsExt;

use crate::*;

const LEGACY_KEY: &str = "example-key-for-tests-0123456789-ignored-tail\n";
const ASK: [&str; 7] = ["-m", "get", "-u", "/a", "-r", "/me", "87"];

fn bus_with_legacy_key(key: &str) -> Bus {
    Bus::start_with(|config, folder| config.legacy_key_file = Some(folder.file("legacy", key)))
}

fn write_key(bus: &Bus, name: &str, mode: u32) {
    let path = bus.folder.file(name, "5F".repeat(32) + "\r\n");
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

/// Has `fims_echo` reply to `fims_send` while `fims_listen` watches, after a message that is not keyed.
fn assert_all_three_work(bus: &Bus, variable: &str, file: &str, refusal: &str) {
    let keyed = |tool, arguments: &[&str]| {
        let mut command = bus.command(tool, arguments);
        command.env(variable, file);
        command
    };
    let mut echo = bus.spawn_subscribed(keyed(ECHO, &["-u", "/a"]));
    let listen = bus.spawn_subscribed(keyed(LISTEN, &["-u", "/a", "-n", "1"]));
    assert_eq!(bus.run(SEND, &["-m", "set", "-u", "/a", "plain"]), printed(""));
    assert_eq!(finish(keyed(SEND, &ASK).spawn().unwrap()), printed("87\n"));
    let (code, output, errors) = finish(listen);
    assert!(code == 0 && output.contains("Body:         87 \n") && !output.contains("plain"));
    assert!(errors.contains("/a from \"fims_send\"") && errors.contains(refusal), "{errors}");
    echo.kill().unwrap();
    echo.wait().unwrap();
}

#[test]
fn the_key_file_variable_turns_sealing_on_in_every_tool() {
    let bus = Bus::start();
    write_key(&bus, "key", 0o600);
    let mut keyless = bus.listener("/me");
    assert_all_three_work(&bus, "FIMS_KEY_FILE", "key", "it is not sealed");
    assert!(keyless.receive(Some(PATIENCE)).unwrap().body.starts_with(b"\xf5FIM\x01"));
}

#[test]
fn the_legacy_key_file_variable_works_in_every_tool() {
    let bus = bus_with_legacy_key(LEGACY_KEY);
    assert_all_three_work(&bus, "FIMS_LEGACY_KEY_FILE", "legacy", "does not decrypt");
}

#[test]
fn doubtful_keys_are_warned_about_and_unusable_ones_exit_1() {
    let bus = bus_with_legacy_key("short");
    write_key(&bus, "open", 0o644);
    for (flags, code, cause) in [
        ("--key-file open", 1, "every user can read it; run: chmod o= open"),
        ("--legacy-key-file=legacy", 0, "warning: the key file legacy is shorter than 31"),
        ("--key-file legacy", 1, "cannot use the key file legacy: line 1 has 5 characters"),
        ("--key-file=open --legacy-key-file=legacy", 1, "one scheme at a time"),
        ("--legacy-key-file=open -r/me", 1, "the broker has another"),
    ] {
        assert_exits(bus.run(SEND, &words(&format!("-mset -u/a {flags}"))), code, cause);
    }
}

#[test]
fn the_originals_key_file_is_used_if_it_exists_unless_turned_off() {
    let bus = bus_with_legacy_key(LEGACY_KEY);
    // In a mount namespace, so that the host's own file system is untouched.
    let with_original_file = |arguments: &[&str]| {
        let script = "mount -t tmpfs none /usr/local/etc && mkdir /usr/local/etc/config && \
                      cp legacy /usr/local/etc/config/fims_aes && exec \"$@\"";
        let mut command =
            bus.command("unshare", &[&["-Urm", "sh", "-c", script, "sh"], arguments].concat());
        command.env_remove("FIMS_LEGACY_KEY_FILE").spawn().map(finish)
    };
    if !with_original_file(&["true"]).is_ok_and(|(code, ..)| code == 0) {
        return fims_testkit::skip("the original's key file, as no mount namespace can be made");
    }
    let mut echo = watch(&bus, ECHO, "-u/a --legacy-key-file=legacy");
    assert_eq!(with_original_file(&[&[SEND], &ASK[..]].concat()).unwrap(), printed("87\n"));
    let turned_off =
        with_original_file(&[&["env", "FIMS_LEGACY_KEY_FILE=", SEND], &ASK[..]].concat());
    assert!(turned_off.unwrap().2.contains("this client has none"));
    echo.kill().unwrap();
    echo.wait().unwrap();
}
