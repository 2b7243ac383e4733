//! The clients that come and go, so that takeovers meet every stage of a connection.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;
use fims_wire::subscription::{self, Subscription};
use fims_wire::{Dialect, Frame};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{Shutdown, shutdown};

use super::traffic::Signals;
use crate::systems::{LOSS_TIMEOUT, relay};
use crate::workload::Playback;

const ONE_SHOT_INTERVAL: Duration = Duration::from_millis(3);

const NAME: &[u8] = b"visitor";

/// A client in mid-handshake.
pub struct Visitor {
    socket: OwnedFd,
    unsent: Vec<Vec<u8>>,
}

impl Visitor {
    /// Connects, and sends so many of the handshake's two packets.
    pub fn begin(path: &Path, packets: usize) -> anyhow::Result<Self> {
        let socket = relay::dial(path)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(LOSS_TIMEOUT))?;
        let mut unsent = vec![relay::receive(&socket, &mut [0; 8])?.to_vec(), NAME.to_vec()];
        unsent.drain(..packets).try_for_each(|packet| relay::send(&socket, &packet))?;
        Ok(Self { socket, unsent })
    }

    pub fn subscribe(mut self) -> anyhow::Result<()> {
        let body = &subscription::encode(&[Subscription::to("/loadgen_quiet")])?;
        self.send(Frame { method: subscription::METHOD, body, ..Frame::default() })?;
        let mut buffer = [0; 256];
        let answer = Frame::parse(relay::receive(&self.socket, &mut buffer)?, Dialect::Long)?;
        ensure!(answer.body == subscription::ACCEPTED, "a handshake did not outlast a takeover");
        Ok(())
    }

    fn send(&mut self, frame: Frame<'_>) -> anyhow::Result<()> {
        let mut packet = Vec::new();
        Frame { process_name: NAME, ..frame }.append_to(&mut packet, Dialect::Long)?;
        let mut packets = self.unsent.drain(..).chain([packet]);
        Ok(packets.try_for_each(|packet| relay::send(&self.socket, &packet))?)
    }
}

/// Sends each message on a connection of its own, as scripts do, and says how many.
pub fn send_one_shots(path: &Path, mut script: Playback, signals: &Signals) -> anyhow::Result<u64> {
    while !signals.is_over.load(Ordering::Relaxed) {
        let step = script.advance();
        let (method, uri) = (step.method.as_bytes(), step.uri.as_bytes());
        let mut visitor = Visitor::begin(path, 0)?;
        visitor.send(Frame { method, uri, body: &step.body, ..Frame::default() })?;
        // A broker that is being started has a copy of the socket for a moment, so closing this one
        // would not hang up.
        shutdown(&visitor.socket, Shutdown::Both)?;
        drop(visitor);
        std::thread::sleep(ONE_SHOT_INTERVAL);
    }
    Ok(script.sent)
}
