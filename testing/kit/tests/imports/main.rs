//! No crate of the workspace has an import circle, and the broker's folders keep their order.
//!
//! A module imports whatever its code names outside `#[cfg(test)]`, from the module that defines
//! it, whichever re-exports lie between. Siblings are compared, each with all that is below it. So
//! a module may use its own children, and what is defined in the file of an ancestor.

mod graph;
mod resolve;
mod samples;
mod source;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::graph::Graph;

/// Each may use only those after it. Modules that are not named need only be in no circle.
const BROKER_ORDER: [&str; 5] = ["takeover", "server", "driver", "sys", "logic"];
const LOGIC_ORDER: [&str; 9] =
    ["worker", "handover", "control", "routing", "delivery", "report", "bus", "peer", "types"];

/// The name and root file of every library and program.
fn crates() -> Vec<(String, PathBuf)> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    (metadata["packages"].as_array().unwrap().iter())
        .flat_map(|package| package["targets"].as_array().unwrap())
        .filter(|target| !["test", "bench", "example"].contains(&&*text(&target["kind"][0])))
        .map(|target| (text(&target["name"]), text(&target["src_path"]).into()))
        .collect()
}

#[test]
fn no_crate_has_an_import_circle() {
    let crates = crates();
    assert!(!crates.is_empty());
    let circles: Vec<_> = (crates.iter())
        .flat_map(|(name, root)| {
            Graph::of(root).circles().into_iter().map(move |circle| format!("In {name}, {circle}"))
        })
        .collect();
    assert!(circles.is_empty(), "\n{}", circles.join("\n"));
}

#[test]
fn the_brokers_folders_keep_their_order() {
    let (_, root) = crates().into_iter().find(|(name, _)| name == "fims_broker").unwrap();
    let graph = Graph::of(&root);
    let faults =
        [graph.out_of_order(&[], &BROKER_ORDER), graph.out_of_order(&["logic"], &LOGIC_ORDER)];
    assert!(faults.iter().all(Vec::is_empty), "\n{}", faults.concat().join("\n"));
}
