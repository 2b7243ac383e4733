//! Reading the access rules, which docs/access.md describes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use fims_os::uri::doubt_about_prefix;
use fims_wire::uri::is_subscribable;
use serde::Deserialize;
use toml::Spanned;

use crate::Error;
use fims_broker_logic::{Rule, Rules};

const FILE_BYTES_MAX: usize = 1 << 20;

const USUAL_METHODS: [&str; 5] = ["pub", "set", "get", "post", "del"];

/// Access rules that have been read and checked.
#[derive(Clone, Debug)]
pub struct AccessRules(pub(crate) Rules);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    allow: Vec<Spanned<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    everyone: bool,
    users: Vec<Spanned<toml::Value>>,
    groups: Vec<Spanned<toml::Value>>,
    member_of: Vec<Spanned<toml::Value>>,
    subscribe: Vec<Spanned<String>>,
    send: Vec<Spanned<String>>,
    methods: Option<Vec<Spanned<String>>>,
    replyto: Vec<Spanned<String>>,
    stats: bool,
}

/// Where in the text, if anywhere, and what.
type Flaw = (Option<usize>, String);

impl AccessRules {
    /// Reads a file of rules, and looks up the users and groups that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let failed = |cause| Error::AccessFile { path: path.into(), cause };
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| failed(error.to_string()))?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let line = |place| 1 + bytes.iter().take(place).filter(|&&byte| byte == b'\n').count();
        let warn =
            |place, doubt| tracing::warn!("{}, line {}: {doubt}", path.display(), line(place));
        Self::parse(bytes, warn).map_err(|(place, what)| {
            let what = what.replace(char::is_control, " ");
            failed(
                place.map_or_else(|| what.clone(), |place| format!("line {}: {what}", line(place))),
            )
        })
    }

    fn parse(bytes: &[u8], warn: impl Fn(usize, String)) -> Result<Self, Flaw> {
        if bytes.len() > FILE_BYTES_MAX - 3 {
            return Err((None, "it is larger than 1 MiB".into()));
        }
        let text = str::from_utf8(bytes)
            .map_err(|error| (Some(error.valid_up_to()), "the text is not UTF-8".into()))?;
        let document: Document = toml::from_str(text)
            .map_err(|error| (error.span().map(|span| span.start), error.message().into()))?;
        if document.allow.is_empty() {
            return Err((None, "it has no [[allow]] rule, and would shut everybody out".into()));
        }
        let entries = document.allow.iter().map(Spanned::get_ref);
        let prefixes = entries.flat_map(|it| [&it.subscribe, &it.send, &it.replyto]).flatten();
        let doubts: Vec<_> = prefixes
            .filter_map(|prefix| Some((prefix.span().start, doubt_about_prefix(prefix.get_ref())?)))
            .collect();
        let rules = document.allow.into_iter().map(rule).collect::<Result<_, _>>()?;
        doubts.into_iter().for_each(|(place, doubt)| warn(place, doubt));
        Ok(Self(rules))
    }
}

fn rule(entry: Spanned<Entry>) -> Result<Rule, Flaw> {
    let (start, entry) = (Some(entry.span().start), entry.into_inner());
    if !entry.everyone
        && [&entry.users, &entry.groups, &entry.member_of].into_iter().all(Vec::is_empty)
    {
        return Err((
            start,
            "this rule is for nobody; give it users, groups, member_of or everyone = true".into(),
        ));
    }
    if entry.methods.is_some() && entry.send.is_empty() {
        return Err((start, "methods limits send, which this rule does not have".into()));
    }
    let gid = |group| id(group, "group", |name| Some(uzers::get_group_by_name(name)?.gid()));
    Ok(Rule {
        is_for_everyone: entry.everyone,
        uids: each(entry.users, |user| {
            id(user, "user", |name| Some(uzers::get_user_by_name(name)?.uid()))
        })?,
        gids: each(entry.groups, gid)?,
        member_of: each(entry.member_of, gid)?,
        subscribe: each(entry.subscribe, |uri| match is_subscribable(uri.as_bytes()) {
            true => prefix(uri),
            false => Err(format!(
                "{uri:?} cannot be subscribed to; expected / and then only A-Z a-z 0-9 - . / _"
            )),
        })?,
        send: each(entry.send, prefix)?,
        methods: entry.methods.map(|methods| each(methods, method)).transpose()?,
        replyto: each(entry.replyto, prefix)?,
        may_read_stats: entry.stats,
    })
}

fn each<T, U>(
    list: Vec<Spanned<T>>,
    check: impl Fn(T) -> Result<U, String>,
) -> Result<Vec<U>, Flaw> {
    let check = |item: Spanned<T>| {
        let start = item.span().start;
        check(item.into_inner()).map_err(|what| (Some(start), what))
    };
    list.into_iter().map(check).collect()
}

fn id(
    value: toml::Value,
    kind: &str,
    look_up: impl Fn(&str) -> Option<u32>,
) -> Result<u32, String> {
    match value {
        toml::Value::Integer(number) => {
            number.try_into().map_err(|_| format!("{number} is no {kind} id"))
        }
        toml::Value::String(name) => {
            look_up(&name).or(name.parse().ok()).ok_or(format!("there is no {kind} {name:?}"))
        }
        _ => Err(format!("expected a {kind}'s name or number")),
    }
}

fn prefix(uri: String) -> Result<String, String> {
    match uri.starts_with('/') && !uri.contains('*') && uri.trim() == uri {
        true => Ok(uri),
        false => Err(format!(
            "{uri:?} is no prefix; expected one such as \"/site\", which covers all below it"
        )),
    }
}

fn method(method: String) -> Result<String, String> {
    let is_misspelt = |usual: &&str| *usual != method && usual.eq_ignore_ascii_case(&method);
    match USUAL_METHODS.into_iter().find(is_misspelt) {
        Some(usual) => Err(format!("case matters in a method, and programs send {usual:?}")),
        None if method.is_empty() || method.contains([' ', ',', '*']) => Err(format!(
            "{method:?} is no method; list each by itself, or leave methods out for all"
        )),
        None => Ok(method),
    }
}
