//! Giving the operator the link that holds the token, and keeping it from everyone else.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use log::warn;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::{NamedTempFile, TempPath};

use crate::arguments::Arguments;

/// systemd names in it the folders that a unit's `RuntimeDirectory=` has made.
const RUNTIME_VARIABLE: &str = "RUNTIME_DIRECTORY";

pub enum Destination {
    Nowhere,
    StandardError,
    /// The draft gets the path only when it is whole, so that a script may wait for the file.
    File {
        draft: NamedTempFile,
        path: PathBuf,
    },
}

impl Destination {
    pub fn choose(arguments: &Arguments) -> anyhow::Result<Self> {
        match (&arguments.link_file, &arguments.token_file) {
            (Some(path), _) => Self::file(path, 0o600),
            (None, Some(_)) => Ok(Self::Nowhere),
            _ if is_standard_error_private() => Ok(Self::StandardError),
            // The bridge and the metrics are of use without a link.
            _ => Self::usual_file().or_else(|error| {
                warn!("{error:#}; no peer can join until --link-file or --token-file is given");
                Ok(Self::Nowhere)
            }),
        }
    }

    fn usual_file() -> anyhow::Result<Self> {
        let folders = std::env::var_os(RUNTIME_VARIABLE);
        if let Some(folder) = folders.iter().flat_map(std::env::split_paths).next() {
            return Self::file(&folder.join("link"), 0o640);
        }
        let draft = NamedTempFile::with_prefix("fims-gateway-link-")
            .context("cannot make a file for the link")?;
        Ok(Self::File { path: draft.path().into(), draft })
    }

    fn file(path: &Path, mode: u32) -> anyhow::Result<Self> {
        let prepare = || {
            let path = path::absolute(path)?;
            if let Ok(found) = fs::symlink_metadata(&path) {
                let mut start = Vec::new();
                ensure!(found.is_file(), "it is not an ordinary file");
                File::open(&path)?.take(7).read_to_end(&mut start)?;
                ensure!(b"http://".starts_with(&start), "it holds something other than a link");
            }
            let draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            draft.as_file().set_permissions(Permissions::from_mode(mode))?;
            Ok(Self::File { draft, path })
        };
        prepare().with_context(|| format!("cannot write the link to {}", path.display()))
    }

    /// Gives what to tell the operator, and a guard that removes the file.
    pub fn deliver(
        self,
        mut address: SocketAddr,
        token: &str,
    ) -> io::Result<(String, Option<TempPath>)> {
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        // A browser sends a fragment to no server, so it reaches neither a log nor `Referer`.
        let link =
            format!("http://{address}/#token={}", utf8_percent_encode(token, NON_ALPHANUMERIC));
        Ok(match self {
            Self::Nowhere => (String::new(), None),
            Self::StandardError => (format!("The monitor page is at {link}\n"), None),
            Self::File { mut draft, path } => {
                writeln!(draft, "{link}")?;
                draft.persist(&path)?;
                let line = format!("The link to the monitor page is in {}\n", path.display());
                (line, Some(TempPath::try_from_path(path)?))
            }
        })
    }
}

/// What a service writes may reach the journal through any pipe. An old systemd sets none of these
/// variables, but its journal is a socket with a name, which a parent's socket pair has not.
fn is_standard_error_private() -> bool {
    let stream = io::stderr();
    let is_service = ["INVOCATION_ID", "JOURNAL_STREAM", RUNTIME_VARIABLE]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    let peer = rustix::net::getpeername(stream.as_fd()).ok().flatten();
    let is_journal = peer
        .and_then(|peer| rustix::net::SocketAddrUnix::try_from(peer).ok())
        .is_some_and(|peer| peer.path().is_some());
    let is_public_file = rustix::fs::fstat(stream.as_fd()).is_ok_and(|found| {
        rustix::fs::FileType::from_raw_mode(found.st_mode).is_file() && found.st_mode & 0o004 != 0
    });
    stream.is_terminal() || !(is_service || is_journal || is_public_file)
}
