//! A broker in a process of its own, so that it can be killed and stopped. It is this program run
//! again, since `fims_server` is not built for this crate's tests.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fims_broker::{Broker, Config};
use fims_testkit::Process;

const SOCKET_VARIABLE: &str = "FIMS_TEST_SOCKET";
const LEGACY_KEY_FILE: &str = "fims_aes";

pub const MESSAGE_BYTES_MAX: usize = 100_000;

pub type Bus = fims_testkit::Bus<Process>;

#[test]
#[ignore = "no test: the others run this program again with this name, to be their broker"]
fn serve() {
    let Some(socket) = std::env::var_os(SOCKET_VARIABLE).map(PathBuf::from) else { return };
    let mut config = Config::default();
    config.legacy_key_file = Some(socket.with_file_name(LEGACY_KEY_FILE)).filter(|it| it.exists());
    (config.socket, config.max_message_size) = (socket, MESSAGE_BYTES_MAX);
    config.retain = vec!["/kept".into()];
    let _broker = Broker::start(&config).unwrap();
    eprintln!("listening on {}", config.socket.display());
    // The input ends with the test's process, however that ends.
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

pub fn start() -> Bus {
    let bus = Bus::spawn(serving);
    bus.wait_until_listening();
    bus
}

pub fn restart(bus: &mut Bus) {
    bus.restart_as(serving(&bus.socket));
}

pub fn restart_with_legacy_key(bus: &mut Bus, key: &str) -> PathBuf {
    let path = bus.folder.file(LEGACY_KEY_FILE, key);
    restart(bus);
    path
}

fn serving(socket: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "bus::serve", "--ignored", "--nocapture"]);
    command.env(SOCKET_VARIABLE, socket);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}
