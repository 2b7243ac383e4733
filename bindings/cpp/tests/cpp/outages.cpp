// Loss, denials, takeovers and restarts. The tests in outages.rs look at what these print.
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "support.h"

static int read_number(fims &bus) {
    std::string body;
    CHECK(read_body(bus, body));
    return number_in(body);
}

// The broker has a small backlog. Every message is heard or is in a gap.
static void fall_behind(int (*receive_number)(fims &)) {
    constexpr int ROUNDS = 10, EACH = 8000;
    fims bus = connected("/a"), sender = connected();
    int heard = 0, last = -1;
    for (int end = EACH; end <= ROUNDS * EACH; end += EACH) {
        send_numbers(sender, end - EACH, end, 100);
        sync(sender);
        for (; last < end - 1; heard++) {
            const int number = receive_number(bus);
            CHECK(number > last);
            last = number;
        }
    }
    // The broker tells of the gaps in a descriptor four times a second.
    usleep(300000);
    for (int turn = 0; turn < 2; turn++) sync(bus);
    fprintf(stderr, "missed %d\n", ROUNDS * EACH - heard);
}

SPECIAL_CASE(fall_behind_and_receive) { fall_behind(next_number); }

SPECIAL_CASE(fall_behind_and_read) { fall_behind(read_number); }

// The broker allows sends to /a alone.
static void be_denied(int (*receive_number)(fims &)) {
    fims bus = connected("/a"), sender = connected();
    for (int count = 0; count < 100; count++) CHECK(bus.Send("set", "/b\x1b", nullptr, "1"));
    CHECK(bus.Subscribe({"/a"}));
    send_numbers(sender, 7, 8);
    CHECK(receive_number(bus) == 7 && bus.Connected());
}

SPECIAL_CASE(be_denied_and_receive) { be_denied(next_number); }

SPECIAL_CASE(be_denied_and_read) { be_denied(read_number); }

// Unread, these notices would be far more than the broker keeps.
SPECIAL_CASE(be_denied_and_only_send) {
    fims bus = connected("/a"), sender = connected();
    const std::string uri = "/" + std::string(254, 'b');
    for (int round = 0; round < 500; round++) {
        for (int count = 0; count < 100; count++)
            CHECK(sender.Send("set", uri.c_str(), nullptr, "1"));
        send_numbers(sender, round, round + 1);
        CHECK(next_number(bus) == round);
    }
}

SPECIAL_CASE(pass_over_a_body_that_the_key_does_not_open) {
    fims bus = connected("/a"), reader = connected("/a"), sender = connected();
    CHECK(reader.get_socket() >= 0);
    ask("send-plain");
    send_numbers(sender, 7, 8);
    Meta_Data_Info header{};
    char buffer[100];
    CHECK(recv_raw_message(reader.get_socket(), header, buffer, sizeof buffer));
    CHECK(!decrypt_buf(header, buffer, sizeof buffer) && buffer[0] == 0);
    CHECK(next_number(bus) == 7 && read_number(reader) == 7);
}

SPECIAL_CASE(stream_through_20_takeovers) {
    constexpr int STEP = 100, AHEAD_MAX = 2000;
    fims bus = connected("/a"), reader = connected("/a"), sender = connected();
    std::atomic<bool> is_over{false};
    std::atomic<int> heard{0};
    std::thread traffic([&] {
        for (int sent = 0; !is_over || heard < sent;) {
            for (; !is_over && sent < heard + AHEAD_MAX; sent += STEP) {
                send_numbers(sender, sent, sent + STEP);
            }
            for (int count = 0; count < STEP; count++, heard++) {
                CHECK(next_number(bus) == heard && read_number(reader) == heard);
            }
        }
    });
    for (int round = 0; round < 20; round++) {
        for (const int before = heard; heard == before;) std::this_thread::yield();
        ask("take-over");
    }
    is_over = true;
    traffic.join();
    CHECK(bus.Connected() && reader.Connected() && sender.Connected());
}

