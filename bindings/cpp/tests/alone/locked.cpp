// Locks its memory under a limit of so many KiB, and uses the bus. AddressSanitizer would ignore
// that.
#include <fims/libfims.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

int main(int, char **words) {
    const rlim_t bytes = strtoul(words[1], nullptr, 10) << 10;
    const rlimit limit{bytes, bytes};
    // The limit does not hold for a process with root's capabilities.
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct none[2] = {};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || syscall(SYS_capset, &header, none) != 0) return 2;
    if (mlockall(MCL_FUTURE) != 0) return 3;

    fims bus, sender;
    if (!bus.Connect("locked") || !bus.Subscribe({"/a"}) || !sender.Connect("locked")) return 4;
    for (int round = 0; round < 2; round++) {
        if (!sender.Send("set", "/a", nullptr, "1") || !fims::free_message(bus.Receive())) return 5;
        if (bus.get_socket() < 0) return 6;
    }
    // The library has left the program what it may lock.
    return mmap(nullptr, bytes / 2, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}
