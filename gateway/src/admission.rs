//! Who may open a WebSocket.

use std::net::IpAddr;

use anyhow::ensure;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::uri::Authority;
use subtle::ConstantTimeEq;

/// The subprotocol. A page cannot set headers, so it offers its token in hex as a second one.
pub const PROTOCOL: &str = "fims.flow.1";
const TOKEN_PROTOCOL: &str = "fims.token.";

const TOKEN_CHARACTERS: std::ops::RangeInclusive<usize> = 16..=512;

pub struct Admission {
    token: Option<String>,
    origins: Vec<String>,
}

impl Admission {
    pub fn new(token_file: Option<&[u8]>, origins: Vec<String>) -> anyhow::Result<Self> {
        Ok(Self { token: token_file.map(token_in).transpose()?, origins })
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        if !self.allows_origin(headers) {
            return Err((StatusCode::FORBIDDEN, "its origin is not allowed (--allow-origin)"));
        }
        let Some(token) = &self.token else { return Ok(()) };
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let offered = || {
            let hex =
                protocols(headers).find_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL))?;
            base16ct::mixed::decode_vec(hex).ok()
        };
        let shown = offered().or(bearer.map(|(_, token)| token.trim().into())).unwrap_or_default();
        match shown.ct_eq(token.as_bytes()).into() {
            true => Ok(()),
            false => Err((StatusCode::UNAUTHORIZED, "its token is missing or wrong")),
        }
    }

    /// For a plain request, which a page makes to its own origin without naming that.
    pub fn check_reader(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let host = text(headers, header::HOST).unwrap_or_default().to_ascii_lowercase();
        if !self.has_token() && !is_loopback(&host) {
            return Err((
                StatusCode::FORBIDDEN,
                "without a token, only a loopback name may be used",
            ));
        }
        self.check(headers)
    }

    fn allows_origin(&self, headers: &HeaderMap) -> bool {
        // Every browser sends one, and any other program can send what it likes.
        if !headers.contains_key(header::ORIGIN) {
            return true;
        }
        let origin = text(headers, header::ORIGIN).unwrap_or_default().to_ascii_lowercase();
        let host = text(headers, header::HOST).unwrap_or_default().to_ascii_lowercase();
        let is_own_page = origin.split_once("://").is_some_and(|(_, rest)| rest == host);
        // A stranger can point a name of theirs at this host, and their page then looks like ours.
        self.origins.contains(&origin) || is_own_page && (self.has_token() || is_loopback(&host))
    }
}

pub fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter();
    lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim)
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

fn token_in(file: &[u8]) -> anyhow::Result<String> {
    let token = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii();
    ensure!(
        token.iter().all(u8::is_ascii_graphic),
        "the token must be one line of ASCII with no spaces, not UTF-16"
    );
    ensure!(
        TOKEN_CHARACTERS.contains(&token.len()),
        "the token must have {} to {} characters; `openssl rand -hex 16` makes one",
        TOKEN_CHARACTERS.start(),
        TOKEN_CHARACTERS.end()
    );
    Ok(String::from_utf8_lossy(token).into_owned())
}
