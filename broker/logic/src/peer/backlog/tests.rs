use fims_wire::{Dialect, Frame};

use super::queued::ENTRY_OVERHEAD_BYTES;
use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn queued(method: &str, uri: &str, mark: u8, at: Instant) -> Queued {
    let (method, uri, mut bytes) = (method.as_bytes(), uri.as_bytes(), Vec::new());
    let frame = Frame { method, uri, process_name: b"p", body: &[mark], ..Frame::default() };
    frame.append_to(&mut bytes, Dialect::Long).unwrap();
    Queued::new(&bytes, Dialect::Long, at, None)
}

/// A lower-case letter is a pub to that URI, and `@` a lossless pub to `a`. Upper case is a
/// command, a digit a lossless one, and `?` an answer. One comes each second.
fn backlog_of(script: &str, start: Instant) -> Backlog {
    let mut backlog = Backlog::default();
    for (mark, second) in script.bytes().zip(0..) {
        let (class, method, uri) = match mark {
            b'?' => {
                backlog.push_answer(vec![mark].into());
                continue;
            }
            b'@' => (Class::Lossless, "pub", 'a'),
            b'0'..=b'9' => (Class::Lossless, "set", 'a'),
            b'A'..=b'Z' => (Class::Command, "set", 'a'),
            _ => (Class::Pub, "pub", mark.into()),
        };
        backlog.push(class, queued(method, &format!("/{uri}"), mark, start + second * SECOND));
    }
    backlog
}

fn drain(mut backlog: Backlog) -> String {
    let mut out = String::new();
    loop {
        match backlog.next() {
            Next::Gap(frames) => {
                out += &format!("({frames})");
                backlog.pass_gap(frames);
            }
            Next::Answer(_) => {
                out.push('?');
                backlog.pop_answer();
            }
            Next::Frames => {
                let marks =
                    backlog.frames_in_order(true).map(|(_, it)| *it.bytes().last().unwrap());
                let run: String = marks.map(char::from).collect();
                backlog.pop_frames(run.len() as u64);
                out += &run;
            }
            Next::Nothing => break,
        }
    }
    assert!(backlog.is_idle());
    assert_eq!((backlog.bytes(), backlog.take_total_change()), (0, 0));
    out
}

fn after_shedding(script: &str, room_for: usize, limit: Limit) -> String {
    let mut backlog = backlog_of(script, Instant::now());
    backlog.shed_down_to(room_for * backlog_of("a", Instant::now()).bytes(), limit);
    drain(backlog)
}

#[test]
fn classes_and_answers_leave_in_order_of_arrival() {
    assert_eq!(drain(backlog_of("?aB1?c??2aD@c?", Instant::now())), "?aB1?c??2aD@c?");
}

#[test]
fn the_oldest_pubs_go_first_and_commands_only_after_all_of_them() {
    assert_eq!(after_shedding("AbcDe", 3, Limit::Own), "A(2)De");
    assert_eq!(after_shedding("AbcDe", 2, Limit::Own), "A(2)D(1)");
    assert_eq!(after_shedding("AbcDe", 1, Limit::Own), "(3)D(1)");
}

#[test]
fn the_uri_that_holds_the_most_bytes_gives_way_first_and_its_oldest_pub_first() {
    assert_eq!(after_shedding("xxaaaaaa", 5, Limit::Own), "xx(3)aaa");
    assert_eq!(after_shedding("xabbab", 5, Limit::Own), "xa(1)bab");
    assert_eq!(after_shedding("xabbab", 3, Limit::Own), "x(3)ab");
    assert_eq!(after_shedding("xabbab", 2, Limit::Total), "(4)ab");
}

#[test]
fn a_lossless_pub_supersedes_and_a_command_does_not() {
    for (script, left) in [("xa@", "x(1)@"), ("xa@a", "x(1)@a"), ("xaA1", "xaA1")] {
        let start = Instant::now();
        let mut backlog = backlog_of(script, start);
        backlog.shed_old_pubs(Duration::ZERO, start + 9 * SECOND);
        assert_eq!(drain(backlog), left);
    }
}

#[test]
fn uris_are_the_same_if_routing_takes_them_for_the_same() {
    let (mut backlog, now) = (Backlog::default(), Instant::now());
    for (uri, mark) in ["/ab", "/a/b/c", "/a/b", "a//b/"].into_iter().zip(b'1'..) {
        backlog.push(Class::Pub, queued("pub", uri, mark, now));
    }
    assert_eq!(backlog.shed_old_pubs(Duration::ZERO, now), 1);
    assert_eq!(drain(backlog), "12(1)4");
}

#[test]
fn an_answer_survives_and_splits_a_gap() {
    assert_eq!(after_shedding("a?bc", 0, Limit::Own), "(1)?(2)");
}

#[test]
fn lossless_frames_leave_half_to_others_and_yield_only_to_the_total() {
    assert_eq!(after_shedding("12345ABC", 4, Limit::Own), "12345(1)BC");
    assert_eq!(after_shedding("12345ABC", 4, Limit::Total), "(1)2345(3)");
}

#[test]
fn each_age_limit_takes_only_its_own() {
    let start = Instant::now();
    let (mut backlog, now) = (backlog_of("x1@bAbbBb", start), start + 10 * SECOND);
    assert_eq!(backlog.lag(now), 10 * SECOND);
    assert_eq!(backlog.shed_old_pubs(5 * SECOND, now), 2);
    assert_eq!(backlog.shed_old_commands(4 * SECOND, now), 1);
    assert_eq!(drain(backlog), "x1@(3)bBb");
}

#[test]
fn a_shared_frame_is_charged_once_whoever_lets_it_go_first() {
    let frame = queued("pub", "/a", 0, Instant::now());
    let (whole, place) = (charge(frame.bytes()) as isize, ENTRY_OVERHEAD_BYTES as isize);
    let mut backlogs: [Backlog; 3] = Default::default();
    backlogs.iter_mut().for_each(|backlog| backlog.push(Class::Pub, frame.clone()));
    assert_eq!(backlogs.each_mut().map(Backlog::take_total_change), [whole, place, place]);
    backlogs.iter_mut().for_each(|backlog| assert_eq!(backlog.clear(), 1));
    assert_eq!(backlogs.each_mut().map(Backlog::take_total_change), [-place, -place, -whole]);
}

#[test]
fn pubs_give_way_as_a_plain_search_for_the_heaviest_uri_has_them() {
    let (mut rng, now) = (fastrand::Rng::with_seed(1), Instant::now());
    let (mut backlog, mut model) = (Backlog::default(), Vec::<(u64, String, usize)>::new());
    for number in 0..5000 {
        let uri = "/u".repeat(rng.usize(1..=[3, 60][number as usize / 500 % 2]));
        let frame = queued("pub", &uri, 0, now);
        model.push((number, uri, frame.charge()));
        backlog.push(Class::Pub, frame);
        backlog.shed_down_to(4000, Limit::Own);
        while model.iter().map(|one| one.2).sum::<usize>() > 4000 {
            let bytes =
                |uri| model.iter().filter(|one| one.1 == uri).map(|one| one.2).sum::<usize>();
            let heaviest =
                (0..model.len()).rev().max_by_key(|&place| bytes(model[place].1.clone()));
            model.remove(heaviest.unwrap());
        }
        if rng.usize(..8) == 0 {
            backlog.pop_frames(1);
            model.remove(0);
        }
        assert!(backlog.frames_from(0).map(|it| it.0).eq(model.iter().map(|one| one.0)));
    }
}
