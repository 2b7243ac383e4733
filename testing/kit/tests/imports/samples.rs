//! The check itself, on small crates.

use fims_testkit::Folder;

use crate::graph::Graph;

fn graph(source: &str) -> Graph {
    Graph::of(&Folder::default().file("lib.rs", source))
}

/// The first line of each.
fn circles(source: &str) -> Vec<String> {
    graph(source).circles().iter().map(|text| text.lines().next().unwrap().to_owned()).collect()
}

/// `b` uses `a`, and `a` has this code.
fn with_a(code: &str) -> String {
    format!(
        "pub use b::B as Renamed; struct Root;
         mod a {{ pub struct A; {code} }}
         mod b {{ use crate::a::A; pub struct B; }}"
    )
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    for code in [
        "use crate::b::B;",
        "use super::{b::{self}};",
        "use crate::b::*;",
        "use crate::Renamed;",
        "use crate::*; struct Own(Renamed);",
        "use crate as root; type Own = root::Renamed;",
        "fn f() { use crate::b::B; }",
        "fn f(_: Vec<super::b::B>) {}",
        "fn f() { println!(\"{:?}\", [crate::Renamed]); }",
        "struct Own(#[arg(default = crate::b::MADE_BY_A_MACRO)] u8);",
        "mod inner { use super::super::b::B; }",
        "#[cfg(not(test))] use crate::b::B;",
        "#[cfg(any(test, unix))] use crate::b::B;",
    ] {
        assert_eq!(circles(&with_a(code)), ["a circle joins a, b:"], "{code}");
    }
}

#[test]
fn tests_ancestors_and_namesakes_make_no_circle() {
    for code in [
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(all(unix, test))] use crate::b::B;",
        "impl A { #[cfg(test)] fn f(_: crate::b::B) {} }",
        "impl crate::Root {}",
        "use other::b::B;",
        "use crate::*; fn f(b: u8) -> u8 { b }",
        "/// See [`crate::b::B`].\nstruct Own;",
    ] {
        assert_eq!(circles(&with_a(code)), [""; 0], "{code}");
    }
}

#[test]
fn a_long_circle_below_the_root_is_found_without_its_bystanders() {
    let source = "mod top {
        mod a { use super::b::B; } mod b { use super::c::C; use super::leaf; }
        mod c { use super::a::A; } mod leaf {} mod user { use super::a; }
    }";
    assert_eq!(circles(source), ["a circle joins top::a, top::b, top::c:"]);
}

#[test]
fn a_folder_counts_as_one_module_and_each_use_is_shown() {
    let folder = Folder::default();
    std::fs::create_dir(folder.path().join("a")).unwrap();
    folder.file("a/mod.rs", "mod one; mod two; pub use two::Two;");
    folder.file("a/one.rs", "use crate::b::B;");
    folder.file("a/two.rs", "pub struct Two;");
    folder.file("b.rs", "pub struct B(crate::a::Two);");
    assert_eq!(
        Graph::of(&folder.file("lib.rs", "mod a; mod b;")).circles(),
        [
            "a circle joins a, b:\n    a::one uses b, for crate::b::B\n    b uses a::two, for crate::a::Two"
        ]
    );
}

#[test]
fn a_wrong_order_and_a_missing_module_are_found() {
    let graph = graph("mod top { mod a { use super::c::C; } mod b {} mod c { pub struct C; } }");
    assert_eq!(graph.out_of_order(&["top"], &["a", "b", "c"]), [""; 0]);
    assert_eq!(
        graph.out_of_order(&["top"], &["c", "b", "a"]),
        ["against the order, top::a uses top::c, for super::c::C"]
    );
    assert_eq!(graph.out_of_order(&["top"], &["a", "d"]), ["there is no module top::d"]);
}
