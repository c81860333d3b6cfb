#include "support/byte_server.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct byte_server byte_server;

static void answer(int fd) {
    char text[2048] = "";
    for (size_t got = 0; !strstr(text, "\r\n\r\n");) {
        ssize_t more = read(fd, text + got, sizeof text - 1 - got);
        if (more <= 0)
            return;
        got += (size_t)more;
    }
    char *range = strstr(text, "bytes=");
    uint64_t first = range ? strtoull(range + 6, &range, 10) : 0;
    uint64_t last =
        range && range[1] != '\r' ? strtoull(range + 1, NULL, 10) : byte_server.content.size;
    uint64_t size_bytes = FL_MIN(last + 1, byte_server.content.size) - first;
    bool has_body = text[0] == 'G';
    byte_server.requests += has_body;
    byte_server.sent_bytes += has_body ? size_bytes : 0;
    int length = snprintf(text, sizeof text,
                          "HTTP/1.1 %d Fine\r\nETag: \"1\"\r\nConnection: close\r\nContent-Length: "
                          "%" PRIu64 "\r\nContent-Range: bytes %" PRIu64 "-%" PRIu64 "/%zu\r\n\r\n",
                          range ? 206 : 200, size_bytes, first, first + size_bytes - 1,
                          byte_server.content.size);
    if (send(fd, text, (size_t)length, MSG_NOSIGNAL) == length && has_body)
        send(fd, byte_server.content.data + first, size_bytes, MSG_NOSIGNAL);
}

static void *serve(void *unused) {
    for (int fd; (fd = accept(byte_server.fd, NULL, NULL)) >= 0; close(fd))
        answer(fd);
    return unused;
}

int server_start(fl_bytes content) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    byte_server.content = content;
    byte_server.fd = socket(AF_INET, SOCK_STREAM, 0);
    if (setenv("no_proxy", "*", 1) || bind(byte_server.fd, (struct sockaddr *)&address, length) ||
        listen(byte_server.fd, 512) ||
        getsockname(byte_server.fd, (struct sockaddr *)&address, &length))
        return 1;
    snprintf(byte_server.uri, sizeof byte_server.uri, "http://127.0.0.1:%d/shard",
             ntohs(address.sin_port));
    byte_server.requests = byte_server.sent_bytes = 0;
    return pthread_create(&byte_server.thread, NULL, serve, NULL);
}

void server_stop(void) {
    shutdown(byte_server.fd, SHUT_RDWR);
    pthread_join(byte_server.thread, NULL);
    close(byte_server.fd);
}
