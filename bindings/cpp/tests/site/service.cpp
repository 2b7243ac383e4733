// A site's service, linked to the original's library. It publishes its first argument on /a.
#include <fims/libfims.h>

bool send_raw_message(int fd);

int main(int argc, char **argv) {
#ifdef NEEDS_MORE
    if (!send_raw_message(argc)) return 4;
#endif
    fims bus;
    return argc > 1 && bus.Connect() && bus.Send("pub", "/a", nullptr, argv[1]) ? 0 : 3;
}
