//! Making a connection. Files are read anew for each, so that a renewed secret or certificate needs
//! no restart.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;
use tokio::net::TcpStream;

use super::link::{Link, Reader};
use super::{Address, Login, Tls};
use crate::bridge::logic::protocol::{Info, Operation, PING, PONG};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

const DISCOVERED_MAX: usize = 64;

#[derive(Debug)]
pub struct Dial {
    pub servers: Vec<Address>,
    pub login: Option<Login>,
    pub tls: Tls,
}

impl Dial {
    /// Fails if the files could never make a connection.
    pub fn check(&self) -> anyhow::Result<()> {
        self.login.iter().try_for_each(|login| login.add_to(&mut json!({}), ""))?;
        self.tls.check()
    }

    /// Tries them in any order.
    pub async fn open_any(&self, servers: &[Address]) -> anyhow::Result<Link> {
        let (mut order, mut failures) = (Vec::from_iter(servers), Vec::new());
        fastrand::shuffle(&mut order);
        for address in order {
            match self.open(address).await {
                Ok(link) => return Ok(link),
                Err(cause) => {
                    failures.push(format!("{}:{}: {cause:#}", address.host, address.port))
                }
            }
        }
        failures.sort_unstable();
        Err(anyhow!(failures.join("; ")))
    }

    pub async fn open(&self, address: &Address) -> anyhow::Result<Link> {
        let opening = async { self.log_in(self.greet(address).await?).await };
        tokio::time::timeout(CONNECT_TIMEOUT, opening).await.ok().context("it does not answer")?
    }

    /// The servers to try once this one has been lost.
    pub fn servers_after(&self, lost: &Info) -> Vec<Address> {
        let mut servers = self.servers.clone();
        let has_tls =
            lost.tls_required || self.tls.is_required() || servers.iter().any(|it| it.needs_tls);
        // Otherwise a node that the cluster has named could not be told from an impostor.
        if self.tls.server_name.is_some() || !has_tls {
            let is_new =
                |one: &Address| self.servers.iter().all(|known| known.place() != one.place());
            let named =
                lost.connect_urls.iter().filter_map(|url| Address::parse(url)).filter(is_new);
            servers.extend(
                named.take(DISCOVERED_MAX).map(|one| Address { needs_tls: has_tls, ..one }),
            );
        }
        servers
    }

    async fn greet(&self, address: &Address) -> anyhow::Result<Link> {
        let stream = TcpStream::connect(address.place()).await?;
        stream.set_nodelay(true)?;
        // What the kernel still holds when the bridge gives a connection up must not arrive later.
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
        let mut reader = Reader::new(stream);
        let info = loop {
            reader.fill().await?;
            match reader.next()? {
                Some(Operation::Info(info)) => break *info,
                Some(_) => bail!("it does not speak NATS"),
                None => {}
            }
        };
        ensure!(info.headers, "it has no headers, which came with NATS 2.2");
        if !(address.needs_tls || self.tls.is_required() || info.tls_required) {
            return Ok(Link::new(reader.stream, address.clone(), info));
        }
        ensure!(
            info.tls_required || info.tls_available,
            "TLS is required, and it does not offer it"
        );
        Ok(Link::new(self.tls.connect(reader.stream, &address.host).await?, address.clone(), info))
    }

    async fn log_in(&self, mut link: Link) -> anyhow::Result<Link> {
        let mut options = json!({
            "name": "fims-gateway", "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "protocol": 1,
            "verbose": false, "pedantic": false, "echo": false, "headers": true, "no_responders": true,
        });
        self.login.iter().try_for_each(|login| login.add_to(&mut options, &link.info.nonce))?;
        link.writer.write_all(format!("CONNECT {options}\r\nPING\r\n").as_bytes()).await?;
        // An account's own limits come in an `INFO` after the first `PONG`.
        let mut has_ponged = false;
        loop {
            match link.reader.next()? {
                None => link.reader.fill().await?,
                Some(Operation::Pong) if std::mem::replace(&mut has_ponged, true) => {
                    return Ok(link);
                }
                Some(Operation::Pong) => link.writer.write_all(PING).await?,
                Some(Operation::Ping) => link.writer.write_all(PONG).await?,
                Some(Operation::Info(info)) => link.info = *info,
                Some(Operation::Error(text)) => bail!("{}", text.to_lowercase()),
                Some(_) => {}
            }
        }
    }
}
