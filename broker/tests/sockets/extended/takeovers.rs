use std::time::Duration;

use fims_client::{Error, Message, Subscription};

use super::last_values::fill;
use super::{connect, read, send_all, so_far};
use crate::raw::number_in;
use crate::server::{PATIENCE, Server};
use crate::takeover::take_over;

on_each_driver!(all_of_it_goes_on_in_the_successor);

fn all_of_it_goes_on_in_the_successor(driver: &str) {
    for has_lane in [false, true] {
        let mut old = Server::with(driver, &["--retain", "/"]);
        fill(&old, 5000, 1000);
        old.stats_when("the filler has left", |stats| stats.clients.len() == 1);
        let subscribed = |entry: Subscription<'_>| {
            let client = connect(&old, "test", has_lane);
            client.subscribe([entry]).unwrap();
            client
        };
        let sender = connect(&old, "sender", has_lane);
        send_all(&sender, &["pub /a/kw 1", "pub /b 2"]);
        let mut midway = subscribed(Subscription::to("/many").with_last_values());
        let mut passive = subscribed(Subscription::to("/*/kw").passive());
        let mut members = [(); 2].map(|()| subscribed(Subscription::to("/jobs").group("g")));
        let mut watcher = subscribed(Subscription::to("/_bus/clients/test"));
        let age = || sender.last_values(["/a"]).unwrap().next()?.unwrap().last_value_age();
        fims_testkit::until("it is 50 ms old", || age() >= Some(Duration::from_millis(50)));
        let (there, age_before) = (read(&watcher, "/_bus/clients/test"), age());

        let new = take_over(
            &mut old,
            &["--io", driver, "--retain=/a", "--retain=/many", "--drop=last-values"],
        );
        assert!(age() >= age_before);
        assert_eq!(read(&watcher, "/_bus/clients/test"), there);
        assert_eq!([read(&sender, "/a"), read(&sender, "/b")].concat(), ["last /a/kw 1"]);
        let counts = new.stats().last_values;
        assert!(counts.adds_up() && (counts.kept, counts.dropped) == (5001, 1), "{counts:?}");
        send_all(&sender, &["pub /many/00000 5000", "set /jobs 1", "set /jobs 2"]);
        for n in 0..=5000 {
            let message = midway.receive(Some(PATIENCE)).unwrap();
            assert_eq!(
                (number_in(message.body), message.last_value_age().is_some()),
                (n, n < 5000)
            );
        }
        assert_eq!(members.each_mut().map(|member| so_far(member).len()), [1, 1]);
        let outcome = sender.request(&Message::new("get", "/b/kw"), PATIENCE);
        assert!(matches!(outcome, Err(Error::NoResponders { .. })), "{outcome:?}");
        assert_eq!([so_far(&mut passive), so_far(&mut watcher)].concat(), ["/b/kw "]);
        drop(passive);
        assert!(watcher.receive(Some(PATIENCE)).unwrap().body.starts_with(br#"{"state":"down""#));
    }
}

#[test]
fn readers_that_have_stopped_share_their_last_values_in_the_successor_too() {
    const VALUES: usize = 4000;
    let mut first = Server::with("auto", &["--retain", "/"]);
    fill(&first, VALUES, 1000);
    let sender = connect(&first, "sender", false);
    let stop_a_reader = |number: usize| {
        send_all(
            &sender,
            &[&format!("pub /many/{:05} {}", VALUES - 1, VALUES + number), "pub /other 1"],
        );
        sender.drop_last_values([&format!("/many/{:05}", VALUES - 2 - number)]).unwrap();
        let reader = connect(&first, "reader", false);
        reader.subscribe([Subscription::to("/many").with_last_values()]).unwrap();
        reader
    };
    let mut readers: Vec<_> = (0..100).map(stop_a_reader).collect();
    let before = first.resident_kib();
    let mut second = take_over(&mut first, &["--retain", "/"]);
    let third = take_over(&mut second, &["--retain", "/"]);
    assert!(third.resident_kib() < before + 8000, "{} KiB after {before}", third.resident_kib());
    for number in [0, 57, 99] {
        for expected in (0..VALUES - 2 - number).chain([VALUES + number]) {
            assert_eq!(number_in(readers[number].receive(Some(PATIENCE)).unwrap().body), expected);
        }
        assert!(so_far(&mut readers[number]).iter().all(|message| !message.starts_with("last")));
    }
}
