//! Credentials and TLS.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fims_client::Message;
use fims_testkit::Folder;
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use serde_json::{Value, json};

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{PATIENCE, both_ways, file, subscribed};

struct Secrets(Folder);

impl Secrets {
    fn new() -> Self {
        Self(Folder::default())
    }

    /// As an editor on Windows would save it. Gives the path in quotes.
    fn save(&self, name: &str, text: &str) -> String {
        let path = self.0.file(name, format!("{text}\n").replace('\n', "\r\n"));
        format!("{path:?}")
    }

    /// Gives a server's `tls` block with these further settings, and the bridge's line to trust it.
    fn self_signed(&self, is_ca: IsCa, settings: &str) -> (String, String) {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.is_ca = is_ca;
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = self.save("pem", &params.self_signed(&key).unwrap().pem());
        let key = self.save("key", &key.serialize_pem());
        let block =
            format!("tls {{ cert_file: {certificate}, key_file: {key}, timeout: 60, {settings} }}");
        (block, format!("ca_file = {certificate}\n"))
    }
}

fn start(nats: &Nats, login: &str) -> Host {
    Host::start(&(file(&both_ways("'/a'"), &nats.address) + login))
}

#[track_caller]
fn assert_admitted(nats: &Nats, login: &str) {
    start(nats, login).reach("/a", &start(nats, login), "/a");
}

#[track_caller]
fn assert_refused(nats: &Nats, login: &str, why: &str) {
    let host = start(nats, login);
    let line = host.gateway.logged_after("cannot connect to NATS");
    assert!(line.contains(why) && host.metric("connections_total") == 0, "{line}");
}

#[test]
fn a_token_can_be_mended_without_a_restart() {
    let (secrets, nats) = (Secrets::new(), Nats::start("authorization { token: right }"));
    let host = start(&nats, &format!("token_file = {}", secrets.save("token", "mistaken")));
    host.gateway.logged("authorization violation");
    secrets.save("token", "\u{feff}right");
    host.gateway.logged("is connected to NATS");
    assert!(!host.gateway.log().contains("mistaken"));
}

#[test]
fn a_password_admits_and_what_its_permissions_deny_is_counted() {
    let user = "user: site, password: right, permissions: { publish: { deny: \"fims.a.shut\" } }";
    let (secrets, nats) =
        (Secrets::new(), Nats::start(&format!("authorization {{ users: [{{ {user} }}] }}")));
    let login =
        |password| format!("user = 'site'\npassword_file = {}", secrets.save(password, password));
    assert_refused(&nats, &login("wrong"), "authorization violation");
    let [near, far] = [(); 2].map(|()| login("right")).map(|login| start(&nats, &login));
    near.reach("/a", &far, "/a");
    send(&near.bus.client(), "set", "/a/shut", "");
    near.await_loss("export", "denied", 1);
}

