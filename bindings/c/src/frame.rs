//! A received message as C sees it.

use std::ffi::{c_char, c_void};
use std::ptr::null;
use std::time::Duration;

use fims_client::{Frame, OwnedFrame};

/// It begins as `fims_frame` in the header does.
#[repr(C)]
pub struct CFrame {
    /// The method, URI, replyto, process name and username, which point into `text`.
    strings: [*const c_char; 5],
    body: *const c_void,
    body_length: usize,
    age_ms: i64,
    text: Vec<u8>,
    ends: [usize; 5],
    /// What a reply's body lies in. Any other lies in the client's buffer.
    owner: Option<OwnedFrame>,
}

impl CFrame {
    pub fn empty() -> Self {
        let (strings, text, ends) = ([null(); 5], Vec::new(), [0; 5]);
        Self { strings, body: null(), body_length: 0, age_ms: -1, text, ends, owner: None }
    }

    pub fn owning(reply: OwnedFrame) -> Self {
        let mut this = Self::empty();
        this.point_at(reply.frame(), None);
        this.owner = Some(reply);
        this
    }

    /// Copies the strings, to end them in a zero, but not the body.
    pub fn point_at(&mut self, frame: Frame<'_>, age: Option<Duration>) {
        let strings = [frame.method, frame.uri, frame.replyto, frame.process_name, frame.username];
        self.text.clear();
        self.ends = strings.map(|string| {
            self.text.extend_from_slice(string);
            self.text.push(0);
            self.text.len()
        });
        self.strings = std::array::from_fn(|index| self.string(index).as_ptr().cast());
        (self.body, self.body_length) = (frame.body.as_ptr().cast(), frame.body.len());
        self.age_ms = age.map_or(-1, |age| age.as_millis() as i64);
    }

    /// All that a reply needs of it, whole even if a string has a zero in it.
    pub fn as_request(&self) -> Frame<'_> {
        Frame { replyto: self.string(2), username: self.string(4), ..Frame::default() }
    }

    fn string(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start..self.ends[index] - 1]
    }
}
