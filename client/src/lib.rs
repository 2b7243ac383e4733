//! Clients for fims brokers: ours, and the original. They match replies, reconnect and resubscribe
//! by themselves, and seal bodies if given a [key](Options::key_file).
//!
//! ```
//! use std::time::Duration;
//! use fims_client::{Message, Options};
//!
//! # let folder = tempfile::tempdir()?;
//! # let mut config = fims_broker::Config::default();
//! # config.socket = folder.path().join("fims.socket");
//! # let _broker = fims_broker::Broker::start(&config)?;
//! # let socket = &config.socket;
//! let mut responder = Options::new("responder").socket(socket).connect()?;
//! responder.subscribe(["/site"])?;
//! std::thread::spawn(move || {
//!     while let Some(request) = responder.next_message(|notice| eprintln!("{notice}")) {
//!         let _ = request.reply("87");
//!     }
//! });
//!
//! let caller = Options::new("caller").socket(socket).connect()?;
//! let reply = caller.request(&Message::new("get", "/site/soc"), Duration::from_secs(5))?;
//! assert_eq!(reply.body(), b"87");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` | the module `asynchronous` |
//! | `tokio-uring` | that client, reading through io_uring |
//! | `flow` | the module `flow`: FlatBuffers messages and calls between two peers |
//! | `websocket` | its transport for WebSocket |
//! | `json` | bodies to and from JSON, with serde |
//! | `stats` | the broker's counters |
//! | `flags` | the module `flags`: the tools' flags for the socket and the keys, with clap |
//!
//! Warnings, such as of a lost connection, go to the [`log`] crate. Those of lost messages go to
//! standard error if no logger takes them.
#![forbid(unsafe_code)]

#[cfg(feature = "tokio")]
pub mod asynchronous;
mod blocking;
pub mod cipher;
mod deadline;
mod error;
mod event_flag;
#[cfg(feature = "flags")]
pub mod flags;
#[cfg(feature = "flow")]
pub mod flow;
mod fork;
#[cfg(feature = "json")]
mod json;
mod logic;
mod message;
mod options;
mod owned;
mod report;
mod session;
mod transport;

#[doc(hidden)]
pub use blocking::stepwise;
pub use blocking::{Batch, Client, Incoming, Messages, PendingReply, Sender};
pub use error::Error;
pub use fims_wire::Frame;
pub use fims_wire::extension::Features;
pub use fims_wire::seal::OpenError;
#[cfg(feature = "stats")]
pub use fims_wire::stats::Stats;
pub use fims_wire::subscription::Subscription;
#[cfg(feature = "json")]
pub use json::json;
pub use message::Message;
pub use options::Options;
pub use owned::OwnedFrame;
