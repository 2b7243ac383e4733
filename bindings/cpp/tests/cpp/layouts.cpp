// The layouts, which cannot change, and who owns a message's parts.
#include <cstdlib>
#include <new>
#include <type_traits>

#include "support.h"

static_assert(sizeof(fims) == 24 && alignof(fims) == 8 && !std::is_polymorphic<fims>::value, "");

static_assert(sizeof(fims_message) == 64 && offsetof(fims_message, method) == 0, "");
static_assert(offsetof(fims_message, uri) == 8 && offsetof(fims_message, replyto) == 16, "");
static_assert(offsetof(fims_message, body) == 24 && offsetof(fims_message, process_name) == 32, "");
static_assert(offsetof(fims_message, username) == 40 && offsetof(fims_message, pfrags) == 48, "");
static_assert(offsetof(fims_message, nfrags) == 56 && sizeof(fims_message::nfrags) == 4, "");

static_assert(sizeof(fims::str_view) == 16 && std::is_trivial<fims::str_view>::value, "");
static_assert(offsetof(fims::str_view, data) == 0 && offsetof(fims::str_view, size) == 8, "");

static_assert(sizeof(Meta_Data_Info) == 12 && offsetof(Meta_Data_Info, method_len) == 0, "");
static_assert(offsetof(Meta_Data_Info, uri_len) == 1, "");
static_assert(offsetof(Meta_Data_Info, replyto_len) == 2, "");
static_assert(offsetof(Meta_Data_Info, process_name_len) == 3, "");
static_assert(offsetof(Meta_Data_Info, username_len) == 4, "");
static_assert(offsetof(Meta_Data_Info, data_len) == 8, "");

CASE(the_library_keeps_within_the_objects_bytes) {
    alignas(8) char bytes[72];
    memset(bytes, 'x', sizeof bytes);
    fims *bus = new (bytes + 24) fims;
    CHECK(bus->Connect("case") && bus->Subscribe({"/a"}) && bus->get_socket() >= 0);
    bus->~fims();
    CHECK(std::string(bytes, 24) + std::string(bytes + 48, 24) == std::string(48, 'x'));
}

CASE(both_classes_can_be_bases) {
    struct Service : fims {};
    struct Request : fims_message {};
    Service service;
    Request request;
    request.uri = strdup("/a");
    CHECK(service.Connect("case") && !request.body);
}

CASE(a_header_adds_its_lengths_up) {
    const Meta_Data_Info header{255, 254, 253, 252, 251, 4000000000U};
    CHECK(header.get_meta_bytes() == 1265 && header.get_total_bytes() == 4000001265U);
}

CASE(a_new_message_is_all_null) {
    alignas(8) char bytes[sizeof(fims_message)];
    memset(bytes, 'x', sizeof bytes);
    fims_message *message = new (bytes) fims_message;
    CHECK(std::string(bytes, 60) == std::string(60, '\0'));
    message->~fims_message();
}

// AddressSanitizer fails these two for a leak, or for a free that does not match its allocation.
CASE(the_library_frees_a_message_that_the_program_built) {
    for (const bool uses_delete : {false, true}) {
        auto *message = new fims_message;
        for (char **part : {&message->method, &message->uri, &message->replyto, &message->body,
                            &message->process_name, &message->username}) {
            *part = strdup("/a");
        }
        message->pfrags = new char *[1] { message->uri + 1 };
        message->nfrags = 1;
        if (uses_delete) {
            delete message;
        } else {
            CHECK(fims::free_message(message));
        }
    }
    CHECK(!fims::free_message(nullptr));
}

CASE(the_program_frees_the_parts_of_a_message_that_it_received) {
    fims bus = connected("/a"), sender = connected();
    CHECK(sender.Send("get", "/a", "/me", "1"));
    const Message message = next(bus);
    for (char **part : {&message->method, &message->uri, &message->replyto, &message->body,
                        &message->process_name, &message->username}) {
        CHECK(*part);
        free(*part);
        *part = nullptr;
    }
    delete[] message->pfrags;
    message->pfrags = nullptr;
}
