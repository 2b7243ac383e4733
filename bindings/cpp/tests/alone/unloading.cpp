// Loads the library that it is given, and unloads it while a thread that has used it lives on.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

int main(int, char **words) {
    bool has_worked = true;
    for (int round = 0; round < 20; round++) {
        std::thread([&] {
            void *library = dlopen(words[1], RTLD_NOW), *bus[3] = {};
            using Connect = bool (*)(void *, const char *);
            using Call = int (*)(void *);
            has_worked &=
                reinterpret_cast<Connect>(dlsym(library, "_ZN4fims7ConnectEPKc"))(bus, "a");
            has_worked &=
                reinterpret_cast<Call>(dlsym(library, "_ZNK4fims10get_socketEv"))(bus) > 2;
            reinterpret_cast<void (*)(void *)>(dlsym(library, "_ZN4fims5CloseEv"))(bus);
            has_worked &= dlclose(library) == 0;
        }).join();
    }
    // Its threads end in their own time, and so need its code.
    has_worked &= dlopen(words[1], RTLD_NOW | RTLD_NOLOAD) != nullptr;
    if (fork() == 0) _exit(0);
    int status = -1;
    return !has_worked || wait(&status) < 0 || status != 0;
}
