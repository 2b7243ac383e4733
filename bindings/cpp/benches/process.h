// Starting and ending the processes of a measurement.
#ifndef PROCESS_H
#define PROCESS_H

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>

inline void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "bench: %s\n", what);
        _exit(1);
    }
}

// It is killed when its parent ends.
inline pid_t start_process(const std::function<void()> &run) {
    const pid_t pid = fork();
    require(pid >= 0, "cannot fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run();
        _exit(0);
    }
    return pid;
}

#endif
