// Programs that fork after connecting.
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support.h"

static void answer_numbers(fims &bus, int first, int end) {
    for (int number = first; number < end; number++) {
        CHECK(next_number(bus) == number);
        while (!bus.Send("set", "/b", nullptr, std::to_string(number).c_str())) {
            CHECK(errno == EAGAIN);
        }
    }
}

CASE(a_forked_child_that_closes_leaves_its_parent_connected) {
    in_both_ways([](fims &bus, fims &sender) {
        send_numbers(sender, 0, 1);
        await_child(start_child([&] { bus.Close(); }));
        send_numbers(sender, 1, 2);
        CHECK(next_number(bus) == 0 && next_number(bus) == 1);
    });
}

// Some messages come before the fork, and some while no process uses the connection.
CASE(a_daemon_keeps_the_connection_and_misses_nothing) {
    fims bus = connected("/b");
    for (const bool uses_descriptor : {false, true}) {
        for (const bool closes : {false, true}) {
            int pair[2];
            char byte = 0;
            CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
            const pid_t parent = start_child([&] {
                fims own = connected("/a");
                CHECK(own.Send("set", "/b", nullptr, "-1"));
                CHECK((!uses_descriptor || own.get_socket() >= 0) && read(pair[1], &byte, 1) == 1);
                answer_numbers(own, 0, 1);
                if (closes && fork() > 0) return own.Close();
                CHECK((closes || daemon(1, 1) == 0) && alarm(60) == 0);
                CHECK(read(pair[1], &byte, 1) == 1);
                answer_numbers(own, 1, 100);
                CHECK(own.Subscribe({"/a", "/c"}) && write(pair[1], &byte, 1) == 1);
            });
            CHECK(close(pair[1]) == 0 && next_number(bus) == -1);
            send_numbers(bus, 0, 10);
            CHECK(bus.Subscribe({"/b"}) && write(pair[0], &byte, 1) == 1);
            await_child(parent);
            send_numbers(bus, 10, 100);
            CHECK(bus.Subscribe({"/b"}) && write(pair[0], &byte, 1) == 1);
            for (int number = 0; number < 100; number++) CHECK(next_number(bus) == number);
            CHECK(read(pair[0], &byte, 1) == 1 && read(pair[0], &byte, 1) == 0);
        }
    }
}

// With sealing, a nonce that was used twice would have a command refused as a repeat.
CASE(a_parent_and_its_children_all_send) {
    constexpr int EACH = 300;
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 0, 1);
    const pid_t children[] = {start_child([&] { send_numbers(sender, EACH, 2 * EACH); }),
                              start_child([&] { send_numbers(sender, 2 * EACH, 3 * EACH); })};
    send_numbers(sender, 1, EACH);
    sender.Close();
    int due[3] = {};
    for (int count = 0; count < 3 * EACH; count++) {
        const int number = next_number(bus);
        CHECK(number % EACH == due[number / EACH]++);
    }
    for (const pid_t child : children) await_child(child);
}

CASE(a_child_receives_while_its_parent_waits_and_then_the_parent_does) {
    in_both_ways([](fims &bus, fims &sender) {
        send_numbers(sender, 0, 3);
        await_child(start_child([&] {
            for (int number = 0; number < 3; number++) CHECK(next_number(bus) == number);
            CHECK(bus.Subscribe({"/a", "/b"}));
        }));
        CHECK(!bus.Receive_Timeout(1000) && bus.Connected() && bus.Subscribe({"/a"}));
        send_numbers(sender, 3, 4);
        CHECK(next_number(bus) == 3);
    });
}

CASE(a_child_does_not_disturb_a_thread_of_its_parent_that_waits) {
    fims bus = connected("/a"), sender = connected();
    std::thread waiter([&] { CHECK(next_number(bus) == 0); });
    for (int round = 0; round < 10; round++) FAILS_WITH(EAGAIN, bus.Receive_Timeout(2000));
    await_child(start_child([&] {
        send_numbers(sender, 0, 1);
        CHECK(bus.Send("set", "/b", nullptr, "1"));
    }));
    waiter.join();
}

// The service is killed, and leaves a worker that has not used the connection.
SPECIAL_CASE(leave_a_worker_behind) {
    int pair[2];
    char byte = 0;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    const pid_t service = start_child([&] {
        fims bus = connected("/a");
        start_child([&] {
            CHECK(write(pair[1], &byte, 1) == 1 && read(pair[1], &byte, 1) == 1);
            CHECK(bus.Send("set", "/b", nullptr, "1") && read(pair[1], &byte, 1) == 1);
        });
        pause();
    });
    CHECK(read(pair[0], &byte, 1) == 1);
    ask("await-a-responder");
    CHECK(kill(service, SIGKILL) == 0);
    ask("await-no-responder");
    CHECK(write(pair[0], &byte, 1) == 1);
    ask("await-a-responder");
    CHECK(write(pair[0], &byte, 1) == 1);
}
