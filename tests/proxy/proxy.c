/* An HTTP/1.1 proxy between two loopback ports that adds delay and faults, and logs each reply.
 * tests/python/support/servers.py builds and drives it.
 *
 * Usage: proxy UPSTREAM_PORT LOG_FILE. It prints its own port, takes one line of settings at a
 * time from its input, answers each with an empty line, and ends when its input does. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 256 << 10,
    LINE_BYTES = 4096
};

typedef struct settings {
    long delay_us, seed, faults_per_million;
    long requests_per_second, bytes_per_second; /* over all connections; 0 for no limit */
    char faults[64];                            /* a letter for each kind to draw from */
    char region[64], expired_token[64];
} settings;

typedef struct side {
    int fd;
    size_t size, head_size;
    char data[BUFFER_BYTES + 1];
} side;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static settings current;
static uint64_t draws;
static double requests_free_at, bytes_free_at; /* in seconds */
static int upstream_port, log_fd, listener;
static atomic_long connections;

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static bool send_all(int fd, const char *data, size_t size) {
    for (ssize_t sent; size; data += sent, size -= (size_t)sent)
        if ((sent = write(fd, data, size)) <= 0)
            return false;
    return true;
}

static bool read_more(side *from) {
    ssize_t got = read(from->fd, from->data + from->size, BUFFER_BYTES - from->size);
    from->size += got > 0 ? (size_t)got : 0;
    from->data[from->size] = '\0';
    return got > 0;
}

static bool read_head(side *from) {
    for (from->size = 0; read_more(from);) {
        const char *end = strstr(from->data, "\r\n\r\n");
        if (end) {
            from->head_size = (size_t)(end + 4 - from->data);
            return true;
        }
    }
    return false;
}

/* What follows `text` in the head, or NULL. */
static const char *find(side *from, const char *text) {
    char kept = from->data[from->head_size];
    from->data[from->head_size] = '\0';
    const char *found = strcasestr(from->data, text);
    from->data[from->head_size] = kept;
    return found ? found + strlen(text) : NULL;
}

static size_t body_size(side *from) {
    const char *length = find(from, "\ncontent-length:");
    return length ? strtoull(length, NULL, 10) : 0;
}

/* Passes on the head and `body_bytes` of the body. With `to` negative, it drops them. */
static bool relay(side *from, int to, size_t body_bytes) {
    for (size_t left = from->head_size + body_bytes;;) {
        size_t part = from->size < left ? from->size : left;
        if (to >= 0 && !send_all(to, from->data, part))
            return false;
        from->size = 0;
        if (!(left -= part))
            return true;
        if (!read_more(from))
            return false;
    }
}

/* Chunked replies are small documents, so one fits in the buffer. */
static size_t read_chunked(side *from) {
    while (strcmp(from->data + from->size - 6, "\n0\r\n\r\n") != 0 && read_more(from))
        continue;
    return from->size - from->head_size;
}

