//! Waking the clients whose lanes have been written to.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use fims_wire::extension::BELL;
use rustix::io::Errno;
use rustix::net::{self, Shutdown};

use super::transport::SEND_FLAGS;

/// A driver's way of ringing.
pub trait Bells {
    /// Rings this client's bell, at the latest when the driver next waits.
    fn ring(&mut self, socket: &Arc<OwnedFd>);
}

/// With a system call for each.
pub struct AtOnce;

impl Bells for AtOnce {
    fn ring(&mut self, socket: &Arc<OwnedFd>) {
        // A full socket has bells in it. After any other failure the client would stay connected
        // and hear nothing, so its reader is made to find the end.
        if net::send(socket, BELL, SEND_FLAGS).is_err_and(|errno| errno != Errno::AGAIN) {
            let _ = net::shutdown(socket, Shutdown::Both);
        }
    }
}
