/* With epoll, a wake costs the same however many transfers are in flight. Elsewhere libcurl polls
 * them all. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/events.h"

#include "base/memory.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/epoll.h>
#endif

struct fl_events {
    CURLM *multi;
    int wake_pipe[2], epoll_fd;
    int *sockets;
    size_t socket_count, socket_capacity;
#ifdef __linux__
    int64_t timer_ns;
    int ready_count;
    struct epoll_event ready[64];
#endif
};

static int wait_ms(int64_t deadline_ns) {
    int64_t left_ns = FL_MIN(deadline_ns - fl_now_ns(), 3600 * FL_NS_PER_SECOND);
    return left_ns > 0 ? (int)((left_ns + FL_NS_PER_MS - 1) / FL_NS_PER_MS) : 0;
}

static void drain_pipe(fl_events *events) {
    char bytes[256];
    ssize_t got = read(events->wake_pipe[0], bytes, sizeof bytes);
    (void)got;
}

void fl_events_wake(fl_events *events) {
    ssize_t written = write(events->wake_pipe[1], "", 1); /* a full pipe wakes it too */
    (void)written;
}

#ifdef __linux__

/* A socket that cannot be watched stalls, and its transfer is tried again. */
static int on_socket(CURL *easy, curl_socket_t fd, int what, void *user, void *unused) {
    (void)easy, (void)unused;
    fl_events *events = user;
    struct epoll_event event = {
        (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0), {.fd = fd}};
    if (what == CURL_POLL_REMOVE)
        epoll_ctl(events->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    else if (epoll_ctl(events->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
        epoll_ctl(events->epoll_fd, EPOLL_CTL_MOD, fd, &event);
    return 0;
}

static int on_timer(CURLM *multi, long timeout_ms, void *user) {
    (void)multi;
    fl_events *events = user;
    events->timer_ns = timeout_ms < 0 ? FL_NEVER : fl_now_ns() + timeout_ms * FL_NS_PER_MS;
    return 0;
}

static bool open_descriptors(fl_events *events) {
    events->timer_ns = FL_NEVER;
    curl_multi_setopt(events->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(events->multi, CURLMOPT_SOCKETDATA, events);
    curl_multi_setopt(events->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(events->multi, CURLMOPT_TIMERDATA, events);
    events->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return events->epoll_fd >= 0 && pipe2(events->wake_pipe, O_CLOEXEC | O_NONBLOCK) == 0 &&
           epoll_ctl(events->epoll_fd, EPOLL_CTL_ADD, events->wake_pipe[0],
                     &(struct epoll_event){EPOLLIN, {.fd = events->wake_pipe[0]}}) == 0;
}

void fl_events_wait(fl_events *events, int64_t deadline_ns) {
    events->ready_count = epoll_wait(events->epoll_fd, events->ready, FL_COUNT(events->ready),
                                     wait_ms(FL_MIN(deadline_ns, events->timer_ns)));
}

void fl_events_act(fl_events *events) {
    int running;
    for (int i = 0; i < events->ready_count; i++) {
        uint32_t what = events->ready[i].events;
        if (events->ready[i].data.fd == events->wake_pipe[0])
            drain_pipe(events);
        else
            curl_multi_socket_action(events->multi, events->ready[i].data.fd,
                                     (what & ~EPOLLOUT ? CURL_CSELECT_IN : 0) |
                                         (what & EPOLLOUT ? CURL_CSELECT_OUT : 0),
                                     &running);
    }
    events->ready_count = 0;
    int64_t now_ns = fl_now_ns();
    if (now_ns >= events->timer_ns) {
        events->timer_ns = FL_NEVER;
        curl_multi_socket_action(events->multi, CURL_SOCKET_TIMEOUT, 0, &running);
        /* libcurl does not repeat a timer that, by its own clock, has yet to run out. */
        long timeout_ms = -1;
        curl_multi_timeout(events->multi, &timeout_ms);
        on_timer(events->multi, timeout_ms, events);
    }
}

#else

static bool open_descriptors(fl_events *events) {
    if (pipe(events->wake_pipe) != 0)
        return false;
    for (int i = 0; i < 2; i++) {
        fcntl(events->wake_pipe[i], F_SETFD, FD_CLOEXEC);
        fcntl(events->wake_pipe[i], F_SETFL, O_NONBLOCK);
    }
    return true;
}

void fl_events_wait(fl_events *events, int64_t deadline_ns) {
    struct curl_waitfd wake = {events->wake_pipe[0], CURL_WAIT_POLLIN, 0};
    curl_multi_poll(events->multi, &wake, 1, wait_ms(deadline_ns), NULL);
}

void fl_events_act(fl_events *events) {
    int running;
    drain_pipe(events);
    curl_multi_perform(events->multi, &running);
}

#endif

static curl_socket_t open_socket(void *user, curlsocktype purpose, struct curl_sockaddr *address) {
    (void)purpose;
    fl_events *events = user;
    if (!fl_reserve(&events->sockets, &events->socket_capacity, events->socket_count + 1,
                    sizeof *events->sockets))
        return CURL_SOCKET_BAD;
#ifdef SOCK_CLOEXEC
    address->socktype |= SOCK_CLOEXEC;
#endif
    int fd = socket(address->family, address->socktype, address->protocol);
#ifdef SOCK_CLOEXEC
    address->socktype &= ~SOCK_CLOEXEC;
#else
    fcntl(fd, F_SETFD, FD_CLOEXEC);
#endif
    if (fd >= 0)
        events->sockets[events->socket_count++] = fd;
    return fd;
}

static int close_socket(void *user, curl_socket_t fd) {
    fl_events *events = user;
    for (size_t i = 0; i < events->socket_count; i++)
        if (events->sockets[i] == fd)
            events->sockets[i] = events->sockets[--events->socket_count];
    return close(fd);
}

bool fl_events_adopt(fl_events *events, CURL *easy) {
    return curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, events) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, events) == CURLE_OK;
}

fl_status fl_events_open(size_t max_connections, fl_events **out, fl_error *err) {
    *out = NULL;
    fl_events *events = fl_alloc_zeroed(1, sizeof *events);
    if (!events)
        return fl_fail_memory(err);
    events->wake_pipe[0] = events->wake_pipe[1] = events->epoll_fd = -1;
    events->multi = curl_multi_init();
    if (events->multi && open_descriptors(events)) {
        curl_multi_setopt(events->multi, CURLMOPT_MAXCONNECTS, (long)max_connections);
        *out = events;
        return FL_OK;
    }
    fl_error_set(err, FL_ERR_STORAGE, errno, "cannot start to use the network");
    curl_multi_cleanup(events->multi);
    fl_events_abandon(events);
    fl_free(events);
    return FL_ERR_STORAGE;
}

void fl_events_abandon(fl_events *events) {
    const int own[] = {events->wake_pipe[0], events->wake_pipe[1], events->epoll_fd};
    for (size_t i = 0; i < FL_COUNT(own); i++)
        if (own[i] >= 0)
            close(own[i]);
    for (size_t i = 0; i < events->socket_count; i++)
        close(events->sockets[i]);
}

CURLM *fl_events_multi(const fl_events *events) {
    return events->multi;
}

#endif