static char draw_fault(settings *now) {
    pthread_mutex_lock(&lock);
    *now = current;
    uint64_t x = ((uint64_t)now->seed << 32) + ++draws;
    pthread_mutex_unlock(&lock);
    for (int round = 0; round < 3; round++)
        x = (x ^ x >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
    if ((long)((x >> 32) % 1000000) >= now->faults_per_million)
        return '-';
    return now->faults[(x >> 8 & 0xffffff) % strlen(now->faults)];
}

/* Queues for a resource that serves `per_second` units, one user after another. */
static void take_turn(double *free_at, size_t units, long per_second) {
    if (!per_second)
        return;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec / 1e9;
    pthread_mutex_lock(&lock);
    *free_at = (*free_at > now ? *free_at : now) + (double)units / (double)per_second;
    double wait = *free_at - now;
    pthread_mutex_unlock(&lock);
    usleep((useconds_t)(wait * 1e6));
}

static void log_reply(long connection, long status, char fault, size_t bytes, const char *request) {
    dprintf(log_fd, "%ld %ld %c %zu %s\n", connection, status, fault, bytes, request);
}

static bool refuse(side *client, int status, const char *code, const char *region) {
    char body[128];
    int size = snprintf(body, sizeof body, "<Error><Code>%s</Code></Error>", code);
    bool is_head = strncmp(client->data, "HEAD", 4) == 0;
    return relay(client, -1, body_size(client)) &&
           dprintf(client->fd, "HTTP/1.1 %d No\r\nContent-Length: %d\r\n%s: %s\r\n\r\n%s", status,
                   size, status == 301 ? "x-amz-bucket-region" : "x-unused", region,
                   is_head ? "" : body) > 0;
}

static bool connect_upstream(side *server) {
    struct sockaddr_in address = loopback(upstream_port);
    server->fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(server->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connect(server->fd, (struct sockaddr *)&address, sizeof address) == 0;
}

/* False when the connection is to end. A reply is logged before it is sent, so that a client
 * that has it finds it in the log. */
static bool serve_one(side *client, side *server, long connection) {
    if (!read_head(client))
        return false;
    char request[LINE_BYTES];
    snprintf(request, sizeof request, "%.*s", (int)strcspn(client->data, "\r"), client->data);
    settings now;
    char fault = draw_fault(&now);
    if (now.delay_us)
        usleep((useconds_t)now.delay_us);
    take_turn(&requests_free_at, 1, now.requests_per_second);
    if (strcmp(now.region, "-") != 0 && !find(client, now.region))
        fault = 'w';
    else if (strcmp(now.expired_token, "-") != 0 && find(client, now.expired_token))
        fault = 'e';
    if (strchr("5ew", fault)) {
        int status = fault == '5' ? 503 : fault == 'e' ? 400 : 301;
        log_reply(connection, status, fault, 0, request);
        return refuse(client, status,
                      fault == '5'   ? "SlowDown"
                      : fault == 'e' ? "ExpiredToken"
                                     : "PermanentRedirect",
                      now.region);
    }
    if (fault == 'r' || (server->fd < 0 && !connect_upstream(server)) ||
        !relay(client, server->fd, body_size(client)) || !read_head(server)) {
        log_reply(connection, 0, fault, 0, request);
        setsockopt(client->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
        return false;
    }
    size_t bytes = strncmp(request, "HEAD", 4) == 0               ? 0
                   : find(server, "\ntransfer-encoding: chunked") ? read_chunked(server)
                                                                  : body_size(server);
    if (fault != '-')
        bytes /= 2;
    log_reply(connection, strtol(server->data + 9, NULL, 10), fault, bytes, request);
    take_turn(&bytes_free_at, bytes, now.bytes_per_second);
    bool is_sent = relay(server, client->fd, bytes);
    if (fault == 's')
        read_head(client); /* until the client gives up, or had nothing to wait for */
    return is_sent && fault == '-';
}

static void *serve(void *argument) {
    side *client = argument, *server = client + 1;
    long connection = connections++;
    server->fd = -1;
    setsockopt(client->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while (serve_one(client, server, connection))
        continue;
    close(client->fd);
    if (server->fd >= 0)
        close(server->fd);
    free(client);
    return NULL;
}

static void *accept_all(void *unused) {
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0;) {
        side *sides = malloc(2 * sizeof *sides);
        pthread_t thread;
        if (!sides)
            abort();
        sides->fd = fd;
        if (pthread_create(&thread, NULL, serve, sides) != 0)
            abort();
        pthread_detach(thread);
    }
    perror("proxy: accept");
    return unused;
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    signal(SIGPIPE, SIG_IGN);
    upstream_port = (int)strtol(arguments[1], NULL, 10);
    log_fd = open(arguments[2], O_WRONLY | O_APPEND | O_CREAT, 0600);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    pthread_t thread;
    if (log_fd < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 ||
        listen(listener, 4096) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0 ||
        pthread_create(&thread, NULL, accept_all, NULL) != 0) {
        perror("proxy");
        return 1;
    }
    dprintf(STDOUT_FILENO, "%d\n", ntohs(address.sin_port));
    for (char line[LINE_BYTES], *at; (at = fgets(line, sizeof line, stdin));) {
        pthread_mutex_lock(&lock);
        current.delay_us = strtol(at, &at, 10);
        current.seed = strtol(at, &at, 10);
        current.faults_per_million = strtol(at, &at, 10);
        current.requests_per_second = strtol(at, &at, 10);
        current.bytes_per_second = strtol(at, &at, 10);
        requests_free_at = bytes_free_at = 0;
        sscanf(at, "%63s %63s %63s", current.faults, current.region, current.expired_token);
        draws = 0;
        pthread_mutex_unlock(&lock);
        dprintf(STDOUT_FILENO, "\n");
    }
    return 0;
}
