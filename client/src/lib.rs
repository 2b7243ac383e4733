//! A blocking client for fims brokers: ours, and the original.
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
//! let mut listener = Options::new("listener").socket(socket).connect()?;
//! listener.subscribe(["/site"])?;
//!
//! let sender = Options::new("sender").socket(socket).connect()?;
//! sender.send(&Message::new("pub", "/site/soc").body("87"))?;
//!
//! let frame = listener.receive(Some(Duration::from_secs(5)))?;
//! assert_eq!(frame.body, b"87");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod client;
mod error;
mod inbox;
mod message;
mod options;
mod sender;
mod socket;

pub use client::Client;
pub use error::Error;
pub use fims_wire::Frame;
pub use fims_wire::extension::Features;
#[cfg(feature = "stats")]
pub use fims_wire::stats::Stats;
pub use fims_wire::subscription::Subscription;
pub use message::Message;
pub use options::Options;
pub use sender::{Batch, Sender};
