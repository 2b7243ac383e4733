//! Who gets in, and what is served.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use fims_testkit::{Bus, Process, until};

use crate::{LOCAL, PATIENCE, Site, TOKEN, gateway_command};

/// Gives the head of the response, and the connection.
fn ask(site: &Site, request: &str) -> (String, TcpStream) {
    let mut stream = TcpStream::connect(&site.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let _ = stream.write_all(request.as_bytes());
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
        head.push(byte[0].into());
    }
    (head, stream)
}

fn upgrade(site: &Site, host: &str, headers: &str) -> (String, TcpStream) {
    let usual = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                 Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    let end = if headers.is_empty() { "" } else { "\r\n" };
    ask(site, &format!("GET /bus HTTP/1.1\r\nHost: {host}\r\n{usual}\r\n{headers}{end}\r\n"))
}

fn code(site: &Site, host: &str, headers: &str) -> String {
    upgrade(site, host, headers).0[9..12].to_owned()
}

/// These headers, and the right token.
fn with_token(site: &Site, headers: &str) -> String {
    format!("Authorization: Bearer {}\r\n{headers}", site.token).trim_end().into()
}

#[test]
fn by_default_only_the_token_of_this_start_gets_in() {
    let (site, other) = (Site::start(""), Site::start(""));
    for wrong in ["", "Authorization: Bearer ", "Origin: http://localhost", &with_token(&other, "")]
    {
        assert_eq!(code(&site, "localhost", wrong), "401", "{wrong}");
    }
    assert_eq!(code(&site, "localhost", &with_token(&site, "")), "101");
    assert!(site.get("/bus", LOCAL).contains("use the link that the gateway gave"));
    assert_eq!((site.token.len(), site.gateway.log().matches(&site.token).count()), (32, 1));
}

#[test]
fn only_its_own_page_and_allowed_origins_get_in() {
    let site = Site::start("--allow-origin HTTPS://Hmi.example:443/");
    let cases = [
        ("127.0.0.1:8765", "", "101"),
        ("127.0.0.1:8765", "Origin: http://127.0.0.1:8765", "101"),
        ("localhost:8765", "Origin: http://localhost:8765", "101"),
        ("[::1]:8765", "Origin: http://[::1]:8765", "101"),
        ("127.0.0.1:8765", "Origin: https://hmi.example", "101"),
        ("127.0.0.1:8765", "Origin: http://hmi.example", "403"),
        ("127.0.0.1:8765", "Origin: https://hmi.example.other.example", "403"),
        ("127.0.0.1:8765", "Origin: http://127.0.0.1:3000", "403"),
        ("127.0.0.1:8765", "Origin: null", "403"),
        ("127.0.0.1:8765", "Origin: grün", "403"),
        ("proxy.example", "Origin: https://proxy.example", "101"),
    ];
    for (host, origin, expected) in cases {
        assert_eq!(code(&site, host, &with_token(&site, origin)), expected, "{origin}");
    }
}

#[tokio::test]
async fn a_token_is_taken_as_a_header_or_a_subprotocol() {
    let site = Site::start("--token-file token");
    let hex = base16ct::lower::encode_string(TOKEN.as_bytes());
    let offer = |hex: &str| format!("Sec-WebSocket-Protocol: fims.flow.1, fims.token.{hex}");
    for wrong in
        [String::new(), offer(""), offer(&hex[2..]), format!("Authorization: Bearer {TOKEN}x")]
    {
        assert_eq!(code(&site, "site.example", &wrong), "401");
    }
    let (head, _) =
        upgrade(&site, "site.example", &format!("Origin: https://site.example\r\n{}", offer(&hex)));
    assert!(head.contains(" 101 ") && head.contains("protocol: fims.flow.1\r\n"), "{head}");
    let foreign = format!("Origin: https://other.example\r\n{}", offer(&hex));
    assert_eq!(code(&site, "site.example", &foreign), "403");
    site.peer(&[]).await;
    assert!(!site.gateway.log().contains(TOKEN) && !site.gateway.log().contains("token="));
}

