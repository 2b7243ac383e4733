//! What a successor would lose because a setting was left out. It refuses unless that was meant.

use std::{fs, io};

use clap::ValueEnum;
use fims_broker_logic::Bus;
use fims_wire::legacy::KEY_FILE_VARIABLE;
use fims_wire::uri;

use crate::{Config, Loss};

const SAFEGUARDS: [(&str, Loss); 4] = [
    ("--access-file", Loss::AccessRules),
    ("--legacy-key-file", Loss::LegacyKey),
    ("--pub-age-max", Loss::AgeLimits),
    ("--command-age-max", Loss::AgeLimits),
];

/// The flags of the safeguards that a running bus has.
pub fn in_force<T>(bus: &Bus<T>) -> Vec<String> {
    let (pubs, commands) =
        (bus.settings.pub_age_max.is_some(), bus.settings.command_age_max.is_some());
    flags([bus.access.has_rules(), bus.legacy_key.is_some(), pubs, commands])
}

/// `offered` are the safeguards of the predecessor, if it has said, and `pid` is its process.
pub fn check_safeguards(
    config: &Config,
    offered: Option<Vec<String>>,
    pid: Option<u32>,
) -> io::Result<()> {
    let (pubs, commands) = (config.pub_age_max.is_some(), config.command_age_max.is_some());
    let ours = flags([config.access.is_some(), config.legacy_key_file.is_some(), pubs, commands]);
    let (theirs, has) = match offered.or_else(|| of_process(pid?)) {
        Some(theirs) => (theirs, "has"),
        None => (flags([true, false, false, false]), "does not show its flags, and may have"),
    };
    let is_omitted =
        |flag: &str| theirs.iter().any(|it| it == flag) && !ours.iter().any(|it| it == flag);
    SAFEGUARDS.into_iter().filter(|(flag, _)| is_omitted(flag)).try_for_each(|(flag, loss)| {
        refuse(config, loss, format!("{has} {flag}, which this one lacks; give it that"))
    })
}

/// `lost` is the URI of a last value that the successor has not kept.
pub fn check_last_values(config: &Config, lost: Option<&[u8]>) -> io::Result<()> {
    let Some(lost) = lost else { return Ok(()) };
    let why = match config.retain.iter().any(|prefix| uri::matches(prefix.as_bytes(), lost)) {
        true => "for which this one has no room; raise --retain-bytes",
        false => "which this one would not keep; give it every --retain",
    };
    refuse(config, Loss::LastValues, format!("has a last value at {}, {why}", lost.escape_ascii()))
}

fn refuse(config: &Config, loss: Loss, why: String) -> io::Result<()> {
    let Some(name) = loss.to_possible_value().filter(|_| !config.may_drop.contains(&loss)) else {
        return Ok(());
    };
    Err(io::Error::other(format!("the running broker {why}, or else --drop {}", name.get_name())))
}

fn flags(are_set: [bool; SAFEGUARDS.len()]) -> Vec<String> {
    SAFEGUARDS
        .iter()
        .zip(are_set)
        .filter(|(_, is_set)| *is_set)
        .map(|((flag, _), _)| (*flag).into())
        .collect()
}

/// The offer of release 0.1.1 names no safeguards, but its command line and environment do.
fn of_process(pid: u32) -> Option<Vec<String>> {
    let words = |file| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        Some(Vec::from_iter(String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned)))
    };
    let (arguments, variables) = (words("cmdline")?, words("environ").unwrap_or_default());
    let assigned = |words: &[String], name: &str| {
        words.iter().find_map(|word| Some(!word.strip_prefix(name)?.strip_prefix('=')?.is_empty()))
    };
    Some(flags(SAFEGUARDS.map(|(flag, loss)| {
        let next =
            arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| !pair[1].is_empty());
        let variable = assigned(&variables, KEY_FILE_VARIABLE).filter(|_| loss == Loss::LegacyKey);
        next.or(assigned(&arguments, flag)).or(variable) == Some(true)
    })))
}
