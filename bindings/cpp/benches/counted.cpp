// What the regression gate counts of libfims.so, under callgrind: each call of counted_part.
//
//     counted FIMS_SERVER send|receive MESSAGES
//
// The broker is stopped while the messages are sent, and has passed them all on before they are
// received. So nothing waits, and whether the broker sleeps does not depend on timing.
#include <fims/libfims.h>
#include <sys/wait.h>

#include <cstdlib>

#include "process.h"

using Work = std::function<void()>;

extern "C" __attribute__((noinline)) void counted_part(const Work &work) { work(); }

int main(int argc, char **argv) {
    const char *socket = getenv("FIMS_SOCKET");
    require(argc == 4 && socket, "usage: counted FIMS_SERVER send|receive MESSAGES");
    const std::string counted = argv[2], body(128, 'x');
    const long messages = strtol(argv[3], nullptr, 10);
    const pid_t broker = start_process([&] {
        execl(argv[1], argv[1], "--workers=1", "--log-level=error", nullptr);
        require(false, "cannot run the broker");
    });
    alarm(120);
    fims sender, receiver;
    while (access(socket, F_OK) != 0 || !sender.Connect("gate")) usleep(10000);
    require(receiver.Connect("gate") && receiver.Subscribe({"/components"}), "cannot subscribe");

    const Work send = [&] {
        require(sender.Send("pub", "/components/ess_1", nullptr, body.c_str(), "site"), "no send");
    };
    const Work receive_all = [&] {
        for (long count = 0; count < messages; count++) {
            require(fims::free_message(receiver.Receive()), "a message is missing");
        }
    };
    // The first round warms up.
    for (const std::string &call : {std::string(), counted}) {
        require(kill(broker, SIGSTOP) == 0 && waitpid(broker, nullptr, WUNTRACED) > 0, "no stop");
        for (long count = 0; count < messages; count++) {
            // callgrind takes a tick of the clock to write each count. An uncounted call meets it.
            call == "send" && count % 2 == 1 ? counted_part(send) : send();
        }
        kill(broker, SIGCONT);
        // The second answer comes in a later turn than the last delivery.
        require(sender.Subscribe({"/unused"}) && sender.Subscribe({"/unused"}), "no answer");
        call == "receive" ? counted_part(receive_all) : receive_all();
    }
}