#[test]
fn an_nkey_admits() {
    let (secrets, user) = (Secrets::new(), KeyPair::new_user());
    let nats =
        Nats::start(&format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key()));
    let login =
        |key: &KeyPair| format!("nkey_file = {}", secrets.save("nkey", &key.seed().unwrap()));
    assert_admitted(&nats, &login(&user));
    let (seed, public) = (user.seed().unwrap(), user.public_key());
    for text in [
        format!("{seed}\n{public}"),
        format!("-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------"),
    ] {
        assert_admitted(&nats, &format!("nkey_file = {}", secrets.save("saved", &text)));
    }
    assert_refused(&nats, &login(&KeyPair::new_user()), "authorization violation");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_credentials_file_admits_also_with_a_token_or_as_a_bearer() {
    let (operator, account, user) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_user());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1});
    let nats = Nats::start(&format!(
        "operator: {}\nresolver: MEMORY\nresolver_preload {{ {}: {} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    ));
    let section =
        |name, text: String| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    let mut claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
    let file = section("NATS USER JWT", jwt(&account, &user, claims.clone()))
        + &section("USER NKEY SEED", user.seed().unwrap());
    let secrets = Secrets::new();
    let login = format!("credentials_file = {}", secrets.save("creds", &file));
    assert_admitted(&nats, &login);
    assert_refused(&nats, "", "authorization violation");

    // Each of these servers looks at only one of the two.
    let both = format!("{login}\ntoken_file = {}", secrets.save("token", "right"));
    assert_admitted(&nats, &both);
    assert_admitted(&Nats::start("authorization { token: right }"), &both);

    claims["bearer_token"] = true.into();
    secrets.save("creds", &jwt(&account, &user, claims));
    assert_admitted(&nats, &login);
}

#[test]
fn another_inbox_prefix_carries_replies_and_still_shows_a_twin() {
    let only = r#"{ allow: ["fims.>", "site.in.>"] }"#;
    let nats =
        Nats::start(&crate::reloads::permissions(&format!("publish: {only}, subscribe: {only}")));
    let [near, far] = [(); 2].map(|()| start(&nats, "inbox_prefix = 'site.in'"));
    near.reach("/a", &far, "/a");
    let (caller, mut responder) = (near.bus.client(), far.bus.listener("/a/x"));
    let pending = caller.start_request(&Message::new("get", "/a/x"), PATIENCE).unwrap();
    responder.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    assert_eq!(pending.wait().unwrap().body(), b"87");

    nats.reload(&crate::reloads::permissions("publish: { deny: other }"));
    let mut twin =
        near.add_gateway(&nats.address.replace("127.0.0.1", "localhost"), &both_ways("'/a'"));
    assert!(twin.wait().1.contains("would loop"));
}

#[test]
fn no_secret_is_sent_in_the_clear_once_the_file_speaks_of_tls() {
    let (secrets, nats) =
        (Secrets::new(), Nats::start("trace: true\nauthorization { token: right }"));
    let token = format!("token_file = {}", secrets.save("token", "right"));
    for setting in ["server_name = 'nats.test'", "tls_first = true"] {
        assert_refused(&nats, &format!("{token}\n{setting}"), setting.split(' ').next().unwrap());
    }
    let servers = format!("servers = ['tls://{0}', 'nats://{0}']", nats.address);
    let mixed = Host::start(&format!("{}[nats]\n{servers}\n{token}", both_ways("'/a'")));
    crate::until("both are refused", || {
        mixed.gateway.log().matches("does not offer it").count() == 2
    });
    assert!(!nats.process.log().contains("CONNECT"));
    start(&nats, &token).gateway.logged("is connected to NATS");
    nats.process.logged("CONNECT");
}

#[test]
fn a_node_that_the_cluster_names_is_used_only_under_tls() {
    let secrets = Secrets::new();
    let (tls, trust) = secrets.self_signed(IsCa::NoCa, "");
    let mut nodes = crate::outages::cluster_with([&tls, "", ""]);
    let host = start(&nodes[0], &trust);
    host.gateway.logged("is connected to NATS");
    nodes[0].process.kill();
    host.gateway.logged("does not offer it");

    let mut nodes = crate::outages::cluster_with([&tls, &tls, &tls]);
    let host = start(&nodes[0], &trust);
    host.gateway.logged("is connected to NATS");
    nodes[0].process.kill();
    crate::until("it has moved", || host.metric("connections_total") == 2);
}

#[test]
fn a_bus_with_the_originals_encryption_is_bridged_only_under_tls() {
    let secrets = Secrets::new();
    let (tls, trust) = secrets.self_signed(IsCa::NoCa, "");
    let keyed = |nats: &Nats, login: &str| {
        Host::start_with(&(file(&both_ways("'/a'"), &nats.address) + login), |config, folder| {
            config.legacy_key_file = Some(folder.legacy_key_file())
        })
    };
    keyed(&Nats::start(""), "").gateway.logged("encryption requires TLS, and it does not offer it");

    let nats = Nats::start(&format!("{tls}\nallow_non_tls: true"));
    let host = keyed(&nats, &trust);
    host.gateway.logged("is connected to NATS");
    let options = host.bus.options.clone().legacy_key_file(host.bus.folder.legacy_key_file());
    let (mut local, mut plain) = (subscribed(&options, "/a"), nats.client(">"));
    send(&local, "pub", "/a", "out");
    assert_eq!(plain.receive().payload, b"out");
    plain.publish("fims.a", &[], "in");
    assert_eq!(next(&mut local).body(), b"in");
}

#[test]
fn a_server_certificate_that_says_it_is_an_authority_is_refused_with_the_remedy() {
    let secrets = Secrets::new();
    let (tls, trust) = secrets.self_signed(IsCa::Ca(BasicConstraints::Unconstrained), "");
    assert_refused(&Nats::start(&tls), &trust, "basicConstraints=critical,CA:FALSE");
    let (tls, trust) = secrets.self_signed(IsCa::ExplicitNoCa, "");
    assert_admitted(&Nats::start(&tls), &trust);
}

#[test]
fn the_tls_handshake_can_come_first() {
    let secrets = Secrets::new();
    let (tls, trust) = secrets.self_signed(IsCa::NoCa, "handshake_first: true");
    let Some(nats) = Nats::start_recent(&tls) else {
        return fims_testkit::skip("TLS-first handshakes, which need nats-server 2.10");
    };
    assert_admitted(&nats, &format!("{trust}tls_first = true"));
    assert_refused(&nats, &trust, "set tls_first = true");
}

#[test]
fn tls_checks_both_ends_and_is_never_given_up() {
    let secrets = Secrets::new();
    let authority = |name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer =
            CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
        (secrets.save(name, &issuer.pem()), issuer)
    };
    let ((ca, issuer), (other_ca, _)) = (authority("ca"), authority("other"));
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["nats.test".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    let (certificate, key) =
        (secrets.save("pem", &certificate.pem()), secrets.save("key", &key.serialize_pem()));
    let nats = Nats::start(&format!(
        "tls {{ cert_file: {certificate}, key_file: {key}, ca_file: {ca}, verify: true, timeout: 60 }}"
    ));

    let ours = format!("certificate_file = {certificate}\nkey_file = {key}");
    assert_admitted(&nats, &format!("ca_file = {ca}\nserver_name = 'nats.test'\n{ours}"));
    assert_refused(
        &nats,
        &format!("ca_file = {other_ca}\nserver_name = 'nats.test'\n{ours}"),
        "UnknownIssuer",
    );
    assert_refused(&nats, &format!("ca_file = {ca}\n{ours}"), "not valid for");
    assert_refused(&nats, &format!("ca_file = {ca}\nserver_name = 'nats.test'"), "");
    assert_refused(&Nats::start(""), &format!("ca_file = {ca}"), "does not offer it");
}
