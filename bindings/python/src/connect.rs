//! Making a connection. A handshake blocks, so it has a thread for as long as it lasts.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use fims_client::stepwise::{Client, sleep};
use fims_client::{Error, Features, Options};
use fims_os::guest::with_signals_blocked;
use pyo3::prelude::*;

use crate::connection::NativeClient;
use crate::error::time_limit;
use crate::operation::{Operation, new_token};
use crate::warnings::keep_warnings;

/// The waits between two looks at that thread double from the first to the second.
const FIRST_LOOK: Duration = Duration::from_micros(200);
const LOOK_INTERVAL_MAX: Duration = Duration::from_millis(50);

/// The fields of `fims._common.Settings`.
#[derive(FromPyObject)]
pub struct Settings {
    name: String,
    socket: Option<PathBuf>,
    key_file: Option<PathBuf>,
    legacy_key_file: Option<PathBuf>,
    timeout: Option<f64>,
    send_timeout: Option<f64>,
    reconnect: bool,
    lane: bool,
}

#[pyfunction]
pub fn connect(settings: Settings) -> PyResult<Operation> {
    keep_warnings();
    let mut options = Options::new(settings.name)
        .features(Features::STATS)
        .connect_timeout(time_limit(settings.timeout)?)
        .reconnect(settings.reconnect)
        .lane(settings.lane);
    options = settings.socket.into_iter().fold(options, Options::socket);
    options = settings.key_file.into_iter().fold(options, Options::key_file);
    options = settings.legacy_key_file.into_iter().fold(options, Options::legacy_key_file);
    if settings.send_timeout.is_some() {
        options = options.send_timeout(time_limit(settings.send_timeout)?);
    }
    Ok(Operation::new(new_token(), async { off_thread(options).await.map(NativeClient::new) }))
}

/// Dropping the future ends the attempts.
async fn off_thread(options: Options) -> Result<Client, Error> {
    let ((_is_wanted, given_up), (done, outcome)) = (mpsc::channel::<()>(), mpsc::channel());
    let pause = move |delay| given_up.recv_timeout(delay) == Err(RecvTimeoutError::Timeout);
    let attempts = move || drop(done.send(Client::connect(&options, pause)));
    with_signals_blocked(|| {
        std::thread::Builder::new().name("fims-connect".into()).spawn(attempts)
    })?;
    let mut interval = FIRST_LOOK;
    loop {
        sleep(interval).await;
        match outcome.try_recv() {
            Err(TryRecvError::Empty) => interval = LOOK_INTERVAL_MAX.min(2 * interval),
            outcome => return outcome.map_err(std::io::Error::other)?,
        }
    }
}
