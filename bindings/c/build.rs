//! The number changes only if a program that was built against `fims.h` would break.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfims_c.so.1");
    // `dlclose` must leave the code of a thread, or of a thread's destructors, where it is.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
