// The baseline: the least that a library can do on the socket. It makes one system call for each
// message, takes no lock, and builds the same messages as libfims.so.
#ifndef PLAIN_SOCKET_H
#define PLAIN_SOCKET_H

#include <fims/libfims.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

class PlainSocket {
public:
    bool Connect(const char *process_name) {
        name = process_name;
        sockaddr_un address{AF_UNIX, {}};
        strncpy(address.sun_path, getenv("FIMS_SOCKET"), sizeof address.sun_path - 1);
        const int bytes = static_cast<int>(packet.size());
        char greeting[8];
        return setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes) == 0 &&
               connect(fd, reinterpret_cast<sockaddr *>(&address), sizeof address) == 0 &&
               read(fd, greeting, 8) == 8 && write(fd, greeting, 8) == 8 &&
               write(fd, name.data(), name.size()) > 0;
    }

    bool Subscribe(const std::vector<std::string> &uris) {
        const std::string &uri = uris.at(0);
        const std::string list = std::string{1, 0, static_cast<char>(uri.size())} + uri;
        return send_frame("sub", "", "", list.data(), list.size(), "") &&
               read(fd, packet.data(), packet.size()) > 0;
    }

    bool Send(const char *method, const char *uri, const char *replyto, const char *body,
              const char *username) {
        return send_frame(method, uri, replyto ? replyto : "", body, strlen(body), username);
    }

    fims_message *Receive_Timeout(int microseconds) {
        if (microseconds != timeout_us) {
            const timeval time{microseconds / 1000000, microseconds % 1000000};
            setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time);
            timeout_us = microseconds;
        }
        if (recv(fd, packet.data(), packet.size(), 0) <= 0) return nullptr;
        Meta_Data_Info header;
        memcpy(&header, packet.data(), sizeof header);
        const char *rest = packet.data() + sizeof header;
        auto *message = new fims_message;
        message->method = take(rest, header.method_len);
        message->uri = take(rest, header.uri_len);
        message->replyto = take(rest, header.replyto_len);
        message->process_name = take(rest, header.process_name_len);
        message->username = take(rest, header.username_len);
        message->body = take(rest, header.data_len);
        char *const end = message->uri + header.uri_len;
        message->pfrags = new char *[std::count(message->uri, end, '/')];
        for (char *place = message->uri; place != end; place++) {
            if (*place == '/') message->pfrags[message->nfrags++] = place + 1;
        }
        return message;
    }

private:
    static char *take(const char *&rest, size_t bytes) {
        if (bytes == 0) return nullptr;
        char *copy = static_cast<char *>(memcpy(malloc(bytes + 1), rest, bytes));
        copy[bytes] = 0;
        rest += bytes;
        return copy;
    }

    // The kernel charges for each piece, so the short ones are joined.
    bool send_frame(const char *method, const char *uri, const char *replyto, const char *body,
                    uint32_t body_bytes, const char *username) {
        char head[sizeof(Meta_Data_Info) + size_t{5} * 255];
        char *length = head, *end = head + sizeof(Meta_Data_Info);
        for (const char *text : {method, uri, replyto, name.c_str(), username}) {
            const size_t bytes = strlen(text);
            *length++ = static_cast<char>(bytes);
            end = std::copy_n(text, bytes, end);
        }
        memcpy(head + offsetof(Meta_Data_Info, data_len), &body_bytes, sizeof body_bytes);
        iovec pieces[] = {{head, static_cast<size_t>(end - head)},
                          {const_cast<char *>(body), body_bytes}};
        const msghdr header{nullptr, 0, pieces, 2, nullptr, 0, 0};
        return sendmsg(fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    }

    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    int timeout_us = 0;
    std::string name;
    std::vector<char> packet = std::vector<char>(924288);
};

#endif