SPECIAL_CASE(outlast_a_killed_broker) {
    fims bus = connected("/a"), reader = connected("/a"), sender = connected();
    const int fd = reader.get_socket();
    for (int round = 0; round < 3; round++) {
        std::thread waiter([&] { CHECK(next_number(bus) == 0 && read_number(reader) == 0); });
        ask("kill");
        while (sender.Send("set", "/a", nullptr, "-1")) std::this_thread::yield();
        CHECK(errno == EAGAIN);
        FAILS_WITH(EAGAIN, sender.Send("set", "/a", nullptr, "-1"));
        FAILS_WITH(EAGAIN, sender.Receive_Timeout(1000));
        CHECK(bus.Connected() && reader.Connected() && sender.Connected());
        ask("start");
        // It waits for the connection to return.
        sync(sender);
        ask("await-3-subscribers");
        send_numbers(sender, 0, 1000);
        waiter.join();
        for (int number = 1; number < 1000; number++) {
            CHECK(next_number(bus) == number && read_number(reader) == number);
        }
    }
    CHECK(reader.get_socket() == fd);
    ask("kill");
}

SPECIAL_CASE(outlast_a_killed_broker_in_a_child) {
    fims bus = connected("/a"), reader = connected("/a"), sender = connected("/b");
    CHECK(reader.get_socket() >= 0 && !reader.Receive_Timeout(100000));
    await_child(start_child([&] {
        for (fims *one : {&bus, &reader, &sender}) CHECK(!one->Receive_Timeout(1));
        ask("kill");
        ask("start");
        ask("await-3-subscribers");
        send_numbers(sender, 0, 1);
        CHECK(next_number(bus) == 0 && read_number(reader) == 0);
    }));
}

SPECIAL_CASE(talk_to_the_original_server) {
    fims bus = connected("/a");
    CHECK(bus.Subscribe({"/a", "/b"}) && next_number(bus) == 1 && read_number(bus) == 2);
    const timeval time{100, 0};
    timeval kept{};
    socklen_t size = sizeof kept;
    CHECK(setsockopt(bus.get_socket(), SOL_SOCKET, SO_RCVTIMEO, &time, size) == 0);
    CHECK(bus.Subscribe({"/a"}) && next_number(bus) == 3 && read_number(bus) == 4);
    CHECK(getsockopt(bus.get_socket(), SOL_SOCKET, SO_RCVTIMEO, &kept, &size) == 0);
    CHECK(kept.tv_sec == 100 && (getenv("FIMS_RECONNECT") || thread_count() == 1));
    CHECK(write(bus.get_socket(), "written", 7) == 7 && next_number(bus) == 5);
    send_numbers(bus, 6, 7);
    CHECK(getenv("FIMS_RECONNECT") || (!bus.Receive() && !bus.Connected()));
}

// The broker has a limit on the age of commands.
SPECIAL_CASE(skip_stale_commands) {
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 0, 3);
    sync(sender);
    usleep(300000);
    CHECK(sender.Send("pub", "/a", nullptr, "7") && next_number(bus) == 7);
}

SPECIAL_CASE(lose_a_subscription) {
    fims bus = connected("/a"), reader = connected("/a");
    CHECK(reader.get_socket() >= 0);
    ask("revoke");
    for (fims *one : {&bus, &reader}) {
        CHECK(one->Subscribe({"/a", "/b"}) && !one->Receive_Timeout(20000) && one->Connected());
    }
}

static fims &with_ten_sends_unread() {
    static fims &sender = *new fims(connected());
    ask("stop");
    send_numbers(sender, 0, 10);
    return sender;
}

SPECIAL_CASE(close_while_the_broker_is_stopped) { with_ten_sends_unread().Close(); }

SPECIAL_CASE(close_after_the_broker_was_killed) {
    fims &sender = with_ten_sends_unread();
    ask("kill");
    sender.Close();
}

SPECIAL_CASE(exit_after_the_broker_was_killed) {
    with_ten_sends_unread();
    ask("kill");
}

SPECIAL_CASE(send_after_the_broker_was_killed) {
    fims &sender = with_ten_sends_unread();
    ask("kill");
    usleep(30000);
    CHECK(!sender.Send("set", "/a", nullptr, "1"));
    _exit(0);
}
