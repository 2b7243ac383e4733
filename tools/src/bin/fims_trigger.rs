//! Times the gap between two conditions on the bus.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, bail};
use fims_client::{Client, Frame, Subscription};
use fims_tools::{Arguments, help_footer, note, print, unless_skipped};
use fims_wire::uri::covers;
use serde_json::Value;

const NAME: &str = "fims_trigger";

const HELP: &str = "\
Usage: fims_trigger -p|-s URI -e|-g|-l VALUE -p|-s URI -e|-g|-l VALUE

Times the gap between two conditions. It does not count as a responder.

  -p URI    watch pubs on URI less its last segment, which names a key in the body
  -s URI    watch sets on URI, whose body is a number or {\"value\": number}
  -e VALUE  until the value equals this
  -g VALUE  until it is at least this
  -l VALUE  until it is at most this
";

const EXAMPLE: &str = "fims_trigger -s /ess/kw -e 500 -p /meter/kw -g 495";

struct Condition {
    uri: String,
    /// For `pub`s. Without one, `set`s are watched.
    key: Option<String>,
    compare: fn(&f64, &f64) -> bool,
    value: f64,
}

fn main() -> ExitCode {
    fims_tools::finish(NAME, || {
        let words: Vec<_> =
            std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        match words.as_chunks() {
            ([first, second], []) => time(&Condition::parse(first)?, &Condition::parse(second)?),
            ([], [word]) if word == "-h" || word == "--help" => {
                Ok(print([HELP, &help_footer(&[EXAMPLE])].concat().as_bytes())?)
            }
            _ => bail!("expected eight words\n{}", HELP.lines().next().unwrap_or_default()),
        }
    })
}

fn time(first: &Condition, second: &Condition) -> anyhow::Result<()> {
    let say = |line: &str| print(format!("{line} \n").as_bytes());
    let mut client = Arguments::default().connect(NAME)?;
    client.subscribe([first, second].map(|it| Subscription::to(&it.uri).passive()))?;
    say(&format!("Subscribed to URI 1: '{}' and URI 2: '{}'", first.uri, second.uri))?;
    say(&match &first.key {
        Some(key) => format!("Awaiting pubs on URI 1: {} for {key}", first.uri),
        None => format!("Awaiting sets on URI 1: {}.", first.uri),
    })?;
    let started = first.wait(&mut client)?;
    say("URI 1 received - START TIMER")?;
    let elapsed = second.wait(&mut client)? - started;
    say("URI 2 received - STOP TIMER")?;
    Ok(say(&format!("Elapsed Time: {} ms", elapsed.as_millis()))?)
}

impl Condition {
    fn parse([kind, uri, comparison, value]: &[String; 4]) -> anyhow::Result<Self> {
        let (uri, key) = match (kind.as_str(), uri.trim_end_matches('/').rsplit_once('/')) {
            ("-s", _) => (uri.as_str(), None),
            ("-p", Some((parent, key))) => {
                (if parent.is_empty() { "/" } else { parent }, Some(key.into()))
            }
            ("-p", None) => {
                bail!("-p takes a URI whose last segment names a key, such as /site/soc")
            }
            _ => bail!("expected -p or -s, not {kind}"),
        };
        let compare = match comparison.as_str() {
            "-e" => f64::eq,
            "-g" => f64::ge,
            "-l" => f64::le,
            _ => bail!("expected -e, -g or -l, not {comparison}"),
        };
        let number = value.parse().ok().filter(|number: &f64| number.is_finite());
        let value = number
            .or(value.parse::<bool>().ok().map(f64::from))
            .with_context(|| format!("{value} is no number"))?;
        Ok(Self { uri: uri.into(), key, compare, value })
    }

    fn wait(&self, client: &mut Client) -> anyhow::Result<Instant> {
        while !unless_skipped(NAME, client.receive(None))?.is_some_and(|it| self.is_met_by(&it)) {}
        Ok(Instant::now())
    }

    fn is_met_by(&self, frame: &Frame<'_>) -> bool {
        let method = if self.key.is_some() { b"pub" } else { b"set" };
        if frame.method != method || !covers(self.uri.as_bytes(), frame.uri) {
            return false;
        }
        let body = serde_json::from_slice(frame.body).unwrap_or(Value::Null);
        let found = self.key.as_ref().map_or(Some(&body), |key| member(&body, key));
        let number = found.map(|found| member(found, "value").unwrap_or(found));
        let number = number.and_then(|value| value.as_f64().or(value.as_bool().map(f64::from)));
        let Some(number) = number else {
            let (uri, key) = (frame.uri.escape_ascii(), self.key.as_deref().unwrap_or("value"));
            note(format_args!("{NAME}: a body for {uri} has no number for {key}"));
            return false;
        };
        (self.compare)(&cut_to_three_decimals(number), &self.value)
    }
}

fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let in_any_case =
        || object.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    object.get(key).or_else(|| Some(in_any_case()?.1))
}

/// As text, since 1.005 times 1,000 falls just short of 1,005.
fn cut_to_three_decimals(number: f64) -> f64 {
    let mut text = number.to_string();
    text.truncate(text.find('.').map_or(text.len(), |point| point + 4));
    text.parse().unwrap_or(number)
}
