//! Credentials and TLS.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fims_testkit::Folder;
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use serde_json::{Value, json};

use crate::both_ways;
use crate::host::{Host, send};
use crate::nats::Nats;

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
}

fn start(nats: &Nats, login: &str) -> Host {
    Host::start(&format!("{}[nats]\nservers = ['{}']\n{login}", both_ways("'/a'"), nats.address))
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
fn a_credentials_file_admits() {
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
    let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
    let file = section("NATS USER JWT", jwt(&account, &user, claims))
        + &section("USER NKEY SEED", user.seed().unwrap());
    let secrets = Secrets::new();
    assert_admitted(&nats, &format!("credentials_file = {}", secrets.save("creds", &file)));
    assert_refused(&nats, "", "authorization violation");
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
