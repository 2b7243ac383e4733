use std::process::{Child, Command};

use fims_broker::{Broker, Config, Stats};

use crate::bus::Bus;
use crate::folder::Folder;
use crate::wait::until;

/// A broker in the test's own process.
pub struct Embedded {
    running: Option<Broker>,
    config: Config,
}

impl Bus<Embedded> {
    /// With the default settings.
    pub fn start() -> Self {
        Self::start_with(|_, _| {})
    }

    /// With the settings that `adjust` leaves. It can put the files that they name in the folder.
    pub fn start_with(adjust: impl FnOnce(&mut Config, &Folder)) -> Self {
        let (folder, mut config) = (Folder::default(), Config::default());
        config.socket = folder.socket();
        adjust(&mut config, &folder);
        let (socket, running) = (config.socket.clone(), Some(Broker::start(&config).unwrap()));
        Self::new(Embedded { running, config }, socket, folder)
    }
}

impl Embedded {
    /// The running broker. Its counters can be read without adding a client to them.
    pub fn broker(&self) -> &Broker {
        self.running.as_ref().expect("the broker is stopped")
    }

    /// What it was started with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Shuts it down, and gives its final counters.
    pub fn stop(&mut self) -> Stats {
        self.running.take().expect("the broker is stopped").stop().unwrap()
    }

    /// Starts it after [`stop`](Self::stop), on the same socket.
    pub fn start_again(&mut self) {
        self.running = Some(Broker::start(&self.config).unwrap());
    }

    /// Waits until a client in this process has a subscription.
    #[track_caller]
    pub fn wait_until_subscribed(&self, pid: u32) {
        until("it has subscribed", || {
            let clients = self.broker().stats().clients;
            clients.iter().any(|client| client.pid == pid && client.subscriptions > 0)
        });
    }

    /// Starts a tool and waits for its subscription. The tools end when their broker does.
    #[track_caller]
    pub fn spawn_subscribed(&self, mut command: Command) -> Child {
        let child = command.spawn().unwrap();
        self.wait_until_subscribed(child.id());
        child
    }
}
