//! The fims broker as a library, for programs and tests that embed it. `fims_server` is a thin
//! shell round it.
//!
//! ```
//! use fims_broker::{Broker, Config};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut config = Config::default();
//! config.socket = folder.path().join("fims.socket");
//! let broker = Broker::start(&config)?;
//! // Clients can connect now.
//! let totals = broker.stop()?;
//! assert_eq!(totals.outbound.shed.total(), 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It logs through [`tracing`] from its workers, so a subscriber should not block.

mod access_file;
mod choices;
mod config;
mod driver;
mod error;
mod legacy_key;
mod server;
mod sys;
pub mod takeover;
mod upkeep;

pub use access_file::AccessRules;
pub use choices::{IoDriver, Loss, Placement};
pub use config::Config;
pub use error::Error;
pub use fims_wire::stats::Stats;
pub use server::{Broker, Handle};
