//! The vectors that the Go package runs too.

use fims_wire::extension::{Moment, Receipts, Terms};
use fims_wire::seal::{Keys, Opener};
use fims_wire::subscription::{self, Subscription, extended};
use fims_wire::{Dialect, Frame, legacy, uri};

fn bytes(word: &str) -> Vec<u8> {
    hex::decode(word.trim_matches('-')).unwrap()
}

fn word(text: impl AsRef<[u8]>) -> String {
    let text = str::from_utf8(text.as_ref()).unwrap();
    if text.is_empty() { "-" } else { text }.into()
}

fn entry(word: &str) -> Subscription<'_> {
    let mut parts = word.split(',');
    let plain = Subscription::to(parts.next().unwrap());
    parts.fold(plain, |entry, option| match option {
        "pubs" => entry.pub_only(),
        "passive" => entry.passive(),
        "last" => entry.with_last_values(),
        _ => entry.group(option.strip_prefix("group=").unwrap()),
    })
}

/// What the line must say after its kind and its input, or `None` for "refused".
fn outcome(kind: &str, input: &[u8], rest: &[&str]) -> Option<Vec<String>> {
    let entries = || rest.iter().map(|it| entry(it)).collect::<Vec<_>>();
    let agreed = |is_so: bool| is_so.then(|| rest.iter().map(word).collect());
    match kind {
        "frame" => {
            let [strings @ .., body] =
                Frame::parse(input, Dialect::Long).ok()?.parts(Dialect::Long);
            Some(strings.map(word).into_iter().chain([word(hex::encode(body))]).collect())
        }
        "list" => agreed(subscription::encode(&entries()).unwrap() == input),
        "extended" => agreed(extended::encode(&entries()).unwrap() == input),
        "terms" => {
            let terms = Terms::parse(input)?;
            let moments = [terms.commands_expire_at, terms.pubs_expire_at]
                .map(|at| if at == Moment::NEVER { "never".into() } else { at.0.to_string() });
            Some(moments.into_iter().chain(terms.other_members_groups.iter().map(word)).collect())
        }
        "receipts" => Some(Receipts::parse(input)?.to_words().map(|it| it.to_string()).into()),
        "legacy" => {
            let key = legacy::Key::from_file_contents(input);
            let Some(plain) = key.decrypt(&bytes(rest[0])) else {
                return Some(vec![rest[0].into(), "refused".into()]);
            };
            Some([key.encrypt(&plain), plain].map(hex::encode).map(word).into())
        }
        "keys" => Some(Keys::parse(input).ok()?.ids().map(|id| id.to_string()).collect()),
        "sealed" => {
            let keys = Keys::parse(hex::encode(Vec::from_iter(0xe0..=0xff)).as_bytes()).unwrap();
            let frame = Frame::parse(input, Dialect::Long).unwrap();
            Some(vec![hex::encode(Opener::new(&keys).open(frame).ok()?.body)])
        }
        _ => panic!("no such kind: {kind}"),
    }
}

#[test]
fn every_vector_holds() {
    let lines = include_str!("fixtures/vectors.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["matches", pattern, to, verdict] => {
                assert_eq!(
                    uri::matches(pattern.as_bytes(), to.as_bytes()),
                    verdict == "yes",
                    "{line}"
                )
            }
            [kind, input, ref rest @ ..] => {
                let outcome = outcome(kind, &bytes(input), rest);
                assert_eq!(outcome.unwrap_or(vec!["refused".into()]), rest, "{line}");
            }
            _ => panic!("{line}"),
        }
    }
}
