//! The bridge's file, through `--check`.

use std::os::unix::fs::PermissionsExt;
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
    assert_eq!(check(GOOD.replace("'pub'", "'alarm'")), Ok(()));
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
        ("'pub'", "'pub', 'publish'", "line 7: \"publish\" matches only itself"),
        ("'pub'", "'delete'", "matches only itself"),
        ("'pub'", "'\u{200b}set'", "zero-width space"),
        ("mount =", "mount\u{a0}=", "no-break space"),
        ("'/a'", "'/a\u{a0}'", "no-break space"),
        ("'token'", "'token\u{a0}'", "no-break space"),
        ("token_file = 'token'", "server_name = 'a b'", "line 4: \"a b\" is no host name"),
        ("token_file = 'token'", "inbox_prefix = 'fims.inbox'", "may begin with the other"),
        ("token_file = 'token'", "ca_file = '/dev/zero'", "larger than 1 MiB"),
        ("token_file", "password_file", "go together"),
        ("token_file", "key_file", "go together"),
        ("token_file", "ca_file", "is not a PEM file"),
        ("token_file", "credentials_file", "holds no NATS credentials"),
        ("token_file", "user = 'a'\npassword_file = 'token'\ntoken_file", "only one of"),
        ("token_file = 'token'", "subject = 'fims.>'", "cannot begin the subjects"),
    ];
    for (right, wrong, cause) in mistakes {
        let refusal = check(GOOD.replace(right, wrong)).expect_err(wrong);
        assert!(refusal.contains(cause) && !refusal.contains("secret"), "{refusal}");
    }
    assert!(check(b"\xff\xfem\0").unwrap_err().contains("not UTF-8"));
}

#[test]
fn a_prefix_that_cannot_be_meant_is_warned_about_with_its_line() {
    let folder = Folder::default();
    folder.file("token", "secret");
    folder.file("bridge", GOOD.replace("export", "import").replace("'/a'", "'/a,/b'"));
    folder.file("access", "[[allow]]\neveryone = true\nsend = [\n  '/a',\n  '/b/>',\n]");
    for (name, flags, warning) in [
        ("fims-gateway", ["--check", "--bridge=bridge"], "line 6: the prefix \"/a,/b\""),
        ("fims_server", ["--check", "--access-file=access"], "line 5: the prefix \"/b/>\""),
    ] {
        let output =
            Command::new(program(name)).args(flags).current_dir(folder.path()).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && log.contains(warning) && log.lines().count() == 1,
            "{log}"
        );
    }
}

#[test]
fn keys_and_certificates_that_can_never_connect_are_named() {
    let folder = Folder::default();
    let script =
        "for name in own other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                    -nodes -subj /CN=a -keyout $name.key -out $name.pem; done
                  openssl pkey -in own.key -aes128 -passout pass:abcd -out locked.key
                  openssl ec -in own.key -aes128 -passout pass:abcd -out locked-old.key
                  openssl req -new -key own.key -subj /CN=a -out request; cp own.key open";
    let made =
        Command::new("sh").args(["-ec", script]).current_dir(folder.path()).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let key =
        rcgen::KeyPair::from_pem(&std::fs::read_to_string(folder.path().join("own.key")).unwrap())
            .unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = params.self_signed(&key).unwrap();
    folder.file("expired.pem", expired.pem());
    // The version is the last byte of this field, and counts from 0.
    let mut old = expired.der().to_vec();
    let version = old.windows(5).position(|field| field == [0xa0, 3, 2, 1, 2]).unwrap();
    old[version + 4] = 0;
    let old = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, old);
    folder.file(
        "old.pem",
        format!("-----BEGIN CERTIFICATE-----\n{old}\n-----END CERTIFICATE-----\n"),
    );
    folder.file("public.nk", nkeys::KeyPair::new_user().public_key());
    folder.file("account.nk", nkeys::KeyPair::new_account().seed().unwrap());

    for (name, mode) in [("open", 0o644), ("own.pem", 0o644), ("other.pem", 0o600)] {
        std::fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(mode))
            .unwrap();
    }

    let at = |name: &str| format!("{:?}", folder.path().join(name));
    let pair = |certificate, key| {
        format!("certificate_file = {}\nkey_file = {}", at(certificate), at(key))
    };
    let with = |login: String| check(GOOD.replace("token_file = 'token'", &login));
    assert_eq!(with(pair("own.pem", "own.key")), Ok(()));
    for (login, cause) in [
        (pair("own.key", "own.pem"), "swapped"),
        (pair("own.pem", "other.pem"), "a certificate where a key is expected"),
        (pair("own.pem", "other.key"), "does not match"),
        (pair("own.pem", "locked.key"), "is encrypted"),
        (pair("own.pem", "locked-old.key"), "is encrypted"),
        (pair("old.pem", "own.key"), "version 1"),
        (pair("expired.pem", "own.key"), "has expired"),
        (pair("own.pem", "open"), "chmod o="),
        (format!("token_file = {}", at("open")), "chmod o="),
        (format!("user = 'a'\npassword_file = {}", at("open")), "chmod o="),
        (format!("credentials_file = {}", at("open")), "chmod o="),
        (format!("nkey_file = {}", at("open")), "chmod o="),
        (pair("request", "own.key"), "holds no certificate"),
        (format!("ca_file = {}", at("own.key")), "a key where a certificate is expected"),
        (format!("nkey_file = {}", at("public.nk")), "only a public key"),
        (format!("nkey_file = {}", at("account.nk")), "other than a user"),
    ] {
        let refusal = with(login).expect_err(cause);
        assert!(refusal.contains(cause), "{refusal}");
    }
}
