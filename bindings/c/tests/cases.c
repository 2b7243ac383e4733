/* Every function of fims.h against a real broker. It prints "restart" when that is to restart. */

#include <fims.h>
#include <poll.h>
#include <pthread.h>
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

static void notices_are_positive(void) {
    GIVES(FIMS_OK, fims_send(caller, "set", "/_bus", NULL, 0));
    GIVES(FIMS_REFUSED, fims_receive(caller, -1, &frame));
    CHECK(!frame && puts("restart") >= 0 && !fflush(stdout));
    GIVES(FIMS_BROKER_AWAY, fims_receive(caller, -1, &frame));
    GIVES(FIMS_BROKER_BACK, fims_receive(caller, -1, &frame));
}

int main(void) {
    GIVES(FIMS_OK, fims_connect("caller", NULL, 0, &caller));
    GIVES(FIMS_OK, fims_connect("server", getenv("FIMS_SOCKET"), -1, &server));
    bad_arguments_are_errors();
    a_request_is_answered_or_says_why_not();
    the_descriptor_tells_of_a_message();
    fims_close(server);
    a_child_is_told_and_can_close();
    notices_are_positive();
    fims_close(caller);
    return 0;
}
