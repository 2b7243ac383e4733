//! Where a server is.

use hyper::Uri;

const USUAL_PORT: u16 = 4222;

#[derive(Clone, Debug)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub needs_tls: bool,
    /// What its certificate must name, unless the file says.
    pub tls_name: String,
}

impl Address {
    /// A host, with `nats://` or `tls://` before it and a port after it if wanted.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("nats", text));
        let needs_tls = scheme.eq_ignore_ascii_case("tls");
        let uri: Uri = format!("nats://{rest}").parse().ok()?;
        let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
        let port = match authority.strip_prefix(host)?.trim_start_matches(':') {
            "" => USUAL_PORT,
            digits => digits.parse().ok()?,
        };
        let is_sound = (needs_tls || scheme.eq_ignore_ascii_case("nats"))
            && !host.is_empty()
            && !text.contains(',');
        let host = host.trim_matches(['[', ']']);
        is_sound.then(|| Self { host: host.into(), port, needs_tls, tls_name: host.into() })
    }

    pub fn place(&self) -> (&str, u16) {
        (&self.host, self.port)
    }
}
