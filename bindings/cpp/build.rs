//! With this soname, a preloaded library stands in for the `libfims.so` that a program names, and
//! the loader never opens the original's.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfims.so");
    // `dlclose` must leave the code of a thread, or of a thread's destructors, where it is.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The linker for the packages looks in none of the host's folders.
    if let Ok(folder) = std::env::var("FIMS_LIBSTDCXX_FOLDER") {
        println!("cargo::rustc-link-search=native={folder}");
    }
    println!("cargo::rerun-if-env-changed=FIMS_LIBSTDCXX_FOLDER");
}
