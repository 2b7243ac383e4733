//! Who may open a WebSocket, and who may read the metrics.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use fims_os::key_file::read_secret;
use fims_os::text::name_invisible;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::uri::Authority;
use subtle::ConstantTimeEq;

use crate::arguments::Arguments;

/// The subprotocol. A page cannot set headers, so it offers its token in hex as a second one.
pub const PROTOCOL: &str = "fims.flow.1";
const TOKEN_PROTOCOL: &str = "fims.token.";

const TOKEN_CHARACTERS: std::ops::RangeInclusive<usize> = 16..=512;
const TOKEN_FILE_BYTES_MAX: usize = 4096;

pub type Refusal = (StatusCode, &'static str);

pub struct Admission {
    pub token: String,
    /// Whether the token was made at this start, so that no scraper can have been given it.
    is_random: bool,
    origins: Vec<String>,
}

impl Admission {
    pub fn new(
        Arguments { listen, token_file, allow_origin, .. }: &Arguments,
    ) -> anyhow::Result<Self> {
        let token = match token_file {
            Some(path) => read_token(path)
                .with_context(|| format!("cannot use the token file {}", path.display()))?,
            None => {
                ensure!(
                    listen.ip().is_loopback(),
                    "{listen} is not a loopback address, so it needs --token-file"
                );
                format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?)
            }
        };
        Ok(Self { token, is_random: token_file.is_none(), origins: allow_origin.clone() })
    }

    pub fn check_peer(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.check_origin(headers)?;
        self.check_token(headers)
    }

    /// A stranger can point a name of theirs at this host, and their page could then read what is open.
    pub fn check_scraper(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.check_origin(headers)?;
        match self.check_token(headers) {
            Err(_) if self.is_random && is_loopback(&host(headers)) => Ok(()),
            Err(_) if self.is_random => {
                Err((StatusCode::FORBIDDEN, "without a token, only a loopback name may be used"))
            }
            verdict => verdict,
        }
    }

    fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let offered = || {
            let hex =
                protocols(headers).find_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL))?;
            base16ct::mixed::decode_vec(hex).ok()
        };
        let shown = offered().or(bearer.map(|(_, token)| token.trim().into())).unwrap_or_default();
        let why = match self.is_random {
            _ if shown.ct_eq(self.token.as_bytes()).into() => return Ok(()),
            true => {
                "its token is missing or wrong; use the link that the gateway gave at its latest start, or start it with --token-file"
            }
            false => "its token is missing or wrong; use the one in the gateway's --token-file",
        };
        Err((StatusCode::UNAUTHORIZED, why))
    }

    fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let origin = text(headers, header::ORIGIN).unwrap_or_default().to_ascii_lowercase();
        let is_own_page = origin.split_once("://").is_some_and(|(_, rest)| rest == host(headers));
        // Every browser sends one, and any other program can send what it likes.
        match !headers.contains_key(header::ORIGIN) || is_own_page || self.origins.contains(&origin)
        {
            true => Ok(()),
            false => Err((StatusCode::FORBIDDEN, "its origin is not allowed (--allow-origin)")),
        }
    }
}

pub fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter();
    lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim)
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn host(headers: &HeaderMap) -> String {
    text(headers, header::HOST).unwrap_or_default().to_ascii_lowercase()
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let file = read_secret(path, TOKEN_FILE_BYTES_MAX)?;
    let text = str::from_utf8(&file).ok().context("it must be ASCII, and not UTF-16")?;
    let token = text.trim_start_matches('\u{feff}').trim_ascii();
    if let Some(name) = name_invisible(token) {
        bail!("the token holds {name}");
    }
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token must be one line of ASCII with no spaces"
    );
    ensure!(
        TOKEN_CHARACTERS.contains(&token.len()),
        "the token must have {} to {} characters; `openssl rand -hex 16` makes one",
        TOKEN_CHARACTERS.start(),
        TOKEN_CHARACTERS.end()
    );
    Ok(token.to_owned())
}
