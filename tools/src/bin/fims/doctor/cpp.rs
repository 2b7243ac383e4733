//! The checks of a C++ program. They ask the loader, through `ldd`, and do not run the program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, ensure};

use super::original::{SERVER, way_back};
use super::{Finding, failure, fine, warning};
use crate::libfims::{self, FILE_NAME, Library};

pub fn findings(program: &Path, library: &Library) -> anyhow::Result<Vec<Finding>> {
    let listing = ldd(Command::new("ldd").arg(program))?;
    ensure!(
        listing.status.success(),
        "{program:?} loads no libraries on this host; for a script, name the program that it starts"
    );
    let listing = String::from_utf8_lossy(&listing.stdout);
    let libraries: Vec<_> = listing.lines().map(library_in).collect();
    let Some(&(_, loaded)) = libraries.iter().find(|(name, _)| is_libfims(name)) else {
        let fix = "name a program that is linked to it; others gain nothing from fims run";
        return Ok(vec![warning("library", format!("it loads no {FILE_NAME}"), fix)]);
    };
    if program.ends_with(SERVER) {
        let found = format!("this is the original's server, which cannot run on our {FILE_NAME}");
        let fix = "move to our broker before ours takes the original's place, and put the \
                   original's library back before starting this again";
        return Ok(vec![failure("library", found, Some(fix))]);
    }
    let mut findings = loaded_library(program, loaded);
    let fix = format!("put our {FILE_NAME} in the original's place");
    findings.extend(libfims::why_preloading_fails(program).map(|it| warning("fims run", it, &fix)));
    let absent = libraries.iter().filter(|(name, path)| path.is_none() && !is_libfims(name));
    let absent: Vec<_> = absent.map(|(name, _)| name).collect();
    match absent.is_empty() {
        true => findings.extend(symbols(program, &library.find()?)?),
        false => findings.push(failure(
            "symbols",
            format!("they cannot be checked, as the loader does not find {absent:?}"),
            Some("give this command the LD_LIBRARY_PATH that the program runs with"),
        )),
    }
    Ok(findings)
}

/// The `libfims.so` that the loader finds for a program.
pub fn library_of(program: &Path) -> Option<PathBuf> {
    let listing = String::from_utf8(ldd(Command::new("ldd").arg(program)).ok()?.stdout).ok()?;
    listing.lines().map(library_in).find(|(name, _)| is_libfims(name))?.1.map(Into::into)
}

fn loaded_library(program: &Path, loaded: Option<&str>) -> Vec<Finding> {
    let fix = &format!("fims run -- {program:?}, and without its first three words to go back");
    match loaded {
        Some(path) if libfims::is_ours(path.as_ref()) => vec![
            fine("library", format!("it loads {path:?}, which is ours")),
            fine("way back", way_back(path.as_ref())),
        ],
        Some(path) => {
            vec![warning("library", format!("it loads {path:?}, which is not ours"), fix)]
        }
        None => vec![warning("library", format!("the loader finds no {FILE_NAME} for it"), fix)],
    }
}

/// Has the loader bind every symbol, as it would under `fims run`.
fn symbols(program: &Path, ours: &Path) -> anyhow::Result<Vec<Finding>> {
    let mut command = Command::new("ldd");
    let _open = libfims::preload(&mut command, ours)?;
    let Output { stdout, stderr, .. } =
        ldd(command.arg("-r").arg(program).env("LD_DEBUG", "bindings"))?;
    let said = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    // A program that names the original by its path gets that too, and from it what we lack.
    let is_original = |path: &str| is_libfims(path) && !libfims::is_ours(path.as_ref());
    let loaded = said.lines().filter_map(|line| library_in(line).1);
    let originals: Vec<_> = loaded.filter(|path| is_original(path)).collect();
    let lacking: BTreeSet<_> =
        said.lines().filter_map(|line| lacking_in(line, &originals)).collect();
    if lacking.is_empty() {
        return Ok(vec![fine("symbols", format!("{ours:?} has all that it needs"))]);
    }
    let finding = |symbol: &str| {
        let name = cpp_demangle::Symbol::new(symbol).ok().and_then(|name| name.demangle().ok());
        let name =
            name.map(|name| format!(", which is {}", name.escape_debug())).unwrap_or_default();
        let fix = "leave this program on the original's library, which works with our broker";
        failure("symbols", format!("ours lacks {}{name}", symbol.escape_debug()), Some(fix))
    };
    Ok(lacking.into_iter().map(finding).collect())
}

fn ldd(command: &mut Command) -> anyhow::Result<Output> {
    command.env("LC_ALL", "C").output().context("cannot run ldd")
}

/// Reads `NAME => PATH (ADDRESS)`, `NAME => not found` or `PATH (ADDRESS)`.
fn library_in(line: &str) -> (&str, Option<&str>) {
    let (line, has_address) =
        line.rsplit_once(" (0x").map_or((line, false), |(line, _)| (line, true));
    let (name, path) = line.trim().split_once(" => ").unwrap_or((line.trim(), line.trim()));
    (name, has_address.then_some(path))
}

/// Reads `undefined symbol: SYMBOL\t(FILE)` or
/// ``binding file FILE [0] to FILE [0]: normal symbol `SYMBOL'``.
fn lacking_in<'a>(line: &'a str, originals: &[&str]) -> Option<&'a str> {
    if let Some(rest) = line.strip_prefix("undefined symbol: ") {
        return rest.split(['\t', ',']).next();
    }
    let (user, rest) = line.split_once("binding file ")?.1.split_once(" [0] to ")?;
    let (provider, rest) = rest.split_once(" [0]: ")?;
    let symbol = rest.split(['`', '\'']).nth(1)?;
    (originals.contains(&provider) && user != provider).then_some(symbol)
}

fn is_libfims(path: &str) -> bool {
    Path::new(path).ends_with(FILE_NAME)
}
