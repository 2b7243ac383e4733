/* Every function of fims.h against a real broker. It prints what is to be done to that.
 * With an argument it runs the cases that are too slow, or too odd, for valgrind. */

#define _DEFAULT_SOURCE /* NOLINT: for signals and ualarm */

#include <fims.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define GIVES(status, call) CHECK((call) == (status) && !strcmp(fims_status_name(status), #status))

static fims_client *caller, *server;
static const fims_frame *frame;

static void check(int holds, const char *what, int line) {
    if (holds) return;
    (void)fprintf(stderr, "line %d: %s; the last error is: %s\n", line, what, fims_last_error());
    abort();
}

static void *echo_once(void *unused) {
    const fims_frame *request = NULL;
    GIVES(FIMS_OK, fims_receive(server, -1, &request));
    GIVES(FIMS_OK, fims_reply(server, request, request->body, request->body_length));
    return unused;
}

static void bad_arguments_are_errors(void) {
    fims_client *none = caller;
    GIVES(FIMS_DISCONNECTED, fims_connect("c", "no-such-socket", 0, &none));
    CHECK(!none && strstr(fims_last_error(), "no-such-socket"));
    GIVES(FIMS_INVALID, fims_connect(NULL, NULL, 0, &none));
    GIVES(FIMS_INVALID, fims_send(NULL, "pub", "/a", NULL, 0));
    GIVES(FIMS_INVALID, fims_send(caller, "pub", "", NULL, 0));
    GIVES(FIMS_INVALID, fims_send(caller, "pub", "/a", NULL, 1));
    GIVES(FIMS_INVALID, fims_send(caller, "pub", "/a", "", (size_t)-1));
    GIVES(FIMS_INVALID, fims_subscribe(caller, "/a", 8, NULL));
    GIVES(FIMS_INVALID, fims_receive(caller, 0, NULL));
    GIVES(FIMS_INVALID, fims_reply(caller, NULL, NULL, 0));
    CHECK(fims_descriptor(NULL) == -1);
    fims_close(NULL);
    fims_free_reply(NULL);
}

static void a_request_is_answered_or_says_why_not(void) {
    pthread_t thread = 0;
    GIVES(FIMS_NO_RESPONDERS, fims_request(caller, "get", "/a", NULL, 0, -1, &frame));
    GIVES(FIMS_DENIED, fims_request(caller, "set", "/_bus", NULL, 0, -1, &frame));
    GIVES(FIMS_OK, fims_subscribe(server, "/a", 0, "workers"));
    CHECK(!pthread_create(&thread, NULL, echo_once, NULL));
    GIVES(FIMS_OK, fims_request(caller, "get", "/a", "\0\xff", 2, -1, &frame));
    CHECK(frame->body_length == 2 && !memcmp(frame->body, "\0\xff", 2));
    fims_free_reply(frame);
    CHECK(!pthread_join(thread, NULL));
    GIVES(FIMS_OK, fims_unsubscribe(server, "/a"));
    GIVES(FIMS_NO_RESPONDERS, fims_request(caller, "get", "/a", NULL, 0, -1, &frame));
}

static size_t write_number(void *body, size_t room, void *number) {
    return (size_t)snprintf(body, room, "%d", *(int *)number);
}

static void a_body_is_built_in_place_unless_it_is_too_long(void) {
    int number = 12345;
    GIVES(FIMS_OK, fims_subscribe(server, "/built", 0, NULL));
    GIVES(FIMS_INVALID, fims_send_with(caller, "pub", "/built", 3, write_number, &number));
    GIVES(FIMS_INVALID, fims_send_with(caller, "pub", "/built", (size_t)-1, write_number, &number));
    GIVES(FIMS_INVALID, fims_send_with(caller, "pub", "/built", 100, NULL, NULL));
    GIVES(FIMS_OK, fims_send_with(caller, "pub", "/built", 100, write_number, &number));
    GIVES(FIMS_OK, fims_receive(server, -1, &frame));
    CHECK(frame->body_length == 5 && !memcmp(frame->body, "12345", 5));
}

