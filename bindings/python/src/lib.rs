//! The native part of the Python package: each call of the stepwise client as an operation, which
//! the caller's own thread or event loop takes on.
#![forbid(unsafe_code)]

mod connect;
mod connection;
mod error;
mod message;
mod operation;
mod stream;
mod wakeups;
mod warnings;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::connect::connect;
    #[pymodule_export]
    use crate::connection::NativeClient;
    #[pymodule_export]
    use crate::message::Message;
    #[pymodule_export]
    use crate::operation::Operation;
    #[pymodule_export]
    use crate::stream::Stream;
    #[pymodule_export]
    use crate::wakeups::Wakeups;
    #[pymodule_export]
    use crate::warnings::{stop_keeping_warnings, take_warnings};
}
