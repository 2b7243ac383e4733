//! Reading the bridge's file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use fims_os::text::name_invisible;
use fims_os::uri::doubt_about_prefix;
use fims_wire::uri::{REPLY_PREFIX, covers, is_subscribable, segments};
use serde::Deserialize;
use toml::Spanned;

use super::files::read_text;
use super::logic::{Filter, Policy, Selector, USUAL_INBOX_PREFIX, is_under};
use super::nats::{Address, Dial, Login, Tls, tls};

/// In each direction. A subscription list has room for these and the replies.
const PREFIXES_MAX: usize = 254;

const USUAL_METHODS: [&str; 5] = ["pub", "set", "get", "post", "del"];

#[derive(Debug)]
pub struct Config {
    pub(super) policy: Policy,
    pub(super) nats: Dial,
    /// The first method that stands for a usual one.
    misnamed: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    mount: Option<Spanned<Prefix>>,
    stale_after: Option<Time>,
    clocks_agree: Option<bool>,
    reply_timeout: Option<Time>,
    nats: Nats,
    #[serde(default)]
    export: Vec<Entry<ExportedPrefix>>,
    #[serde(default)]
    import: Vec<Entry<Prefix>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nats {
    servers: Filled<Server>,
    subject: Option<Root>,
    inbox_prefix: Option<InboxPrefix>,
    credentials_file: Option<PathBuf>,
    nkey_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    user: Option<String>,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    certificate_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    server_name: Option<HostName>,
    #[serde(default)]
    tls_first: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<P> {
    prefixes: Filled<Spanned<P>>,
    methods: Filled<Spanned<Method>>,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<T>")]
struct Filled<T>(Vec<T>);

impl<T> TryFrom<Vec<T>> for Filled<T> {
    type Error = &'static str;

    fn try_from(list: Vec<T>) -> Result<Self, Self::Error> {
        if list.is_empty() { Err("this list is empty") } else { Ok(Self(list)) }
    }
}

/// Strings that are checked as they are read, so that a refusal has its line.
macro_rules! checked {
    ($($name:ident($value:ty) = $check:ident;)*) => {$(
        #[derive(Deserialize)]
        #[serde(try_from = "String")]
        struct $name($value);

        impl TryFrom<String> for $name {
            type Error = anyhow::Error;

            fn try_from(text: String) -> anyhow::Result<Self> {
                $check(&text).map(Self)
            }
        }
    )*};
}

checked! {
    Prefix(String) = prefix;
    ExportedPrefix(String) = exported_prefix;
    Method(String) = method;
    Root(String) = root;
    InboxPrefix(String) = tokens;
    HostName(String) = host_name;
    Server(Address) = server;
    Time(Duration) = time;
}

impl Config {
    /// Also reads the files that it names, which are relative to its own folder.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let load = || {
            let config = Self::parse(&read_text(path)?, folder)?;
            let cause = config.nats.check().err().map(|cause| format!("{cause:#}"));
            cause.map_or(Ok(config), |cause| bail!(with_invisible(&cause, &cause)))
        };
        load().with_context(|| format!("cannot use the bridge file {}", path.display()))
    }

    /// What `--check` adds: the faults with which a gateway can still pass other messages, or wait.
    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(misnamed) = &self.misnamed {
            bail!("the bridge file, {misnamed}");
        }
        self.nats.tls.check_dates()
    }

