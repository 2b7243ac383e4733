//! `fims_server` as a process, over real sockets, on each driver.
//!
//! Unless a test says otherwise the broker has three workers and deals connections out in turn, so
//! that senders and subscribers are on different ones.

/// Makes a test of each named function for each driver, as `module::driver::function`.
macro_rules! on_each_driver {
    ($($test:ident),* $(,)?) => {
        on_each_driver!(@one uring, "uring", $($test),*);
        on_each_driver!(@one uring_5_10, "uring-5.10", $($test),*);
        on_each_driver!(@one epoll, "epoll", $($test),*);
    };
    (@one $module:ident, $driver:literal, $($test:ident),*) => {
        mod $module {
            $(#[test] fn $test() { super::$test($driver) })*
        }
    };
}

mod access;
mod crowds;
mod descriptor;
mod extended;
mod extensions;
mod freshness;
mod handshake;
mod lanes;
mod legacy;
mod lifecycle;
mod ordering;
mod overload;
mod raw;
mod resources;
mod routing;
mod server;
mod socket_file;
mod stalls;
mod startup;
mod subscribing;
mod systemd;
mod takeover;
mod unread;
