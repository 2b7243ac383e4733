// The ways in which programs use get_socket().
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "support.h"

static void set_time_out(int fd, int microseconds) {
    const timeval time{microseconds / 1000000, microseconds % 1000000};
    CHECK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time) == 0);
}

static void set_nonblocking(int fd) { CHECK(fcntl(fd, F_SETFL, O_NONBLOCK) == 0); }

static int by_select_and_receive(fims &bus) {
    wait_until_readable(bus.get_socket());
    const Message message(bus.Receive());
    CHECK(message);
    return number_in(message->body);
}

static int by_readv_with_a_time_out(fims &bus) {
    static std::vector<char> buffer(bus.get_max_message_size());
    Meta_Data_Info header{};
    const iovec parts[] = {{&header, sizeof header}, {buffer.data(), buffer.size()}};
    set_time_out(bus.get_socket(), PATIENCE_US);
    const size_t bytes = readv(bus.get_socket(), parts, 2);
    CHECK(bytes == sizeof header + header.get_total_bytes());
    return number_in(body_of(bus, header, buffer));
}

static int by_recv_raw_message_without_blocking(fims &bus) {
    std::string body;
    set_nonblocking(bus.get_socket());
    while (!read_body(bus, body)) {
        CHECK(errno == EAGAIN);
        wait_until_readable(bus.get_socket());
    }
    return number_in(body);
}

static int by_turns(fims &bus) {
    static int turn = 0;
    return turn++ % 2 == 0 ? by_recv_raw_message_without_blocking(bus) : next_number(bus);
}

// When the descriptor is first asked for, some messages are in the client, some in the lane and
// some in the broker, and more are on their way.
static void stream(int (*read_number)(fims &)) {
    constexpr int WAITING = 3000, COUNT = 4000;
    enum Moment { BEFORE_SUBSCRIBE, AFTER_SUBSCRIBE, AFTER_RECEIVE, AFTER_SUBSCRIBING_AGAIN };
    for (const Moment moment :
         {BEFORE_SUBSCRIBE, AFTER_SUBSCRIBE, AFTER_RECEIVE, AFTER_SUBSCRIBING_AGAIN}) {
        fims bus = connected(), sender = connected();
        CHECK((moment != BEFORE_SUBSCRIBE || bus.get_socket() >= 0) && bus.Subscribe({"/a"}));
        send_numbers(sender, 0, WAITING);
        sync(sender);
        std::thread traffic([&] { send_numbers(sender, WAITING, COUNT); });
        int number = 0;
        if (moment >= AFTER_RECEIVE) CHECK(next_number(bus) == number++);
        if (moment == AFTER_SUBSCRIBING_AGAIN) CHECK(bus.Subscribe({"/a", "/b"}));
        while (number < COUNT) CHECK(read_number(bus) == number++);
        traffic.join();
        FAILS_WITH(EAGAIN, bus.Receive_Timeout(1000));
    }
}

CASE(select_and_receive_lose_nothing) { stream(by_select_and_receive); }

CASE(readv_loses_nothing) { stream(by_readv_with_a_time_out); }

CASE(recv_raw_message_loses_nothing) { stream(by_recv_raw_message_without_blocking); }

CASE(reading_and_receiving_by_turns_lose_nothing) { stream(by_turns); }

CASE(the_descriptors_settings_end_a_read_and_receive_but_not_receive_timeout) {
    for (const bool is_blocking : {true, false}) {
        fims bus = connected("/a");
        std::string body;
        is_blocking ? set_time_out(bus.get_socket(), 10000) : set_nonblocking(bus.get_socket());
        FAILS_WITH(EAGAIN, read_body(bus, body));
        double began = now_us();
        FAILS_WITH(EAGAIN, bus.Receive());
        CHECK(bus.Connected() && (!is_blocking || now_us() - began >= 10000));
        began = now_us();
        CHECK(!bus.Receive_Timeout(50000) && now_us() - began >= 50000 && bus.Subscribe({"/b"}));
    }
}

