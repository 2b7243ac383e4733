// The site's C++ service. check.py says what each service does.
#include <fims/libfims.h>

#include <cstdio>
#include <string>

int main() {
    fims bus;
    if (setvbuf(stdout, nullptr, _IOLBF, 0) != 0 || !bus.Connect("cpp") ||
        !bus.Subscribe({"/site"}) || !bus.Send("set", "/forbidden", nullptr, "0")) {
        return 1;
    }
    for (int number = 1; bus.Connected(); number++) {
        if (bus.Send("set", "/site/cpp", nullptr, std::to_string(number).c_str())) {
            printf("sent %d\n", number);
        }
        for (int turn = 0; turn < 8; turn++) {
            fims_message *message = bus.Receive_Timeout(1000);
            if (!message) continue;
            printf("heard %s %s\n", message->uri, message->body);
            fims::free_message(message);
        }
    }
}
