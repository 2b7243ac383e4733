//! Reading the access rules, which docs/security.md describes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use fims_os::text::name_invisible;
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

/// A stored file that has one must still open, and such a rule lets nothing extra through.
#[derive(PartialEq)]
enum NearMisses {
    Warn,
    Refuse,
}

/// Where in the text, if anywhere, and what.
type Flaw = (Option<usize>, String);

impl AccessRules {
    /// Reads a file of rules, and looks up the users and groups that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::read(path, NearMisses::Warn)
    }

    /// The same, but it also refuses a near miss of a usual method, such as `publish`.
    pub fn check(path: &Path) -> Result<Self, Error> {
        Self::read(path, NearMisses::Refuse)
    }

    fn read(path: &Path, near_misses: NearMisses) -> Result<Self, Error> {
        let failed = |cause| Error::AccessFile { path: path.into(), cause };
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| failed(error.to_string()))?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let describe = |place: usize, what: String| {
            let number = bytes.iter().take(place).filter(|&&byte| byte == b'\n').count();
            let line = bytes.split(|&byte| byte == b'\n').nth(number).unwrap_or_default();
            let invisible = name_invisible(&String::from_utf8_lossy(line));
            let note = invisible.map(|name| format!("; the line has {name}")).unwrap_or_default();
            format!("line {}: {}{note}", number + 1, what.replace(char::is_control, " "))
        };
        let warn = |place, doubt| tracing::warn!("{}, {}", path.display(), describe(place, doubt));
        Self::parse(bytes, near_misses, warn).map_err(|flaw| match flaw {
            (Some(place), what) => failed(describe(place, what)),
            (None, what) => failed(what.replace(char::is_control, " ")),
        })
    }

    fn parse(
        bytes: &[u8],
        near_misses: NearMisses,
        warn: impl Fn(usize, String),
    ) -> Result<Self, Flaw> {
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
        let prefixes =
            entries.clone().flat_map(|it| [&it.subscribe, &it.send, &it.replyto]).flatten();
        let lists = entries.filter_map(|it| it.methods.as_deref());
        if near_misses == NearMisses::Refuse {
            lists.clone().try_for_each(check_spelling)?;
        }
        let methods = lists.flatten();
        let doubts: Vec<_> = (prefixes.map(|it| (it.span(), doubt_about_prefix(it.get_ref()))))
            .chain(methods.map(|it| (it.span(), doubt_about_method(it.get_ref()))))
            .filter_map(|(span, doubt)| Some((span.start, doubt?)))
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
        methods: entry.methods.map(|list| each(list, method)).transpose()?,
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
    match USUAL_METHODS.into_iter().find(|usual| usual.eq_ignore_ascii_case(&method)) {
        Some(usual) if usual != method => {
            Err(format!("case matters in a method, and programs send {usual:?}"))
        }
        None if method.is_empty() || method.contains([' ', ',', '*']) => Err(format!(
            "{method:?} is no method; list each by itself, or leave methods out for all"
        )),
        _ => Ok(method),
    }
}

/// Methods are free text, but another spelling in place of a usual one is a mistake.
fn check_spelling(list: &[Spanned<String>]) -> Result<(), Flaw> {
    for method in list {
        let text = method.get_ref();
        let letters = text.replace(|one: char| !one.is_ascii_graphic(), "").to_lowercase();
        let meant = match &*letters {
            "publish" => "pub",
            "delete" => "del",
            other => other,
        };
        if USUAL_METHODS.contains(&meant)
            && !meant.eq_ignore_ascii_case(text)
            && list.iter().all(|other| other.get_ref() != meant)
        {
            let what = format!("{text:?} does not allow {meant:?}, which programs send");
            return Err((Some(method.span().start), what));
        }
    }
    Ok(())
}

fn doubt_about_method(method: &str) -> Option<String> {
    (!USUAL_METHODS.contains(&method))
        .then(|| format!("{method:?} is none of the usual methods: {}", USUAL_METHODS.join(", ")))
}
