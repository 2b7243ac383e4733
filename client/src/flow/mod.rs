//! Typed messages and calls between two peers, over any [`Transport`].
//!
//! The application builds a FlatBuffer of its own schema and hands the builder to a [`Flow`], which
//! adds a header where the message lies. Either peer may call the other. A server for many
//! callers gets a transport for each from a [`Listener`].
//!
//! ```
//! use std::time::Duration;
//! use fims_client::flow::{Flow, Outgoing, Received, Transport};
//! use flatbuffers::FlatBufferBuilder;
//!
//! # tokio::runtime::Runtime::new()?.block_on(async {
//! let [caller, callee] = Transport::channel().map(Flow::new);
//! tokio::spawn(async move {
//!     let mut builder = FlatBufferBuilder::new();
//!     while let Some(received) = callee.receive().await {
//!         let Ok(Received::Message(_, Some(responder))) = received else {
//!             eprintln!("that was no call: {received:?}");
//!             continue;
//!         };
//!         let root = builder.create_string("pong");
//!         let _ = responder.respond(Outgoing::new(&mut builder, root, *b"TEXT")).await;
//!     }
//! });
//!
//! let mut builder = FlatBufferBuilder::new();
//! let root = builder.create_string("ping");
//! let response = caller.call(Outgoing::new(&mut builder, root, *b"TEXT"), Duration::from_secs(5)).await?;
//! assert_eq!(flatbuffers::root::<&str>(&response.message)?, "pong");
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod handle;
mod listener;
mod logic;
mod message;
mod random;
mod transport;

pub use fims_wire::envelope::{Header, Invalid, Response, Seq, Status, Trace};

pub use self::error::Error;
pub use self::handle::{Flow, PendingCall, Received, Responder};
pub use self::listener::{Listener, ListenerLimits};
pub use self::logic::Limits;
pub use self::message::{Delivery, Outgoing};
pub use self::transport::Transport;
