//! The native part of the Python package: each call of the async client as an operation, which
//! either of the package's two styles can wait for.
#![forbid(unsafe_code)]

mod connection;
mod error;
mod message;
mod operation;
mod runtime;
mod stream;
mod wakers;
mod warnings;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::connection::{NativeClient, connect};
    #[pymodule_export]
    use crate::message::Message;
    #[pymodule_export]
    use crate::operation::Operation;
    #[pymodule_export]
    use crate::stream::Stream;
    #[pymodule_export]
    use crate::wakers::Wakeups;
    #[pymodule_export]
    use crate::warnings::take_warnings;
}
