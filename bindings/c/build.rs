//! The number changes only if a program that was built against `fims.h` would break.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfims_c.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
