//! `fims requests`.

mod pairing;

use std::ffi::OsString;
use std::io::{BufWriter, StdoutLock, Write};
use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;
use fims_client::{Error, Frame, Sender, Subscription};
use fims_tools::note;
use lru::LruCache;

use self::pairing::{Outcome, Pairing, Reply, Request};
use crate::selection::{Selection, listed_uri};
use crate::source::{Sink, Source, Wishes};
use crate::time::{Now, rfc3339, rounded, shown};
use crate::{BusFlags, Output};

const REPLYTOS_CHECKED_MAX: NonZero<usize> = NonZero::new(1024).unwrap();

#[derive(clap::Args)]
pub struct Requests {
    #[command(flatten)]
    selection: Selection,
    /// Report a request as unanswered after this long
    #[arg(long, value_name = "TIME", default_value = "5s")]
    timeout: humantime::Duration,
    /// Leave out the requests that were answered in time
    #[arg(long)]
    unanswered: bool,
    #[command(flatten)]
    output: Output,
}

struct Printer<'a> {
    flags: &'a Requests,
    pairing: Pairing,
    bus: Option<Sender>,
    /// Whether the access rules let this process hear each replyto.
    may_hear: LruCache<Vec<u8>, bool>,
    output: BufWriter<StdoutLock<'static>>,
    lines_left: u64,
    answered: u64,
    unanswered: u64,
    unknown: u64,
    slowest: Duration,
}

impl Requests {
    pub fn run(&self, bus: &BusFlags) -> Result<()> {
        // A reply can go to any URI.
        let wishes = Wishes { hears_all: true, ..Wishes::default() };
        let mut source = Source::open(&self.selection, bus, "requests", wishes)?;
        let mut printer = Printer {
            flags: self,
            pairing: Pairing::new(*self.timeout),
            bus: source.sender(),
            may_hear: LruCache::new(REPLYTOS_CHECKED_MAX),
            output: crate::lines_output(),
            lines_left: self.selection.count.map_or(u64::MAX, u64::from),
            answered: 0,
            unanswered: 0,
            unknown: 0,
            slowest: Duration::ZERO,
        };
        let end = source.follow(&mut printer)?;
        printer.pairing.end();
        printer.tick(end)?;
        let Printer { answered, unanswered, unknown, slowest, .. } = printer;
        let slowest = if answered > 0 {
            format!(", the slowest in {}", rounded(slowest))
        } else {
            String::new()
        };
        note(format_args!(
            "fims: answered: {answered}{slowest}; unanswered: {unanswered}; unknown: {unknown}"
        ));
        source.check_gaps()
    }
}

impl Printer<'_> {
    fn print_outcomes(&mut self) -> Result<()> {
        while !self.is_done()
            && let Some((request, mut outcome)) = self.pairing.outcomes.pop_front()
        {
            if matches!(outcome, Outcome::Unanswered) && !self.may_hear(&request.replyto) {
                outcome = Outcome::Unknown("the access rules keep its reply from this user");
            }
            match &outcome {
                Outcome::Answered(reply) => {
                    (self.answered, self.slowest) =
                        (self.answered + 1, self.slowest.max(reply.after))
                }
                Outcome::Unanswered => self.unanswered += 1,
                Outcome::Unknown(_) => self.unknown += 1,
                Outcome::Late(_) | Outcome::Further(_) => {}
            }
            if !(self.flags.unanswered
                && matches!(outcome, Outcome::Answered(_) | Outcome::Further(_)))
            {
                self.lines_left -= 1;
                let line = self.line(&request, &outcome);
                writeln!(self.output, "{line}")?;
            }
        }
        Ok(())
    }

    /// The broker narrows a subscription to `/` in silence, but refuses one that it allows nothing of.
    fn may_hear(&mut self, replyto: &[u8]) -> bool {
        let Some(bus) = &self.bus else { return true };
        // Whoever may make requests may subscribe to one URI of replies, but not to all.
        let replyto = &listed_uri(replyto)[..];
        *self.may_hear.get_or_insert(replyto.into(), || {
            // The trial would end that subscription.
            let is_own = |uri: &OsString| listed_uri(uri.as_encoded_bytes()) == replyto;
            if replyto == b"/" || self.flags.selection.filter.uris.iter().any(is_own) {
                return true;
            }
            match bus.add_subscription(Subscription::to(replyto).passive()) {
                Ok(()) => _ = bus.remove_subscription(replyto),
                Err(Error::Refused(why)) if why.starts_with("Not allowed") => return false,
                Err(_) => {}
            }
            true
        })
    }

    fn line(&self, request: &Request, outcome: &Outcome) -> String {
        let text = |bytes: &Vec<u8>| bytes.escape_ascii().to_string();
        let Request { heard, method, uri, replyto, sender } = request;
        let [method, uri, replyto, sender] = [method, uri, replyto, sender].map(text);
        let (name, words, reply, why) = match outcome {
            Outcome::Answered(reply) => ("answered", "answered", Some(reply), None),
            Outcome::Late(reply) => ("late", "answered late", Some(reply), None),
            Outcome::Further(reply) => ("further", "also answered", Some(reply), None),
            Outcome::Unanswered => ("unanswered", "NO REPLY", None, None),
            Outcome::Unknown(why) => ("unknown", "unknown", None, Some(why)),
        };
        if self.flags.output.json {
            let line = serde_json::json!({
                "time": rfc3339(heard.time), "method": method, "uri": uri, "replyto": replyto,
                "sender": sender, "outcome": name, "why": why,
                "responder": reply.map(|it| text(&it.responder)),
                "reply_ms": reply.map(|it| it.after.as_micros() as f64 / 1000.0),
                "is_guess": reply.is_some_and(|it| it.is_guess),
            });
            return line.to_string();
        }
        let details = match (reply, why) {
            (Some(Reply { responder, after, is_guess }), _) => {
                let doubt = if *is_guess {
                    format!(" (a guess, as {replyto} is shared)")
                } else {
                    String::new()
                };
                format!(" by {} in {}{doubt}", text(responder), rounded(*after))
            }
            (None, Some(why)) => format!(", as {why}"),
            (None, None) => format!(" in {}", self.flags.timeout),
        };
        let time = shown(heard.time, self.bus.is_none());
        format!("{time} {method} {uri} from {sender}: {words}{details}")
    }
}

impl Sink for Printer<'_> {
    fn message(&mut self, now: Now, frame: &Frame<'_>, _: Option<Duration>) -> Result<bool> {
        self.pairing.take(now, frame, self.flags.selection.filter.matches(frame));
        self.print_outcomes().map(|()| false)
    }

    fn gap(&mut self, _: Now, _: &str) -> Result<()> {
        self.pairing.take_gap();
        Ok(())
    }

    fn tick(&mut self, now: Now) -> Result<()> {
        self.pairing.pass_time(now);
        self.print_outcomes()?;
        Ok(self.output.flush()?)
    }

    fn is_done(&self) -> bool {
        self.lines_left == 0
    }
}