static void the_descriptor_tells_of_a_message(void) {
    struct pollfd watched = {fims_descriptor(server), POLLIN, 0};
    GIVES(FIMS_OK, fims_subscribe(server, "/kept/*", FIMS_PUB_ONLY | FIMS_PASSIVE, NULL));
    GIVES(FIMS_TIMED_OUT, fims_receive(server, 0, &frame));
    GIVES(FIMS_OK, fims_send(caller, "set", "/kept/kw", "1", 1));
    GIVES(FIMS_OK, fims_try_send(caller, "pub", "/kept/kw", "500", 3));
    do CHECK(poll(&watched, 1, -1) == 1);
    while (fims_receive(server, 0, &frame) == FIMS_TIMED_OUT);
    CHECK(!strcmp(frame->method, "pub") && !strcmp(frame->uri, "/kept/kw") && !*frame->replyto);
    CHECK(!strcmp(frame->process_name, "caller") && !*frame->username && frame->age_ms == -1);
    GIVES(FIMS_INVALID, fims_reply(server, frame, NULL, 0));
    GIVES(FIMS_OK, fims_subscribe(caller, "/kept", FIMS_LAST_VALUES, NULL));
    GIVES(FIMS_OK, fims_receive(caller, -1, &frame));
    CHECK(frame->age_ms >= 0 && frame->body_length == 3);
}

static void a_child_is_told_and_can_close(void) {
    int status = 1;
    if (fork() == 0) {
        GIVES(FIMS_FORKED, fims_send(caller, "pub", "/a", NULL, 0));
        fims_close(caller);
        /* Valgrind would count the parent's memory as lost. */
        execlp("true", "true", (char *)NULL);
        abort();
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void *receive_for_ever(void *status) {
    const fims_frame *message = NULL;
    *(fims_status *)status = fims_receive(server, -1, &message);
    return NULL;
}

static void another_thread_ends_a_wait(void) {
    pthread_t thread = 0;
    fims_status status = FIMS_OK;
    void *outcome = NULL;
    GIVES(FIMS_OK, fims_connect("server", NULL, 0, &server));
    CHECK(!pthread_create(&thread, NULL, receive_for_ever, &status) && !usleep(20000));
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, &outcome));
    CHECK(outcome == PTHREAD_CANCELED);
    CHECK(!pthread_create(&thread, NULL, receive_for_ever, &status) && !usleep(20000));
    CHECK(!fims_wake(server) && !pthread_join(thread, NULL));
    GIVES(FIMS_WOKEN, status);
    CHECK(!pthread_create(&thread, NULL, receive_for_ever, &status) && !usleep(20000));
    CHECK(!fims_shutdown(server) && !pthread_join(thread, NULL));
    GIVES(FIMS_CLOSED, status);
    fims_close(server);
}

static void say_goodbye(int unused) {
    /* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): the header allows these. */
    const fims_status status = fims_send(server, "set", "/bye", NULL, 0);
    fims_close(server);
    (void)unused;
    exit(status != FIMS_OK);
    /* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */
}

static void a_signal_handler_sends_closes_and_exits(void) {
    GIVES(FIMS_OK, fims_subscribe(caller, "/bye", 0, NULL));
    for (int round = 0, status = 1; round < 20; round++) {
        if (fork() == 0) {
            GIVES(FIMS_OK, fims_connect("child", NULL, 0, &server));
            CHECK(signal(SIGALRM, say_goodbye) != SIG_ERR && !ualarm(900 + 53 * round, 0));
            for (;;) {
                if (round % 2) fims_try_send(server, "pub", "/a", NULL, 0);
                if (round % 2 == 0) fims_receive(server, 1, &frame);
            }
        }
        CHECK(wait(&status) > 0 && status == 0);
        GIVES(FIMS_OK, fims_receive(caller, -1, &frame));
    }
}

/* If the library's thread took it, the signal would end the process. */
static void no_thread_takes_a_signal(void) {
    sigset_t signals;
    int taken = 0;
    CHECK(!sigemptyset(&signals) && !sigaddset(&signals, SIGTERM));
    CHECK(!pthread_sigmask(SIG_BLOCK, &signals, NULL) && !kill(getpid(), SIGTERM));
    CHECK(!usleep(20000) && !sigwait(&signals, &taken) && taken == SIGTERM);
}

