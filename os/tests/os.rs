//! Against real sockets and files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use fims_os::key_file::{LegacyKeyFile, find_legacy, read_secret};
use fims_os::{SendBuffer, users};
use fims_wire::legacy::Key;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socketpair};

#[test]
fn the_probe_gives_the_size_beyond_which_a_packet_is_refused() {
    let (socket, _other) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::NONBLOCK, None)
            .unwrap();
    SendBuffer::enlarge(&socket).unwrap();
    let probed = SendBuffer::probe().unwrap();
    assert_eq!(SendBuffer::of(&socket).unwrap(), probed);
    let packet = vec![0; probed.packet_bytes_max() + 1];
    assert_eq!(send(&socket, &packet, SendFlags::empty()), Err(Errno::MSGSIZE));
    assert_ne!(send(&socket, &packet[1..], SendFlags::empty()), Err(Errno::MSGSIZE));
}

#[test]
fn a_named_legacy_key_file_is_used_even_if_missing_and_an_empty_name_means_none() {
    assert_eq!(find_legacy(Some("/missing".into())), Some("/missing".into()));
    assert_eq!(find_legacy(Some("".into())), None);
}

#[test]
fn a_legacy_key_file_tells_whether_it_is_short_or_world_readable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (bytes, mode, expected) in [(30, 0o640, (true, false)), (31, 0o604, (false, true))] {
        let contents = vec![b'k'; bytes];
        fs::write(&file, &contents).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        let read = LegacyKeyFile::read(file.path()).unwrap();
        assert_eq!((read.is_short, read.is_world_readable), expected);
        assert_eq!(read.key.encrypt(b"body"), Key::from_file_contents(&contents).encrypt(b"body"));
    }
}

#[test]
fn only_no_such_file_means_that_there_is_no_key() {
    let folder = tempfile::tempdir().unwrap();
    for (link, target) in [("circle", "circle"), ("dangling", "nowhere")] {
        std::os::unix::fs::symlink(target, folder.path().join(link)).unwrap();
    }
    let names = ["absent", "absent/key", "circle/key", "dangling", "dangling/key"];
    let found = names.map(|name| fims_os::key_file::may_exist(&folder.path().join(name)));
    assert_eq!(found, [false, false, true, true, true]);
}

#[test]
fn a_prefix_that_cannot_be_meant_is_doubted() {
    use fims_os::uri::doubt_about_prefix;
    for prefix in ["/", "/site/", "/components/ess_1", "/v1.2/a-b", "/_reply"] {
        assert_eq!(doubt_about_prefix(prefix), None);
    }
    for prefix in [
        "/a/>",
        "/a/#",
        "/a/+/b",
        "/a/...",
        "/${SITE}",
        "/a,/b",
        "/a /b",
        "/a\\b",
        "/a\u{200b}",
        "/a/../b",
        "/ess_",
    ] {
        assert!(doubt_about_prefix(prefix).is_some(), "{prefix}");
    }
}

#[test]
fn a_secret_that_every_user_can_read_is_refused_with_a_command_that_mends_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("the site's $key");
    fs::write(&path, "secret").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    let refusal = read_secret(&path, 6).unwrap_err().to_string();
    let command = refusal.split_once("run: ").unwrap().1;
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success());
    assert_eq!(*read_secret(&path, 6).unwrap(), b"secret");
    assert_eq!(read_secret(&path, 5).unwrap_err().to_string(), "it is over 5 bytes long");
}

#[test]
fn only_invisible_characters_are_named() {
    use fims_os::text::name_invisible;
    assert_eq!(name_invisible("a \t\r\n\\ \"grün\" e\u{301} 東京 €"), None);
    assert_eq!(name_invisible("a\u{a0}b\u{200b}").unwrap(), "a no-break space (U+00A0)");
    for character in
        "\0\x1b\u{85}\u{ad}\u{2003}\u{200d}\u{202e}\u{2060}\u{3000}\u{3164}\u{fe0f}".chars()
    {
        let name = name_invisible(&format!("/a{character}")).unwrap();
        assert!(name.ends_with(&format!("(U+{:04X})", u32::from(character))), "{name}");
    }
}

#[test]
fn a_process_is_a_user_between_joining_and_leaving_and_is_no_other_to_itself() {
    let file = tempfile::tempfile().unwrap();
    users::join(&file).unwrap();
    assert_eq!((users::any(&file), users::other(&file)), (Some(std::process::id()), None));
    users::leave(&file);
    assert_eq!(users::any(&file), None);
}