#[test]
fn unsafe_or_unusable_settings_stop_a_start_and_a_check_alike() {
    let bus = Bus::start();
    let public = bus.folder.file("public", TOKEN);
    std::fs::set_permissions(public, PermissionsExt::from_mode(0o644)).unwrap();
    bus.folder.file("empty", "");
    bus.folder.file("pasted", format!("{TOKEN}\u{a0}\n"));
    bus.folder.file("wide", b"\xff\xfe0\x001\x00");
    let cases = [
        ("--listen 0.0.0.0:0", "needs --token-file"),
        ("--listen [::]:0", "needs --token-file"),
        ("--listen 192.0.2.1:0 --token-file token", "cannot listen on 192.0.2.1:0"),
        ("--token-file empty", "must have 16 to 512 characters"),
        ("--token-file absent", "cannot use the token file absent"),
        ("--token-file public", "chmod o= public"),
        ("--token-file pasted", "a no-break space (U+00A0)"),
        ("--token-file wide", "UTF-16"),
        ("--link-file absent/link", "cannot write the link to absent/link"),
        ("--link-file token", "holds something other than a link"),
        ("--link-file .", "not an ordinary file"),
        ("--key-file token", "cannot use the key file token"),
        ("--legacy-key-file absent", "cannot use the key file absent"),
        ("--key-file key --legacy-key-file key", "one scheme at a time"),
        ("--writable=", "begins with /"),
        ("--writable /a\u{200b}", "a zero-width space (U+200B)"),
        ("--writable\u{a0}/a", "a no-break space"),
        ("--max-peers 1\u{a0}", "a no-break space"),
        ("--allow-origin *", "a scheme and a host"),
        ("--allow-origin https://a\u{a0}", "a no-break space"),
    ];
    let run = |flags: &str| Process::start(&mut gateway_command(&bus, flags)).wait();
    for (flags, cause) in cases {
        for (status, log) in [run(flags), run(&format!("{flags} --check"))] {
            assert!(log.contains(cause) && !status.success(), "{flags}: {log}");
        }
    }
    assert!(run("--socket absent").1.contains("cannot connect to absent"));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let sound = "--check --socket absent --key-file key --link-file link --writable /a/#";
    let (status, log) = run(&format!("{sound} --listen {}", taken.local_addr().unwrap()));
    assert!(status.success() && log.contains("is taken literally"), "{log}");
    assert!(!bus.folder.path().join("link").exists());
}

#[test]
fn peers_are_limited_and_a_place_comes_free_again() {
    let site = Site::start("--max-peers 1");
    let token = with_token(&site, "");
    let (_, first) = upgrade(&site, "localhost", &token);
    assert_eq!(code(&site, "localhost", &token), "503");
    drop(first);
    until("the place is free", || code(&site, "localhost", &token) == "101");
}

#[test]
fn it_serves_the_page_and_nothing_else_whatever_others_send() {
    let site = Site::start("");
    let _silent = TcpStream::connect(&site.address).unwrap();
    let get = |path: &str| ask(&site, &format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")).0;
    assert!(!get(&"/x".repeat(20_000)).contains(" 200 "));
    assert!(ask(&site, "\0\u{1}junk\r\n\r\n").0.contains(" 400 "));
    assert!(get("/bus").contains(" 401 ") && get("/../token").contains(" 404 "));
    for path in ["/", "/page.js", "/worker.js", "/common.js", "/flatbuffers.js", "/monitor.css"] {
        assert!(get(path).contains(" 200 ") && get(path).contains("default-src 'self'"));
    }
}

#[test]
fn metrics_count_the_bus_and_keep_names_as_text() {
    let site = Site::start("");
    let client = fims_client::Options::new("a\"b\n").socket(&site.bus.socket).connect().unwrap();
    client.send(&fims_client::Message::new("pub", "/a")).unwrap();
    client.flush().unwrap();
    let metrics = site.get("/metrics", LOCAL);
    for line in [
        &format!(r#"fims_client_frames_total{{name="a\\\"b\\n",pid="{}"}} 3"#, std::process::id()),
        r#"fims_frames_total{outcome="unrouted"} 1"#,
        "# TYPE fims_client_lag_seconds gauge",
        r#"fims_shed_total{reason="pub_too_old"} 0"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    assert!(site.get("/metrics", "Host: rebound.example").contains(" 403 "));
    assert!(site.get("/metrics", &with_token(&site, "Host: site")).contains(" 200 "));

    let site = Site::start("--token-file token");
    assert!(site.get("/metrics", LOCAL).contains(" 401 "));
    assert!(site.get("/metrics", &with_token(&site, "Host: site")).contains(" 200 "));
}

#[test]
fn health_follows_the_broker_and_needs_no_token() {
    let mut site = Site::start("--token-file token");
    assert!(site.get("/health", "Host: site").contains(" 200 "));
    site.bus.stop();
    assert!(site.get("/health", "Host: site").contains(" 503 "));
    site.bus.start_again();
    until("it is healthy", || site.get("/health", "Host: site").contains(" 200 "));
}
