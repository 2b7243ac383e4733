/* A C interface to the fims message bus. Compile with `pkg-config --cflags --libs fims`.
 *
 * Any thread may call any function, but only one at a time may receive from a client. A time-out is
 * in microseconds: zero does not wait, and a negative one has no limit.
 *
 * A signal handler may call fims_send, fims_try_send, fims_shutdown, fims_close and exit, also
 * while its thread is in this library. Only fims_receive is a cancellation point for
 * pthread_cancel. */

#ifndef FIMS_H
#define FIMS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A negative status is an error. A positive one is a notice: fims_receive gives it at its place
 * among the messages, and can be called again. Later versions may add to both. */
typedef enum fims_status {
    FIMS_OK = 0,
    FIMS_TIMED_OUT = -1,     /* A request may still be carried out. */
    FIMS_NO_RESPONDERS = -2, /* Nobody subscribes to the request's URI. */
    FIMS_DENIED = -3,        /* The broker turned a request or a subscription down. */
    FIMS_DISCONNECTED = -4,  /* There is no broker now. A client reconnects by itself. */
    FIMS_FULL = -5,          /* fims_try_send would have had to wait, and sent nothing. */
    FIMS_INVALID = -6,       /* An argument is null, empty or too long. */
    FIMS_FORKED = -7,        /* Since a fork, the client is another process's. */
    FIMS_FAILED = -8,        /* Anything else, such as a key file that cannot be read. */
    FIMS_CLOSED = -9,        /* fims_shutdown has ended the client. */
    FIMS_SHED = 1,           /* Messages were lost here, as this client was too slow. */
    FIMS_BROKER_AWAY = 2,    /* The connection has been lost. */
    FIMS_BROKER_BACK = 3,    /* It is back, with its subscriptions. */
    FIMS_REFUSED = 4,        /* A message or subscription of this client's was turned down. */
    FIMS_SKIPPED = 5,        /* A message could not be read or opened. */
    FIMS_EXPIRED = 6,        /* Messages were skipped here, as they had grown too old. */
    FIMS_REVOKED = 7,        /* New access rules have taken a subscription away. */
    FIMS_LOST = 8,           /* Messages that this client had sent died with the broker. */
    FIMS_WOKEN = 9           /* fims_wake has ended the wait. */
} fims_status;

/* The flags of fims_subscribe. */
enum {
    FIMS_PUB_ONLY = 1,   /* Hear only methods that begin with "pub". */
    FIMS_PASSIVE = 2,    /* Do not count as a responder. */
    FIMS_LAST_VALUES = 4 /* The last values come ahead of the live messages. */
};

typedef struct fims_client fims_client;

/* A received message. Only the library makes these, and later versions may add fields at the end.
 * No pointer is null, and an absent string is empty. */
typedef struct fims_frame {
    const char *method;
    const char *uri;
    const char *replyto;
    const char *process_name;
    const char *username;
    const void *body; /* It does not end in a zero. */
    size_t body_length;
    int64_t age_ms; /* How long the broker had kept a last value, or -1 for a live message. */
} fims_frame;

/* A null socket means FIMS_SOCKET, or else the usual path. It keeps trying for the time-out if
 * there is no broker yet. Keys come from FIMS_KEY_FILE or FIMS_LEGACY_KEY_FILE. */
fims_status fims_connect(const char *process_name, const char *socket, int64_t timeout_us,
                         fims_client **client);

/* Shuts the client down and frees it. It may be null. No other thread may be using it. */
void fims_close(fims_client *client);

/* Ends the connection for good. Calls that wait in other threads, and later ones, give FIMS_CLOSED.
 * If the broker takes none of what has been sent for half a second, standard error says so. */
fims_status fims_shutdown(fims_client *client);

/* Has the fims_receive that is waiting in another thread, or else a later one, give FIMS_WOKEN. */
fims_status fims_wake(fims_client *client);

/* Returns when the broker has routed all that this client has sent, or fails after five seconds. */
fims_status fims_flush(fims_client *client);

/* Waits while the broker is not taking messages. The body may be null if its length is zero. */
fims_status fims_send(fims_client *client, const char *method, const char *uri, const void *body,
                      size_t body_length);

/* As fims_send, but gives FIMS_FULL instead of waiting. */
fims_status fims_try_send(fims_client *client, const char *method, const char *uri,
                          const void *body, size_t body_length);

/* Writes up to `room` bytes of a body, and gives how many. */
typedef size_t (*fims_builder)(void *body, size_t room, void *context);

/* As fims_send, but the builder writes the body straight into the memory that the client shares
 * with the broker, which saves a copy. If it gives more than `room`, nothing is sent. Other
 * threads' sends wait for it. It must return, must not use this client, and is now and then called
 * twice. */
fims_status fims_send_with(fims_client *client, const char *method, const char *uri, size_t room,
                           fims_builder builder, void *context);

/* Adds a subscription to a URI and all below it, and returns when that is live. A segment "*"
 * matches any one segment. Of the clients in a group, one gets each message; null means none. */
fims_status fims_subscribe(fims_client *client, const char *uri, unsigned flags, const char *group);

fims_status fims_unsubscribe(fims_client *client, const char *uri);

/* Lends out the next message, until the next fims_receive or fims_close on this client. */
fims_status fims_receive(fims_client *client, int64_t timeout_us, const fims_frame **message);

/* Sends a request and waits for the first reply, which must be given to fims_free_reply. */
fims_status fims_request(fims_client *client, const char *method, const char *uri, const void *body,
                         size_t body_length, int64_t timeout_us, const fims_frame **reply);

/* The reply may be null. */
void fims_free_reply(const fims_frame *reply);

/* Answers a request that fims_receive has lent out. */
fims_status fims_reply(fims_client *client, const fims_frame *request, const void *body,
                       size_t body_length);

/* For poll and epoll, or -1 for a null client. When it is readable, receive with a zero time-out
 * until FIMS_TIMED_OUT. It stays the same through reconnections, and the client closes it. Ask for
 * it before any thread waits in fims_receive. */
int fims_descriptor(fims_client *client);

/* Such as "FIMS_TIMED_OUT". */
const char *fims_status_name(fims_status status);

/* This thread's latest error or notice in words. It is valid until the next one. */
const char *fims_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
