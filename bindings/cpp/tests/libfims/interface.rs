//! What the library offers to the loader, and asks of it.

use std::process::Command;

use crate::compiled::{self, Abi, output_of};

fn symbols(file: &std::path::Path, flag: &str) -> Vec<String> {
    let listing = output_of(Command::new("nm").args(["--dynamic", flag]).arg(file));
    let mut symbols: Vec<_> =
        listing.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect();
    symbols.sort();
    symbols
}

#[test]
fn it_exports_these_symbols_and_no_others() {
    let promised: Vec<_> = include_str!("symbols.txt").lines().collect();
    assert_eq!(symbols(&compiled::library(), "--defined-only"), promised);
}

/// So the compiler agrees with each name in the list, and the cases call them all.
#[test]
fn programs_on_our_header_need_every_one_of_them() {
    let needed =
        [Abi::Old, Abi::New].map(|abi| symbols(compiled::cases(abi), "--undefined-only")).concat();
    for symbol in include_str!("symbols.txt").lines() {
        assert!(needed.iter().any(|name| name == symbol), "{symbol}");
    }
}

/// CentOS 7 has `GLIBCXX_3.4.19` and `CXXABI_1.3.7`, and the `libgcc_s` of GCC 4.8.
#[test]
fn it_needs_nothing_that_is_new_in_the_cpp_runtime() {
    let needed = symbols(&compiled::library(), "--undefined-only");
    let versions: Vec<_> = needed.iter().filter_map(|name| Some(name.split_once('@')?.1)).collect();
    assert!(versions.contains(&"GLIBCXX_3.4"));
    for version in versions.into_iter().filter(|version| !version.starts_with("GLIBC_")) {
        assert!(["GLIBCXX_3.4", "GCC_3.0", "GCC_3.3", "GCC_4.2.0"].contains(&version), "{version}");
    }
}
