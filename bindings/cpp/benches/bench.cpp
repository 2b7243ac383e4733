// Measures C++ programs on libfims.so, each in a process of its own, sending one message at a time.
// scripts/bench-libfims builds it and starts a broker for it.
//
//     bench [ROUNDS [SECONDS]]
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <thread>

#include "plain_socket.h"
#include "process.h"

namespace {

constexpr int SUBSCRIBERS_MAX = 4, PUBS_PER_TICK = 100, TICK_MS = 10, PATIENCE_US = 5000000;
constexpr const char *URI = "/components/ess_1";

enum class Kind { STREAM, ROUND_TRIP, TICKS };

struct Scenario {
    const char *figure;
    size_t body_bytes;
    int subscribers;
    Kind kind;
};

const Scenario SCENARIOS[] = {
    {"128 B to 1: deliveries a second", 128, 1, Kind::STREAM},
    {"128 B to 4: deliveries a second", 128, 4, Kind::STREAM},
    {"4 KiB to 1: deliveries a second", 4096, 1, Kind::STREAM},
    {"64 KiB to 1: deliveries a second", 65536, 1, Kind::STREAM},
    {"128 B round trip: microseconds", 128, 1, Kind::ROUND_TRIP},
    {"100 x 1 KiB to 3: microseconds", 1024, 3, Kind::TICKS},
};

// What the processes of one measurement share.
struct Board {
    struct Subscriber {
        alignas(128) std::atomic<long> heard;
        std::atomic<double> tick_heard_at;
    } subscribers[SUBSCRIBERS_MAX];
    std::atomic<int> subscribed;
    double figure;
};

// A program that has called get_socket().
struct OnDescriptor : fims {
    bool Connect(const char *name) { return fims::Connect(name) && get_socket() >= 0; }
};

double now() {
    const auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(time).count();
}

double median(std::vector<double> figures) {
    std::sort(figures.begin(), figures.end());
    return figures.at(figures.size() / 2);
}

// A body begins with its number, seven bits to a byte, so that it holds no NUL.
uint32_t stamp(long number) {
    const auto low = static_cast<uint32_t>(number);
    return 0x80808080U | (low & 0x7f) | (low << 1 & 0x7f00) | (low << 2 & 0x7f0000) |
           low << 3 >> 24 << 24;
}

template <class Bus>
void subscribe(Board &board, Board::Subscriber &own) {
    Bus bus;
    require(bus.Connect("bench") && bus.Subscribe({URI}), "cannot subscribe");
    board.subscribed++;
    for (long number = 0;; number++) {
        fims_message *message = bus.Receive_Timeout(PATIENCE_US);
        require(message, "a message is missing");
        if (message->method[0] == 'd') _exit(0);
        const uint32_t expected = stamp(number);
        require(memcmp(message->body, &expected, 4) == 0, "a message is out of order");
        if (message->replyto) {
            require(bus.Send("set", message->replyto, nullptr, message->body, "site"), "no reply");
        }
        fims::free_message(message);
        if (number % PUBS_PER_TICK == PUBS_PER_TICK - 1) {
            own.tick_heard_at.store(now(), std::memory_order_relaxed);
        }
        own.heard.store(number + 1, std::memory_order_release);
    }
}

template <class Bus>
class Publisher {
public:
    Publisher(Board &board, const Scenario &scenario) : board(board), scenario(scenario) {
        require(bus.Connect("bench") && bus.Subscribe({"/reply"}), "cannot subscribe");
        wait_until([&] { return board.subscribed == scenario.subscribers; });
    }

    double measure(double seconds) {
        const double end = now() + seconds;
        const double figure = scenario.kind == Kind::STREAM ? stream(end) : time_each(end);
        send("del");
        return figure;
    }

private:
    // What is under way fits a socket, so that nothing waits in the broker.
    double stream(double end) {
        const long quarter = std::max(1L, 400000 / static_cast<long>(2 * body.size() + 1024));
        const double began = now();
        while (now() < end) {
            for (long count = 0; count < quarter; count++) send("pub");
            wait_until_heard(sent - 3 * quarter);
        }
        wait_until_heard(sent);
        return static_cast<double>(sent * scenario.subscribers) / (now() - began);
    }

