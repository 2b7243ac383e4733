// Connect, Close and Subscribe.
#include <climits>
#include <thread>

#include "support.h"

static void check_unconnected(fims &bus) {
    const char *uri = "/a";
    const fims::str_view view{uri, 2};
    CHECK(!bus.Connected() && !bus.has_aes_encryption() && bus.get_socket() == -1);
    CHECK(bus.get_max_message_size() == 924288);
    FAILS_WITH(ENOTCONN, bus.Subscribe(&uri, 1));
    FAILS_WITH(ENOTCONN, bus.Subscribe({uri}));
    FAILS_WITH(ENOTCONN, bus.Send("pub", uri, nullptr, "1"));
    FAILS_WITH(ENOTCONN, bus.Send(view, view, view, view, view));
    FAILS_WITH(ENOTCONN, bus.Receive());
    FAILS_WITH(ENOTCONN, bus.Receive_Timeout(0));
    bus.Close();
}

// What is heard of a set and a pub to each of /a and /b.
static std::string heard_by(fims &bus) {
    fims sender = connected();
    for (const char *method : {"set", "pub"}) {
        for (const char *uri : {"/a", "/b"}) CHECK(sender.Send(method, uri, nullptr, nullptr));
    }
    CHECK(sender.Send("pub", "/end/of/a/name/too/long/for/a/short/string", nullptr, nullptr));
    std::string heard;
    for (Message message; (message = next(bus))->nfrags == 1;) {
        heard += std::string(message->method) + message->uri + " ";
    }
    return heard;
}

CASE(calls_fail_before_connect_and_after_close) {
    fims bus;
    for (int round = 0; round < 3; round++) {
        check_unconnected(bus);
        CHECK(bus.Connect("case") && bus.Connected() && (round == 0 || bus.get_socket() >= 0));
        bus.Close();
    }
    check_unconnected(bus);
}

CASE(a_null_name_is_the_programs) {
    fims bus = connected("/a"), sender;
    CHECK(sender.Connect() && sender.Send("pub", "/a", nullptr, nullptr));
    CHECK(is(next(bus)->process_name, "cases"));
}

CASE(a_second_connect_fails_and_changes_nothing) {
    fims bus = connected("/a"), sender = connected();
    FAILS_WITH(EISCONN, bus.Connect("again"));
    send_numbers(sender, 0, 1);
    CHECK(next_number(bus) == 0);
}

CASE(a_name_has_1_to_255_bytes) {
    fims bus;
    FAILS_WITH(EINVAL, bus.Connect(""));
    FAILS_WITH(EINVAL, bus.Connect(std::string(256, 'n').c_str()));
    CHECK(!bus.Connected() && bus.Connect(std::string(255, 'n').c_str()));
}

SPECIAL_CASE(connect_fails) {
    fims bus;
    CHECK(!bus.Connect("case") && !bus.Connected());
}

CASE(what_was_sent_before_close_arrives) {
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 0, 100);
    sender.Close();
    for (int number = 0; number < 100; number++) CHECK(next_number(bus) == number);
}

CASE(a_static_object_is_destroyed_at_exit_while_threads_wait_on_it) {
    static fims bus = connected("/a"), reader = connected("/a");
    CHECK(reader.get_socket() >= 0);
    for (fims *one : {&bus, &reader}) {
        std::thread([one] { CHECK(!one->Receive()); }).detach();
        FAILS_WITH(EAGAIN, one->Receive_Timeout(1000));
    }
}

CASE(each_subscribe_replaces_the_list) {
    const char *end = "/end/of/a/name/too/long/for/a/short/string";
    const char *uris[] = {end, "/a", "/b"};
    bool pub_only[] = {false, true, false};
    fims bus = connected();
    CHECK(bus.Subscribe(uris, 2) && heard_by(bus) == "set/a pub/a ");
    CHECK(bus.Subscribe(uris, 3, pub_only) && heard_by(bus) == "set/b pub/a pub/b ");
    CHECK(bus.Subscribe({"/b", end, "/b"}) && heard_by(bus) == "set/b pub/b ");
    CHECK(bus.Subscribe({end, "/a", "/b"}, true) && heard_by(bus) == "pub/a pub/b ");
}

CASE(a_refused_list_closes_the_connection) {
    for (const char *uri : {"no-slash", "/a b", ""}) {
        fims bus = connected("/a");
        CHECK(!bus.Subscribe({uri}) && !bus.Connected() && !bus.Receive());
        CHECK(bus.Connect("case"));
    }
}

CASE(a_list_that_cannot_be_sent_changes_nothing) {
    fims bus = connected("/a"), sender = connected();
    const char *uris[] = {"/b", nullptr};
    std::vector<std::string> many(256);
    for (size_t index = 0; index < many.size(); index++) many[index] = "/" + std::to_string(index);
    for (const int count : {0, -1, 2, INT_MAX}) FAILS_WITH(EINVAL, bus.Subscribe(uris, count));
    FAILS_WITH(EINVAL, bus.Subscribe(nullptr, 1));
    FAILS_WITH(EINVAL, bus.Subscribe(std::vector<std::string>()));
    FAILS_WITH(EINVAL, bus.Subscribe({"/" + std::string(255, 'x')}));
    FAILS_WITH(EINVAL, bus.Subscribe(many));
    send_numbers(sender, 0, 1);
    CHECK(next_number(bus) == 0);
    many.pop_back();
    CHECK(bus.Subscribe(many));
}

CASE(subscribing_again_under_traffic_works_and_loses_nothing) {
    constexpr int COUNT = 5000;
    for (const bool uses_descriptor : {false, true}) {
        fims bus = connected("/a"), sender = connected();
        std::thread traffic([&] { send_numbers(sender, 0, COUNT); });
        for (int number = 0; number < COUNT; number++) {
            if (number % 50 == 0) CHECK(bus.Subscribe({"/a", "/" + std::to_string(number)}));
            std::string body;
            if (uses_descriptor) CHECK(read_body(bus, body));
            CHECK((uses_descriptor ? number_in(body) : next_number(bus)) == number);
        }
        traffic.join();
    }
}

CASE(subscribing_works_while_more_waits_than_a_new_descriptor_holds) {
    constexpr int COUNT = 5000;
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 0, COUNT);
    sync(sender);
    CHECK(bus.Subscribe({"/a"}) && bus.get_socket() >= 0 && bus.Subscribe({"/a", "/b"}));
    for (int number = 0; number < COUNT; number++) CHECK(next_number(bus) == number);
}

CASE(one_thread_subscribes_while_another_waits) {
    for (const bool uses_descriptor : {false, true}) {
        fims bus = connected(), sender = connected();
        std::string body;
        std::thread reader([&] { CHECK(uses_descriptor ? read_body(bus, body) : !!next(bus)); });
        for (int round = 0; round < 100; round++) CHECK(bus.Subscribe({"/a"}));
        send_numbers(sender, 0, 1);
        reader.join();
    }
}