    fn parse(text: &str, folder: &Path) -> anyhow::Result<Self> {
        let at = |start, what: &str| {
            let index = text.get(..start).unwrap_or_default().matches('\n').count();
            let what = format!("line {}: {}", index + 1, what.replace(char::is_control, " "));
            with_invisible(&what, text.lines().nth(index).unwrap_or_default())
        };
        let meant = |start, prefix: String| {
            if let Some(doubt) = doubt_about_prefix(&prefix) {
                log::warn!("the bridge file, {}", at(start, &doubt));
            }
            prefix
        };
        let document: Document = toml::from_str(text)
            .map_err(|error| anyhow!(at(error.span().map_or(0, |it| it.start), error.message())))?;
        let Document { mount, stale_after, clocks_agree, reply_timeout, mut nats, export, import } =
            document;
        ensure!(
            !export.is_empty() || !import.is_empty(),
            "it has no [[export]] and no [[import]], so nothing would cross"
        );
        let mut misnamed = None;
        let methods =
            export.iter().map(|it| &it.methods).chain(import.iter().map(|it| &it.methods));
        for method in methods.flat_map(|methods| &methods.0) {
            let name = &method.get_ref().0;
            if !USUAL_METHODS.contains(&name.as_str()) {
                let what =
                    format!("{name:?} matches only itself, and programs send {USUAL_METHODS:?}");
                let what = at(method.span().start, &what);
                log::warn!("the bridge file, {what}");
                misnamed = misnamed.or(is_misnamed(name).then_some(what));
            }
        }
        let policy = Policy {
            inbox_prefix: nats.inbox_prefix.take().map_or(USUAL_INBOX_PREFIX.into(), |it| it.0),
            root: nats.subject.take().map_or("fims".to_owned(), |root| root.0),
            mount: mount
                .map(|it| meant(it.span().start, it.into_inner().0))
                .filter(|mount| mount != "/")
                .unwrap_or_default(),
            export: filter(export, |it| meant(it.span().start, it.into_inner().0)),
            import: filter(import, |it| meant(it.span().start, it.into_inner().0)),
            stale_after: stale_after.map_or(Duration::from_secs(2), |time| time.0),
            clocks_agree: clocks_agree.unwrap_or(true),
            reply_timeout: reply_timeout.map_or(Duration::from_secs(60), |time| time.0),
        };
        ensure!(
            [&policy.export, &policy.import]
                .iter()
                .all(|filter| filter.prefixes().count() <= PREFIXES_MAX),
            "each direction takes at most {PREFIXES_MAX} prefixes; name a wider one"
        );
        let Policy { root, inbox_prefix, .. } = &policy;
        ensure!(
            !is_under(root, inbox_prefix) && !is_under(inbox_prefix, root),
            "neither of subject and inbox_prefix may begin with the other"
        );
        Ok(Self { policy, nats: dial(nats, folder)?, misnamed })
    }
}

fn with_invisible(message: &str, source: &str) -> String {
    name_invisible(source).map_or(message.into(), |name| format!("{message}; it has {name}"))
}

/// A site may have methods of its own, but would not choose one so like a usual one.
fn is_misnamed(method: &str) -> bool {
    let method = method.to_ascii_lowercase();
    !method.bytes().all(|byte| byte.is_ascii_graphic())
        || USUAL_METHODS.iter().any(|usual| method.starts_with(usual) || usual.starts_with(&method))
        || ["put", "request", "reply", "all", "any"].contains(&method.as_str())
}

fn filter<P>(entries: Vec<Entry<P>>, text: impl Fn(Spanned<P>) -> String) -> Filter {
    let selector = |Entry { prefixes, methods }: Entry<P>| Selector {
        prefixes: prefixes.0.into_iter().map(&text).collect(),
        methods: methods.0.into_iter().map(|method| method.into_inner().0).collect(),
    };
    Filter(entries.into_iter().map(selector).collect())
}

