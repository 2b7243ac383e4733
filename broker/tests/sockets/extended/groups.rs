use fims_client::{Client, Message, Subscription};

use super::{ask, both_ways, so_far};
use crate::raw::numbered;
use crate::server::{PATIENCE, Server};

on_each_driver!(
    each_group_gets_a_message_once_and_its_members_take_turns,
    a_member_that_has_stopped_is_passed_over,
    what_waited_for_a_member_that_leaves_is_counted,
);

fn member(client: Client, group: &str) -> Client {
    client.subscribe([Subscription::to("/jobs").group(group)]).unwrap();
    client
}

fn each_group_gets_a_message_once_and_its_members_take_turns(driver: &str) {
    both_ways(driver, &[], |_, connect| {
        let mut members = ["a", "a", "a", "b", "b"].map(|group| member(connect("member"), group));
        let (mut other, sender) = (connect("other"), connect("sender"));
        other.subscribe(["/"]).unwrap();
        (10..70).for_each(|n| {
            sender.send(&Message::new("set", "/jobs").body(&numbered(n, 0))).unwrap()
        });
        sender.flush().unwrap();
        let (all, shares) = (so_far(&mut other), members.each_mut().map(so_far));
        assert_eq!((all.len(), shares.each_ref().map(Vec::len)), (60, [20, 20, 20, 30, 30]));
        for group in [&shares[..3], &shares[3..]] {
            let mut together = group.concat();
            together.sort();
            assert!(together == all && group.iter().all(|share| share.is_sorted()));
        }
    });
}

fn a_member_that_has_stopped_is_passed_over(driver: &str) {
    both_ways(driver, &[], |_, connect| {
        let [mut stopped, mut working] = [(); 2].map(|()| member(connect("member"), "g"));
        let (sender, mut done) = (connect("sender"), 0);
        for _ in 0..500 {
            sender.send(&Message::new("set", "/jobs")).unwrap();
            sender.flush().unwrap();
            done += so_far(&mut working).len();
        }
        let stuck = so_far(&mut stopped).len();
        assert!(stuck <= 33 && stuck + done == 500, "{stuck} and {done}");
        // It has caught up, and has its turn again.
        (0..2).for_each(|_| sender.send(&Message::new("set", "/jobs")).unwrap());
        assert!([stopped, working].iter_mut().all(|one| one.receive(Some(PATIENCE)).is_ok()));
    });
}

fn what_waited_for_a_member_that_leaves_is_counted(driver: &str) {
    let server = Server::start(driver);
    let mut leaver = server.raw();
    assert_eq!(ask(&mut leaver, "sub+list", &[Subscription::to("/jobs").group("g")]), "SUCCESS");
    server.fill_socket("/jobs");
    drop(leaver);
    let stats = server.stats_when("it has left", |stats| stats.outbound.queued == 0);
    assert_eq!(stats.outbound.shed.disconnected, 1);
}
