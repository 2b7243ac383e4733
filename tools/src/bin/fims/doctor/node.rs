//! The checks of a Node program. They ask Node for its version, and do not run the program.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};

use super::original::way_back;
use super::{Finding, failure, fine, warning};
use crate::libfims::{self, Library};
use crate::run::node::{find_preload, is_node};

/// The site's `fims` package loads it by this path.
const ADDON: &str = "/usr/local/lib/fims.node";

const VERSION_MIN: [u32; 2] = [12, 11];

/// `name` may be a script, or Node itself. Gives `None` for anything else.
pub fn findings(name: &OsStr, library: &Library) -> anyhow::Result<Option<Vec<Finding>>> {
    let ending = Path::new(name).extension();
    let is_script = ending.is_some_and(|it| ["js", "cjs", "mjs"].map(OsStr::new).contains(&it));
    if !is_script && !is_node(name) {
        return Ok(None);
    }
    ensure!(!is_script || Path::new(name).exists(), "cannot check {name:?}: it does not exist");
    let (node, script) =
        if is_script { ("node".as_ref(), name) } else { (name, "SCRIPT".as_ref()) };
    let node = which::which(node).with_context(|| format!("cannot find {node:?}"))?;
    let mut findings = vec![version(&node)?];
    if libfims::is_ours(ADDON.as_ref()) {
        findings.push(fine("addon", format!("it loads {ADDON:?}, which is ours")));
        findings.push(fine("way back", way_back(ADDON.as_ref())));
        return Ok(Some(findings));
    }
    let state = if Path::new(ADDON).exists() { "is not ours" } else { "does not exist" };
    let fix =
        format!("fims run -- {node:?} {script:?}, and without its first three words to go back");
    findings.push(warning("addon", format!("it loads {ADDON:?}, which {state}"), &fix));
    findings.push(match (libfims::why_preloading_fails(&node), find_preload(&library.find()?)) {
        (Some(why), _) => warning("fims run", why, "put our fims.node in the original's place"),
        (None, Ok(preload)) => fine("fims run", format!("it would use {preload:?}")),
        (None, Err(why)) => failure("fims run", why.to_string(), Some("install the package")),
    });
    Ok(Some(findings))
}

fn version(node: &Path) -> anyhow::Result<Finding> {
    let output = Command::new(node).arg("--version").output().context("cannot run Node")?;
    let version = String::from_utf8_lossy(output.stdout.trim_ascii());
    let numbers = version.trim_start_matches('v').split('.').map_while(|it| it.parse::<u32>().ok());
    let found = format!("{node:?} is {:.40}", version.escape_debug().to_string());
    let [major, minor] = VERSION_MIN;
    let fix = format!("use Node {major}.{minor} or later, or leave it on the original's addon");
    Ok(match numbers.ge(VERSION_MIN) {
        true => fine("node", found),
        false => failure("node", found, Some(&fix)),
    })
}
