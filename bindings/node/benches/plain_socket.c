// The baseline: the least that an addon can do on the socket, which Node cannot open by itself. It
// has the functions that js/classes.js calls, for one connection. It makes one system call for each
// message, takes no lock, allocates nothing, and copies a string straight into its packet.
#include <node_api.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { HEADER_BYTES = 12, BODY_LENGTH_AT = 8, FIELDS = 5, PROCESS_NAME = 3, FIELD_ROOM = 256 };

static int fd = -1;
static uint32_t timeout_us;
static char name[FIELD_ROOM], packet[924288];
static size_t name_bytes;

static napi_value boolean(napi_env env, bool is_true) {
    napi_value value;
    napi_get_boolean(env, is_true, &value);
    return value;
}

static napi_value first_argument(napi_env env, napi_callback_info call) {
    napi_value value;
    size_t count = 1;
    napi_get_cb_info(env, call, &count, &value, NULL, NULL);
    return value;
}

// Null counts as an empty string.
static size_t copy_text(napi_env env, napi_value value, char *place, size_t room) {
    size_t bytes = 0;
    napi_get_value_string_utf8(env, value, place, room, &bytes);
    return bytes;
}

static napi_value make_text(napi_env env, const char *start, size_t bytes) {
    unsigned char all = 0;
    for (size_t index = 0; index < bytes; index++) all |= (unsigned char)start[index];
    napi_value value;
    (all < 128 ? napi_create_string_latin1 : napi_create_string_utf8)(env, start, bytes, &value);
    return value;
}

static napi_value open_connection(napi_env env, napi_callback_info call) {
    name_bytes = copy_text(env, first_argument(env, call), name, sizeof name);
    struct sockaddr_un address = {AF_UNIX, {0}};
    const char *path = getenv("FIMS_SOCKET");
    strncpy(address.sun_path, path ? path : "", sizeof address.sun_path - 1);
    const int bytes = sizeof packet;
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    return boolean(env, setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes) == 0 &&
                            connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                            read(fd, packet, 8) == 8 && write(fd, packet, 8) == 8 &&
                            write(fd, name, name_bytes) > 0);
}

static bool send_packet(const char *body, uint32_t body_bytes) {
    memcpy(packet + BODY_LENGTH_AT, &body_bytes, sizeof body_bytes);
    return send(fd, packet, body + body_bytes - packet, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

// To the first URI of the list. `head` ends with its count, and with a zero for `pub_only`.
static napi_value subscribe(napi_env env, napi_callback_info call) {
    static const char head[] = "\3\0\0\5\0\0\0\0\0\0\0\0subbench\1";
    napi_value uri;
    napi_get_element(env, first_argument(env, call), 0, &uri);
    memcpy(packet, head, sizeof head);
    char *list = packet + sizeof head - 2;
    const size_t bytes = copy_text(env, uri, list + 3, FIELD_ROOM);
    list[2] = (char)bytes;
    return boolean(env, send_packet(list, 3 + bytes) && read(fd, packet, sizeof packet) > 0);
}

static napi_value send_message(napi_env env, napi_callback_info call) {
    napi_value parts[FIELDS], *part = parts;
    size_t count = FIELDS;
    napi_get_cb_info(env, call, &count, parts, NULL, NULL);
    char *end = packet + HEADER_BYTES;
    for (int field = 0; field < FIELDS; field++) {
        if (field == PROCESS_NAME) memcpy(end, name, name_bytes);
        const size_t bytes =
            field == PROCESS_NAME ? name_bytes : copy_text(env, *part++, end, FIELD_ROOM);
        packet[field] = (char)bytes;
        end += bytes;
    }
    return boolean(env, send_packet(end, copy_text(env, *part, end, packet + sizeof packet - end)));
}

static napi_value receive(napi_env env, napi_callback_info call) {
    uint32_t microseconds, body_bytes;
    napi_get_value_uint32(env, first_argument(env, call), &microseconds);
    if (microseconds != timeout_us) {
        const struct timeval time = {microseconds / 1000000, microseconds % 1000000};
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time);
        timeout_us = microseconds;
    }
    const ssize_t bytes = recv(fd, packet, sizeof packet, 0);
    if (bytes <= 0) return boolean(env, false);
    memcpy(&body_bytes, packet + BODY_LENGTH_AT, sizeof body_bytes);
    return make_text(env, packet + bytes - body_bytes, body_bytes);
}

static napi_value head(napi_env env, napi_callback_info call) {
    (void)call;
    char joined[FIELDS * FIELD_ROOM], *end = joined;
    const char *rest = packet + HEADER_BYTES;
    for (int field = 0; field < FIELDS; field++) {
        const size_t bytes = (unsigned char)packet[field];
        if (field != PROCESS_NAME) {
            memcpy(end, rest, bytes);
            end += bytes;
            *end++ = 0;
        }
        rest += bytes;
    }
    return make_text(env, joined, end - joined);
}

NAPI_MODULE_INIT() {
    const napi_property_descriptor functions[] = {
        {.utf8name = "connect", .method = open_connection},
        {.utf8name = "subscribe", .method = subscribe},
        {.utf8name = "send", .method = send_message},
        {.utf8name = "receive", .method = receive},
        {.utf8name = "head", .method = head},
    };
    napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
    return exports;
}
