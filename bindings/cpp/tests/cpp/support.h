// What the cases share. `cases NAME` runs one, against the broker that FIMS_SOCKET names.
#ifndef SUPPORT_H
#define SUPPORT_H

#include <fims/libfims.h>
#include <sys/types.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <memory>
#include <string>

// A case that holds on any bus. `cases` with no argument lists these.
#define CASE(name) REGISTER(name, true)
// A case whose test sets the bus up, or looks at what it prints.
#define SPECIAL_CASE(name) REGISTER(name, false)
#define REGISTER(name, is_listed)                                    \
    static void name();                                              \
    static const bool name##_is_known = add(#name, name, is_listed); \
    static void name()

#define CHECK(condition) check(static_cast<bool>(condition), #condition, __FILE__, __LINE__)
#define FAILS_WITH(code, call) CHECK((errno = 0, !(call)) && errno == (code))

// Only a failing case waits this long.
constexpr int PATIENCE_US = 60 * 1000 * 1000;

using Message = std::unique_ptr<fims_message>;

bool add(const char *name, void (*run)(), bool is_listed) noexcept;
void check(bool holds, const char *text, const char *file, int line);

// Has the test do something to the broker, and waits until that is done.
void ask(const char *action);

// With a uri, it is subscribed to that.
fims connected(const char *uri = nullptr);
Message next(fims &bus);
// Returns when the broker has routed all that the bus has sent. It replaces the subscriptions.
void sync(fims &bus);

// Sends sets to /a whose bodies are these numbers, and waits for room where it must.
void send_numbers(fims &bus, int first, int end, size_t body_bytes = 0);
int number_in(const std::string &body);
int next_number(fims &bus);

// Reads a frame from the descriptor as programs do, and gives its plain body.
bool read_body(fims &bus, std::string &body);
// The same for a frame that has been read.
std::string body_of(fims &bus, Meta_Data_Info &header, std::vector<char> &buffer);
void wait_until_readable(int fd);

// Runs this in a forked child, which then ends.
pid_t start_child(const std::function<void()> &run);
// The child must have ended well.
void await_child(pid_t child);
// Runs this with the bus as it is, and again with one that has given its descriptor out.
void in_both_ways(const std::function<void(fims &bus, fims &sender)> &run);
int thread_count();

bool is(const char *text, const std::string &expected);
double now_us();

#endif
