//! How to reach NATS, and as whom.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::{ConnectOptions, ServerAddr, ServerInfo};

use crate::files::read_text;

/// After three without a reply the server counts as gone.
const PING_INTERVAL: Duration = Duration::from_secs(2);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

const DISCOVERED_MAX: usize = 64;

#[derive(Debug)]
pub struct Dial {
    pub servers: Vec<ServerAddr>,
    pub login: Option<Login>,
    pub ca_file: Option<PathBuf>,
    /// With its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<String>,
}

/// Secrets stay in files of their own.
#[derive(Debug)]
pub enum Login {
    Credentials(PathBuf),
    Nkey(PathBuf),
    Token(PathBuf),
    Password { user: String, file: PathBuf },
}

impl Dial {
    /// Reads the files anew, so that a renewed secret or certificate needs no restart.
    pub fn options(&self) -> anyhow::Result<ConnectOptions> {
        let options = ConnectOptions::new()
            .name("fims-gateway")
            .no_echo()
            .ping_interval(PING_INTERVAL)
            .connection_timeout(CONNECT_TIMEOUT);
        let mut options = match &self.login {
            None => options,
            Some(Login::Credentials(file)) => options
                .credentials(&(secret(file)?.replace('\r', "") + "\n"))
                .with_context(|| format!("{} holds no NATS credentials", file.display()))?,
            Some(Login::Nkey(file)) => options.nkey(secret(file)?),
            Some(Login::Token(file)) => options.token(secret(file)?),
            Some(Login::Password { user, file }) => {
                options.user_and_password(user.clone(), secret(file)?)
            }
        };
        if let Some(file) = &self.ca_file {
            options = options.add_root_certificates(pem(file)?);
        }
        if let Some((certificate, key)) = &self.certificate {
            options = options.add_client_certificate(pem(certificate)?, pem(key)?);
        }
        if let Some(name) = &self.server_name {
            options = options.tls_server_name(name);
        }
        Ok(options)
    }

    /// The servers to try once this one has been lost.
    pub fn servers_after(&self, lost: &ServerInfo) -> Vec<ServerAddr> {
        let mut servers = self.servers.clone();
        if self.may_use_discovered(lost.tls_required) {
            let is_new = |one: &ServerAddr| {
                self.servers
                    .iter()
                    .all(|known| (known.host(), known.port()) != (one.host(), one.port()))
            };
            let named =
                lost.connect_urls.iter().filter_map(|url| format!("nats://{url}").parse().ok());
            servers.extend(named.take(DISCOVERED_MAX).filter(is_new));
        }
        servers
    }

    /// Whether a node that the cluster has named can be told from an impostor as well as ours can.
    fn may_use_discovered(&self, server_has_tls: bool) -> bool {
        let asks_for_tls = self.ca_file.is_some()
            || self.certificate.is_some()
            || self.servers.iter().any(ServerAddr::tls_required);
        self.server_name.is_some() || !(server_has_tls || asks_for_tls)
    }
}

fn secret(file: &Path) -> anyhow::Result<String> {
    let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!text.trim().is_empty(), "{} is empty", file.display());
    Ok(text.trim().to_owned())
}

fn pem(file: &Path) -> anyhow::Result<PathBuf> {
    ensure!(secret(file)?.contains("-----BEGIN "), "{} is not a PEM file", file.display());
    Ok(file.to_owned())
}
