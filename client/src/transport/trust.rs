//! Whose server a client will talk to. Where every user can make files, a stranger can take the
//! socket's path before the broker does, and would then hear the whole bus.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::process::{getegid, geteuid, getgroups};

const WORLD_WRITABLE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// As many as the kernel follows.
const LINKS_MAX: usize = 40;

/// Fails if the server at the other end of the socket may be a stranger's.
pub fn check_server(socket: impl AsFd, path: &Path) -> io::Result<()> {
    // The type that rustix has for this cannot hold the pid 0 of a server in another container.
    let server = getsockopt(&socket, PeerCredentials)?.uid();
    if is_root_or_own(server)
        || !is_open_to_strangers(&std::path::absolute(path)?, &mut (0..LINKS_MAX))
    {
        return Ok(());
    }
    // Only a member of a group can give a file to it.
    let file = fs::metadata(path)?;
    let mut groups = getgroups()?.into_iter().chain([getegid()]);
    if file.uid() == server && groups.any(|group| group.as_raw() == file.gid()) {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::PermissionDenied,
        format!(
            "any user could have started a server there, and this one runs as the user {server}. If \
             that is your broker, run this program as that user or in the socket's group, {}, or \
             move the socket to a folder that others cannot write to, and set FIMS_SOCKET",
            file.gid()
        ),
    ))
}

fn is_root_or_own(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

/// Whether any user could have made the socket, or a folder or link on the way to it.
fn is_open_to_strangers(path: &Path, links: &mut std::ops::Range<usize>) -> bool {
    path.ancestors().zip(path.ancestors().skip(1)).any(|(entry, folder)| {
        let (Ok(own), Ok(around)) = (entry.symlink_metadata(), folder.metadata()) else {
            return true;
        };
        // In a sticky folder nobody else can replace it. But a stranger could link to root's file.
        let is_fixed = own.is_dir() && is_root_or_own(own.uid()) && around.mode() & STICKY != 0;
        around.mode() & WORLD_WRITABLE != 0 && !is_fixed
            || fs::read_link(entry).is_ok_and(|target| {
                links.next().is_none() || is_open_to_strangers(&folder.join(target), links)
            })
    })
}
