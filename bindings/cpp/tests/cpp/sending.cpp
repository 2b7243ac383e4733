// Send, and the message that comes of it.
#include <pwd.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support.h"

static fims::str_view view(const std::string &text) { return {text.data(), text.size()}; }

CASE(every_part_arrives_from_either_send) {
    fims bus = connected("/a"), sender = connected();
    const std::string binary("1\0\xff", 3);
    CHECK(sender.Send("get", "/a/b", "/me", "1", "alice"));
    CHECK(sender.Send({"get?", 3}, view("/a/b"), view("/me"), view("alice"), view(binary)));
    for (const std::string &body : {std::string("1"), binary}) {
        const Message message = next(bus);
        CHECK(is(message->method, "get") && is(message->uri, "/a/b"));
        CHECK(is(message->replyto, "/me") && is(message->username, "alice"));
        CHECK(is(message->process_name, "case"));
        CHECK(memcmp(message->body, body.c_str(), body.size() + 1) == 0);
    }
}

CASE(absent_parts_are_null_and_the_username_is_the_receivers) {
    fims bus = connected("/a"), sender = connected();
    const passwd *user = getpwuid(getuid());
    CHECK(sender.Send("del", "/a", nullptr, nullptr) && sender.Send("del", "/a", "", "", ""));
    CHECK(sender.Send(view("del"), view("/a"), {nullptr, 0}, {nullptr, 9}, {"unused", 0}));
    for (int count = 0; count < 3; count++) {
        const Message message = next(bus);
        CHECK(!message->replyto && !message->body);
        CHECK(is(message->username, user ? user->pw_name : std::to_string(getuid())));
    }
}

CASE(a_fragment_follows_each_slash) {
    fims bus = connected("/"), sender = connected();
    for (const std::string &uri : {std::string("/a/bc//d/"), std::string("a/b"),
                                   std::string("none"), std::string(255, '/')}) {
        CHECK(sender.Send("pub", uri.c_str(), nullptr, nullptr));
        const Message message = next(bus);
        unsigned count = 0;
        for (size_t place = 0; place < uri.size(); place++) {
            if (uri[place] == '/') CHECK(message->pfrags[count++] == message->uri + place + 1);
        }
        CHECK(is(message->uri, uri) && message->nfrags == count);
        CHECK(count > 0 || message->pfrags[0] == message->uri);
    }
}

CASE(a_message_that_cannot_be_sent_changes_nothing) {
    fims bus = connected("/"), sender = connected();
    const std::string longest(255, 'x'), too_long(256, 'x');
    const char *over = too_long.c_str(), *most = longest.c_str();
    FAILS_WITH(EINVAL, sender.Send(nullptr, "/a", nullptr, "1"));
    FAILS_WITH(EINVAL, sender.Send("pub", nullptr, nullptr, "1"));
    // The original sends these, and its server skips them.
    CHECK(sender.Send("pub", "", nullptr, "1") && sender.Send("", "/a", nullptr, "1"));
    FAILS_WITH(EINVAL, sender.Send("sub", "/a", nullptr, "1"));
    FAILS_WITH(EINVAL, sender.Send(over, "/a", nullptr, "1"));
    FAILS_WITH(EINVAL, sender.Send("pub", over, nullptr, "1"));
    FAILS_WITH(EINVAL, sender.Send("pub", "/a", over, "1"));
    FAILS_WITH(EINVAL, sender.Send("pub", "/a", nullptr, "1", over));
    FAILS_WITH(EINVAL, sender.Send({nullptr, 3}, view("/a"), {}, {}, {}));
    FAILS_WITH(EINVAL, sender.Send(view("pub"), view(too_long), {}, {}, {}));
    FAILS_WITH(EMSGSIZE, sender.Send(view("pub"), view("/a"), {}, {}, {"1", std::string::npos}));
    FAILS_WITH(EMSGSIZE, sender.Send("pub", "/a", nullptr, std::string(1 << 20, 'x').c_str()));
    CHECK(sender.Connected() && sender.Send(most, most, most, "1", most));
    CHECK(is(next(bus)->method, longest));
}

CASE(the_largest_body_arrives_whole) {
    fims bus = connected("/a"), reader = connected("/a"), sender = connected();
    const size_t room =
        sender.get_max_message_size() - sizeof(Meta_Data_Info) - strlen("set/acase");
    std::string body(room + 1, 'x'), read;
    while (!sender.Send("set", "/a", nullptr, body.c_str())) {
        CHECK(errno == EMSGSIZE);
        body.pop_back();
    }
    CHECK(sender.has_aes_encryption() ? body.size() > room - 100 : body.size() == room);
    CHECK(is(next(bus)->body, body) && read_body(reader, read) && read == body);
}

CASE(send_never_waits) {
    fims bus = connected("/a"), sender = connected();
    ask("stop");
    int sent = 0;
    // A full lane of shorter ones would be more than the backlog holds.
    const std::string padding(500, ' ');
    while (sender.Send("set", "/a", nullptr, (std::to_string(sent) + padding).c_str())) sent++;
    CHECK(errno == EAGAIN && sender.Connected() && sent > 100);
    FAILS_WITH(EAGAIN, sender.Send("set", "/a", nullptr, "-1"));
    ask("continue");
    send_numbers(sender, sent, sent + 1);
    for (int number = 0; number <= sent; number++) CHECK(next_number(bus) == number);
}

CASE(a_send_to_a_broker_that_has_gone_closes_the_connection) {
    fims sender = connected();
    ask("kill");
    // The kernel can keep its sockets open for a moment, and a lane shows the end a tick later.
    while (sender.Send("set", "/a", nullptr, "1") || errno == EAGAIN) sched_yield();
    CHECK(errno == EPIPE && !sender.Connected());
    ask("start");
    CHECK(!sender.Connected() && sender.Connect("case"));
}

CASE(threads_send_and_receive_on_one_object) {
    constexpr int THREADS = 3, EACH = 2000;
    for (const bool uses_descriptor : {false, true}) {
        fims bus = connected("/b"), echo = connected("/a");
        CHECK(!uses_descriptor || bus.get_socket() >= 0);
        std::vector<std::atomic<int>> heard(size_t{THREADS} * EACH);
        std::vector<std::thread> threads;
        for (int index = 0; index < THREADS; index++) {
            threads.emplace_back(
                [&, index] { send_numbers(bus, index * EACH, (index + 1) * EACH); });
            threads.emplace_back([&] {
                for (int count = 0; count < EACH; count++) heard.at(next_number(bus))++;
            });
        }
        int due[THREADS] = {};
        for (int count = 0; count < THREADS * EACH; count++) {
            const Message message = next(echo);
            const int number = number_in(message->body);
            CHECK(number % EACH == due[number / EACH]++);
            while (!echo.Send("set", "/b", nullptr, message->body)) CHECK(errno == EAGAIN);
        }
        for (std::thread &thread : threads) thread.join();
        for (const std::atomic<int> &times : heard) CHECK(times == 1);
    }
}

SPECIAL_CASE(send_a_burst_to_a_stopped_broker) {
    fims bus = connected("/a"), sender = connected();
    ask("stop");
    for (int number = 0; number < 10000; number++) {
        CHECK(sender.Send("set", "/a", nullptr, std::to_string(number).c_str()));
    }
    ask("continue");
    for (int number = 0; number < 10000; number++) CHECK(next_number(bus) == number);
}