    double time_each(double end) {
        std::vector<double> times;
        while (now() < end) {
            const double began = now();
            times.push_back((scenario.kind == Kind::TICKS ? tick() : call()) - began);
        }
        return median(times) * 1e6;
    }

    // Gives the time of the reply.
    double call() {
        send("get", "/reply");
        require(fims::free_message(bus.Receive_Timeout(PATIENCE_US)), "a reply is missing");
        return now();
    }

    // Gives the time at which the last subscriber heard the last pub.
    double tick() {
        for (int count = 0; count < PUBS_PER_TICK; count++) send("pub");
        std::this_thread::sleep_for(std::chrono::milliseconds(TICK_MS));
        wait_until_heard(sent);
        double last = 0;
        for (const auto &one : board.subscribers) last = std::max(last, one.tick_heard_at.load());
        return last;
    }

    void send(const char *method, const char *replyto = nullptr) {
        const uint32_t first = stamp(sent++);
        memcpy(&body[0], &first, sizeof first);
        while (!bus.Send(method, URI, replyto, body.c_str(), "site")) {
            require(errno == EAGAIN, "a send has failed");
            sched_yield();
        }
    }

    void wait_until_heard(long count) {
        for (int index = 0; index < scenario.subscribers; index++) {
            wait_until([&] { return board.subscribers[index].heard >= count; });
        }
    }

    static void wait_until(const std::function<bool()> &holds) {
        for (const double began = now(); !holds(); sched_yield()) {
            require(now() - began < PATIENCE_US / 1e6, "a subscriber has stopped");
        }
    }

    Board &board;
    const Scenario &scenario;
    Bus bus;
    std::string body = std::string(scenario.body_bytes, 'x');
    long sent = 0;
};

template <class Bus>
double measure(const Scenario &scenario, const char *lane, double seconds) {
    setenv("FIMS_LANE", lane, 1);
    void *memory =
        mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "cannot share memory");
    Board &board = *new (memory) Board();
    for (int index = 0; index < scenario.subscribers; index++) {
        start_process([&] { subscribe<Bus>(board, board.subscribers[index]); });
    }
    start_process([&] { board.figure = Publisher<Bus>(board, scenario).measure(seconds); });
    for (int status = 0; wait(&status) > 0;) require(status == 0, "a process has failed");
    const double figure = board.figure;
    munmap(memory, sizeof(Board));
    return figure;
}

}  // namespace

int main(int argc, char **argv) {
    const long rounds = argc > 1 ? strtol(argv[1], nullptr, 10) : 5;
    const double seconds = argc > 2 ? strtod(argv[2], nullptr) : 1;
    require(rounds > 0 && seconds > 0 && getenv("FIMS_SOCKET"), "usage: bench [ROUNDS [SECONDS]]");
    printf("%-34s%14s%14s%14s%14s%16s\n", "median", "plain socket", "lane off", "descriptor",
           "lane", "lane/lane off");
    for (const Scenario &scenario : SCENARIOS) {
        std::vector<double> plain, off, descriptor, lane;
        for (long round = 0; round < rounds; round++) {
            plain.push_back(measure<PlainSocket>(scenario, "off", seconds));
            off.push_back(measure<fims>(scenario, "off", seconds));
            descriptor.push_back(measure<OnDescriptor>(scenario, "on", seconds));
            lane.push_back(measure<fims>(scenario, "on", seconds));
        }
        printf("%-34s", scenario.figure);
        for (const auto &figures : {plain, off, descriptor, lane}) {
            printf("%14.*f", scenario.kind == Kind::STREAM ? 0 : 1, median(figures));
        }
        printf("%16.2f\n", median(lane) / median(off));
        fflush(stdout);
    }
}
