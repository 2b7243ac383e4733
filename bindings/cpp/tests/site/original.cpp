// Stands in for the original's libfims.so. It never connects, and has symbols that ours lacks.
#include <fims/libfims.h>

fims::fims() : state() {}
fims::~fims() { state[0] = nullptr; }
bool fims::Connect(const char *) { return state[0] != nullptr; }
bool fims::Send(const char *, const char *, const char *, const char *, const char *) {
    return state[0] != nullptr;
}
bool send_raw_message(int fd) { return fd >= 0; }

// Only the original's server uses it.
unsigned char *g_aesKey = nullptr;
