//! Making a connection. Files are read anew for each, so that a renewed secret or certificate needs
//! no restart.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use log::warn;
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::link::{Link, Reader};
use super::{Address, Login, Tls, longer, printable};
use crate::bridge::logic::protocol::{Info, Operation, PING, PONG};

/// For each round trip, and not for the whole, which takes up to seven.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Between two attempts that run side by side, so that a silent address holds up no other.
const STAGGER: Duration = Duration::from_millis(100);

const DISCOVERED_MAX: usize = 64;

#[derive(Debug)]
pub struct Dial {
    pub servers: Vec<Address>,
    pub logins: Vec<Login>,
    pub tls: Tls,
}

impl Dial {
    /// Fails if the files could never make a connection.
    pub fn check(&self) -> anyhow::Result<()> {
        self.logins.iter().try_for_each(|login| login.add_to(&mut json!({}), ""))?;
        self.tls.check()
    }

    /// The servers to try, in a random order, and the one that is being left last.
    pub fn candidates(&self, left: Option<&Link>) -> Vec<Address> {
        let mut servers = self.servers.clone();
        if let Some(Link { info, address, .. }) = left {
            // A node that a server names must prove the name which that server has proved.
            let named = info.connect_urls.iter().filter_map(|url| Address::parse(url));
            let named =
                named.map(|Address { host, port, .. }| Address { host, port, ..address.clone() });
            let is_new = |one: &Address| self.servers.iter().all(|it| it.place() != one.place());
            servers.extend(named.filter(is_new).take(DISCOVERED_MAX));
        }
        fastrand::shuffle(&mut servers);
        servers.sort_by_key(|one| left.is_some_and(|left| left.address.place() == one.place()));
        servers
    }

    /// Keeps trying each until one admits the bridge.
    pub async fn connect(&self, servers: &[Address], first_delay: Duration) -> Link {
        let keep_trying = async |address: &Address| {
            let (mut delay, mut last_cause) = (first_delay, String::new());
            loop {
                // A fleet must not come back all at once.
                sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                let opened = match lookup_host(address.place()).await {
                    Ok(peers) => self.open_any(address, peers.collect()).await,
                    Err(cause) => Err(cause.into()),
                };
                let cause = match opened {
                    Ok(link) => return link,
                    Err(cause) => printable(&cause),
                };
                if cause != last_cause {
                    let host = address.host.escape_debug();
                    warn!("the bridge cannot connect to NATS at {host}, and keeps trying: {cause}");
                }
                (last_cause, delay) = (cause, longer(delay));
            }
        };
        staggered(servers.iter().map(keep_trying)).next().await.expect("the file names a server")
    }

    async fn open_any(&self, address: &Address, peers: Vec<SocketAddr>) -> anyhow::Result<Link> {
        let open = async |peer| self.open(address, peer).await.context(peer);
        let (mut attempts, mut failures) = (staggered(peers.into_iter().map(open)), Vec::new());
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(link) => return Ok(link),
                Err(cause) => failures.push(format!("{cause:#}")),
            }
        }
        failures.sort_unstable();
        Err(anyhow!(failures.join("; ")))
    }

    pub async fn open(&self, address: &Address, peer: SocketAddr) -> anyhow::Result<Link> {
        let link = self.greet(address.clone(), peer).await?;
        ensure!(link.info.headers, "it has no headers, which came with NATS 2.2");
        within(2, self.log_in(link)).await
    }

    async fn greet(&self, mut address: Address, peer: SocketAddr) -> anyhow::Result<Link> {
        let mut stream = within(1, TcpStream::connect(peer)).await?;
        stream.set_nodelay(true)?;
        // What the kernel still holds when the bridge gives a connection up must not arrive later.
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
        if self.tls.is_first {
            let mut stream = (within(2, self.tls.connect(stream, &address.tls_name)).await)
                .context("tls_first is set, which needs handshake_first on the server")?;
            let info = within(1, read_info(&mut stream)).await?;
            return Ok(Link::new(stream, address, peer, info));
        }
        let info = (within(1, read_info(&mut stream)).await)
            .context("it sent no greeting (if it has handshake_first, set tls_first = true)")?;
        address.needs_tls |= info.tls_required;
        let Some(why) = self.tls.required_by.or(address.needs_tls.then_some("its cluster")) else {
            return Ok(Link::new(stream, address, peer, info));
        };
        ensure!(
            info.tls_required || info.tls_available,
            "{why} requires TLS, and it does not offer it"
        );
        let stream = within(2, self.tls.connect(stream, &address.tls_name)).await?;
        Ok(Link::new(stream, address, peer, info))
    }

    async fn log_in(&self, mut link: Link) -> anyhow::Result<Link> {
        let mut options = json!({
            "name": "fims-gateway", "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "protocol": 1,
            "verbose": false, "pedantic": false, "echo": false, "headers": true, "no_responders": true,
        });
        self.logins.iter().try_for_each(|login| login.add_to(&mut options, &link.info.nonce))?;
        link.writer.write_all(format!("CONNECT {options}\r\nPING\r\n").as_bytes()).await?;
        // An account's own limits come in an `INFO` after the first `PONG`.
        let mut first_pong: Option<Instant> = None;
        loop {
            match link.reader.next()? {
                None => link.reader.fill().await?,
                Some(Operation::Pong) => match first_pong.replace(Instant::now()) {
                    Some(first) => return Ok(Link { round_trip: first.elapsed(), ..link }),
                    None => link.writer.write_all(PING).await?,
                },
                Some(Operation::Ping) => link.writer.write_all(PONG).await?,
                Some(Operation::Info(info)) => link.info = *info,
                Some(Operation::Error(text)) => bail!("{}", text.to_lowercase()),
                Some(_) => {}
            }
        }
    }
}

fn staggered<T>(
    attempts: impl Iterator<Item = impl Future<Output = T>>,
) -> FuturesUnordered<impl Future<Output = T>> {
    let delayed = |(attempt, turn)| async move {
        sleep(STAGGER * turn).await;
        attempt.await
    };
    attempts.zip(0..).map(delayed).collect()
}

async fn within<T>(
    round_trips: u32,
    step: impl Future<Output = Result<T, impl Into<anyhow::Error>>>,
) -> anyhow::Result<T> {
    let outcome = timeout(ANSWER_TIMEOUT * round_trips, step).await;
    outcome.ok().context("it does not answer")?.map_err(Into::into)
}

async fn read_info(stream: impl AsyncRead + Unpin) -> anyhow::Result<Info> {
    let mut reader = Reader::new(stream);
    loop {
        reader.fill().await?;
        match reader.next()? {
            Some(Operation::Info(info)) => return Ok(*info),
            Some(_) => bail!("it does not speak NATS"),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::process::Command;

    use super::*;

    #[tokio::test]
    async fn every_address_of_a_name_is_tried() {
        let mut command = Command::new("nats-server");
        let nats = fims_testkit::Process::start(command.args(["-a", "127.0.0.1", "-p", "-1"]));
        let good = nats.logged_after("client connections on ").parse().unwrap();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let closed = TcpListener::bind("127.0.9.9:0").unwrap().local_addr().unwrap();
        let dial = Dial { servers: Vec::new(), logins: Vec::new(), tls: Tls::default() };
        let peers = vec![silent.local_addr().unwrap(), closed, good];
        let link = dial.open_any(&Address::parse("nats.test").unwrap(), peers).await;
        assert_eq!(link.unwrap().peer, good);
    }
}
