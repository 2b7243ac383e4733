//! The flags that say which messages a command takes, and from where.

use std::ffi::OsString;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use fims_client::Frame;
use fims_wire::uri;

use crate::parsers;
use crate::recording::Bound;

/// A command that has these also has an argument called `recording`.
#[derive(clap::Args)]
pub struct Filter {
    /// Only these URIs and all below them; a segment * matches any one segment [default: /]
    #[arg(value_parser = parsers::pattern())]
    pub uris: Vec<OsString>,
    /// Only these methods, which commas separate [default: all]
    #[arg(long, short, value_delimiter = ',', value_parser = parsers::method())]
    method: Vec<OsString>,
    /// Begin at this time of the recording: 03:12, '2024-05-15 03:12:30', RFC 3339 or '10min ago'
    #[arg(long, value_name = "WHEN", requires = "recording")]
    pub from: Option<Bound>,
    /// End at this time of the recording
    #[arg(long, value_name = "WHEN", requires = "recording")]
    pub to: Option<Bound>,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Read this recording in place of the bus: a file, a folder, or a dash for standard input
    #[arg(long, short, value_name = "PATH")]
    pub recording: Option<PathBuf>,
    #[command(flatten)]
    pub filter: Filter,
    /// Stop after this many
    #[arg(long, short = 'n')]
    pub count: Option<NonZero<u64>>,
    /// Stop after this long, such as 90s; in a recording, its own time counts
    #[arg(long, value_name = "TIME")]
    pub duration: Option<humantime::Duration>,
}

impl Filter {
    pub fn has_method(&self, method: &[u8]) -> bool {
        self.method.is_empty() || self.method.iter().any(|it| it.as_bytes() == method)
    }

    /// By method and URI. The recording's reader looks after the times.
    pub fn matches(&self, frame: &Frame<'_>) -> bool {
        let covers = |pattern: &OsString| uri::matches(pattern.as_bytes(), frame.uri);
        self.has_method(frame.method) && (self.uris.is_empty() || self.uris.iter().any(covers))
    }
}

impl Selection {
    /// Whether only an interruption would end it.
    pub fn is_endless(&self) -> bool {
        self.recording.is_none() && self.count.is_none() && self.duration.is_none()
    }
}

/// The one spelling of a URI, without empty segments.
pub fn normal_uri(uri: &[u8]) -> Vec<u8> {
    let mut normal = Vec::with_capacity(uri.len());
    for segment in uri::segments(uri) {
        normal.push(b'/');
        normal.extend_from_slice(segment);
    }
    if normal.is_empty() { b"/".into() } else { normal }
}

/// The same, but with one name for all the URIs of our clients' replies, which are each used once.
pub fn listed_uri(uri: &[u8]) -> Vec<u8> {
    if uri::is_for_replies(uri) { uri::REPLY_PREFIX.into() } else { normal_uri(uri) }
}