fn dial(nats: Nats, folder: &Path) -> anyhow::Result<Dial> {
    let placed = |file: Option<PathBuf>| file.map(|file| folder.join(file));
    ensure!(
        nats.user.is_some() == nats.password_file.is_some(),
        "user and password_file go together"
    );
    ensure!(
        nats.certificate_file.is_some() == nats.key_file.is_some(),
        "certificate_file and key_file go together"
    );
    let logins = [
        placed(nats.credentials_file).map(Login::Credentials),
        placed(nats.nkey_file).map(Login::Nkey),
        placed(nats.token_file).map(Login::Token),
        nats.user
            .zip(placed(nats.password_file))
            .map(|(user, file)| Login::Password { user, file }),
    ];
    // A server's auth callout can ask for one of each pair.
    ensure!(
        logins.chunks(2).all(|pair| pair.iter().any(Option::is_none)),
        "give only one of credentials_file and nkey_file, and only one of token_file and user"
    );
    let servers: Vec<_> = nats.servers.0.into_iter().map(|server| server.0).collect();
    let tls_settings = [
        (servers.iter().any(|server| server.needs_tls), "a tls:// address in the file"),
        (nats.ca_file.is_some(), "ca_file"),
        (nats.certificate_file.is_some(), "certificate_file"),
        (nats.server_name.is_some(), "server_name"),
        (nats.tls_first, "tls_first"),
    ];
    Ok(Dial {
        servers,
        logins: logins.into_iter().flatten().collect(),
        tls: Tls {
            required_by: tls_settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name)),
            is_first: nats.tls_first,
            ca_file: placed(nats.ca_file),
            certificate: placed(nats.certificate_file).zip(placed(nats.key_file)),
            server_name: nats.server_name.map(|name| name.0),
        },
    })
}

/// In its canonical spelling.
fn prefix(text: &str) -> anyhow::Result<String> {
    let is_wildcard = |segment: &[u8]| matches!(segment, [.., b'*'] | b">" | b"#");
    ensure!(
        text.starts_with('/')
            && text.trim() == text
            && text.len() <= fims_wire::FIELD_BYTES_MAX
            && !segments(text.as_bytes()).any(is_wildcard),
        "{text:?} is no prefix; expected one such as \"/site\", which covers all below it"
    );
    ensure!(
        !covers(REPLY_PREFIX.as_bytes(), text.as_bytes()),
        "replies follow their requests, so {REPLY_PREFIX} is not to be named"
    );
    let parts: Vec<_> = text.split('/').filter(|segment| !segment.is_empty()).collect();
    Ok(format!("/{}", parts.join("/")))
}

fn exported_prefix(text: &str) -> anyhow::Result<String> {
    let prefix = prefix(text)?;
    ensure!(
        is_subscribable(prefix.as_bytes()),
        "{text:?} cannot be subscribed to; expected / and then only A-Z a-z 0-9 - . / _"
    );
    Ok(prefix)
}

fn method(text: &str) -> anyhow::Result<String> {
    let is_misspelt = |usual: &&str| *usual != text && usual.eq_ignore_ascii_case(text);
    if let Some(usual) = USUAL_METHODS.into_iter().find(is_misspelt) {
        bail!("case matters in a method, and programs send {usual:?}");
    }
    ensure!(
        !text.is_empty() && !text.contains([' ', ',', '*']),
        "{text:?} is no method; list each by itself, as in [\"pub\", \"set\"]"
    );
    ensure!(!text.starts_with("sub"), "a method that begins with \"sub\" is for the broker alone");
    Ok(text.to_owned())
}

fn host_name(text: &str) -> anyhow::Result<String> {
    tls::name(text).map(|_| text.to_owned())
}

fn root(text: &str) -> anyhow::Result<String> {
    ensure!(!text.starts_with(USUAL_INBOX_PREFIX), "{text:?} is where NATS's replies go");
    tokens(text)
}

fn tokens(text: &str) -> anyhow::Result<String> {
    let is_token = |token: &str| {
        !token.is_empty()
            && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    ensure!(
        text.len() <= 255 && text.split('.').all(is_token),
        "{text:?} cannot begin the subjects; expected words such as \"fims\" or \"fleet.fims\""
    );
    Ok(text.to_owned())
}

fn server(text: &str) -> anyhow::Result<Address> {
    // Not quoted, as it contains a secret.
    ensure!(
        !text.contains('@'),
        "a server's address takes no login; use user and password_file, or token_file"
    );
    Address::parse(text)
        .with_context(|| format!("{text:?} is no server; expected one such as \"nats://host:4222\" or \"tls://host:4222\""))
}

fn time(text: &str) -> anyhow::Result<Duration> {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(86_400);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| allowed.contains(time))
        .with_context(|| format!("{text:?} is no time from \"10ms\" to \"24h\""))
}
