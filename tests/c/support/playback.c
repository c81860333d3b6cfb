#include "support/playback.h"

#include "base/memory.h"
#include "support/cache_sandbox.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct playback_server server = {.lock = PTHREAD_MUTEX_INITIALIZER};

void play(const char *const *replies) {
    pthread_mutex_lock(&server.lock);
    memset((void *)server.replies, 0, sizeof server.replies);
    for (size_t i = 0; replies[i]; i++)
        server.replies[i] = replies[i];
    server.count = 0;
    pthread_mutex_unlock(&server.lock);
}

static void answer(int fd) {
    char request[sizeof server.requests[0]] = "";
    ssize_t got = 1;
    for (size_t size = 0; got > 0 && !strstr(request, "\r\n\r\n"); size += (size_t)got)
        got = read(fd, request + size, sizeof request - 1 - size);
    if (got <= 0)
        return;
    pthread_mutex_lock(&server.lock);
    size_t index = FL_MIN(server.count, MAX_REQUESTS - 1);
    memcpy(server.requests[index], request, sizeof request);
    while (!server.replies[index])
        index--;
    const char *reply = server.replies[index];
    server.count++;
    pthread_mutex_unlock(&server.lock);
    bool stalls = reply[0] == STALL[0];
    send(fd, reply + stalls, strlen(reply + stalls), MSG_NOSIGNAL);
    if (!stalls)
        shutdown(fd, SHUT_WR);
    while (read(fd, request, sizeof request) > 0)
        continue;
}

static void *serve(void *unused) {
    for (int fd; (fd = accept(server.listener, NULL, NULL)) >= 0; close(fd))
        answer(fd);
    return unused;
}

size_t request_count(void) {
    pthread_mutex_lock(&server.lock);
    size_t count = server.count;
    pthread_mutex_unlock(&server.lock);
    return count;
}

bool asked(size_t index, const char *words) {
    return index < request_count() && strstr(server.requests[index], words);
}

int start_server(void **state) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    server.listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server.listener, (struct sockaddr *)&address, size) || listen(server.listener, 1024) ||
        getsockname(server.listener, (struct sockaddr *)&address, &size))
        return -1;
    snprintf(server.url, sizeof server.url, "http://127.0.0.1:%d", ntohs(address.sin_port));
    snprintf(server.object, sizeof server.object, "%s/a b", server.url);
    /* No account and no proxy of the user's. */
    clearenv();
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
    setenv("AWS_ENDPOINT_URL", server.url, 1);
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    setenv("FEEDLINE_RETRY_SECONDS", "60", 1);
    setenv("FEEDLINE_STALL_SECONDS", "60", 1);
    return sandbox_enter(state) || pthread_create(&server.thread, NULL, serve, NULL);
}

int stop_server(void **state) {
    shutdown(server.listener, SHUT_RDWR);
    pthread_join(server.thread, NULL);
    close(server.listener);
    return sandbox_leave(state);
}
