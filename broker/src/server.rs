//! Starting and stopping the worker threads.

use std::io;
use std::os::fd::OwnedFd;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fims_os::SendBuffer;
use fims_wire::legacy;
use rustix::net::SocketType;
use tracing::{info, warn};

use crate::driver::{self, Assignment, Runtime};
use crate::sys::{During, Listener, UnixTransport, host};
use crate::{AccessRules, Config, Error, IoDriver, Stats, legacy_key, upkeep};
use fims_broker_logic::{self as logic, ACCEPTING_WORKER, Bus, LastValues, Settings};

/// A running broker. Dropping it stops it as [`stop`](Self::stop) does.
pub struct Broker {
    pub(crate) runtime: Arc<Runtime>,
    threads: Vec<JoinHandle<io::Result<()>>>,
    driver: IoDriver,
    pub(crate) listener: Arc<Listener>,
}

/// Steers a broker from another thread.
#[derive(Clone)]
pub struct Handle(Arc<Runtime>);

// The lanes' locks do not poison, but a handle never takes one.
impl UnwindSafe for Handle {}
impl RefUnwindSafe for Handle {}

impl Handle {
    /// Begins the shutdown, and returns at once.
    pub fn stop(&self) {
        self.0.request_stop();
    }

    /// Replaces the access rules. Each worker applies them to its open connections when it next wakes.
    pub fn set_access(&self, rules: Option<AccessRules>) {
        self.0.bus.access.replace(rules.map(|rules| rules.0));
        self.0.wake_all();
    }

    /// Wakes every worker, waits this long, and says whether all have woken or it is stopping.
    pub fn is_responsive(&self, wait: Duration) -> bool {
        let before = self.0.wakes_handled();
        self.0.wake_all();
        thread::sleep(wait);
        self.0.bus.lifecycle.is_stopping()
            || self.0.wakes_handled().iter().zip(before).all(|(&now, before)| now > before)
    }
}

impl Broker {
    /// Takes the socket and starts the workers. Clients can connect when this returns.
    pub fn start(config: &Config) -> Result<Self, Error> {
        Self::start_quietly(config, None)?.announce(None)
    }

    /// Starts on a listening socket that somebody else made, such as systemd, and leaves it open
    /// for the next broker. The settings for the socket are not used.
    pub fn start_on(config: &Config, socket: OwnedFd) -> Result<Self, Error> {
        Self::start_quietly(config, Some(socket))?.announce(None)
    }

    /// Leaves it to the caller to [`announce`](Self::announce) it.
    pub(crate) fn start_quietly(config: &Config, socket: Option<OwnedFd>) -> Result<Self, Error> {
        let key = Self::prepare(config)?;
        let failed = |cause| Error::Socket { path: "the inherited socket".into(), cause };
        let listener = match socket {
            Some(socket) => Listener::inherit(socket, SocketType::SEQPACKET).map_err(failed)?,
            None => Listener::bind(config)?,
        };
        Self::launch(config, key, Arc::new(listener), carried_message_size(config)?, false)
    }

    /// Finds what is wrong with the settings before any socket is touched, and gives their key.
    pub(crate) fn prepare(config: &Config) -> Result<Option<legacy::Key>, Error> {
        config.validate()?;
        config.legacy_key_file.as_deref().map(legacy_key::load).transpose()
    }

    /// Starts the workers, on the best driver that the settings and the host allow.
    pub(crate) fn launch(
        config: &Config,
        key: Option<legacy::Key>,
        listener: Arc<Listener>,
        message_bytes_max: usize,
        is_paused: bool,
    ) -> Result<Self, Error> {
        let settings = Settings { message_bytes_max, epoch: host::epoch(), ..config.into() };
        let launch = |driver| {
            let last_values = LastValues::new(config.retain.clone(), config.retain_bytes);
            let bus = Bus { legacy_key: key.clone(), last_values, ..Bus::new(settings) };
            if is_paused {
                bus.lifecycle.pause();
            }
            Self::launch_on(config, bus, driver, &listener)
        };
        let (broker, why) = match config.io {
            // Without what came with Linux 6.1, io_uring gains nothing on the whole.
            IoDriver::Auto => match launch(IoDriver::Uring) {
                Ok(broker) => (broker, "this kernel has all that it needs".to_owned()),
                Err(error) => (launch(IoDriver::Epoll)?, error.to_string()),
            },
            forced => (launch(forced)?, "it was asked for".to_owned()),
        };
        info!("driver {}, because {why}", broker.driver);
        Ok(broker)
    }

