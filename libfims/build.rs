//! With this soname, a preloaded library stands in for the `libfims.so` that a program names, and
//! the loader never opens the original's.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfims.so");
    println!("cargo::rerun-if-changed=build.rs");
}
