/* libcurl's multi handle, and sleeping until it has work. One thread, unless it says otherwise. */
#ifndef FL_IO_PROVIDERS_EVENTS_H
#define FL_IO_PROVIDERS_EVENTS_H

#include "base/error.h"

#include <curl/curl.h>

typedef struct fl_events fl_events;

/* They last as long as the process. */
fl_status fl_events_open(size_t max_connections, fl_events **out, fl_error *err);
/* In a forked child: closes its copies of all descriptors, and tells no server. */
void fl_events_abandon(fl_events *events);

CURLM *fl_events_multi(const fl_events *events);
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
