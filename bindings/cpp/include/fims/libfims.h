// The C++ interface of libfims.so. It needs C++11, with either of libstdc++'s string ABIs.
//
//     fims bus;
//     if (!bus.Connect("example") || !bus.Subscribe({"/site"})) return 1;
//     while (fims_message *message = bus.Receive()) {
//         if (message->replyto) bus.Send("set", message->replyto, nullptr, "87");
//         fims::free_message(message);
//     }
//
// A call that fails sets errno, and says why on standard error. None throws. Any number of threads
// may use one object at once, and a signal handler may call Send and Close.
#ifndef FIMS_LIBFIMS_H
#define FIMS_LIBFIMS_H

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// A message. Each string is from malloc and ends with a NUL, and pfrags is from new[]. The
// destructor frees them all, so a program that builds a message must allocate in the same way.
struct fims_message {
    char *method;
    char *uri;
    char *replyto;  // null if absent
    char *body;     // null if absent
    char *process_name;
    char *username;  // the receiver's own if the sender gave none
    char **pfrags;   // pfrags[i] points into uri, just past its i-th slash
    unsigned nfrags;

    fims_message();  // all null
    ~fims_message();
};

// The header of a frame. The five strings follow it in this order, unterminated, and then the body.
struct Meta_Data_Info {
    uint8_t method_len;
    uint8_t uri_len;
    uint8_t replyto_len;
    uint8_t process_name_len;
    uint8_t username_len;
    uint32_t data_len;

    size_t get_meta_bytes() const;   // the five strings
    size_t get_total_bytes() const;  // those and the body
};

// A connection to the broker.
class fims {
public:
    struct str_view {
        const char *data;
        size_t size;
    };

    fims();
    ~fims();
    // Two copies would both close the connection, so it can only be moved.
    fims(fims &&other) noexcept : fims() { std::swap(state, other.state); }
    fims &operator=(fims &&other) noexcept {
        std::swap(state, other.state);
        return *this;
    }

    // A null name stands for the program's own. It fails if the object is connected already.
    bool Connect(const char *name = nullptr);
    // Calls that wait in other threads return too.
    void Close();
    bool Connected() const;

    // Replaces all subscriptions. If the broker refuses the list, the connection is closed.
    bool Subscribe(const char **uris, int count, bool *pub_only = nullptr);
    bool Subscribe(const std::vector<std::string> &uris, bool pub_only = false);

    // It never waits. With no room it fails with EAGAIN, and the connection stays. A message
    // with an empty method or uri gives true, and reaches nobody.
    bool Send(const char *method, const char *uri, const char *replyto, const char *body,
              const char *username = nullptr);
    // The same, for a body that may hold a NUL. The username comes before the body here.
    bool Send(str_view method, str_view uri, str_view replyto, str_view username, str_view body);

    // Null means a time-out if Connected(), and otherwise the end. Signals do not end a wait.
    // Receive() waits for ever, unless the descriptor has O_NONBLOCK or SO_RCVTIMEO.
    fims_message *Receive();
    // Zero waits for ever, and a negative time gives null at once.
    fims_message *Receive_Timeout(int microseconds);
    static bool free_message(fims_message *message);

    // A socket to wait on or to read, or -1. From the first call on, it gives each message that has
    // not been received as one packet. A frame that is written to it is routed. Do not close it.
    int get_socket() const;
    // Whether bodies are encrypted, with a key of either kind.
    bool has_aes_encryption() const;
    // The largest frame, with its header.
    uint32_t get_max_message_size() const;

private:
    void *state[3];
};

// Reads one frame from the socket: its header, and the rest into the buffer. A frame that is too
// long is cut, and data_len is still its full length.
bool recv_raw_message(int fd, Meta_Data_Info &header, void *buffer, uint32_t size);

// Gives the body of that frame, or null if it has none. With no key it points into the buffer. If
// has_aes_encryption(), it is a plain copy from malloc with 32 zero bytes after it, which the
// caller frees, and data_len is set to its length. For a body that is refused it gives null, and
// overwrites the method with zeros.
void *decrypt_buf(Meta_Data_Info &header, void *buffer, uint32_t size);

#endif