static long mapped_pages(void) {
    char text[32] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(text, sizeof text, file) && !fclose(file));
    return strtol(text, NULL, 10);
}

/* Valgrind does not see into the library's own allocator. */
static void closed_clients_leave_no_memory(void) {
    long before = 0;
    for (int round = 0; round < 300; round++) {
        if (round == 100) before = mapped_pages();
        GIVES(FIMS_OK, fims_connect("server", NULL, 0, &server));
        GIVES(FIMS_OK, fims_subscribe(server, "/a", 0, NULL));
        GIVES(FIMS_NO_RESPONDERS, fims_request(server, "get", "/b", NULL, 0, -1, &frame));
        fims_close(server);
    }
    CHECK(mapped_pages() - before <= 8);
}

static void a_daemon_goes_on(void) {
    GIVES(FIMS_OK, fims_subscribe(caller, "/a", 0, NULL));
    GIVES(FIMS_OK, fims_connect("server", NULL, 0, &server));
    GIVES(FIMS_OK, fims_send(server, "set", "/a", "1", 1));
    CHECK(!daemon(1, 1));
    GIVES(FIMS_OK, fims_send(server, "set", "/a", "2", 1));
    GIVES(FIMS_OK, fims_flush(server));
    for (int count = 0; count < 2; count++) {
        GIVES(FIMS_OK, fims_receive(caller, 60000000, &frame));
        CHECK(printf("%.1s", (const char *)frame->body) == 1);
    }
}

static void sends_that_die_with_the_broker_are_told_of(void) {
    CHECK(puts("stop") >= 0 && !fflush(stdout) && getchar() == '\n');
    for (int count = 0; count < 10; count++) GIVES(FIMS_OK, fims_send(caller, "set", "/a", "", 0));
    CHECK(puts("kill") >= 0 && !fflush(stdout));
    GIVES(FIMS_LOST, fims_receive(caller, -1, &frame));
    CHECK(!!strstr(fims_last_error(), "10 "));
}

static void a_stale_request_is_skipped(void) {
    GIVES(FIMS_OK, fims_connect("server", NULL, 0, &server));
    GIVES(FIMS_OK, fims_subscribe(server, "/a", 0, NULL));
    /* The first request must subscribe, which takes its time. */
    GIVES(FIMS_NO_RESPONDERS, fims_request(caller, "get", "/b", NULL, 0, -1, &frame));
    GIVES(FIMS_TIMED_OUT, fims_request(caller, "set", "/a", NULL, 0, 200000, &frame));
    const fims_status status = fims_receive(server, -1, &frame);
    /* A broker that is late itself sheds it. */
    CHECK(status == FIMS_EXPIRED || status == FIMS_SHED);
}

static void notices_are_positive(void) {
    GIVES(FIMS_OK, fims_send(caller, "set", "/_bus", NULL, 0));
    GIVES(FIMS_REFUSED, fims_receive(caller, -1, &frame));
    CHECK(!frame && puts("restart") >= 0 && !fflush(stdout));
    GIVES(FIMS_BROKER_AWAY, fims_receive(caller, -1, &frame));
    GIVES(FIMS_BROKER_BACK, fims_receive(caller, -1, &frame));
}

int main(int count, char **words) {
    alarm(120); /* This ends a case that hangs. */
    GIVES(FIMS_OK, fims_connect("caller", NULL, 0, &caller));
    if (count > 1 && !strcmp(words[1], "host")) {
        another_thread_ends_a_wait();
        a_signal_handler_sends_closes_and_exits();
        closed_clients_leave_no_memory();
        no_thread_takes_a_signal();
        a_daemon_goes_on();
    } else if (count > 1) {
        a_stale_request_is_skipped();
        sends_that_die_with_the_broker_are_told_of();
    }
    if (count > 1) return 0;
    GIVES(FIMS_OK, fims_connect("server", getenv("FIMS_SOCKET"), -1, &server));
    bad_arguments_are_errors();
    a_request_is_answered_or_says_why_not();
    a_body_is_built_in_place_unless_it_is_too_long();
    the_descriptor_tells_of_a_message();
    fims_close(server);
    a_child_is_told_and_can_close();
    notices_are_positive();
    fims_close(caller);
    return 0;
}
