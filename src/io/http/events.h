/* libcurl's multi handle, and sleeping until it has work. One thread, unless it says otherwise. */
#ifndef FL_IO_HTTP_EVENTS_H
#define FL_IO_HTTP_EVENTS_H

#include "base/error.h"

#include <curl/curl.h>
#include <sys/epoll.h>

/* Zeroed, it is not open. Once it is, it lasts as long as the process. */
typedef struct fl_events {
    CURLM *multi;
    int wake_fd, epoll_fd;
    int *sockets;
    size_t socket_count, socket_capacity;
    int64_t timer_ns;
    int ready_count;
    struct epoll_event ready[64];
} fl_events;

fl_status fl_events_open(fl_events *events, size_t max_connections, fl_error *err);
/* In a forked child: closes its copies of all descriptors, and tells no server. */
void fl_events_abandon(fl_events *events);

/* Has a new handle open its sockets through here. */
bool fl_events_adopt(fl_events *events, CURL *easy);

/* Sleeps until there is work, a wake or the deadline. It takes no lock of libcurl's or OpenSSL's.
 */
void fl_events_wait(fl_events *events, int64_t deadline_ns);
/* Lets libcurl do the work that the last wait found. */
void fl_events_act(fl_events *events);
/* Any thread. */
void fl_events_wake(fl_events *events);

#endif
