/* With epoll, a wake costs the same however many transfers are in flight. libcurl's own
 * curl_multi_poll() visits them all. */
#ifdef FL_HAVE_REMOTE

#include "io/http/events.h"

#include "base/memory.h"
#include "base/thread.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int wait_ms(int64_t deadline_ns) {
    int64_t left_ns = FL_MIN(deadline_ns - fl_now_ns(), 3600 * FL_NS_PER_SECOND);
    return left_ns > 0 ? (int)((left_ns + FL_NS_PER_MS - 1) / FL_NS_PER_MS) : 0;
}

void fl_events_wake(fl_events *events) {
    eventfd_write(events->wake_fd, 1);
}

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
    events->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return events->epoll_fd >= 0 && events->wake_fd >= 0 &&
           epoll_ctl(events->epoll_fd, EPOLL_CTL_ADD, events->wake_fd,
                     &(struct epoll_event){EPOLLIN, {.fd = events->wake_fd}}) == 0;
}

void fl_events_wait(fl_events *events, int64_t deadline_ns) {
    events->ready_count = epoll_wait(events->epoll_fd, events->ready, FL_COUNT(events->ready),
                                     wait_ms(FL_MIN(deadline_ns, events->timer_ns)));
}

void fl_events_act(fl_events *events) {
    int running;
    for (int i = 0; i < events->ready_count; i++) {
        uint32_t what = events->ready[i].events;
        if (events->ready[i].data.fd == events->wake_fd)
            eventfd_read(events->wake_fd, &(eventfd_t){0});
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

static curl_socket_t open_socket(void *user, curlsocktype purpose, struct curl_sockaddr *address) {
    (void)purpose;
    fl_events *events = user;
    if (!fl_reserve(&events->sockets, &events->socket_capacity, events->socket_count + 1,
                    sizeof *events->sockets))
        return CURL_SOCKET_BAD;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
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

fl_status fl_events_open(fl_events *events, size_t max_connections, fl_error *err) {
    *events = (fl_events){.multi = curl_multi_init(), .wake_fd = -1, .epoll_fd = -1};
    if (events->multi && open_descriptors(events)) {
        curl_multi_setopt(events->multi, CURLMOPT_MAXCONNECTS, (long)max_connections);
        return FL_OK;
    }
    fl_error_set(err, FL_ERR_STORAGE, errno, "cannot start to use the network");
    curl_multi_cleanup(events->multi);
    fl_events_abandon(events);
    return FL_ERR_STORAGE;
}

void fl_events_abandon(fl_events *events) {
    if (events->wake_fd >= 0)
        close(events->wake_fd);
    if (events->epoll_fd >= 0)
        close(events->epoll_fd);
    for (size_t i = 0; i < events->socket_count; i++)
        close(events->sockets[i]);
    events->multi = NULL;
}

#endif