// A socket with the usual buffer holds under 300.
CASE(the_descriptor_holds_a_whole_burst) {
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 100, 450);
    const ssize_t each = recv(bus.get_socket(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
    CHECK(each > 0);
    for (int waiting = 0; waiting < 350 * each; std::this_thread::yield()) {
        CHECK(ioctl(bus.get_socket(), FIONREAD, &waiting) == 0);
    }
}

CASE(the_descriptor_can_be_had_while_another_thread_waits) {
    fims bus = connected("/a"), sender = connected();
    std::thread waiter([&] { CHECK(next_number(bus) == 0); });
    CHECK(bus.Subscribe({"/a"}) && bus.get_socket() >= 0);
    send_numbers(sender, 0, 2);
    waiter.join();
    CHECK(by_readv_with_a_time_out(bus) == 1);
}

CASE(the_descriptor_ends_after_the_last_frame) {
    fims bus = connected("/a"), sender = connected();
    const int fd = bus.get_socket();
    send_numbers(sender, 0, 100);
    sync(sender);
    ask("kill");
    std::string body;
    for (int number = 0; number < 100; number++) {
        CHECK(read_body(bus, body) && number_in(body) == number);
    }
    FAILS_WITH(ECONNRESET, read_body(bus, body));
    char byte = 0;
    CHECK(!bus.Connected() && bus.get_socket() == fd && read(fd, &byte, 1) == 0);
}

CASE(close_ends_a_read_and_needs_no_room) {
    fims idle = connected("/b"), flooded = connected("/a"), sender = connected();
    const int copy = dup(idle.get_socket());
    std::thread reader([&] {
        char byte = 0;
        CHECK(read(copy, &byte, 1) == 0);
    });
    send_numbers(sender, 0, 1000, 1000);
    wait_until_readable(flooded.get_socket());
    idle.Close();
    flooded.Close();
    reader.join();
}

CASE(a_bad_read_fails_a_long_frame_is_cut_and_the_next_read_works) {
    fims bus = connected("/a"), sender = connected();
    Meta_Data_Info header{};
    std::vector<char> buffer(100);
    send_numbers(sender, 0, 2, 100);
    FAILS_WITH(EBADF, recv_raw_message(-1, header, buffer.data(), 100));
    FAILS_WITH(EINVAL, recv_raw_message(bus.get_socket(), header, nullptr, 100));
    CHECK(recv_raw_message(bus.get_socket(), header, buffer.data(), 100) && header.data_len > 100);
    FAILS_WITH(EINVAL, decrypt_buf(header, buffer.data(), 100));
    FAILS_WITH(EINVAL, decrypt_buf(header, nullptr, 1000));
    CHECK(by_readv_with_a_time_out(bus) == 1);
}

CASE(decrypt_buf_points_into_the_buffer_or_gives_a_padded_copy) {
    fims bus = connected("/a"), sender = connected();
    const bool is_keyed =
        !is(getenv("FIMS_KEY_FILE"), "") || !is(getenv("FIMS_LEGACY_KEY_FILE"), "");
    CHECK(bus.has_aes_encryption() == is_keyed);
    CHECK(sender.Send("get", "/a", "/me", nullptr, "alice"));
    CHECK(sender.Send("get", "/a", "/me", "secret", "alice"));
    Meta_Data_Info header{};
    char buffer[200];
    CHECK(recv_raw_message(bus.get_socket(), header, buffer, sizeof buffer));
    CHECK(!decrypt_buf(header, buffer, sizeof buffer) && header.data_len == 0);

    CHECK(recv_raw_message(bus.get_socket(), header, buffer, sizeof buffer));
    CHECK(std::string(buffer, header.get_meta_bytes()) == "get/a/mecasealice");
    CHECK((std::string(buffer + 17, header.data_len) != "secret") == is_keyed);
    char *body = static_cast<char *>(decrypt_buf(header, buffer, sizeof buffer));
    CHECK(header.data_len == 6);
    if (is_keyed) {
        CHECK(std::string(body, 38) == "secret" + std::string(32, '\0'));
        free(body);
    } else {
        CHECK(body == buffer + 17);
    }
}

CASE(the_descriptor_takes_no_thread) {
    fims bus = connected("/a"), sender = connected();
    CHECK(bus.get_socket() >= 0);
    send_numbers(sender, 0, 1);
    CHECK(by_select_and_receive(bus) == 0 && thread_count() == 1);
}

// What the client has read by then is more than the pair holds, and no file may take the rest.
CASE(the_descriptor_loses_nothing_under_a_limit_on_file_size) {
    const rlimit small{4096, 4096};
    CHECK(setrlimit(RLIMIT_FSIZE, &small) == 0);
    for (const auto read_number : {by_select_and_receive, by_readv_with_a_time_out}) {
        fims bus = connected("/a"), sender = connected();
        send_numbers(sender, 0, 3000, 1000);
        sync(sender);
        for (int number = 0; number < 3001; number++) {
            CHECK(read_number(bus) == number);
            if (number == 0) send_numbers(sender, 3000, 3001);
        }
    }
}

static std::string next_packet(fims &bus) {
    std::string packet(1000, 0);
    wait_until_readable(bus.get_socket());
    packet.resize(read(bus.get_socket(), &packet[0], packet.size()));
    return packet;
}

CASE(a_frame_that_is_written_to_the_descriptor_is_routed_in_order) {
    fims writer = connected("/a"), sender = connected();
    send_numbers(sender, 100, 101);
    const std::string packet = next_packet(writer);
    fims bus = connected("/a");
    send_numbers(writer, 0, 100);
    CHECK(write(writer.get_socket(), packet.data(), packet.size()) > 0);
    for (int number = 0; number <= 100; number++) CHECK(next_number(bus) == number);
}

// The bus seals.
SPECIAL_CASE(refuse_a_repeated_command) {
    fims bus = connected("/a"), reader = connected("/a"), thief = connected("/a");
    fims sender = connected();
    send_numbers(sender, 0, 1);
    sync(sender);
    std::string body;
    CHECK(next_number(bus) == 0 && read_body(reader, body) && body == "0");
    CHECK(bus.get_socket() >= 0 && thief.get_socket() >= 0 && next_number(thief) == 0);
    send_numbers(sender, 1, 2);
    const std::string packet = next_packet(thief);
    CHECK(write(thief.get_socket(), packet.data(), packet.size()) > 0);
    CHECK(next_number(bus) == 1 && read_body(reader, body) && body == "1");

    Meta_Data_Info header{};
    char buffer[200];
    CHECK(recv_raw_message(reader.get_socket(), header, buffer, sizeof buffer));
    FAILS_WITH(EINVAL, decrypt_buf(header, buffer, sizeof buffer));
    CHECK(header.data_len == 0 && buffer[0] == 0);
    send_numbers(sender, 2, 3);
    CHECK(next_number(bus) == 2);
}

// A thread of the library's that took the signal would end the process with it.
CASE(the_librarys_threads_take_no_signal) {
    CHECK(setenv("FIMS_RECONNECT", "1", 1) == 0);
    fims bus = connected("/a"), sender = connected();
    send_numbers(sender, 0, 1);
    wait_until_readable(bus.get_socket());
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    CHECK(pthread_sigmask(SIG_BLOCK, &signals, &before) == 0 && !sigismember(&before, SIGTERM));
    int taken = 0;
    CHECK(kill(getpid(), SIGTERM) == 0 && sigwait(&signals, &taken) == 0 && taken == SIGTERM);
}

SPECIAL_CASE(hold_the_descriptor) {
    const fims bus = connected("/a");
    CHECK(bus.get_socket() >= 0);
    ask("count-lanes");
}
