// Signal handlers, cancellation, and closed standard streams.
#include <fcntl.h>
#include <pthread.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "support.h"

static fims *interrupted;

// A timer of CPU time would only ever strike at a kernel tick.
static void handle_after(int microseconds, int interval_us, void (*handler)(int)) {
    sigevent event = {};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    timer_t timer = nullptr;
    const itimerspec times{{0, interval_us * 1000L}, {0, microseconds * 1000L}};
    CHECK(signal(SIGUSR1, handler) != SIG_ERR);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &times, nullptr) == 0);
}

static std::atomic<int> sent_by_handler;

// Each message of the thread's tells how many the handler had sent before it.
CASE(a_signal_handler_sends_in_order_with_its_thread) {
    constexpr int COUNT = 200;
    fims bus = connected("/a");
    const pid_t child = start_child([] {
        fims sender = connected();
        interrupted = &sender;
        handle_after(1, 1500, [](int) {
            const int before = errno;
            if (sent_by_handler < COUNT && interrupted->Send("set", "/a", nullptr, "-1")) {
                sent_by_handler++;
            }
            errno = before;
        });
        for (int sent = 0; sent < COUNT; sender.Receive_Timeout(1)) {
            for (int count = 0; count < 5; count++) {
                sent = sent_by_handler;
                send_numbers(sender, sent, sent + 1);
            }
        }
    });
    for (int by_handler = 0, number = 0; number < COUNT;) {
        number = next_number(bus);
        by_handler += number == -1;
        CHECK(number <= by_handler);
    }
    await_child(child);
}

CASE(a_signal_handler_closes_or_exits) {
    for (int round = 0; round < 24; round++) {
        await_child(start_child([round] {
            static fims bus = connected("/a");
            interrupted = &bus;
            CHECK(round % 8 < 4 || bus.get_socket() >= 0);
            void (*const handlers[])(int) = {[](int) { interrupted->Close(); },
                                             [](int) { exit(0); }};
            handle_after(500 + 37 * round, 0, handlers[round % 2]);
            while (bus.Connected()) {
                if (round % 4 < 2) bus.Send("pub", "/b", nullptr, "1");
                if (round % 4 >= 2) bus.Receive_Timeout(round < 16 ? 1 : 0);
            }
        }));
    }
}

static void cancel_while(void *(*wait)(void *), fims &bus, bool closes) {
    pthread_t thread = 0;
    void *outcome = nullptr;
    CHECK(pthread_create(&thread, nullptr, wait, &bus) == 0);
    FAILS_WITH(EAGAIN, connected().Receive_Timeout(10000));
    CHECK(pthread_cancel(thread) == 0);
    if (closes) bus.Close();
    CHECK(pthread_join(thread, &outcome) == 0 && (closes || outcome == PTHREAD_CANCELED));
}

CASE(a_thread_that_waits_can_be_cancelled) {
    const auto receive = [](void *bus) -> void * { return static_cast<fims *>(bus)->Receive(); };
    in_both_ways([&](fims &bus, fims &sender) {
        cancel_while(receive, bus, false);
        send_numbers(sender, 0, 1);
        CHECK(next_number(bus) == 0);
        cancel_while(receive, bus, true);
    });
    fims bus = connected("/a");
    const auto read = [](void *bus) -> void * {
        static Meta_Data_Info header;
        recv_raw_message(static_cast<fims *>(bus)->get_socket(), header, &header, 0);
        return nullptr;
    };
    cancel_while(read, bus, false);
}

CASE(the_library_leaves_closed_standard_streams_closed) {
    await_child(start_child([] {
        CHECK(close(0) == 0 && close(1) == 0 && close(2) == 0);
        for (const char *reconnects : {"0", "1"}) {
            CHECK(setenv("FIMS_RECONNECT", reconnects, 1) == 0);
            in_both_ways([](fims &bus, fims &sender) {
                send_numbers(sender, 0, 1);
                CHECK(next_number(bus) == 0);
                for (int fd = 0; fd < 3; fd++) CHECK(fcntl(fd, F_GETFD) == -1);
            });
        }
    }));
}
