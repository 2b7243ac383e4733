//! Loss, denials, takeovers, restarts and the original's server.

use fims_client::Error;
use fims_testkit::{Folder, Script};
use fims_wire::{Dialect, Frame};

use crate::rig::{Key, LANE_OFF, Setup, USUAL};

/// The sum of the numbers that stand just before this text.
fn sum_before(errors: &str, text: &str) -> u64 {
    let number = |line: &str| line.split_once(text)?.0.rsplit(' ').next()?.parse::<u64>().ok();
    errors.lines().filter_map(number).sum()
}

#[test]
fn every_shed_message_is_told_of_in_few_lines() {
    for setup in [USUAL, LANE_OFF] {
        for case in ["fall_behind_and_receive", "fall_behind_and_read"] {
            let errors = Setup { flags: &["--backlog-bytes", "64KiB"], ..setup }.run(case);
            let missed = errors.lines().find_map(|line| line.strip_prefix("missed ")).unwrap();
            let told = sum_before(&errors, " messages were shed here");
            let summed_up = sum_before(&errors, " more messages were shed");
            assert!(told > 0 && (told + summed_up).to_string() == missed, "{case}: {errors}");
        }
    }
}

#[test]
fn every_denial_is_told_of_in_few_lines() {
    let folder = Folder::default();
    let rules =
        folder.file("rules", "[[allow]]\neveryone = true\nsubscribe = ['/']\nsend = ['/a']");
    for setup in [USUAL, LANE_OFF] {
        let setup = Setup { flags: &["--access-file", rules.to_str().unwrap()], ..setup };
        for case in ["be_denied_and_receive", "be_denied_and_read"] {
            let line = "libfims: the access rules denied a message to /b\\x1b\n";
            assert_eq!(setup.run(case), line.repeat(5) + "libfims: 95 more messages were denied\n");
        }
        let errors = setup.run("be_denied_and_only_send");
        assert!(errors.contains("denied a message to /bbb") && errors.lines().count() < 100);
    }
}

#[test]
fn a_body_that_the_key_does_not_open_is_told_of_and_never_shown() {
    for key in [Key::Legacy, Key::Sealing] {
        let errors = Setup { key, ..USUAL }.run("pass_over_a_body_that_the_key_does_not_open");
        assert_eq!(
            errors.matches("a body for /a from \"test\" was refused").count(),
            2,
            "{errors}"
        );
    }
}

#[test]
fn a_program_streams_through_20_takeovers() {
    let errors = USUAL.run("stream_through_20_takeovers");
    assert!(!errors.contains("shed") && !errors.contains("connection"), "{errors}");
}

#[test]
fn a_program_outlasts_a_killed_broker_if_it_is_to_reconnect() {
    for lane in ["on", "off"] {
        let variables = &[("FIMS_RECONNECT", "1"), ("FIMS_LANE", lane)];
        let errors = Setup { variables, ..USUAL }.run("outlast_a_killed_broker");
        assert!(errors.contains("libfims: reconnecting to"), "{errors}");
    }
}

#[test]
fn a_program_works_on_the_originals_server() {
    for variables in [&[][..], &[("FIMS_RECONNECT", "1")]] {
        let server = |accept: &dyn Fn() -> Script| {
            let server = accept();
            server.shake_hands("case");
            server.accept_subscription();
            for bodies in [[b"1", b"2"], [b"3", b"4"]] {
                server.hear();
                bodies.into_iter().for_each(|body| server.say_frame(b"pub", body));
                server.say_frame(b"", b"SUCCESS");
            }
            assert_eq!(server.hear(), b"written");
            server.say_frame(b"pub", b"5");
            assert_eq!(Frame::parse(&server.hear(), Dialect::Long).unwrap().body, b"6");
        };
        Script::play(server, |socket| {
            let setup = Setup { variables, ..USUAL };
            setup.run_on(socket, &Folder::default(), "talk_to_the_original_server", |_| {});
        });
    }
}

#[test]
fn a_repeated_command_on_the_descriptor_is_refused() {
    let errors = Setup { key: Key::Sealing, ..USUAL }.run("refuse_a_repeated_command");
    assert_eq!(errors.matches("it repeats a command").count(), 2, "{errors}");
}

#[test]
fn stale_commands_are_skipped_and_told_of() {
    let errors =
        Setup { flags: &["--command-age-max", "100ms"], ..USUAL }.run("skip_stale_commands");
    assert_eq!(sum_before(&errors, " messages"), 3, "{errors}");
}

#[test]
fn a_revoked_subscription_is_told_of() {
    let folder = Folder::default();
    let rules = folder.file("rules", "[[allow]]\neveryone = true\nsubscribe = ['/']");
    let setup = Setup { flags: &["--access-file", rules.to_str().unwrap()], ..USUAL };
    let (errors, told) = (setup.run("lose_a_subscription"), Error::Revoked { uri: "/a".into() });
    assert_eq!(errors, format!("libfims: {told}\n").repeat(2));
}

#[test]
fn sends_that_the_broker_has_not_taken_are_told_of() {
    let errors = USUAL.run("close_while_the_broker_is_stopped");
    assert!(errors.contains("the broker has not yet taken 10 messages"), "{errors}");
    for call in ["close", "exit", "send"] {
        let errors = USUAL.run(&format!("{call}_after_the_broker_was_killed"));
        let told = Error::Lost { count: Some(10) }.to_string();
        assert_eq!(errors.matches(&told).count(), 1, "{call}: {errors}");
    }
}
