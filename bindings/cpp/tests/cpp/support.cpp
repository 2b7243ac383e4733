#include "support.h"

#include <sched.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

struct Case {
    const char *name;
    void (*run)();
    bool is_listed;
};

std::vector<Case> &cases() {
    static std::vector<Case> all;
    return all;
}

}  // namespace

bool add(const char *name, void (*run)(), bool is_listed) noexcept {
    cases().push_back({name, run, is_listed});
    return true;
}

void check(bool holds, const char *text, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: this does not hold: %s (errno %d)\n", file, line, text, errno);
        _exit(1);
    }
}

void ask(const char *action) {
    CHECK(puts(action) >= 0 && fflush(stdout) == 0 && getchar() == '\n');
}

fims connected(const char *uri) {
    fims bus;
    CHECK(bus.Connect("case") && (!uri || bus.Subscribe(&uri, 1)));
    return bus;
}

Message next(fims &bus) {
    Message message(bus.Receive_Timeout(PATIENCE_US));
    CHECK(message);
    return message;
}

void sync(fims &bus) { CHECK(bus.Subscribe({"/sync"})); }

void send_numbers(fims &bus, int first, int end, size_t body_bytes) {
    for (int number = first; number < end; number++) {
        const std::string body = std::to_string(number) + std::string(body_bytes, ' ');
        while (!bus.Send("set", "/a", nullptr, body.c_str())) {
            CHECK(errno == EAGAIN);
            sched_yield();
        }
    }
}

int number_in(const std::string &body) { return std::stoi(body); }

int next_number(fims &bus) { return number_in(next(bus)->body); }

bool read_body(fims &bus, std::string &body) {
    static thread_local std::vector<char> buffer(bus.get_max_message_size());
    Meta_Data_Info header{};
    if (!recv_raw_message(bus.get_socket(), header, buffer.data(), buffer.size())) return false;
    body = body_of(bus, header, buffer);
    return true;
}

std::string body_of(fims &bus, Meta_Data_Info &header, std::vector<char> &buffer) {
    CHECK(header.method_len == 3 && strncmp(buffer.data(), "sub", 3) != 0);
    char *plain = static_cast<char *>(decrypt_buf(header, buffer.data(), buffer.size()));
    std::string body = plain ? std::string(plain, header.data_len) : "";
    if (bus.has_aes_encryption()) free(plain);
    return body;
}

void wait_until_readable(int fd) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    timeval patience{PATIENCE_US / 1000000, 0};
    CHECK(select(fd + 1, &set, nullptr, nullptr, &patience) == 1);
}

pid_t start_child(const std::function<void()> &run) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) return child;
    // The parent's alarm is not inherited.
    alarm(PATIENCE_US / 1000000);
    run();
    _exit(0);
}

void await_child(pid_t child) {
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void in_both_ways(const std::function<void(fims &bus, fims &sender)> &run) {
    for (const bool uses_descriptor : {false, true}) {
        fims bus = connected("/a"), sender = connected();
        CHECK(!uses_descriptor || bus.get_socket() >= 0);
        run(bus, sender);
    }
}

int thread_count() {
    struct stat folder = {};
    CHECK(stat("/proc/self/task", &folder) == 0);
    return static_cast<int>(folder.st_nlink) - 2;
}

bool is(const char *text, const std::string &expected) { return text && text == expected; }

double now_us() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double, std::micro>(now).count();
}

int main(int argc, char **argv) {
    // A case that hangs is ended by this.
    alarm(3 * PATIENCE_US / 1000000);
    for (const Case &one : cases()) {
        if (argc == 1 && one.is_listed) puts(one.name);
        if (argc == 2 && is(argv[1], one.name)) {
            one.run();
            return 0;
        }
    }
    return argc == 1 ? 0 : 2;
}