    /// The last step of a start, from which on the socket's files and the private one's are kept in
    /// place.
    pub(crate) fn announce(mut self, private: Option<Arc<Listener>>) -> Result<Self, Error> {
        let listeners: Vec<_> = private.into_iter().chain([self.listener.clone()]).collect();
        let runtime = self.runtime.clone();
        self.spawn("fims-files".into(), move || {
            upkeep::keep_files(&runtime, &listeners);
            Ok(())
        })
        .map_err(Error::Worker)?;
        let Settings { workers, message_bytes_max, .. } = self.runtime.bus.settings;
        let path = self.listener.path.display();
        info!(
            "listening on {path} with {workers} worker(s); messages up to {message_bytes_max} bytes"
        );
        Ok(self)
    }

    /// Starts a thread that ends when the broker stops.
    pub(crate) fn spawn(
        &mut self,
        name: String,
        work: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        self.threads
            .push(thread::Builder::new().name(name).spawn(work).during("starting a thread")?);
        Ok(())
    }

    /// The driver in use, which is never `Auto`.
    pub fn driver(&self) -> IoDriver {
        self.driver
    }

    /// The counters as they stand.
    pub fn stats(&self) -> Stats {
        logic::stats(&self.runtime.bus, Instant::now())
    }

    /// A handle for other threads, such as one that makes [`wait`](Self::wait) return.
    pub fn handle(&self) -> Handle {
        Handle(self.runtime.clone())
    }

    /// Removes the socket, routes what was already sent, and delivers backlogs for up to three
    /// seconds. Gives the final counters.
    pub fn stop(self) -> Result<Stats, Error> {
        self.runtime.request_stop();
        self.wait()
    }

    /// Waits until a [`Handle`] has stopped it or a worker has failed.
    pub fn wait(mut self) -> Result<Stats, Error> {
        self.join().map_err(Error::Worker)?;
        Ok(self.stats())
    }

    fn join(&mut self) -> io::Result<()> {
        let outcomes: Vec<_> = self.threads.drain(..).map(JoinHandle::join).collect();
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map_err(|_| io::Error::other("it panicked"))?)
    }

    /// Starts every worker on one driver, or none: trying it is the only probe to be trusted.
    fn launch_on(
        config: &Config,
        bus: Bus<UnixTransport>,
        driver: IoDriver,
        listener: &Arc<Listener>,
    ) -> Result<Self, Error> {
        let failed = |cause| Error::Driver { driver, cause };
        bus.access.replace(config.access.clone().map(|rules| rules.0));
        let runtime = Arc::new(Runtime::new(bus).map_err(failed)?);
        let mut broker = Self { runtime, threads: Vec::new(), driver, listener: listener.clone() };
        let runtime = broker.runtime.clone();
        let release = move || {
            upkeep::release_memory(&runtime);
            Ok(())
        };
        broker.spawn("fims-memory".into(), release).map_err(failed)?;
        let cpus = if config.pin_workers { host::allowed_cpus() } else { Vec::new() };
        // The accepting worker comes last, so that no client meets a launch that then fails.
        for index in
            (0..config.workers).filter(|&index| index != ACCEPTING_WORKER).chain([ACCEPTING_WORKER])
        {
            let assignment = Assignment {
                runtime: broker.runtime.clone(),
                index,
                driver,
                cpu: cpus.get(index % cpus.len().max(1)).copied(),
                listener: (index == ACCEPTING_WORKER).then(|| listener.clone()),
                busy_poll: config.busy_poll,
            };
            let (ready, report) = mpsc::channel();
            let work = move || driver::run_worker(assignment, ready);
            broker.spawn(format!("fims-worker-{index}"), work).map_err(failed)?;
            if report.recv().is_err() {
                broker.runtime.request_stop();
                return Err(failed(broker.join().err().unwrap_or(io::ErrorKind::Other.into())));
            }
        }
        Ok(broker)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.runtime.request_stop();
        if let Err(error) = self.join() {
            tracing::error!("{}", Error::Worker(error));
        }
    }
}

fn carried_message_size(config: &Config) -> Result<usize, Error> {
    let buffer = SendBuffer::probe()
        .map_err(|cause| Error::Socket { path: config.socket.clone(), cause })?;
    let carried = buffer.packet_bytes_max();
    if carried < config.max_message_size {
        warn!(
            "messages are limited to {carried} bytes instead of {}, because net.core.wmem_max is {}; \
             to lift that, run: sysctl -w net.core.wmem_max={}",
            config.max_message_size,
            buffer.wmem_max(),
            fims_wire::MESSAGE_BYTES_MAX
        );
    }
    Ok(carried.min(config.max_message_size))
}
