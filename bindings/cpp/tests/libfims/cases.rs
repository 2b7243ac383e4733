//! The cases that hold on any bus, under each string ABI, with each kind of key, and with no lane.

use std::collections::BTreeSet;
use std::process::Command;

use crate::compiled::{self, Abi};
use crate::rig::{Key, LANE_OFF, Setup, USUAL};

/// Makes a test of each case under each set-up, as `cases::set_up::case`.
macro_rules! tests {
    ($($name:ident: $setup:expr,)* ; $cases:tt) => {
        $(tests!(@setup $name, $setup, $cases);)*
        tests!(@list $cases);
    };
    (@setup $name:ident, $setup:expr, [$($case:ident,)*]) => {
        mod $name {
            use super::*;
            $(#[test] fn $case() { run($setup, stringify!($case)) })*
        }
    };
    (@list [$($case:ident,)*]) => {
        const CASES: &[&str] = &[$(stringify!($case)),*];
    };
}

tests! {
    new_abi: USUAL,
    new_abi_with_the_legacy_key: Setup { key: Key::Legacy, ..USUAL },
    new_abi_with_sealing: Setup { key: Key::Sealing, ..USUAL },
    new_abi_with_no_lane: LANE_OFF,
    old_abi: Setup { abi: Abi::Old, ..USUAL },
    old_abi_with_the_legacy_key_and_no_lane: Setup { abi: Abi::Old, key: Key::Legacy, ..LANE_OFF },
    old_abi_with_sealing: Setup { abi: Abi::Old, key: Key::Sealing, ..USUAL },
    ;
    [
        calls_fail_before_connect_and_after_close,
        a_null_name_is_the_programs,
        a_second_connect_fails_and_changes_nothing,
        a_name_has_1_to_255_bytes,
        what_was_sent_before_close_arrives,
        a_static_object_is_destroyed_at_exit_while_threads_wait_on_it,
        a_forked_child_that_closes_leaves_its_parent_connected,
        each_subscribe_replaces_the_list,
        a_refused_list_closes_the_connection,
        a_list_that_cannot_be_sent_changes_nothing,
        subscribing_again_under_traffic_works_and_loses_nothing,
        subscribing_works_while_more_waits_than_a_new_descriptor_holds,
        one_thread_subscribes_while_another_waits,
        select_and_receive_lose_nothing,
        readv_loses_nothing,
        recv_raw_message_loses_nothing,
        reading_and_receiving_by_turns_lose_nothing,
        the_descriptors_settings_end_a_read_and_receive_but_not_receive_timeout,
        the_descriptor_holds_a_whole_burst,
        the_descriptor_can_be_had_while_another_thread_waits,
        the_descriptor_ends_after_the_last_frame,
        close_ends_a_read_and_needs_no_room,
        a_bad_read_fails_a_long_frame_is_cut_and_the_next_read_works,
        decrypt_buf_points_into_the_buffer_or_gives_a_padded_copy,
        the_librarys_threads_take_no_signal,
        the_library_keeps_within_the_objects_bytes,
        both_classes_can_be_bases,
        a_header_adds_its_lengths_up,
        a_new_message_is_all_null,
        the_library_frees_a_message_that_the_program_built,
        the_program_frees_the_parts_of_a_message_that_it_received,
        a_program_may_take_or_replace_the_parts_of_a_message,
        a_time_out_gives_null_and_leaves_the_connection,
        a_negative_time_gives_null_although_a_message_waits,
        the_shortest_time_gives_a_message_that_waits,
        a_wait_for_ever_outlasts_signals,
        signals_neither_end_nor_prolong_a_timed_wait,
        a_thread_that_waits_for_ever_holds_up_no_time_out_and_ends_with_close,
        the_end_comes_after_the_last_message,
        every_part_arrives_from_either_send,
        absent_parts_are_null_and_the_username_is_the_receivers,
        a_fragment_follows_each_slash,
        a_message_that_cannot_be_sent_changes_nothing,
        the_largest_body_arrives_whole,
        send_never_waits,
        a_send_to_a_broker_that_has_gone_closes_the_connection,
        threads_send_and_receive_on_one_object,
        the_descriptor_takes_no_thread,
        the_descriptor_loses_nothing_under_a_limit_on_file_size,
        a_frame_that_is_written_to_the_descriptor_is_routed_in_order,
        a_daemon_keeps_the_connection_and_misses_nothing,
        a_parent_and_its_children_all_send,
        a_child_receives_while_its_parent_waits_and_then_the_parent_does,
        a_child_does_not_disturb_a_thread_of_its_parent_that_waits,
        a_signal_handler_sends_in_order_with_its_thread,
        a_signal_handler_closes_or_exits,
        a_thread_that_waits_can_be_cancelled,
        the_library_leaves_closed_standard_streams_closed,
    ]
}

fn run(setup: Setup<'_>, case: &str) {
    let errors = setup.run(case);
    assert!(errors.lines().all(|line| line.starts_with("libfims: ")), "{errors}");
}

#[test]
fn every_case_has_its_tests() {
    let written = compiled::output_of(&mut Command::new(compiled::cases(Abi::New)));
    assert_eq!(BTreeSet::from_iter(written.lines()), BTreeSet::from_iter(CASES.iter().copied()));
}

#[test]
fn a_program_that_holds_the_descriptor_keeps_its_lane() {
    assert_eq!(USUAL.run("hold_the_descriptor"), "1 with a lane\n");
    assert_eq!(LANE_OFF.run("hold_the_descriptor"), "0 with a lane\n");
}

#[test]
fn a_burst_fits_while_the_broker_is_stopped() {
    assert_eq!(USUAL.run("send_a_burst_to_a_stopped_broker"), "");
}

#[test]
fn failures_are_described_on_standard_error_and_nothing_else_is() {
    assert_eq!(USUAL.run("a_time_out_gives_null_and_leaves_the_connection"), "");
    for (variable, value, said) in [
        ("FIMS_SOCKET", "none", "Connect: cannot connect to none: No such file"),
        ("FIMS_KEY_FILE", "none", "Connect: cannot use the key file none: No such file"),
    ] {
        let errors = Setup { variables: &[(variable, value)], ..USUAL }.run("connect_fails");
        assert!(errors.contains(said), "{errors}");
    }
    for (case, said) in [
        (
            "a_refused_list_closes_the_connection",
            "Subscribe: the broker refused: Invalid Uri: /a b",
        ),
        ("a_message_that_cannot_be_sent_changes_nothing", "Send: the method is empty"),
        ("send_never_waits", "Send: the broker is not taking messages"),
        ("the_end_comes_after_the_last_message", "the broker has closed the connection"),
    ] {
        let errors = USUAL.run(case);
        assert!(errors.contains(said), "{errors}");
    }
}
