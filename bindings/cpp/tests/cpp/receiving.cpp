// How Receive and Receive_Timeout wait. Each case runs with and without the descriptor.
#include <pthread.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <thread>

#include "support.h"

static std::atomic<int> signals_handled;

// Signals the thread until it has handled this many, or has done.
static void interrupt(std::thread &thread, int count, const std::atomic<bool> &is_done) {
    struct sigaction without_restart = {};
    without_restart.sa_handler = [](int) { signals_handled++; };
    CHECK(sigaction(SIGUSR1, &without_restart, nullptr) == 0);
    for (signals_handled = 0; signals_handled < count && !is_done;) {
        pthread_kill(thread.native_handle(), SIGUSR1);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

CASE(a_time_out_gives_null_and_leaves_the_connection) {
    in_both_ways([](fims &bus, fims &) {
        const double began = now_us();
        FAILS_WITH(EAGAIN, bus.Receive_Timeout(3000));
        CHECK(now_us() - began >= 3000 && bus.Connected());
    });
}

CASE(a_negative_time_gives_null_although_a_message_waits) {
    in_both_ways([](fims &bus, fims &sender) {
        send_numbers(sender, 0, 1);
        sync(sender);
        CHECK(!bus.Receive_Timeout(-1) && !bus.Receive_Timeout(INT_MIN) && bus.Connected());
        CHECK(next_number(bus) == 0);
    });
}

CASE(the_shortest_time_gives_a_message_that_waits) {
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 0, 3);
    sync(sender);
    for (int number = 0; number < 3; number++) CHECK(Message(bus.Receive_Timeout(1)));
}

CASE(a_wait_for_ever_outlasts_signals) {
    in_both_ways([](fims &bus, fims &sender) {
        for (const bool is_timed : {false, true}) {
            std::atomic<bool> is_done{false};
            std::thread waiter([&] {
                CHECK(Message(is_timed ? bus.Receive_Timeout(0) : bus.Receive()));
                is_done = true;
            });
            interrupt(waiter, 20, is_done);
            CHECK(!is_done);
            send_numbers(sender, 0, 1);
            waiter.join();
        }
    });
}

CASE(signals_neither_end_nor_prolong_a_timed_wait) {
    in_both_ways([](fims &bus, fims &) {
        std::atomic<bool> is_done{false};
        std::thread waiter([&] {
            const double began = now_us();
            CHECK(!bus.Receive_Timeout(100000) && now_us() - began >= 100000 && bus.Connected());
            is_done = true;
        });
        interrupt(waiter, INT_MAX, is_done);
        waiter.join();
    });
}

CASE(a_thread_that_waits_for_ever_holds_up_no_time_out_and_ends_with_close) {
    in_both_ways([](fims &bus, fims &) {
        std::thread waiter([&] { CHECK(!bus.Receive() && !bus.Connected()); });
        for (int round = 0; round < 10; round++) FAILS_WITH(EAGAIN, bus.Receive_Timeout(1000));
        bus.Close();
        waiter.join();
    });
}

CASE(the_end_comes_after_the_last_message) {
    in_both_ways([](fims &bus, fims &sender) {
        send_numbers(sender, 0, 100);
        sync(sender);
        ask("kill");
        for (int number = 0; number < 100; number++) {
            CHECK(bus.Connected() && next_number(bus) == number);
        }
        CHECK(!bus.Receive_Timeout(PATIENCE_US) && !bus.Connected() && !bus.Receive());
        ask("start");
    });
}

// The next message takes over the blocks of the one that was freed, whatever the program put there.
CASE(a_program_may_take_or_replace_the_parts_of_a_message) {
    fims bus = connected("/a"), sender = connected();
    const size_t sizes[] = {100, 101, 20000, 20000, 70000, 0, 3, 60000, 60000};
    for (int round = 0; round < 3; round++) {
        for (const size_t size : sizes) {
            const std::string body(size, 'x');
            CHECK(sender.Send("set", "/a/b", size % 2 ? "/r" : nullptr, body.c_str()));
        }
        for (const size_t size : sizes) {
            fims_message *message = bus.Receive();
            CHECK(message && (message->body ? message->body : "") == std::string(size, 'x'));
            CHECK(!message->body == !size && !message->replyto == !(size % 2));
            CHECK(!strcmp(message->uri, "/a/b") && !strcmp(message->pfrags[1], "b"));
            if (round > 0) {
                free(message->body);
                free(message->uri);
                delete[] message->pfrags;
                message->body = round == 1 ? nullptr : strdup("");
                message->uri = round == 1 ? nullptr : strdup("");
                message->pfrags = round == 1 ? nullptr : new char *[1];
            }
            CHECK(fims::free_message(message));
        }
    }
}
