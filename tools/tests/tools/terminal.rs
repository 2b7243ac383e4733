//! A command that draws on a terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::*;

pub struct Terminal {
    child: Child,
    end: File,
    columns: u16,
}

impl Terminal {
    pub fn run(bus: &Bus, line: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let end = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&end).unwrap();
        resize(&end, 130);
        let peer = || pty::ioctl_tiocgptpeer(&end, flags).unwrap();
        // In a session of its own, so that it does not find the terminal that runs the tests.
        let mut command = bus.command("setsid", &[&["-wc", FIMS], &words(line)[..]].concat());
        Self { child: command.stdin(peer()).stdout(peer()).spawn().unwrap(), end, columns: 130 }
    }

    /// Only what changes is drawn again, so the window is resized until all the parts come whole.
    pub fn wait_for(&mut self, parts: &[&str]) {
        let (mut drawn, mut buffer) = (Vec::new(), [0; 4096]);
        until(&format!("it shows {parts:?}"), || {
            let wait = Duration::from_millis(50).try_into().unwrap();
            if poll(&mut [PollFd::new(&self.end, PollFlags::IN)], Some(&wait)).unwrap() > 0 {
                let bytes = self.end.read(&mut buffer).unwrap();
                drawn.extend_from_slice(&buffer[..bytes]);
            } else {
                self.columns ^= 1;
                resize(&self.end, self.columns);
            }
            parts.iter().all(|part| String::from_utf8_lossy(&drawn).contains(part))
        });
    }

    pub fn quit(mut self) {
        self.end.write_all(b"q").unwrap();
        // Reading fails once it has closed its end.
        let _ = self.end.read_to_end(&mut Vec::new());
        assert_exits(finish(self.child), 0, "");
    }
}

fn resize(end: &File, ws_col: u16) {
    tcsetwinsize(end, Winsize { ws_row: 24, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
