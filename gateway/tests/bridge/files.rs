//! The bridge's file, through `--check`.

use std::process::Command;

use fims_testkit::Folder;

use crate::program;

const GOOD: &str = "\
mount = '/sites/alpha'
[nats]
servers = ['nats://127.0.0.1:1']
token_file = 'token'
[[export]]
prefixes = ['/a']
methods = ['pub']
";

fn check(text: impl AsRef<[u8]>) -> Result<(), String> {
    let folder = Folder::default();
    let file = folder.file("bridge.toml", text);
    folder.file("token", "secret");
    let output = Command::new(program("fims-gateway"))
        .args(["--check", "--bridge"])
        .arg(file)
        .output()
        .unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_file_from_any_editor_is_read() {
    assert_eq!(check(GOOD), Ok(()));
    assert_eq!(check(format!("\u{feff}{}", GOOD.replace('\n', "\r\n"))), Ok(()));
}

#[test]
fn each_mistake_is_refused_with_its_cause() {
    let many = (0..255).map(|number| format!("'/{number}',")).collect::<String>();
    let mistakes = [
        ("'/a'", "'a'", "line 6: \"a\" is no prefix"),
        ("'/a'", "'/a/*'", "is no prefix"),
        ("'/a'", "'/a b'", "cannot be subscribed to"),
        ("'/a'", "'/_reply/x'", "is not to be named"),
        ("'/a'", "", "line 6: this list is empty"),
        ("'/a'", &many, "at most 254"),
        ("'pub'", "'PUB'", "line 7: case matters"),
        ("'pub'", "'pub, set'", "list each by itself"),
        ("'pub'", "'sub'", "for the broker alone"),
        ("methods = ['pub']", "", "missing field `methods`"),
        ("[[export]]", "[[exports]]", "line 5: unknown field `exports`"),
        ("[[export]]\nprefixes = ['/a']\nmethods = ['pub']", "", "nothing would cross"),
        ("mount = '/sites/alpha'", "stale_after = '2'", "line 1: \"2\" is no time"),
        ("nats://", "nats://user:secret@", "takes no login"),
        ("nats://", "ws://", "is no server"),
        (":1'", ":1,127.0.0.1:2'", "is no server"),
        ("'token'", "'absent'", "cannot read"),
        ("'token'", "'/dev/zero'", "larger than 1 MiB"),
        ("token_file", "password_file", "go together"),
        ("token_file", "key_file", "go together"),
        ("token_file", "ca_file", "is not a PEM file"),
        ("token_file", "credentials_file", "holds no NATS credentials"),
        ("token_file", "nkey_file = 'token'\ntoken_file", "only one of"),
        ("token_file = 'token'", "subject = 'fims.>'", "cannot begin the subjects"),
    ];
    for (right, wrong, cause) in mistakes {
        let refusal = check(GOOD.replace(right, wrong)).expect_err(wrong);
        assert!(refusal.contains(cause) && !refusal.contains("secret"), "{refusal}");
    }
    assert!(check(b"\xff\xfem\0").unwrap_err().contains("not UTF-8"));
}
